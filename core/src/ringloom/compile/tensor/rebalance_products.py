"""Regroups a product of several factors so that it takes the least depth."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from ringloom.compile.general.remove_dead_code import RemoveDeadCode
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import depth_of, producers, use_counts
from ringloom.compile.rewriting import Replacement, Rewriter, needs_unpacked_tensors
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ops import tensor

_PUBLIC = -1  # the depth of a factor in the clear


@dataclass(frozen=True)
class RebalanceProducts:
    """A product that gains no depth stays as it was written."""

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        balancer = _Balancer(compilation)
        result = balancer.rewrite(balancer.rule)
        return RemoveDeadCode()(result)[0], Report(decisions=tuple(balancer.decisions))


class _Balancer(Rewriter):
    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.decisions: list[str] = []
        self._producers, uses = producers(self.program), use_counts(self.program)
        self._depths: dict[int, int] = {}
        products = [node for node in self.program.operations if self._is_product(node)]
        self._inner = {node.results[0].index for node in products} & {
            ref.index for node in products for ref in node.operands if uses[ref.index] == 1
        }

    def rule(self, node: Node) -> Replacement:
        if not is_encrypted_tensor(result := node.results[0]):
            return None
        entry = max(map(self._depth, node.operands))
        written = self._depths[result.index] = entry + depth_of(node, self.constants)
        if not self._is_product(node) or result.index in self._inner:
            return None
        factors = self._factors(node)
        weights = np.asarray(math.prod(self.constants[r] for r in factors if r in self.constants))
        weights = np.broadcast_to(weights, result.type.axes)
        varying = [ref for ref in factors if ref not in self.constants]
        whole = (weights == round(weights.flat[0])).all()
        depths = [*map(self._depth, varying), *[_PUBLIC] * (not whole)]
        pairs, least = _pairing(depths)
        if least >= written:
            return None
        self._depths[result.index] = least
        self.decisions.append(f"{node.label}: depth {least}, not {written}")
        constant = self.elementwise(weights, result.type.axes)
        values = [*map(self.__getitem__, varying), *[constant] * (not whole)]
        for first, second in pairs:
            values.append(tensor.multiply(self.builder, values[first], values[second]))
        return tensor.multiply(self.builder, values[-1], constant) if whole else values[-1]

    def _is_product(self, node: Node) -> bool:
        return node.operation is tensor.multiply and is_encrypted_tensor(node.results[0])

    def _depth(self, ref: Ref) -> int:
        return self._depths.get(ref.index, 0 if is_encrypted_tensor(ref) else _PUBLIC)

    def _factors(self, node: Node) -> list[Ref]:
        pending, factors = list(node.operands), []
        for ref in pending:
            if ref.index in self._inner:
                pending += self._producers[ref.index].operands
            else:
                factors.append(ref)
        return factors


def _pairing(depths: list[int]) -> tuple[list[tuple[int, int]], int]:
    """Multiply the two shallowest again and again. Each product takes the next number."""
    heap = sorted((depth, number) for number, depth in enumerate(depths))
    pairs: list[tuple[int, int]] = []
    while len(heap) > 1:
        (_, first), (depth, second) = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (depth + (depth != _PUBLIC), len(depths) + len(pairs)))
        pairs.append((first, second))
    return pairs, heap[0][0]
