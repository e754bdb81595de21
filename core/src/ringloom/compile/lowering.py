"""From a captured Program to one that links."""

from collections.abc import Iterable
from typing import Any

from ringloom.compile import passes
from ringloom.compile.analysis.forecast import OUTLIERS_KEY
from ringloom.compile.frontend.capture import SAMPLES_KEY
from ringloom.compile.goal import GOAL_KEY, Goal
from ringloom.compile.pipeline import Pass, Pipeline, as_pipeline, copy_of
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer, as_real
from ringloom.errors import ParameterError
from ringloom.ir import Compilation, Program

_MAX_PRECISION_BITS = 200


def default_pipeline() -> Pipeline:
    """Return a new list of the passes that `lower` runs."""
    tidy: list[Pass] = [passes.ShareSubexpressions(), passes.RemoveDeadCode()]
    return Pipeline(
        [
            passes.FoldConstants(),
            passes.Linearize(),
            *tidy,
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
            passes.HoistRotations(),
            passes.Fuse(),
            passes.NarrowKeys(),
            passes.ForecastResources(),
        ]
    )


def lower(
    compilation: Compilation | Program,
    *,
    config: Any = None,
    precision_bits: float = 12,
    releases: int = 0,
    pipeline: Iterable[Pass | str] | None = None,
) -> Compilation:
    """Run the passes, and return a new Compilation with their reports.

    Without `config`, it gets the cheapest secure parameters whose forecast error is below
    `2**-precision_bits`. `releases` reserves the bits for that many calls of `Client.release`.
    """
    return lower_to(compilation, goal_for(config, precision_bits, releases), pipeline)


def goal_for(config: Any, precision_bits: float, releases: int) -> Goal:
    if abs(bits := as_real(precision_bits, "precision_bits")) > _MAX_PRECISION_BITS:
        raise ParameterError(f"precision_bits must be within {_MAX_PRECISION_BITS}, found {bits}")
    parameters = None if config is None else CkksConfig.parse(config)
    return Goal(parameters, bits, as_integer(releases, "releases", 0, 1 << 62))


def lower_to(
    source: Compilation | Program, goal: Goal, pipeline: Iterable[Pass | str] | None
) -> Compilation:
    start = copy_of(as_compilation(source))
    start.workspace[GOAL_KEY] = goal
    result = (default_pipeline() if pipeline is None else as_pipeline(pipeline)).run(start)
    del result.workspace[GOAL_KEY]
    if result.interface and result.interface.config:
        for key in (SAMPLES_KEY, OUTLIERS_KEY):  # private data, which nothing needs any more
            result.workspace.pop(key, None)
    return result


def as_compilation(source: Compilation | Program) -> Compilation:
    if not isinstance(source, Compilation | Program):
        raise ParameterError(
            f"expected a Compilation or a Program, found {type(source).__name__}. fc.capture makes "
            "one from a function"
        )
    return source if isinstance(source, Compilation) else Compilation(source)
