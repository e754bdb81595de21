"""From a captured Program to one that links."""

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
    "the flooding of a release grows with the size of the result, so releases need a fixed number "
    "of rows. Give the first axis a size in place of None"
)
_NEEDS_A_CLIENT = "an input with any number of rows must come from Client.encrypt"


def default_pipeline() -> Pipeline:
    """Return a new list of the passes that `lower` runs."""
    tidy: list[Pass] = [passes.ShareSubexpressions(), passes.RemoveDeadCode()]
    return Pipeline(
        [
            passes.NormalizeFeatures(),
            passes.FoldConstants(),
            passes.Linearize(),
            *tidy,
            passes.ExpandSoftmax(),
            passes.FoldLinearMaps(),
            passes.InferRanges(),
            passes.ApproximateActivations(),
            passes.RebalanceProducts(),
            passes.FoldLinearMaps(),
            *tidy,
            passes.Pack(),
            passes.SelectParameters(),
            passes.AssignScales(),
            *tidy,
            passes.DelayRescales(),
            passes.MergeTransforms(),
            passes.HoistRotations(),
            passes.Fuse(),
            passes.NarrowKeys(),
            passes.ForecastResources(),
        ]
    )


class _UnlessAnotherGoal(int):
    """The default of `precision_bits`, which can be told from a 12 that the caller gave."""


_DEFAULT_BITS = _UnlessAnotherGoal(12)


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
    """Run the passes, and return a new Compilation with their reports.

    Without `config`, it gets the cheapest secure parameters that meet all the goals given: an error
    below `2**-precision_bits`; one below `2**-relative_bits` of each result's range; and the label
    of at least the share `agreement` of the samples. With none of them, the goal is 12 bits.

    `releases` reserves the bits for that many calls of `Client.release`. `bootstraps` is "auto" or
    "never", and `keys="small"` trades time for key bytes. With `check_ranges`, decryption refuses a
    result if an activation's input left its interval.

    With 2 to 16 `parties`, the parameters suit their joint key, from `ringloom.multiparty`. Each
    joint decryption is a release, so there is at least one.
    """
    goal = goal_for(config, precision_bits, releases)
    if precision_bits is _DEFAULT_BITS and (relative_bits is not None or agreement is not None):
        goal = replace(goal, precision_bits=None)
    share = None if agreement is None else as_real(agreement, "agreement")
    if share is not None and not 0 < share <= 1:
        raise ParameterError(f"agreement is a share above 0 and at most 1, found {share}")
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
    if samples_of(compilation):
        raise TransformError(
            "a joint key needs a noise bound that holds for every input, since the flooding that "
            "hides each party's secret is sized by it. One from samples holds only for inputs "
            "like them. Describe each input with `bound=` and no `samples=`"
        )
    if goal.check_ranges:
        raise TransformError(
            "check_ranges would show all parties a sum of hidden values, and a joint key does not "
            "need it: its ranges come from bounds, so no input can leave them"
        )


def goal_for(config: Any, precision_bits: float, releases: int) -> Goal:
    bits = _as_bits(precision_bits, "precision_bits")
    parameters = None if config is None else CkksConfig.parse(config)
    return Goal(parameters, bits, as_integer(releases, "releases", 0, 1 << 62))


def _as_bits(value: Any, name: str) -> float:
    if abs(bits := as_real(value, name)) > _MAX_PRECISION_BITS:
        raise ParameterError(f"{name} must be within {_MAX_PRECISION_BITS}, found {bits}")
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
    """If the given chain is too short for the cheapest Program, lower again and save depth."""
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
    start = copy_of(compilation)
    start.workspace |= {GOAL_KEY: goal, PLANS_KEY: {}}
    result = pipeline.run(start)
    del result.workspace[GOAL_KEY], result.workspace[PLANS_KEY]
    if result.interface and result.interface.config:
        for key in (SAMPLES_KEY, FINDINGS_KEY):  # private data, which nothing needs any more
            result.workspace.pop(key, None)
    if not has_encrypted_tensors(result.program):
        result.workspace.pop(DECLARED_KEY, None)  # The Interface has all of it now.
    return result
