"""The pass that pins operations to named backends."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ringloom.backend.selection import run_by_core
from ringloom.compile.pipeline import Outcome
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Report
from ringloom.ir.operation import find_operation


@dataclass(frozen=True)
class AssignImplementations:
    """Makes every node of some operations run on a chosen backend.

    `backends` maps an operation's name, such as `"ckks.rotate"`, to a backend's name. Later passes
    do not fuse or expand an assigned node, and linking fails if its backend declines it. The pass
    is not in the default pipeline. Put it after the pass that emits the operation.

    The report counts the nodes `assigned`, lists the assignments as decisions, and has a diagnostic
    for each named operation that the Program lacks.
    """

    backends: Mapping[str, str]

    def __call__(self, compilation: Compilation) -> Outcome:
        for name, backend in self.backends.items():
            if run_by_core(find_operation(name)):
                raise TransformError(
                    f"{name} is run by Ringloom itself and not by a backend's kernel, so it cannot "
                    "be assigned to a backend"
                )
            if not isinstance(backend, str):
                raise TransformError(
                    f"expected a backend's name for {name}, found {type(backend).__name__}"
                )
        nodes = tuple(
            replace(node, implementation=self.backends.get(node.name, node.implementation))
            for node in compilation.program.operations
        )
        present = {node.name for node in nodes}
        return replace(compilation, program=replace(compilation.program, operations=nodes)), Report(
            stats={"assigned": sum(node.name in self.backends for node in nodes)},
            diagnostics=tuple(f"the Program has no {n}" for n in self.backends if n not in present),
            decisions=tuple(f"{n}: {b}" for n, b in self.backends.items() if n in present),
        )
