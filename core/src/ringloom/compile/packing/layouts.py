"""Prices a linear map between two slot layouts, and picks the cheapest layout for its result.

A `Layout` gives each element of a tensor a position in a vector whose length, its `period`, is a
power of two. The other positions are padding, and hold zeros. A map between two such vectors is
computed by the diagonal method, so its cost depends on how many diagonals the layouts give it. A
`Placed` is a map together with the positions of its operand and its result. Costs are in key
switches.
"""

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

# The charges, in key switches, for using a depth on one ciphertext and for converting a result to
# another layout. `layout_cost` also charges `_DEPTH_COST` for each ciphertext that a layout takes.
_DEPTH_COST, _CONVERSION_COST = 4, 64
# The charge for a depth when depth must be saved. It outweighs any amount of work.
_SCARCE_DEPTH_COST = 1 << 30
# A map is tested for being a sum of rotations, with no masks, only if its diagonals have at most
# this many entries in all, counting their zeros.
_MOST_FILLED_ENTRIES = 1 << 23
# A map is factored only if its work exceeds `_LEAST_WORK_TO_FACTOR`, and factoring leaves less than
# `_WORK_SHARE` of that work. A smaller gain is not worth it, because the diagonals of an unfactored
# map share their baby steps and keys.
_LEAST_WORK_TO_FACTOR, _WORK_SHARE = 6, 0.75


@dataclass(frozen=True)
class PackedForm:
    """One way to compute a packed map: the maps `factors` in turn, with their work and depth."""

    factors: list[LinearMap]
    work: float
    depth: int


def packed_map(placed: Placed, slots: int) -> PackedForm:
    """Return how to compute a map with equal weights, such as a move, a broadcast or a sum.

    This is `cheapest_form` with a shortcut for a map whose diagonals have no zeros.
    """
    form = DiagonalForm(placed, slots)
    # If no diagonal has a zero, the map is a sum of rotations of the whole vector, and needs no
    # mask.
    if placed.products == form.diagonal_count * form.length:
        return PackedForm([placed], _work(form, False), 0)
    return cheapest_form(placed, slots, masked=False, form=form)


def cheapest_form(
    placed: Placed, slots: int, masked: bool, form: DiagonalForm | None = None
) -> PackedForm:
    """Return the first of these ways to compute the map that applies.

    1. A sum of rotations times small integers, if the map is found to be one. That uses no depth.
    2. The map with its sums and broadcasts factored out (see `factoring.py`), if that is clearly
       less work.
    3. The map as it is.

    `masked` allows the result's padding to hold anything. `form` has the map's diagonals for
    `slots`, if the caller has already computed them.
    """
    if placed.products <= _MOST_FILLED_ENTRIES:
        is_long = max(placed.height, placed.width) > slots
        whole = form if form and not is_long else DiagonalForm(placed, MAX_PERIOD)
        if rotations := _as_rotations(placed, whole, masked):
            form = DiagonalForm(rotations, slots) if is_long else whole
            return PackedForm([rotations], _work(form, False), 0)
        form = form if is_long else whole
    unfactored = PackedForm([placed], _work(form or DiagonalForm(placed, slots), True), 1)
    return _factored_if_cheaper(unfactored, placed, slots, masked)


