"""Writes a softmax with exponentials, sums and reciprocals, and with no maximum.

The denominators of exp(x) may span too many powers of two for a reciprocal. Those of exp(x / 2^k)
span 2^k times fewer, and squaring a softmax and normalising it again doubles its argument. So k
such rounds give the softmax of x (Cho et al., arXiv 2410.11184).
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ringloom.compile.analysis.sampled import Sampled
from ringloom.compile.analysis.samples import in_chunks, samples_of
from ringloom.compile.analysis.walk import Model, Walk
from ringloom.compile.analysis.worst_case import WorstCase
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import Constants, has_ranges
from ringloom.compile.rewriting import Replacement, Rewriter, needs_unpacked_tensors
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ops import tensor
from ringloom.ops.linear_maps.views import Spread, Sum
from ringloom.values.sparse import Floats

_MOST_RATIO_BITS = 8  # of the largest first denominator to the smallest
_MOST_SQUARINGS = 8


@dataclass(frozen=True)
class _Method:
    """The first exponent is x / 2^squarings - shift, where a centred x has lost its rows' means."""

    squarings: int = 0
    is_centred: bool = False
    shift: float = 0.0

    def __str__(self) -> str:
        return f"{self.squarings} squarings{', less the mean' if self.is_centred else ''}"


_CHEAPEST_FIRST = list(
    itertools.starmap(_Method, itertools.product(range(_MOST_SQUARINGS + 1), (False, True)))
)


@dataclass(frozen=True)
class ExpandSoftmax:
    """It also expands `tensor.logsumexp`. It needs a linearized Program."""

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        nodes = [node for node in compilation.program.operations if _is_softmax(node)]
        if not nodes:
            return compilation, Report()
        methods = _choose_methods(compilation, nodes) if has_ranges(compilation) else {}
        expander = _Expander(compilation, methods)
        decisions = tuple(f"{node.label}: {expander.method(node)}" for node in nodes)
        return expander.rewrite(expander.rule), Report(decisions=decisions)


class _Expander(Rewriter):
    """`operands` has, by the old result, the new scores and offset of each softmax."""

    def __init__(self, compilation: Compilation, methods: Mapping[int, _Method]) -> None:
        super().__init__(compilation)
        self._methods = methods
        self.operands: dict[int, tuple[Ref, Ref]] = {}

    def method(self, node: Node) -> _Method:
        return self._methods.get(node.results[0].index, _Method())

    def rule(self, node: Node) -> Replacement:
        if not _is_softmax(node):
            return None
        b, method, axis = self.builder, self.method(node), _axis(node)
        x, (offset, removed) = self[node.operands[0]], self._offset(node)
        self.operands[node.results[0].index] = x, offset
        length, logarithm = x.type.axes[axis], self.constant(removed)
        if method.is_centred:
            mean = self._times(self._sum(x, axis), 1 / length)
            x = tensor.subtract(b, x, self._spread(mean, x))
            logarithm = tensor.add(b, mean, logarithm)
        share = 2.0**-method.squarings
        exponent = tensor.add(b, self._times(x, share), self.constant(-method.shift))
        terms = tensor.apply(b, exponent, function="exp")
        if node.operands[1] not in self.constants or np.ptp(self.constants[node.operands[1]]):
            weights = tensor.apply(b, self._times(offset, share), function="exp")
            terms = tensor.multiply(b, terms, weights)
        totals = [self._sum(terms, axis)]
        for _ in range(method.squarings):
            shares = self._normalised(terms, totals[-1])
            terms = tensor.multiply(b, shares, shares)
            # The sum lies in [1 / length, 1], but for the error of the reciprocal before.
            totals.append(tensor.within(b, self._sum(terms, axis), low=0.5 / length, high=2.0))
        if node.operation is tensor.softmax:
            return self.reshape(self._normalised(terms, totals[-1]), node.results[0].type.axes)
        logarithm = tensor.add(b, logarithm, self.constant(method.shift / share))
        for doublings, total in enumerate(reversed(totals)):
            term = self._times(tensor.apply(b, total, function="log"), 2.0**doublings)
            logarithm = tensor.add(b, term, logarithm)
        return logarithm

    def _offset(self, node: Node) -> tuple[Ref, Floats]:
        """Return the offset less the largest of each row, if it is a constant, and those."""
        x, offset = node.operands
        if offset not in self.constants:
            mask = self.reshape(self[offset], x.type.axes)
            return tensor.checked_mask(self.builder, mask, axis=_axis(node)), np.zeros(())
        values = np.broadcast_to(self.constants[offset], x.type.axes)
        largest = values.max(axis=_axis(node), keepdims=True)
        return self.constant(np.maximum(values - largest, tensor.MASKED)), largest

    def _normalised(self, terms: Ref, total: Ref) -> Ref:
        reciprocal = tensor.apply(self.builder, total, function="reciprocal")
        shares = tensor.multiply(self.builder, terms, self._spread(reciprocal, terms))
        return tensor.within(self.builder, shares, low=0.0, high=1.0)

    def _times(self, x: Ref, factor: float) -> Ref:
        return x if factor == 1 else tensor.multiply(self.builder, x, self.constant(factor))

    def _sum(self, x: Ref, axis: int) -> Ref:
        shape = (*x.type.axes[:axis], 1, *x.type.axes[axis + 1 :])
        return self.linear(x, Sum(x.type.axes, shape), shape)

    def _spread(self, x: Ref, like: Ref) -> Ref:
        return self.linear(x, Spread(x.type.axes, like.type.axes), like.type.axes)


