"""`lower`, which turns a captured Program into one that links, and the passes that it runs."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ringloom.compile import passes
from ringloom.compile.analysis.samples import FINDINGS_KEY, samples_of
from ringloom.compile.declared import DECLARED_KEY, SAMPLES_KEY, Declared
from ringloom.compile.goal import GOAL_KEY, Goal
from ringloom.compile.levels.depths import PLANS_KEY
from ringloom.compile.levels.select_parameters import ChainTooShort
from ringloom.compile.pipeline import Pass, Pipeline, as_compilation, as_pipeline, copy_of
from ringloom.compile.rewriting import has_encrypted_tensors
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer, as_real
from ringloom.errors import ParameterError, TransformError
from ringloom.ir import Compilation, Program
from ringloom.ir.interface import MAX_PARTIES

_MAX_PRECISION_BITS = 200
_NO_RELEASES = (
    "the flooding noise of a release or a joint decryption grows with the size of the result, so "
    "releases need a fixed number of rows. Give each input's first axis a size in place of None"
)
_NEEDS_A_CLIENT = "an input with any number of rows must come from Client.encrypt"


def default_pipeline() -> Pipeline:
    """Return a new Pipeline of the passes that `lower` runs by default.

    Edit it with `before`, `after` or `without`, and pass the result to `lower` as `pipeline`.
    """
    cleanup: list[Pass] = [passes.ShareSubexpressions(), passes.RemoveDeadCode()]
    return Pipeline(
        [
            passes.NormalizeFeatures(),
            passes.FoldConstants(),
            passes.Linearize(),
            *cleanup,
            passes.ExpandSoftmax(),
            passes.FoldLinearMaps(),
            passes.InferRanges(),
            passes.ApproximateActivations(),
            passes.RebalanceProducts(),
            passes.FoldLinearMaps(),
            *cleanup,
            passes.Pack(),
            passes.SelectParameters(),
            passes.AssignScales(),
            *cleanup,
            passes.DelayRescales(),
            passes.MergeTransforms(),
            passes.HoistRotations(),
            passes.Fuse(),
            passes.NarrowKeys(),
            passes.ForecastResources(),
        ]
    )


class _DefaultBits(int):
    """The type of the default `precision_bits`, so that `lower` can tell it from an explicit 12."""


_DEFAULT_BITS = _DefaultBits(12)


def lower(
    compilation: Compilation | Program,
    *,
    config: Any = None,
    precision_bits: float = _DEFAULT_BITS,
    relative_bits: float | None = None,
    agreement: float | None = None,
    releases: int = 0,
    bootstraps: str = "auto",
    keys: str = "fast",
    check_ranges: bool = False,
    parties: int = 1,
    pipeline: Iterable[Pass | str] | None = None,
) -> Compilation:
    """Turn a captured Program into one of CKKS operations, and return it as a new Compilation.

    The passes approximate the activations, lay the tensors out in slots, choose the parameters and
    place any bootstraps. The result has an `interface` for the client, and a report from each pass
    in `reports`. `compilation` itself is not changed.

    All the precision goals that are given must hold. With none, the goal is `precision_bits=12`.

    - `precision_bits`: the forecast error of each result is below `2**-precision_bits`.
    - `relative_bits`: that error is below `2**-relative_bits` times the width of the result's
      range.
    - `agreement`: at least this share of the samples, above 0 and at most 1, get the same class
      label as from the clear model. Every input needs `samples`.

    The other options are:

    - `config`: parameters to use, in any form that `CkksConfig.parse` takes. They are checked for
      depth, range and precision. By default, the cheapest secure parameters found are used.
    - `releases`: the number of calls of `Client.release` to plan for. Each adds flooding noise to a
      result to hide the secret key, and the parameters reserve precision for that noise.
    - `bootstraps`: `"auto"` bootstraps where that is necessary or cheaper, and `"never"` does not.
    - `keys`: `"fast"` prefers less time, and `"small"` prefers fewer bytes of evaluation keys.
    - `check_ranges`: if true, the Program also checks that the input of each activation and
      bootstrap stayed in its interval, and decryption refuses a result that fails the check.
    - `parties`: 2 to 16 makes the parameters suit a joint key from `ringloom.multiparty`. Each
      joint decryption counts as a release, so at least one release is reserved. No bootstraps are
      placed.
    - `pipeline`: the passes to run in place of `default_pipeline()`.

    A goal that cannot be met raises a `TransformError`, which says what is needed and what is
    available.
    """
    goal = goal_for(config, precision_bits, releases)
    if precision_bits is _DEFAULT_BITS and (relative_bits is not None or agreement is not None):
        goal = replace(goal, precision_bits=None)
    share = None if agreement is None else as_real(agreement, "agreement")
    if share is not None and not 0 < share <= 1:
        raise ParameterError(f"agreement must be above 0 and at most 1, found {share}")
    goal = replace(
        goal,
        relative_bits=None if relative_bits is None else _as_bits(relative_bits, "relative_bits"),
        agreement=share,
        may_bootstrap=_one_of(bootstraps, "bootstraps", "auto", "never") == "auto",
        key_size=_one_of(keys, "keys", "fast", "small"),
        check_ranges=bool(check_ranges),
        parties=as_integer(parties, "parties", 1, MAX_PARTIES),
    )
    if goal.parties > 1:
        _check_suits_joint_keys(as_compilation(compilation), goal)
        goal = replace(goal, may_bootstrap=False, releases=max(goal.releases, 1))
    return lower_to(compilation, goal, pipeline)


def _check_suits_joint_keys(compilation: Compilation, goal: Goal) -> None:
    """Refuse samples and range checks, which are unsafe with a key that several parties hold."""
    if samples_of(compilation):
        raise TransformError(
            "a joint key needs a noise bound that holds for every input, since that bound sizes "
            "the flooding noise that hides each party's secret. A bound from samples holds only "
            "for similar inputs. Describe each input with `bound=` and no `samples=`"
        )
    if goal.check_ranges:
        raise TransformError(
            "check_ranges would show all parties a sum of hidden values. Leave it out: with a "
            "joint key, all ranges come from the inputs' bounds, and hold for every valid input"
        )


def goal_for(config: Any, precision_bits: float, releases: int) -> Goal:
    """Check the arguments `config`, `precision_bits` and `releases`, and return them as a Goal."""
    bits = _as_bits(precision_bits, "precision_bits")
    parameters = None if config is None else CkksConfig.parse(config)
    return Goal(parameters, bits, as_integer(releases, "releases", 0, 1 << 62))


def _as_bits(value: Any, name: str) -> float:
    if abs(bits := as_real(value, name)) > _MAX_PRECISION_BITS:
        raise ParameterError(
            f"{name} must be from -{_MAX_PRECISION_BITS} to {_MAX_PRECISION_BITS}, found {bits}"
        )
    return bits


def _one_of(value: Any, name: str, *options: str) -> str:
    if not isinstance(value, str) or value not in options:
        raise ParameterError(
            f"{name} must be {' or '.join(map(repr, options))}, found {value!r:.60}"
        )
    return value


def lower_to(
    source: Compilation | Program, goal: Goal, pipeline: Iterable[Pass | str] | None
) -> Compilation:
    """Run `pipeline`, or the default one, for a Goal that has already been checked.

    If the caller's modulus chain is too short for the cheapest Program, the passes run a second
    time and save depth instead of work. If that fails too, the first run's error is raised.
    """
    compilation = as_compilation(source)
    if Declared.of(compilation).tables and (goal.releases or goal.states):
        raise TransformError(_NO_RELEASES if goal.releases else _NEEDS_A_CLIENT)
    steps = default_pipeline() if pipeline is None else as_pipeline(pipeline)
    try:
        return _run(steps, compilation, goal)
    except ChainTooShort:
        with contextlib.suppress(TransformError):
            return _run(steps, compilation, replace(goal, saves_depth=True))
        raise


def _run(pipeline: Pipeline, compilation: Compilation, goal: Goal) -> Compilation:
    """Run the passes with `goal` in the workspace, then remove the entries that only they need."""
    start = copy_of(compilation)
    start.workspace |= {GOAL_KEY: goal, PLANS_KEY: {}}
    result = pipeline.run(start)
    del result.workspace[GOAL_KEY], result.workspace[PLANS_KEY]
    if result.interface and result.interface.config:
        # The samples are private data, and nothing needs them once the parameters are chosen.
        for key in (SAMPLES_KEY, FINDINGS_KEY):
            result.workspace.pop(key, None)
    if not has_encrypted_tensors(result.program):
        # The Interface of a fully lowered Program holds everything that was declared.
        result.workspace.pop(DECLARED_KEY, None)
    return result
