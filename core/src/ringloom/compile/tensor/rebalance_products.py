"""The pass that regroups a product of several factors so that it takes the least depth.

A "chain" here is not a chain of primes. It is a tree of elementwise products, in which each result
but the last is used only once, by another product of the tree.
"""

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

# The depth given to a public (unencrypted) factor. It is below that of any encrypted factor, so
# `_pairing` first multiplies the public factors together, which uses no depth.
_PUBLIC_DEPTH = -1


@dataclass(frozen=True)
class RebalanceProducts:
    """Regroups each chain of elementwise products so that it uses the least depth.

    For example, `((a * b) * c) * d` becomes `(a * b) * (c * d)`, with depth 2 in place of 3.
    Constant factors are combined into one. If regrouping would save no depth, the product stays as
    it was written.

    It runs after `ApproximateActivations`, when the depth of each factor is known. The report has a
    decision for each regrouped product, with its new and its old depth.
    """

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        balancer = _Balancer(compilation)
        result = balancer.rewrite(balancer.rule)
        return RemoveDeadCode()(result)[0], Report(decisions=tuple(balancer.decisions))


class _Balancer(Rewriter):
    """Tracks the depth of each value, and rebuilds a chain of products at its last node."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.decisions: list[str] = []
        self._producers, uses = producers(self.program), use_counts(self.program)
        self._depths: dict[int, int] = {}
        products = [node for node in self.program.operations if self._is_product(node)]
        # These products are used only once, by another product, so they are part of its chain.
        self._intermediates = {node.results[0].index for node in products} & {
            ref.index for node in products for ref in node.operands if uses[ref.index] == 1
        }

    def rule(self, node: Node) -> Replacement:
        if not is_encrypted_tensor(result := node.results[0]):
            return None
        entry = max(map(self._depth, node.operands))
        written_depth = self._depths[result.index] = entry + depth_of(node, self.constants)
        if not self._is_product(node) or result.index in self._intermediates:
            return None
        factors = self._factors(node)
        weights = np.asarray(math.prod(self.constants[r] for r in factors if r in self.constants))
        weights = np.broadcast_to(weights, result.type.axes)
        variables = [ref for ref in factors if ref not in self.constants]
        is_integer = (weights == round(weights.flat[0])).all()
        # `weights` is the product of the constant factors. If its elements are all the same
        # integer, it is multiplied in last, which uses no depth. Otherwise it is one more factor.
        depths = [self._depth(ref) for ref in variables]
        if not is_integer:
            depths.append(_PUBLIC_DEPTH)
        pairs, least = _pairing(depths)
        if least >= written_depth:
            return None
        self._depths[result.index] = least
        self.decisions.append(f"{node.label}: depth {least}, not {written_depth}")
        constant = self.elementwise(weights, result.type.axes)
        values = [self[ref] for ref in variables]
        if not is_integer:
            values.append(constant)
        for first, second in pairs:
            values.append(tensor.multiply(self.builder, values[first], values[second]))
        return tensor.multiply(self.builder, values[-1], constant) if is_integer else values[-1]

    def _is_product(self, node: Node) -> bool:
        return node.operation is tensor.multiply and is_encrypted_tensor(node.results[0])

    def _depth(self, ref: Ref) -> int:
        return self._depths.get(ref.index, 0 if is_encrypted_tensor(ref) else _PUBLIC_DEPTH)

    def _factors(self, node: Node) -> list[Ref]:
        """Return all the factors of the chain of products that ends at `node`."""
        pending, factors = list(node.operands), []
        for ref in pending:
            if ref.index in self._intermediates:
                pending += self._producers[ref.index].operands
            else:
                factors.append(ref)
        return factors


def _pairing(depths: list[int]) -> tuple[list[tuple[int, int]], int]:
    """Return the pairs to multiply for the least depth, and that depth.

    `depths` has each factor's depth. As in Huffman coding, the two factors of least depth are
    replaced by their product, until one factor is left. A pair has two positions in a list that
    starts with the factors, and to which each pair's product is appended in turn.
    """
    heap = sorted((depth, number) for number, depth in enumerate(depths))
    pairs: list[tuple[int, int]] = []
    while len(heap) > 1:
        (_, first), (depth, second) = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (depth + (depth != _PUBLIC_DEPTH), len(depths) + len(pairs)))
        pairs.append((first, second))
    return pairs, heap[0][0]