def _choose_methods(compilation: Compilation, nodes: list[Node]) -> dict[int, _Method]:
    """Return for each node the cheapest method whose first denominators are close enough."""
    axes = {node.results[0].index: _axis(node) for node in nodes}
    lows = {index: np.full(len(_CHEAPEST_FIRST), math.inf) for index in axes}
    highs = {index: -ends for index, ends in lows.items()}
    for index, (x_low, x_high), (offset_low, offset_high) in _operand_bounds(compilation):
        axis = axes[index] + 1
        mean_low, mean_high = (x.mean(axis, keepdims=True) for x in (x_low, x_high))
        least = _log_denominators(x_low + offset_low, mean_high, axis).min(axis=1)
        most = _log_denominators(x_high + offset_high, mean_low, axis).max(axis=1)
        lows[index], highs[index] = np.minimum(lows[index], least), np.maximum(highs[index], most)
    methods = {}
    for index in axes:
        for method, low, high in zip(_CHEAPEST_FIRST, lows[index], highs[index], strict=True):
            if high - low <= _MOST_RATIO_BITS * math.log(2):
                methods[index] = _Method(method.squarings, method.is_centred, (low + high) / 2)
                break
    return methods


_Ends = tuple[Floats, Floats]


def _operand_bounds(compilation: Compilation) -> Iterator[tuple[int, _Ends, _Ends]]:
    """Yield a softmax's result, and the ends of its scores and its offset, as `[sample, ...]`."""
    expander = _Expander(compilation, {})
    plain = expander.rewrite(expander.rule)
    constants, samples = Constants(plain), samples_of(plain)
    wanted = {ref.index: ref for pair in expander.operands.values() for ref in pair}
    models: Iterable[Model[Any]] = [WorstCase()]
    if samples:
        models = map(Sampled, in_chunks(constants, samples))
    for model in models:
        walk = Walk(plain, model, constants)
        found: dict[int, Any] = {}
        for refs in itertools.chain([plain.program.input_refs], (n.results for n in walk)):
            found |= {ref.index: walk[ref] for ref in refs if ref.index in wanted}
        for index, pair in expander.operands.items():
            values = (found[ref.index] if ref.index in found else walk[ref] for ref in pair)
            ends = ((x[0], x[0]) if samples else (x.low, x.high) for x in values)
            x, offset = (
                (low.reshape(-1, *pair[0].type.axes), high.reshape(-1, *pair[0].type.axes))
                for low, high in ends
            )
            yield index, x, offset


def _log_denominators(scores: Floats, means: Floats, axis: int) -> Floats:
    """Return `[method, row]`: the logarithm of each first denominator."""
    rows = []
    for method in _CHEAPEST_FIRST:
        exponents = (scores - means if method.is_centred else scores) / 2**method.squarings
        rows.append(torch.logsumexp(torch.from_numpy(exponents), axis).numpy().ravel())
    return np.stack(rows)


def _is_softmax(node: Node) -> bool:
    return node.operation is tensor.softmax or node.operation is tensor.logsumexp


def _axis(node: Node) -> int:
    return int(node.attributes["axis"] % len(node.operands[0].type.axes))
