"""Where the results of a linear map should lie, so that it has few diagonals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ringloom.compile.packing.factoring import factors_of
from ringloom.compile.packing.plans import (
    MAX_ROTATIONS,
    RotateAndAddPlan,
    are_small_integers,
    work_in_key_switches,
)
from ringloom.ir.slot_layout import MAX_PERIOD, Layout
from ringloom.ops.linear_maps.base import LinearMap, Sparse
from ringloom.ops.linear_maps.diagonal_form import DiagonalForm
from ringloom.ops.linear_maps.folding import RotateAndAdd
from ringloom.ops.linear_maps.packed import Placed, Places
from ringloom.values.sparse import Indices, SparseMatrix
from ringloom.values.types import Axes

_DEPTH_COST, _CONVERSION_COST = 4, 64  # in key switches
_SCARCE_DEPTH_COST = 1 << 30  # which outweighs any work
_MOST_FILLED_ENTRIES = 1 << 23
_LEAST_WORK_TO_FACTOR, _WORTH_FACTORING = 6, 0.75  # Diagonals share their baby steps and keys.


@dataclass(frozen=True)
class Packed:
    """Maps between vectors that apply in turn, and an estimate of their key switches and depth."""

    factors: list[LinearMap]
    work: float
    depth: int


def packed_map(placed: Placed, slots: int) -> Packed:
    """Return the cheapest form of a map that only moves and adds elements."""
    form = DiagonalForm(placed, slots)
    if placed.products == form.diagonal_count * form.length:  # so no diagonal has a zero
        return Packed([placed], _work(form, False), 0)
    return cheapest_form(placed, slots, masked=False, form=form)


def cheapest_form(
    placed: Placed, slots: int, masked: bool, form: DiagonalForm | None = None
) -> Packed:
    """Return a sum of rotations, the map's factors, or the map itself. `masked` is as in `Map`."""
    if placed.products <= _MOST_FILLED_ENTRIES:
        is_long = max(placed.height, placed.width) > slots
        whole = form if form and not is_long else DiagonalForm(placed, MAX_PERIOD)
        if rotations := _as_rotations(placed, whole, masked):
            form = DiagonalForm(rotations, slots) if is_long else whole
            return Packed([rotations], _work(form, False), 0)
        form = form if is_long else whole
    plain = Packed([placed], _work(form or DiagonalForm(placed, slots), True), 1)
    return _factored_if_cheaper(plain, placed, slots, masked)


