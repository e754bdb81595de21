"""Where the results of a linear map should lie, so that it has few diagonals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ringloom.compile.diagonals import MatrixPlan
from ringloom.ir.interface import MAX_PERIOD, Layout
from ringloom.values.sparse import Indices, SparseMatrix
from ringloom.values.types import Axes

_DEPTH_COST, _CONVERSION_COST = 4, 64  # in key switches
_TYPICAL_SLOTS = 1 << 13


@dataclass(frozen=True)
class Map:
    """A matrix on a packed operand. `masked` means that its padding is next multiplied by zero."""

    matrix: SparseMatrix
    source: Layout
    grid: Axes
    masked: bool = False

    def between_slots(self, target: Layout) -> SparseMatrix:
        """Return the matrix from the source's vector to the target's.

        Padding holds zeros, so a diagonal may have any weight there. If that can make each
        diagonal one integer, the map is a sum of rotations, and needs no depth.
        """
        m, source = self.matrix, self.source
        rows, columns = target.positions[m.rows], source.positions[m.columns]
        placed = SparseMatrix.of(target.period, source.period, rows, columns, m.weights)
        plan = MatrixPlan(placed, MAX_PERIOD)
        if not plan.blocks:
            return placed
        (block,) = plan.blocks
        factors = block.factors(len(source.positions) * plan.length // source.period)
        if not factors and self.masked and plan.copies == 1:
            factors = block.factors(len(target.positions))
        if not factors or len(factors) * plan.length > MAX_PERIOD:
            return placed
        slots, (steps, weights) = (
            np.arange(plan.length)[:, None],
            zip(*factors.items(), strict=True),
        )
        rows, columns = slots % target.period, (slots - steps) % source.period
        return SparseMatrix.of(target.period, source.period, rows, columns, weights)


def cheapest_layout(maps: Sequence[Map], wanted: Layout | None = None) -> Layout:
    """Return a layout for the results of all these maps, which have one height.

    Any but `wanted` has to be converted afterwards, at the price of a depth.
    """

    def cost(layout: Layout) -> float:
        total = 0.0 if wanted in (None, layout) else _CONVERSION_COST
        for item in maps:
            plan = MatrixPlan(item.between_slots(layout), MAX_PERIOD)
            total += (plan.work + _DEPTH_COST * plan.depth) * max(plan.length / _TYPICAL_SLOTS, 1)
        return total + _DEPTH_COST * max(layout.period / _TYPICAL_SLOTS, 1)

    heaviest = sorted(maps, key=lambda item: -len(item.matrix))[:2]
    offered = [*filter(None, [wanted]), *(x for item in heaviest for x in _candidates(item))]
    candidates = dict.fromkeys(layout for layout in offered if layout.period <= MAX_PERIOD)
    return min(candidates, key=cost) if len(candidates) > 1 else next(iter(candidates))


def _candidates(item: Map) -> Iterator[Layout]:
    matrix = item.matrix
    yield Layout.in_order(matrix.height)
    if not len(matrix):
        return
    # An element's anchor is the first slot that it reads. A result placed there rotates least.
    anchors = np.full(matrix.height, MAX_PERIOD)
    np.minimum.at(anchors, matrix.rows, item.source.positions[matrix.columns])
    distinct = matrix.row_lengths.all() and len(np.unique(anchors)) == len(anchors)
    positions = anchors if distinct else _strided(anchors.reshape(item.grid))
    if positions is not None:
        yield Layout.holding(positions)
        yield Layout.holding(positions, item.source.period)


def _strided(anchors: Indices) -> Indices | None:
    """Keep the strides of the axes that slide over the operand, and fit the rest in the gaps."""
    pattern, free = np.zeros([1] * anchors.ndim, np.int64), list(anchors.shape)
    for axis in reversed(range(anchors.ndim)):
        if anchors.shape[axis] > 1:
            steps, counts = np.unique(np.diff(anchors, axis=axis), return_counts=True)
            along = np.arange(free[axis]).reshape(-1, *[1] * (anchors.ndim - axis - 1))
            wider = pattern + along * steps[counts.argmax()]
            if len(np.unique(wider)) == wider.size:
                pattern, free[axis] = wider, 1
    pattern -= pattern.min()
    if pattern.max() >= MAX_PERIOD // 4:
        return None
    return (pattern + _shifts(pattern.ravel(), math.prod(free)).reshape(free)).ravel()


def _shifts(pattern: Indices, count: int) -> Indices:
    """Return shifts at which copies of a pattern do not meet, filling aligned blocks in turn."""
    block = 1 << int(pattern.max()).bit_length()
    spectrum = np.fft.rfft(np.bincount(pattern), 2 * block)
    room = block - int(pattern.max())
    meets = np.fft.irfft(np.abs(spectrum) ** 2)[:room] > 0.5  # by the distance between two copies
    taken, within = np.zeros(room, bool), []
    for shift in range(room):
        if not taken[shift]:
            within.append(shift)
            taken[shift:] |= meets[: room - shift]
            if len(within) == count:
                break
    blocks, places = np.divmod(np.arange(count), len(within))
    return np.asarray(blocks * block + np.array(within)[places])