def _as_rotations(placed: Placed, form: DiagonalForm, masked: bool) -> Sparse | None:
    """Return the map as a sum of rotations times small integers, or None if it is not one.

    Such a sum needs no plaintext product, and so no depth. Each diagonal in `form` must repeat one
    weight, except that it may be zero where it multiplies the operand's padding, which is zero
    anyway. With `masked`, the diagonals may instead be zero where they write to the result's
    padding.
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


def _factored_if_cheaper(
    unfactored: PackedForm, placed: Placed, slots: int, masked: bool
) -> PackedForm:
    """Return the map with its sums and broadcasts factored out, if that clearly saves work."""
    factors = factors_of(placed, slots, masked) if unfactored.work > _LEAST_WORK_TO_FACTOR else None
    if factors is None:
        return unfactored
    work = sum(
        RotateAndAddPlan(factor, slots).work
        if isinstance(factor, RotateAndAdd)
        else _work(DiagonalForm(factor, slots), True)
        for factor in factors
    )
    return PackedForm(factors, work, 1) if work < _WORK_SHARE * unfactored.work else unfactored


def _work(form: DiagonalForm, has_products: bool) -> float:
    steps = [block.steps for block in form.blocks]
    return work_in_key_switches(steps, has_products, form.copies, form.targets)


@dataclass(frozen=True)
class MapToPack:
    """A linear map whose operand has a layout, and whose result's layout is still to be chosen.

    `logical` is the map on flattened tensors, and `source` is the operand's layout. `shape` and
    `result_shape` are the tensor shapes of the operand and the result. `masked` means that the
    result's padding is next multiplied by zero, so it may hold anything. With `saves_depth`, any
    amount of work is preferred to using a depth.
    """

    logical: LinearMap
    source: Layout
    shape: Axes
    result_shape: Axes
    masked: bool = False
    saves_depth: bool = False

    def between_slots(self, target: Layout, slots: int) -> list[LinearMap]:
        """Return the maps that, applied in order, compute the result in the layout `target`."""
        return self._best(target, slots).factors

    def cost(self, target: Layout, slots: int) -> float:
        """Estimate the key switches for a result in `target`, plus a charge for any depth."""
        best = self._best(target, slots)
        if self.saves_depth:
            return best.work + _SCARCE_DEPTH_COST * best.depth
        return best.work + _DEPTH_COST * best.depth * max(target.period // slots, 1)

    def _best(self, target: Layout, slots: int) -> PackedForm:
        sides = Places.of(self.source, self.shape), Places.of(target, self.result_shape)
        return cheapest_form(Placed(self.logical, *sides), slots, self.masked)


def cheapest_layout(maps: Sequence[MapToPack], slots: int, wanted: Layout | None = None) -> Layout:
    """Return the cheapest of a few candidate layouts for the results of `maps` to share.

    The results must all have the same size. The candidates are `wanted`, if it is given, and the
    layouts that suit the two maps with the most multiplications. Any layout other than a given
    `wanted` is charged for its later conversion to `wanted`.
    """
    heaviest = sorted(maps, key=lambda item: -item.logical.products)[:2]
    offered = [*filter(None, [wanted]), *(x for item in heaviest for x in _candidate_layouts(item))]
    candidates = dict.fromkeys(layout for layout in offered if layout.period <= MAX_PERIOD)
    if len(candidates) == 1:
        return next(iter(candidates))
    return min(candidates, key=lambda layout: layout_cost(maps, layout, slots, wanted))


def layout_cost(
    maps: Sequence[MapToPack], layout: Layout, slots: int, wanted: Layout | None
) -> float:
    """Return the cost of computing the results of `maps` in `layout`, in key switches.

    It includes a charge for each ciphertext that the layout takes, and one for converting the
    results to `wanted` if that is given and differs from `layout`.
    """
    total = sum(item.cost(layout, slots) for item in maps) + _DEPTH_COST * max(
        layout.period / slots, 1
    )
    if wanted in (None, layout):
        return total
    return total + _CONVERSION_COST + sum(_SCARCE_DEPTH_COST for item in maps if item.saves_depth)


def power_of_two(size: int) -> int:
    """Return the least power of two that is at least `size`."""
    return 1 << (size - 1).bit_length()


def aligned(shape: Axes) -> Layout:
    """Return the row-major layout in which each axis is padded to a power of two."""
    padded = tuple(map(power_of_two, shape))
    if padded[1:] == shape[1:]:
        return Layout.in_order(math.prod(shape))
    return Layout.holding(np.ravel_multi_index(tuple(np.indices(shape)), padded).ravel())


def by_columns(shape: Axes) -> Layout:
    """Return a column-major layout in which each column is padded to a power of two."""
    rows, columns = np.indices((math.prod(shape[:-1]), shape[-1]))
    return Layout.holding((rows + (columns << int(rows.max()).bit_length())).ravel())


def _candidate_layouts(item: MapToPack) -> Iterator[Layout]:
    """Yield layouts to try for the result: row-major, and any that follow the operand's layout."""
    height = item.logical.height
    yield Layout.in_order(height)
    # A result element's anchor is the lowest slot of the operand that it reads. Placing the element
    # at its anchor keeps the rotations few.
    anchors = np.full(height, MAX_PERIOD)
    for rows, columns, _ in item.logical.entries():
        np.minimum.at(anchors, rows, item.source.positions[columns])
    if anchors.min() == MAX_PERIOD:
        return
    distinct = anchors.max() < MAX_PERIOD and len(np.unique(anchors)) == len(anchors)
    positions = anchors if distinct else _strided(anchors.reshape(item.result_shape))
    if positions is not None:
        yield Layout.holding(positions)
        yield Layout.holding(positions, item.source.period)


def _strided(anchors: Indices) -> Indices | None:
    """Return distinct positions for a result whose elements cannot all lie at their anchors.

    `anchors` has the result's shape, and the lowest slot of the operand that each element reads. An
    axis along which the anchors advance, such as a convolution's width, takes their most common
    advance as its stride. The other axes, such as the output channels, are fitted into the gaps.
    The result is None if those strides alone would reach a quarter of `MAX_PERIOD`.
    """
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
    return (pattern + _free_shifts(pattern.ravel(), math.prod(free)).reshape(free)).ravel()


def _free_shifts(pattern: Indices, count: int) -> Indices:
    """Return `count` shifts at which copies of the positions `pattern` do not overlap.

    A block here is a run of slots whose length is the least power of two that holds `pattern`. As
    many copies as fit are interleaved in the first block, then in the second, and so on.
    """
    block = 1 << int(pattern.max()).bit_length()
    spectrum = np.fft.rfft(np.bincount(pattern), 2 * block)
    room = block - int(pattern.max())
    # By autocorrelation, `meets[d]` tells whether two copies that are d slots apart overlap.
    meets = np.fft.irfft(np.abs(spectrum) ** 2)[:room] > 0.5
    taken, within = np.zeros(room, bool), []
    for shift in range(room):
        if not taken[shift]:
            within.append(shift)
            taken[shift:] |= meets[: room - shift]
            if len(within) == count:
                break
    blocks, places = np.divmod(np.arange(count), len(within))
    return np.asarray(blocks * block + np.array(within)[places])