def _as_rotations(placed: Placed, form: DiagonalForm, masked: bool) -> Sparse | None:
    """Padding holds zeros, so a diagonal may have any weight there.

    If that can make each diagonal one integer, the map is a sum of rotations, with no depth.
    """
    source, target, count = placed.source, placed.target, form.diagonal_count
    if not 0 < count <= MAX_ROTATIONS or count * form.length > _MOST_FILLED_ENTRIES:
        return None
    table, (block,) = form.table, form.blocks
    weights = table[np.arange(count), np.abs(table).argmax(axis=1)]
    filled = np.count_nonzero(table, axis=1)
    is_full = (filled == source.size * form.length // source.period).all()
    is_masked = masked and form.copies == 1 and (filled == target.size).all()
    is_uniform = ((table == weights[:, None]) | (table == 0)).all()
    if not (is_uniform and are_small_integers(weights) and (is_full or is_masked)):
        return None
    places = np.arange(form.length)[:, None]
    rows, columns = places % target.period, (places - block.steps) % source.period
    return Sparse.of(SparseMatrix.of(target.period, source.period, rows, columns, weights))


def _factored_if_cheaper(plain: Packed, placed: Placed, slots: int, masked: bool) -> Packed:
    factors = factors_of(placed, slots, masked) if plain.work > _LEAST_WORK_TO_FACTOR else None
    if factors is None:
        return plain
    work = sum(
        RotateAndAddPlan(factor, slots).work
        if isinstance(factor, RotateAndAdd)
        else _work(DiagonalForm(factor, slots), True)
        for factor in factors
    )
    return Packed(factors, work, 1) if work < _WORTH_FACTORING * plain.work else plain


def _work(form: DiagonalForm, has_products: bool) -> float:
    steps = [block.steps for block in form.blocks]
    return work_in_key_switches(steps, has_products, form.copies, form.targets)


@dataclass(frozen=True)
class Map:
    """A map of a packed operand, whose operand and result have the shapes `shape` and `grid`.

    `masked` means that the result's padding is next multiplied by zero. With `saves_depth`, no
    amount of work is worth a depth.
    """

    logical: LinearMap
    source: Layout
    shape: Axes
    grid: Axes
    masked: bool = False
    saves_depth: bool = False

    def between_slots(self, target: Layout, slots: int) -> list[LinearMap]:
        """Return the maps that lead in turn from the source's vector to the target's."""
        return self._best(target, slots).factors

    def cost(self, target: Layout, slots: int) -> float:
        """Estimate the key switches on ciphertexts of this size, with a charge for a depth."""
        best = self._best(target, slots)
        if self.saves_depth:
            return best.work + _SCARCE_DEPTH_COST * best.depth
        return best.work + _DEPTH_COST * best.depth * max(target.period // slots, 1)

    def _best(self, target: Layout, slots: int) -> Packed:
        sides = Places.of(self.source, self.shape), Places.of(target, self.grid)
        return cheapest_form(Placed(self.logical, *sides), slots, self.masked)


def cheapest_layout(maps: Sequence[Map], slots: int, wanted: Layout | None = None) -> Layout:
    """Return a layout for the results of all these maps, which have one height.

    Any but `wanted` has to be converted afterwards, at the price of a depth.
    """
    heaviest = sorted(maps, key=lambda item: -item.logical.products)[:2]
    offered = [*filter(None, [wanted]), *(x for item in heaviest for x in _candidates(item))]
    candidates = dict.fromkeys(layout for layout in offered if layout.period <= MAX_PERIOD)
    if len(candidates) == 1:
        return next(iter(candidates))
    return min(candidates, key=lambda layout: layout_cost(maps, layout, slots, wanted))


def layout_cost(maps: Sequence[Map], layout: Layout, slots: int, wanted: Layout | None) -> float:
    total = sum(item.cost(layout, slots) for item in maps) + _DEPTH_COST * max(
        layout.period / slots, 1
    )
    if wanted in (None, layout):
        return total
    return total + _CONVERSION_COST + sum(_SCARCE_DEPTH_COST for item in maps if item.saves_depth)


def power_of_two(size: int) -> int:
    """Return the least that is at least `size`."""
    return 1 << (size - 1).bit_length()


def aligned(shape: Axes) -> Layout:
    """Return the row-major layout in which each axis is padded to a power of two."""
    padded = tuple(map(power_of_two, shape))
    if padded[1:] == shape[1:]:
        return Layout.in_order(math.prod(shape))
    return Layout.holding(np.ravel_multi_index(tuple(np.indices(shape)), padded).ravel())


def by_columns(shape: Axes) -> Layout:
    """Return the layout of a table in which each column starts at a multiple of a power of two."""
    rows, columns = np.indices((math.prod(shape[:-1]), shape[-1]))
    return Layout.holding((rows + (columns << int(rows.max()).bit_length())).ravel())


def _candidates(item: Map) -> Iterator[Layout]:
    height = item.logical.height
    yield Layout.in_order(height)
    # An element's anchor is the first slot that it reads. A result placed there rotates least.
    anchors = np.full(height, MAX_PERIOD)
    for rows, columns, _ in item.logical.entries():
        np.minimum.at(anchors, rows, item.source.positions[columns])
    if anchors.min() == MAX_PERIOD:
        return
    distinct = anchors.max() < MAX_PERIOD and len(np.unique(anchors)) == len(anchors)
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
