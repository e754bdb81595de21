"""A Builder that replaces composite operations by their expansions as they are emitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from ringloom.config import CkksConfig
from ringloom.errors import RingloomError, TransformError
from ringloom.ir.graph import Node
from ringloom.ir.program import Builder
from ringloom.ir.ref import Ref

MAX_EXPANSION_DEPTH = 64


class Expander(Builder, ABC):
    """Offers each emitted node to `accept`, and emits the expansion of a node that it refuses.

    The nodes of an expansion are offered in turn, so expansion goes on until all are accepted.
    `expanding` has the composites whose expansions are being emitted, outermost first, and
    `expanded` counts all the composites so far.
    """

    error_type: ClassVar[type[RingloomError]] = TransformError

    def __init__(self, config: CkksConfig) -> None:
        super().__init__(config)
        self.expanding: list[Node] = []
        self.expanded = 0

    @abstractmethod
    def accept(self, node: Node) -> bool:
        """Return True to keep `node` whole. A node with no expansion must be kept."""

    def replacement(self, node: Node) -> tuple[Ref, ...] | None:
        """Emit other nodes in place of `node` and return their results, or return None."""
        return None

    def _place(self, node: Node) -> tuple[Ref, ...]:
        if (results := self.replacement(node)) is not None:
            return results
        if self.accept(node):
            return super()._place(node)
        if len(self.expanding) > MAX_EXPANSION_DEPTH:
            raise self.error_type(f"the expansion of {node.label} does not end")
        self.expanded += 1
        self.expanding.append(node)
        results = self.expand(node)
        self.expanding.pop()
        return results


class SelectiveExpander(Expander):
    """Expands every composite, except those that `keeps` and those assigned to a backend."""

    def __init__(self, config: CkksConfig, keeps: Callable[[Node], bool]) -> None:
        super().__init__(config)
        self._keeps = keeps

    def accept(self, node: Node) -> bool:
        is_primitive = node.operation.expansion is None
        return self._keeps(node) or node.implementation is not None or is_primitive
