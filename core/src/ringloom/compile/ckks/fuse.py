"""Joins runs of operations into the composites that backends take whole. The bits stay the same."""

from dataclasses import dataclass

from ringloom.compile.general.remove_dead_code import RemoveDeadCode
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import producers, use_counts
from ringloom.compile.rewriting import Replacement, Rewriter
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ir.operation import Operation
from ringloom.ops import ckks, key_switching

_MOST_PRODUCTS = 64  # as all the operands of a sum are in memory together


@dataclass(frozen=True)
class Fuse:
    def __call__(self, compilation: Compilation) -> Outcome:
        fuser = _Fuser(compilation)
        return RemoveDeadCode()(fuser.rewrite(fuser.rule))[0], Report(stats={"fused": fuser.fused})


class _Fuser(Rewriter):
    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.fused = 0
        self._producers, self._uses = producers(self.program), use_counts(self.program)
        self._products: dict[int, list[list[Ref]]] = {}

    def rule(self, node: Node) -> Replacement:
        if node.implementation is not None:
            return None
        if node.operation is ckks.rescale:
            switch = self._inner(node.operands[0], key_switching.relinearize)
            if switch and (product := self._inner(switch.operands[0], ckks.multiply)):
                self.fused += 1
                operands = (self[ref] for ref in (*product.operands, switch.operands[1]))
                return key_switching.multiply_relinearize_rescale(self.builder, *operands)
        elif node.operation is ckks.multiply_plaintext and node.results[0].type.components == 2:
            self._keep(node, [[self[ref] for ref in node.operands]])
        elif node.operation is ckks.add:
            first, second = (self._products.pop(ref.index, None) for ref in node.operands)
            if first and second and len(pairs := first + second) <= _MOST_PRODUCTS:
                self.fused += 1
                self._keep(node, pairs)
                factors = [ref for side in zip(*pairs, strict=True) for ref in side]
                return lambda: ckks.sum_plaintext_products(self.builder, *factors)
        return None

    def _keep(self, node: Node, pairs: list[list[Ref]]) -> None:
        if self._uses[node.results[0].index] == 1:
            self._products[node.results[0].index] = pairs

    def _inner(self, old: Ref, operation: Operation) -> Node | None:
        node = self._producers.get(old.index)
        fits = node and node.operation is operation and node.implementation is None
        return node if fits and self._uses[old.index] == 1 else None
