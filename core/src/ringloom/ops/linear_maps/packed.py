"""Linear maps between packed vectors, the vectors of slots in which encrypted tensors lie.

The compiler's packing stage gives each tensor a layout: a position for each element in a vector
whose length, the period, is a power of two. The other entries of the vector are padding, and hold
zeros. `Places` describes a layout in a form that a Program can store, and `Placed` turns a map
between tensors into the map between their packed vectors.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from ringloom.errors import MaterialError
from ringloom.ir.slot_layout import Layout
from ringloom.ops.linear_maps.base import Entries, EntryFunction, LinearMap
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes


@dataclass(frozen=True, eq=False)
class Places:
    """The positions of the elements of a tensor of `shape`, in a vector of length `period`.

    If `listed` is None, an element's position is the sum of its indices times `strides`. Otherwise
    `strides` is empty, and `listed` has the position of each element in row-major order.
    """

    period: int
    shape: Axes
    strides: tuple[int, ...]
    listed: Floats | None = None

    def __post_init__(self) -> None:
        fits = len(self.strides) == len(self.shape) if self.listed is None else not self.strides
        if not fits or (self.listed is not None and self.listed.size != self.size):
            raise ValueError(
                f"a layout of shape {list(self.shape)} needs either a stride for each axis or a "
                "listed position for each element, but not both"
            )

    @classmethod
    def of(cls, layout: Layout, shape: Axes) -> "Places":
        """Return the Places of `layout` for a tensor of `shape`, as strides where possible."""
        if layout.is_in_order:
            return cls(layout.period, (layout.size,), (1,))
        grid = layout.positions.reshape(shape if math.prod(shape) == layout.size else -1)
        steps = (np.moveaxis(grid, axis, 0)[1:2] for axis in range(grid.ndim))
        strides = tuple(int(step.flat[0]) if step.size else 0 for step in steps)
        strided = cls(layout.period, grid.shape, strides)
        if np.array_equal(strided._unchecked_positions, layout.positions):
            return strided
        return cls(layout.period, grid.shape, (), layout.positions.astype(float))

    @property
    def size(self) -> int:
        """The number of elements in the tensor."""
        return math.prod(self.shape)

    @functools.cached_property
    def positions(self) -> Indices:
        """The position of each element in row-major order, checked to be distinct and in range."""
        positions = self._unchecked_positions
        if not 0 <= positions.min() <= positions.max() < self.period:
            raise MaterialError(
                f"a layout's positions must lie in its vector of {self.period} entries, found "
                f"{positions.min()} to {positions.max()}"
            )
        if np.bincount(positions).max() > 1:
            raise MaterialError("a layout puts two elements at one position")
        return positions

    @property
    def is_used(self) -> np.ndarray:
        """A mask over the vector that is True at the elements and False in the padding."""
        used = np.zeros(self.period, bool)
        used[self.positions] = True
        return used

    @property
    def _unchecked_positions(self) -> Indices:
        if self.listed is not None:
            return self.listed.ravel().astype(np.int64)
        axes = (stride * np.arange(n) for n, stride in zip(self.shape, self.strides, strict=True))
        return np.ravel(functools.reduce(np.add.outer, axes, np.zeros((), np.int64)))


@dataclass(frozen=True, eq=False)
class SkewedPlaces(Places):
    """A layout in which one coordinate is shifted cyclically by the others.

    The element with the indices i lies at `listed[i] + stride * (dot(signs, i) % modulus)`, where
    `listed` broadcasts to `shape`. Products of two encrypted matrices use such layouts, and this
    form stores them without a position for each element.
    """

    signs: tuple[int, ...] = ()
    modulus: int = 1
    stride: int = 0

    def __post_init__(self) -> None:
        if (
            self.listed is None
            or np.broadcast_shapes(np.shape(self.listed), self.shape) != self.shape
            or len(self.signs) != len(self.shape)
            or self.modulus <= 0
        ):
            raise ValueError(
                f"a skewed layout of shape {list(self.shape)} needs listed positions that "
                "broadcast to that shape, a sign for each axis and a positive modulus"
            )

    @property
    def _unchecked_positions(self) -> Indices:
        indices = np.ogrid[tuple(map(slice, self.shape))]
        skew = sum(sign * index for sign, index in zip(self.signs, indices, strict=True))
        return np.ravel(np.asarray(self.listed, np.int64) + skew % self.modulus * self.stride)


@dataclass(frozen=True, eq=False)
class Placed(LinearMap):
    """The map `inner` between two tensors, as a map between their packed vectors.

    It reads the input's elements at the positions `source`, applies `inner`, and writes the result
    at the positions `target`. The padding of the result is zero.
    """

    inner: LinearMap
    source: Places
    target: Places

    def __post_init__(self) -> None:
        if (self.target.size, self.source.size) != (self.inner.height, self.inner.width):
            raise ValueError(
                f"a map does not fit its layouts: it takes {self.inner.width} elements to "
                f"{self.inner.height}, but the layouts hold {self.source.size} and "
                f"{self.target.size}"
            )

    @property
    def height(self) -> int:
        return self.target.period

    @property
    def width(self) -> int:
        return self.source.period

    @property
    def products(self) -> int:
        return self.inner.products

    @property
    def repeats_weights(self) -> bool:
        return self.inner.repeats_weights

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        ys = self.inner.times_each(xs.index_select(1, torch.from_numpy(self.source.positions)))
        zeros = ys.new_zeros(len(ys), self.height)
        return zeros.index_copy_(1, torch.from_numpy(self.target.positions), ys)

    def map_entries(self, function: EntryFunction) -> LinearMap:
        return replace(self, inner=self.inner.map_entries(function))

    def raw_entries(self) -> Iterator[Entries]:
        for rows, columns, weights in self.inner.raw_entries():
            sources = np.where(columns >= 0, self.source.positions[columns], -1)
            yield self.target.positions[rows], sources, weights


@dataclass(frozen=True, eq=False)
class RowByRow(LinearMap):
    """The block-diagonal map that applies the square map `inner` to each of `count` rows.

    A row here is a run of `inner.width` consecutive entries of the vector. The diagonals of such a
    map repeat with every row, so only one row's worth has to be encoded.
    """

    inner: LinearMap
    count: int

    def __post_init__(self) -> None:
        if self.inner.height != self.inner.width:
            raise ValueError(
                f"the inner map of a RowByRow must be square, found {self.inner.height} by "
                f"{self.inner.width}"
            )
        if self.count < 1:
            raise ValueError(f"a RowByRow needs one or more rows, found {self.count}")

    @property
    def height(self) -> int:
        return self.count * self.inner.height

    @property
    def width(self) -> int:
        return self.height

    @property
    def products(self) -> int:
        return self.count * self.inner.products

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        return self.inner.times_each(xs.reshape(-1, self.inner.width)).reshape(len(xs), -1)

    def map_entries(self, function: EntryFunction) -> LinearMap:
        return replace(self, inner=self.inner.map_entries(function))

    def raw_entries(self) -> Iterator[Entries]:
        for rows, columns, weights in self.inner.entries():
            for start in range(0, self.height, self.inner.height):
                yield rows + start, columns + start, weights
