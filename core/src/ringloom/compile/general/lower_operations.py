"""The pass that expands composite operations into primitives."""

from collections.abc import Collection
from dataclasses import dataclass

from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Rewriter
from ringloom.ir import Compilation, Report
from ringloom.ir.expander import SelectiveExpander
from ringloom.ir.operation import find_operation


@dataclass(frozen=True)
class LowerOperations:
    """Replaces each composite operation by the simpler ones that define it, down to primitives.

    `preserve` names one or more operations to keep whole. A node that `AssignImplementations` has
    assigned to a backend is kept whole too. The pass is not in the default pipeline, because
    linking expands whatever no backend takes. Put it after `AssignScales`.

    The report counts the nodes `expanded`.
    """

    preserve: Collection[str] | str = ()

    def __call__(self, compilation: Compilation) -> Outcome:
        names = [self.preserve] if isinstance(self.preserve, str) else self.preserve
        preserved = set(map(find_operation, names))
        builder = SelectiveExpander(
            compilation.program.config, lambda node: node.operation in preserved
        )
        result = Rewriter(compilation, builder).rewrite(lambda node: None)
        return result, Report(stats={"expanded": builder.expanded})
