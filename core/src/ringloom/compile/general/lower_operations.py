"""Replaces composites by their expansions, down to the primitives."""

from collections.abc import Collection
from dataclasses import dataclass

from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Rewriter
from ringloom.ir import Compilation, Report
from ringloom.ir.expander import SelectiveExpander
from ringloom.ir.operation import find_operation


@dataclass(frozen=True)
class LowerOperations:
    """The operations named in `preserve` stay whole, as does a node with an implementation."""

    preserve: Collection[str] | str = ()

    def __call__(self, compilation: Compilation) -> Outcome:
        names = [self.preserve] if isinstance(self.preserve, str) else self.preserve
        preserved = set(map(find_operation, names))
        builder = SelectiveExpander(
            compilation.program.config, lambda node: node.operation in preserved
        )
        result = Rewriter(compilation, builder).rewrite(lambda node: None)
        return result, Report(stats={"expanded": builder.expanded})
