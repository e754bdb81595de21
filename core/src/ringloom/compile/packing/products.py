"""Lays out the product of two matrices that both depend on the Program's inputs.

The terms left[i, k] * right[k, j] form a cube, with the axes (batch, row i, inner k, column j).
Both operands are spread into the cube, multiplied element by element, and summed over k. A scheme
says which slot holds each term, and that alone decides the work.

The cube is stored as a sequence of 2D planes. The good schemes skew it: the number of a term's
plane is a difference of its indices, such as j - i modulo the number of planes. Each plane is then
filled by rotating an operand, and the only plaintexts are masks.

A `Places` gives the slot of each element of a tensor, as a `Layout` does, but also has the tensor's
shape.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ringloom.compile.packing.layouts import PackedForm, aligned, packed_map, power_of_two
from ringloom.errors import TransformError
from ringloom.ir.slot_layout import Layout
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS
from ringloom.ops.linear_maps import composites
from ringloom.ops.linear_maps.base import LinearMap, compacted
from ringloom.ops.linear_maps.packed import Placed, Places, SkewedPlaces
from ringloom.ops.linear_maps.views import Scale, Spread, Sum
from ringloom.values.sparse import Indices
from ringloom.values.types import Axes

# The axes of the cube.
_BATCH, _ROW, _INNER, _COLUMN = range(4)
# The charge for each depth that a scheme or a change of layout uses, in key switches.
_DEPTH_COST = 8
# A cube with its padding may take up to this many slots for each term. `cheapest_scheme` also
# accepts a scheme with more padding, if its cube fits in four ciphertexts.
_MOST_PADDING = 8
# If the matrix has no layout yet, a matrix-vector product with at least this many terms goes
# straight to `_by_diagonals`, because comparing the costs of all the schemes would be slow.
_MANY_TERMS = 1 << 16


@dataclass(frozen=True)
class Scheme:
    """The slot positions of a product's two operands, its cube of terms and its result.

    Each field has the cube's four axes, with length 1 on an axis that its tensor lacks. An axis may
    be longer than the product needs, and is then padded with zeros.
    """

    left: Places
    right: Places
    cube: Places
    result: Places

    def transposed(self) -> "Scheme":
        """Return the scheme for the transposed product, `right.T @ left.T`."""
        return Scheme(*map(_transposed, (self.right, self.left, self.cube, self.result)))

    def layouts(self, shape: Axes) -> list[Layout]:
        """Return the layouts of the left operand, the right one and the result.

        `shape` is the cube's shape without padding. Elements beyond it are left out.
        """
        own = tuple(map(slice, shape))
        return [
            Layout(places.period, places.positions.reshape(places.shape)[own].ravel())
            for places in (self.left, self.right, self.result)
        ]

    def spreading(self, operand: Places) -> Placed:
        """Return the map that copies each element of an operand to every term that uses it."""
        return Placed(Spread(operand.shape, self.cube.shape), operand, self.cube)

    def summing(self, factor: float = 1.0) -> Placed:
        """Return the map that sums the cube over its inner axis, and multiplies by `factor`."""
        total: LinearMap = Sum(self.cube.shape, self.result.shape)
        total = composites.compose(Scale.by(total.height, factor), total)
        return Placed(total, self.cube, self.result)


def operand_shapes(shape: Axes) -> list[Axes]:
    """Return the shapes of the left operand, the right one and the result, given the cube's."""
    batch, rows, inner, columns = shape
    return [(batch, rows, inner), (batch, inner, columns), (batch, rows, columns)]


