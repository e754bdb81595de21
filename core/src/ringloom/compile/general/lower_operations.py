"""Replaces composites by their expansions, down to the primitives."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from ringloom.backend.selection import MAX_EXPANSION_DEPTH
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Rewriter
from ringloom.config import CkksConfig
from ringloom.errors import TransformError
from ringloom.ir import Builder, Compilation, Node, Ref, Report
from ringloom.ir.operation import find_operation


@dataclass(frozen=True)
class LowerOperations:
    """The operations named in `preserve` stay whole, as does a node with an implementation."""

    preserve: Collection[str] | str = ()

    def __call__(self, compilation: Compilation) -> Outcome:
        names = [self.preserve] if isinstance(self.preserve, str) else self.preserve
        preserved = set(map(find_operation, names))
        builder = Expander(compilation.program.config, lambda node: node.operation in preserved)
        result = Rewriter(compilation, builder).rewrite(lambda node: None)
        return result, Report(stats={"expanded": builder.expanded})


class Expander(Builder):
    """A Builder that expands each composite, unless `keeps` it or it has an implementation."""

    def __init__(self, config: CkksConfig, keeps: Callable[[Node], bool]) -> None:
        super().__init__(config)
        self.expanded, self._keeps, self._nesting = 0, keeps, 0

    def _place(self, node: Node) -> tuple[Ref, ...]:
        whole = self._keeps(node) or node.implementation is not None
        if whole or node.operation.expansion is None:
            return super()._place(node)
        if self._nesting > MAX_EXPANSION_DEPTH:
            raise TransformError(f"the expansion of {node.label} does not end")
        self.expanded, self._nesting = self.expanded + 1, self._nesting + 1
        results = self.expand(node)
        self._nesting -= 1
        return results
