"""The pass that writes a softmax with exponentials, sums and reciprocals.

A softmax node has two operands: the scores x, and a public offset that is added to them. A very
negative offset masks a score out, as in attention. A "row" is the scores along the softmax's axis,
and its denominator is the row's sum of exp(x).

The usual softmax first subtracts each row's maximum, which CKKS cannot compute cheaply. Without
that step, the denominators may span too many powers of two for a polynomial to approximate their
reciprocals. The sums of exp(x / 2^k), called the "first denominators", span about 2^k times fewer
powers. Squaring softmax(y) and dividing each row by its sum gives softmax(2 * y). So k such
"squarings" turn softmax(x / 2^k) into softmax(x) (Cho et al., arXiv 2410.11184).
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

# The largest of a softmax's first denominators, over all rows and all expected inputs, should be at
# most 2^8 times the smallest.
_MAX_DENOMINATOR_RATIO_BITS = 8
# The largest number of squarings, k, that is tried.
_MOST_SQUARINGS = 8


@dataclass(frozen=True)
class _Method:
    """How one softmax of the scores x is computed. It starts from exp(x / 2^squarings - shift).

    If `is_centred`, each row's mean is first subtracted from x. `shift` divides the first
    denominators by exp(shift), and is chosen so that their range has 1 as its geometric mean.
    """

    squarings: int = 0
    is_centred: bool = False
    shift: float = 0.0

    def __str__(self) -> str:
        centring = ", after subtracting each row's mean" if self.is_centred else ""
        return f"{self.squarings} squarings{centring}"


# The methods to try: by rising number of squarings, and each without and then with centring.
_CHEAPEST_FIRST = list(
    itertools.starmap(_Method, itertools.product(range(_MOST_SQUARINGS + 1), (False, True)))
)


@dataclass(frozen=True)
class ExpandSoftmax:
    """Replaces each softmax and logsumexp by exponentials, sums, reciprocals and logarithms.

    It takes no maximum. It computes the softmax of x / 2^k, and then squares and normalises that k
    times. It chooses the least k for which the first denominators span at most a factor of 2^8, and
    subtracts each row's mean if that allows a smaller k. The first denominators are the rows' sums
    of exp(x / 2^k). If no k up to 8 is enough, or the range of an input is unknown, k is 0.

    It needs a Program from `Linearize`, and must run before `InferRanges`. The report has a
    decision for each softmax, with its k.
    """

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
    """Rewrites each softmax by its entry in `methods`. One that has no entry gets no squarings.

    Afterwards `operands` has each softmax's scores and offset in the new Program, by the index of
    the softmax's result in the old Program.
    """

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
        # `logarithm` collects what is subtracted from the scores, which a logsumexp adds back.
        length, logarithm = x.type.axes[axis], self.constant(removed)
        if method.is_centred:
            mean = self._times(self._sum(x, axis), 1 / length)
            x = tensor.subtract(b, x, self._spread(mean, x))
            logarithm = tensor.add(b, mean, logarithm)
        shrink = 2.0**-method.squarings
        exponent = tensor.add(b, self._times(x, shrink), self.constant(-method.shift))
        terms = tensor.apply(b, exponent, function="exp")
        # The offset enters as a public factor, exp(offset / 2^k). A constant offset whose elements
        # are all equal has become 0 in `_offset`, and needs no factor.
        if node.operands[1] not in self.constants or np.ptp(self.constants[node.operands[1]]):
            weights = tensor.apply(b, self._times(offset, shrink), function="exp")
            terms = tensor.multiply(b, terms, weights)
        totals = [self._sum(terms, axis)]
        for _ in range(method.squarings):
            shares = self._normalised(terms, totals[-1])
            terms = tensor.multiply(b, shares, shares)
            # A row's shares sum to 1, so their squares sum to between 1 / length and 1. The marked
            # range is wider by a factor of 2 at each end, as the shares come from an approximate
            # reciprocal.
            totals.append(tensor.within(b, self._sum(terms, axis), low=0.5 / length, high=2.0))
        if node.operation is tensor.softmax:
            return self.reshape(self._normalised(terms, totals[-1]), node.results[0].type.axes)
        logarithm = tensor.add(b, logarithm, self.constant(method.shift / shrink))
        # logsumexp(2 * y) is 2 * logsumexp(y) + log(sum(softmax(y)^2)). So the logarithm of each
        # total is doubled once for each squaring that follows it.
        for doublings, total in enumerate(reversed(totals)):
            term = self._times(tensor.apply(b, total, function="log"), 2.0**doublings)
            logarithm = tensor.add(b, term, logarithm)
        return logarithm

    def _offset(self, node: Node) -> tuple[Ref, Floats]:
        """Return the softmax's offset in the new Program, and what was subtracted from it.

        From each row of a constant offset, that row's largest element is subtracted, so that
        exp(offset) is at most 1. Nothing is subtracted from an offset that depends on an input. A
        check at run time refuses such an offset if it masks every score of a row.
        """
        x, offset = node.operands
        if offset not in self.constants:
            mask = self.reshape(self[offset], x.type.axes)
            return tensor.checked_mask(self.builder, mask, axis=_axis(node)), np.zeros(())
        values = np.broadcast_to(self.constants[offset], x.type.axes)
        largest = values.max(axis=_axis(node), keepdims=True)
        return self.constant(np.maximum(values - largest, tensor.MASKED)), largest

    def _normalised(self, terms: Ref, total: Ref) -> Ref:
        """Return `terms` divided by their row's `total`."""
        reciprocal = tensor.apply(self.builder, total, function="reciprocal")
        shares = tensor.multiply(self.builder, terms, self._spread(reciprocal, terms))
        return tensor.within(self.builder, shares, low=0.0, high=1.0)

    def _times(self, x: Ref, factor: float) -> Ref:
        return x if factor == 1 else tensor.multiply(self.builder, x, self.constant(factor))

    def _sum(self, x: Ref, axis: int) -> Ref:
        shape = (*x.type.axes[:axis], 1, *x.type.axes[axis + 1 :])
        return self.linear(x, Sum(x.type.axes, shape), shape)

    def _spread(self, x: Ref, like: Ref) -> Ref:
        """Return `x` broadcast to the shape of `like`."""
        return self.linear(x, Spread(x.type.axes, like.type.axes), like.type.axes)