def cheapest_scheme(
    shape: Axes, left: Layout | None, right: Layout | None, result: Layout | None, slots: int
) -> Scheme:
    """Return the cheapest of a few schemes for a product of (batch, rows, inner, columns).

    The cost is the work plus a charge for each depth. `left`, `right` and `result` are the layouts
    that are already fixed, and a scheme is charged for converting to or from them. None means that
    the layout is still free, and costs nothing. A large matrix-vector product whose matrix has no
    layout yet gets its scheme without any comparison.
    """
    left_shape, right_shape, _ = operand_shapes(shape)
    if min(shape[_ROW], shape[_COLUMN]) == 1 and math.prod(shape) >= _MANY_TERMS:
        if shape[_COLUMN] == 1 and left is None:
            return _by_diagonals(shape, slots) or _in_order(shape)
        if shape[_ROW] == 1 and right is None:
            found = _by_diagonals(_swapped(shape), slots)
            return found.transposed() if found else _in_order(shape)
    operands = (
        _listed(left or aligned(left_shape), _without(shape, _COLUMN)),
        _listed(right or aligned(right_shape), _without(shape, _ROW)),
    )
    mirrored_left, mirrored_right = map(_transposed, reversed(operands))
    mirrored = _candidates(_swapped(shape), mirrored_left, mirrored_right, slots)
    candidates = [
        *filter(None, [*_candidates(shape, *operands, slots), _by_two_skews(shape)]),
        *(scheme.transposed() for scheme in mirrored if scheme),
        *filter(None, [_by_outer_products(shape, *operands)]),
    ]
    limit = min(max(_MOST_PADDING * math.prod(shape), 4 * slots), 1 << MAX_ENCRYPTED_BITS)
    fitting = [scheme for scheme in candidates if scheme.cube.period <= limit]

    def cost(scheme: Scheme) -> float:
        maps = scheme.spreading(scheme.left), scheme.spreading(scheme.right), scheme.summing()
        first, second, total = (packed_map(item, slots) for item in maps)
        depths = max(first.depth, second.depth) + total.depth
        work = first.work + second.work + total.work + _DEPTH_COST * depths
        # The elementwise product counts as half a key switch for each ciphertext of the cube.
        work += len(np.unique(scheme.cube.positions // slots)) / 2
        for given, own in zip((left, right, result), scheme.layouts(shape), strict=True):
            if given not in (None, own):
                work += _conversion(given, own, slots).work + _DEPTH_COST
        return work

    return min(fitting, key=cost) if fitting else _in_order(shape)


def _conversion(source: Layout, target: Layout, slots: int) -> PackedForm:
    """Return the packed map that moves a tensor from the layout `source` to `target`."""
    places = (Places.of(layout, (layout.size,)) for layout in (source, target))
    return packed_map(Placed(Scale.by(source.size), *places), slots)


def _candidates(shape: Axes, left: Places, right: Places, slots: int) -> Iterator[Scheme | None]:
    """Yield the schemes that treat the two operands differently, or None for one that cannot apply.

    Such a scheme is worth trying on the transposed product too.
    """
    yield _by_inner_products(shape, left, right)
    yield _by_skewed_rows(shape, left, right)
    yield _by_diagonals(shape, slots)


def _by_inner_products(shape: Axes, left: Places, right: Places) -> Scheme:
    """Return the scheme whose plane t pairs the left operand's row i with the right's column i + t.

    The scheme suits attention's `queries @ keys.T`. The sum for the result's element (i, i + t)
    goes to the slot of the left operand's element (i, t), so the result is skewed: its row i is
    rotated by i. The index i + t is taken modulo the number of columns.
    """
    _, rows, inner, columns = shape
    grid, skew = _grid(left), (0, -1, 0, 1)
    cube = _skewed(shape, grid, skew, columns, left.period)
    planes = (np.arange(columns) - np.arange(rows)[:, None]) % columns
    sums = np.take_along_axis(grid[..., 0], planes[None] % inner, axis=_INNER)
    sums = sums + planes // inner * left.period
    return Scheme(left, right, cube, _listed(Layout.holding(sums.ravel()), _without(shape, _INNER)))


def _by_skewed_rows(shape: Axes, left: Places, right: Places) -> Scheme | None:
    """Return the scheme whose plane t has the terms with k = i + t, modulo the inner length.

    Row i of that plane is the right operand's row i + t, times one element of the left operand. The
    scheme suits a skewed left operand, such as attention weights from `_by_inner_products`. Return
    None if the left operand has more rows than columns.
    """
    _, rows, inner, _ = shape
    if rows > inner:
        return None
    grid = _grid(right)[:, 0, :rows, None, :]
    cube = _skewed(shape, grid, (0, -1, 1, 0), inner, right.period)
    return Scheme(left, right, cube, _listed(Layout(right.period, grid.ravel()), grid.shape))


def _by_outer_products(shape: Axes, left: Places, right: Places) -> Scheme:
    """Return the scheme whose plane k is the left operand's column k times the right's row k."""
    layout = aligned(operand_shapes(shape)[2])
    result = _listed(layout, _without(shape, _INNER))
    cube = _skewed(shape, _grid(result), (0, 0, 1, 0), shape[_INNER], layout.period)
    return Scheme(left, right, cube, result)


def _by_two_skews(shape: Axes) -> Scheme | None:
    """Return the scheme of Jiang et al. (2018), which stores both operands skewed.

    The left operand's row i is rotated by i, and the right operand's column j by j. Plane t is then
    the elementwise product of the left one with its columns shifted by t, and the right one with
    its rows shifted by t. The scheme pads all sides to one power of two. Return None if that would
    multiply the number of terms by more than `_MOST_PADDING`.
    """
    side = power_of_two(max(shape[_ROW:]))
    padded = shape[_BATCH], side, side, side
    if math.prod(padded) > _MOST_PADDING * math.prod(shape):
        return None
    batch, row, _, column = np.ogrid[: shape[_BATCH], :side, :1, :side]
    # The row axis lies outside the batch axis, so one rotation shifts the rows of every matrix.
    batch, row = batch * side, row * side * power_of_two(shape[_BATCH])
    row_stride = side * power_of_two(shape[_BATCH])
    left = _skewed(_without(padded, _COLUMN), row + batch, (0, -1, 1, 0), side, 1)
    right = _skewed(_without(padded, _ROW), batch + column, (0, 0, 1, -1), side, row_stride)
    grid = row + batch + column
    cube = _skewed(padded, grid, (0, -1, 1, -1), side, side * row_stride)
    return Scheme(left, right, cube, _listed(Layout.holding(grid.ravel()), grid.shape))


def _by_diagonals(shape: Axes, slots: int) -> Scheme | None:
    """Return the scheme of Halevi and Shoup for a matrix times a vector.

    The matrix is stored by diagonals, and each diagonal multiplies one rotation of the vector.
    Return None for a batch, for several columns, or if the padded cube would be too large.
    """
    batch, rows, inner, columns = shape
    if batch > 1 or columns > 1:
        return None
    side = power_of_two(inner)
    block = max(min(power_of_two(rows), slots), side)
    padded = 1, math.ceil(rows / block) * block, side, 1
    if math.prod(padded) > min(_MOST_PADDING * math.prod(shape), 1 << MAX_ENCRYPTED_BITS):
        return None
    blocks, within = np.divmod(np.arange(padded[_ROW]).reshape(1, -1, 1, 1), block)
    cube = _skewed(padded, blocks * block * side + within, (0, -1, 1, 0), side, block)
    vector = _listed(Layout.in_order(side), _without(padded, _ROW))
    return Scheme(
        cube, vector, cube, _listed(Layout.in_order(padded[_ROW]), _without(padded, _INNER))
    )


def _in_order(shape: Axes) -> Scheme:
    """Return the row-major scheme, which has the least padding, for when no other scheme fits."""
    if math.prod(shape) > 1 << MAX_ENCRYPTED_BITS:
        raise TransformError(
            f"a matrix product has {math.prod(shape)} terms, and the limit is "
            f"2^{MAX_ENCRYPTED_BITS}. Use smaller matrices or a smaller batch"
        )
    shapes = _without(shape, _COLUMN), _without(shape, _ROW), shape, _without(shape, _INNER)
    return Scheme(*(_listed(Layout.in_order(math.prod(own)), own) for own in shapes))


def _skewed(shape: Axes, grid: Indices, signs: Axes, modulus: int, stride: int) -> Places:
    """Return the Places of a skewed tensor of `shape`.

    The element at `index` lies in the slot `grid[index] + stride * (dot(signs, index) % modulus)`,
    where `grid` is broadcast to `shape`.
    """
    period = 1 << int(grid.max() + (modulus - 1) * stride).bit_length()
    return SkewedPlaces(period, shape, (), compacted(grid.astype(float)), signs, modulus, stride)


def _listed(layout: Layout, shape: Axes) -> Places:
    """Return a layout as Places with the axes `shape`, even where `Places.of` would flatten it."""
    found = Places.of(layout, shape)
    if found.shape == shape:
        return found
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Places(layout.period, shape, strides)


def _grid(places: Places) -> Indices:
    """Return the slot of each element, as an array with the tensor's shape."""
    return places.positions.reshape(places.shape)


def _transposed(places: Places) -> Places:
    """Return the same places with the row and column axes swapped."""
    shape = _swapped(places.shape)
    if isinstance(places, SkewedPlaces):
        assert places.listed is not None
        listed = places.listed.swapaxes(_ROW, _COLUMN)
        return replace(places, shape=shape, listed=listed, signs=_swapped(places.signs))
    return _listed(Layout(places.period, _grid(places).swapaxes(_ROW, _COLUMN).ravel()), shape)


def _swapped(sizes: Axes) -> Axes:
    """Return `sizes` with the entries of the row and column axes swapped."""
    return sizes[_BATCH], sizes[_COLUMN], sizes[_INNER], sizes[_ROW]


def _without(shape: Axes, axis: int) -> Axes:
    """Return `shape` with length 1 on `axis`."""
    return (*shape[:axis], 1, *shape[axis + 1 :])
