"""`Pipeline`, which runs a list of passes in order and collects their reports."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ringloom.backend import discovery
from ringloom.compile.stages import stage
from ringloom.errors import ParameterError, RingloomError, TransformError
from ringloom.ir import Compilation, Program, Report
from ringloom.progress import stage_progress
from ringloom.values.default_device import on_host
from ringloom.values.types import earliest_keys

# What a built-in pass returns: the next Compilation, and the report of what the pass did.
Outcome = tuple[Compilation, Report]
Pass = Callable[[Compilation], Compilation | Outcome | None]


class Pipeline(list[Pass | str]):
    """A list of passes for `lower` to run in order.

    A pass is a callable that takes a Compilation. It returns the next Compilation, a pair
    `(compilation, report)`, or None to keep the Compilation that it was given. An item of the list
    may also be a string, which names a pass that a plugin provides.
    """

    @property
    def names(self) -> list[str]:
        """The passes' names, in order.

        A string is its own name, a function has its `__name__`, and an instance has its class's
        name in snake case, such as `fold_constants`.
        """
        return [name_of(item) for item in self]

    def before(self, name: str, *passes: Pass | str) -> "Pipeline":
        """Return a copy with `passes` inserted before the first pass called `name`."""
        at = self._positions(name)[0]
        return Pipeline([*self[:at], *passes, *self[at:]])

    def after(self, name: str, *passes: Pass | str) -> "Pipeline":
        """Return a copy with `passes` inserted after the last pass called `name`."""
        at = self._positions(name)[-1] + 1
        return Pipeline([*self[:at], *passes, *self[at:]])

    def without(self, *names: str) -> "Pipeline":
        """Return a copy without the passes that have these names. An unknown name is an error."""
        dropped = {at for name in names for at in self._positions(name)}
        return Pipeline(item for at, item in enumerate(self) if at not in dropped)

    def run(self, compilation: Compilation) -> Compilation:
        """Run each pass in order, and return the last Compilation, which has each pass's report.

        If a pass fails, the error's `stage` names the pass, and the error's `compilation` is what
        that pass was given. Any exception but a RingloomError or a MemoryError is first turned into
        a `TransformError`.
        """
        steps = [(name_of(item), _resolve(item)) for item in self]
        with stage_progress(self.names, "lowering") as start_stage:
            for position, (name, step) in enumerate(steps):
                start_stage(position)
                with stage(f"pass {name}", compilation), on_host():
                    compilation = _run_pass(name, step, compilation)
        return compilation

    def _positions(self, name: str) -> list[int]:
        if places := [at for at, found in enumerate(self.names) if found == name]:
            return places
        raise ParameterError(f"the pipeline has no pass {name!r}, only {self.names}")


def name_of(step: Any) -> str:
    """Return the name of one item of a pipeline, as `Pipeline.names` describes it."""
    name = step if isinstance(step, str) else getattr(step, "__name__", None)
    return name or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(step).__name__).lower()


def as_pipeline(passes: Iterable[Pass | str]) -> Pipeline:
    if isinstance(passes, str) or not isinstance(passes, Iterable):
        raise ParameterError(f"a pipeline is a list of passes, found {type(passes).__name__}")
    return Pipeline(passes)


def copy_of(compilation: Compilation) -> Compilation:
    """Return a copy whose bindings and workspace can be edited. The tensors are still shared."""
    bindings, workspace = dict(compilation.material_bindings), dict(compilation.workspace)
    return replace(compilation, material_bindings=bindings, workspace=workspace)


def _resolve(step: Pass | str) -> Pass:
    """Return the callable for an item of a pipeline, looking a string up among the plugins."""
    if isinstance(step, str):
        extensions = [item for plugin in discovery.plugins() for item in plugin.extensions]
        offered = {name: found for item in extensions for name, found in item.passes.items()}
        if step not in offered:
            raise ParameterError(
                f"no plugin has a pass {step!r}; the plugins offer {list(offered)}"
            )
        return offered[step]
    if isinstance(step, type) or not callable(step):
        raise ParameterError(f"a pass must be a function or a callable instance; found {step!r}")
    return step


def _run_pass(name: str, step: Pass, before: Compilation) -> Compilation:
    """Run one pass on a copy of `before`, and append its report.

    The `required_keys` of the result's `interface` are recomputed, since any pass may change which
    keys the Program uses.
    """
    given = copy_of(before)
    try:
        outcome = step(given)
    except (RingloomError, MemoryError):
        raise
    except Exception as error:
        raise TransformError(f"{type(error).__name__}: {error}") from error
    match outcome:
        case None:
            after, report = given, Report()
        case Compilation():
            after, report = outcome, Report()
        case (Compilation() as after, Report() as report):
            pass
        case _:
            raise TransformError(
                "a pass returns a Compilation, a (Compilation, Report) pair, or None; found "
                f"{type(outcome).__name__}"
            )
    counts = {
        "operations_before": len(before.program.operations),
        "operations_after": len(after.program.operations),
    }
    report = replace(report, name=report.name or name, stats={**counts, **report.stats})
    keys = earliest_keys(after.program.required_keys)
    interface = after.interface and replace(after.interface, required_keys=keys)
    return replace(after, reports=(*before.reports, report), interface=interface)


def as_compilation(source: Compilation | Program) -> Compilation:
    if not isinstance(source, Compilation | Program):
        raise ParameterError(
            f"expected a Compilation or a Program, found {type(source).__name__}. fc.capture makes "
            "one from a function"
        )
    return source if isinstance(source, Compilation) else Compilation(source)
