"""Names the backend that must run an operation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ringloom.backend.selection import run_by_core
from ringloom.compile.pipeline import Outcome
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Report
from ringloom.ir.operation import find_operation


@dataclass(frozen=True)
class AssignImplementations:
    """`backends` maps an operation's name to a backend's. No later pass changes such a node."""

    backends: Mapping[str, str]

    def __call__(self, compilation: Compilation) -> Outcome:
        for name, backend in self.backends.items():
            if run_by_core(find_operation(name)) or not isinstance(backend, str):
                raise TransformError(f"expected a kernel's operation and a backend's name: {name}")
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