def _choose_methods(compilation: Compilation, nodes: list[Node]) -> dict[int, _Method]:
    """Return a method for each softmax, by the index of its result.

    It is the cheapest method whose first denominators span at most `_MAX_DENOMINATOR_RATIO_BITS`
    powers of two. A softmax with no such method is left out, and so gets no squarings.
    """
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
            if high - low <= _MAX_DENOMINATOR_RATIO_BITS * math.log(2):
                methods[index] = _Method(method.squarings, method.is_centred, (low + high) / 2)
                break
    return methods


_Interval = tuple[Floats, Floats]


def _operand_bounds(compilation: Compilation) -> Iterator[tuple[int, _Interval, _Interval]]:
    """Yield each softmax's result index, with (low, high) arrays for its scores and its offset.

    The arrays are `[sample, *shape]`, where `shape` is that of the scores. If every input has
    samples, `low` and `high` both hold the values that the samples give, and a softmax is yielded
    once for each chunk of samples. Otherwise they hold each element's worst case for the inputs'
    bounds, as a single sample.
    """
    # A `Walk` cannot run a softmax node, so it runs a copy that is expanded with no squarings.
    expander = _Expander(compilation, {})
    expanded = expander.rewrite(expander.rule)
    constants, samples = Constants(expanded), samples_of(expanded)
    wanted = {ref.index: ref for pair in expander.operands.values() for ref in pair}
    models: Iterable[Model[Any]] = [WorstCase()]
    if samples:
        models = map(Sampled, in_chunks(constants, samples))
    for model in models:
        walk = Walk(expanded, model, constants)
        found: dict[int, Any] = {}
        for refs in itertools.chain([expanded.program.input_refs], (n.results for n in walk)):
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
    """Return the logarithm of each row's first denominator by each method: `[method, row]`."""
    rows = []
    for method in _CHEAPEST_FIRST:
        exponents = (scores - means if method.is_centred else scores) / 2**method.squarings
        rows.append(torch.logsumexp(torch.from_numpy(exponents), axis).numpy().ravel())
    return np.stack(rows)


def _is_softmax(node: Node) -> bool:
    return node.operation is tensor.softmax or node.operation is tensor.logsumexp


def _axis(node: Node) -> int:
    return int(node.attributes["axis"] % len(node.operands[0].type.axes))
