"""Builders that replace composite operations by simpler ones as they are emitted.

A composite is an operation that has an expansion: a function that emits the steps it is made of.
Any other operation is a primitive.
"""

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
    """A Builder that keeps a node only if `accept` agrees, and otherwise emits its expansion.

    The nodes of that expansion go through `accept` as well, so expansion continues until every node
    is accepted. `expanding` is the stack of composites that are being expanded, outermost first.
    `expanded` counts all the composites that have been expanded. Expansions that nest more than
    `MAX_EXPANSION_DEPTH` deep raise `error_type`.
    """

    error_type: ClassVar[type[RingloomError]] = TransformError

    def __init__(self, config: CkksConfig) -> None:
        super().__init__(config)
        self.expanding: list[Node] = []
        self.expanded = 0

    @abstractmethod
    def accept(self, node: Node) -> bool:
        """Return True to keep `node`, or False to expand it. A primitive must be kept."""

    def replacement(self, node: Node) -> tuple[Ref, ...] | None:
        """Emit other nodes in place of `node` and return their results, or return None.

        This hook for subclasses runs before `accept`, which is asked only if the result is None.
        """
        return None

    def _place(self, node: Node) -> tuple[Ref, ...]:
        if (results := self.replacement(node)) is not None:
            return results
        if self.accept(node):
            return super()._place(node)
        if len(self.expanding) > MAX_EXPANSION_DEPTH:
            raise self.error_type(
                f"the expansion of {node.label} does not end: it is nested in more than "
                f"{MAX_EXPANSION_DEPTH} other expansions"
            )
        self.expanded += 1
        self.expanding.append(node)
        results = self.expand(node)
        self.expanding.pop()
        return results


class SelectiveExpander(Expander):
    """Expands each composite node, unless `keeps(node)` is true or the node names its backend."""

    def __init__(self, config: CkksConfig, keeps: Callable[[Node], bool]) -> None:
        super().__init__(config)
        self._keeps = keeps

    def accept(self, node: Node) -> bool:
        is_primitive = node.operation.expansion is None
        return self._keeps(node) or node.implementation is not None or is_primitive
