"""The pass that fuses sequences of CKKS operations into composites with faster kernels."""

from dataclasses import dataclass

from ringloom.compile.general.remove_dead_code import RemoveDeadCode
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import producers, use_counts
from ringloom.compile.rewriting import Replacement, Rewriter
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ir.operation import Operation
from ringloom.ops import ckks, key_switching

# The most products in one fused sum, which needs all its operands in memory together.
_MOST_PRODUCTS = 64


@dataclass(frozen=True)
class Fuse:
    """Replaces sequences of operations by composites that a backend can run as one kernel.

    A multiply, relinearize and rescale become `multiply_relinearize_rescale`, and a sum of products
    with plaintexts becomes `sum_plaintext_products`. The intermediate values must have no other
    use. The results' bits do not change.

    The pass works on CKKS operations, from `AssignScales` or `capture_eager`. The report's `fused`
    counts the fusions.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        fuser = _Fuser(compilation)
        return RemoveDeadCode()(fuser.rewrite(fuser.rule))[0], Report(stats={"fused": fuser.fused})


class _Fuser(Rewriter):
    """Replaces the last node of each fusable sequence. The earlier nodes become dead code."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.fused = 0
        self._producers, self._uses = producers(self.program), use_counts(self.program)
        # For each sum of products with plaintexts, the [ciphertext, plaintext] pair of each term.
        self._products: dict[int, list[list[Ref]]] = {}

    def rule(self, node: Node) -> Replacement:
        if node.implementation is not None:
            return None
        if node.operation is ckks.rescale:
            switch = self._fusable_producer(node.operands[0], key_switching.relinearize)
            if switch and (product := self._fusable_producer(switch.operands[0], ckks.multiply)):
                self.fused += 1
                operands = (self[ref] for ref in (*product.operands, switch.operands[1]))
                return key_switching.multiply_relinearize_rescale(self.builder, *operands)
        elif node.operation is ckks.multiply_plaintext and node.results[0].type.components == 2:
            self._remember(node, [[self[ref] for ref in node.operands]])
        elif node.operation is ckks.add:
            first, second = (self._products.pop(ref.index, None) for ref in node.operands)
            if first and second and len(pairs := first + second) <= _MOST_PRODUCTS:
                self.fused += 1
                self._remember(node, pairs)
                factors = [ref for side in zip(*pairs, strict=True) for ref in side]
                return lambda: ckks.sum_plaintext_products(self.builder, *factors)
        return None

    def _remember(self, node: Node, pairs: list[list[Ref]]) -> None:
        """Keep the node's products for a later addition, if its result has only one use."""
        if self._uses[node.results[0].index] == 1:
            self._products[node.results[0].index] = pairs

    def _fusable_producer(self, old: Ref, operation: Operation) -> Node | None:
        """Return the node that computes `old`, or None if that node cannot be fused.

        To be fused, the node must apply `operation` and have no `implementation` chosen for it, and
        `old` must have only one use.
        """
        node = self._producers.get(old.index)
        fits = node and node.operation is operation and node.implementation is None
        return node if fits and self._uses[old.index] == 1 else None
