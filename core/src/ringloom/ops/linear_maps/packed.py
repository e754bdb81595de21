"""Maps between the vectors in which packing lays tensors out."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from ringloom.errors import MaterialError
from ringloom.ir.slot_layout import Layout
from ringloom.ops.linear_maps.base import Entries, LinearMap, Reweigh
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes


@dataclass(frozen=True, eq=False)
class Places:
    """Where a tensor of `shape` lies in a vector of `period`: by `strides`, or else as `listed`."""

    period: int
    shape: Axes
    strides: tuple[int, ...]
    listed: Floats | None = None

    def __post_init__(self) -> None:
        fits = len(self.strides) == len(self.shape) if self.listed is None else not self.strides
        if not fits or (self.listed is not None and self.listed.size != self.size):
            raise ValueError("a layout needs a stride for each axis, or a place for each element")

    @classmethod
    def of(cls, layout: Layout, shape: Axes) -> "Places":
        if layout.is_in_order:
            return cls(layout.period, (layout.size,), (1,))
        grid = layout.positions.reshape(shape if math.prod(shape) == layout.size else -1)
        steps = (np.moveaxis(grid, axis, 0)[1:2] for axis in range(grid.ndim))
        strides = tuple(int(step.flat[0]) if step.size else 0 for step in steps)
        strided = cls(layout.period, grid.shape, strides)
        if np.array_equal(strided._unchecked, layout.positions):
            return strided
        return cls(layout.period, grid.shape, (), layout.positions.astype(float))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def positions(self) -> Indices:
        positions = self._unchecked
        if not 0 <= positions.min() <= positions.max() < self.period:
            raise MaterialError(f"a layout does not lie in its vector of {self.period} entries")
        if np.bincount(positions).max() > 1:
            raise MaterialError("a layout puts two elements in one place")
        return positions

    @property
    def is_used(self) -> np.ndarray:
        used = np.zeros(self.period, bool)
        used[self.positions] = True
        return used

    @property
    def _unchecked(self) -> Indices:
        if self.listed is not None:
            return self.listed.ravel().astype(np.int64)
        axes = (stride * np.arange(n) for n, stride in zip(self.shape, self.strides, strict=True))
        return np.ravel(functools.reduce(np.add.outer, axes, np.zeros((), np.int64)))


@dataclass(frozen=True, eq=False)
class SkewedPlaces(Places):
    """An element lies at `listed`, which broadcasts, plus `stride` times a sum of its indices.

    That sum has the factors `signs`, and is taken modulo `modulus`.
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
            raise ValueError("a skewed layout needs places, a sign for each axis and a modulus")

    @property
    def _unchecked(self) -> Indices:
        indices = np.ogrid[tuple(map(slice, self.shape))]
        skew = sum(sign * index for sign, index in zip(self.signs, indices, strict=True))
        return np.ravel(np.asarray(self.listed, np.int64) + skew % self.modulus * self.stride)


@dataclass(frozen=True, eq=False)
class Placed(LinearMap):
    """A map of logical tensors, from the source's vector to the target's, whose padding is zero."""

    inner: LinearMap
    source: Places
    target: Places

    def __post_init__(self) -> None:
        if (self.target.size, self.source.size) != (self.inner.height, self.inner.width):
            raise ValueError("a map does not fit its layouts")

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

    def reweighed(self, function: Reweigh) -> LinearMap:
        return replace(self, inner=self.inner.reweighed(function))

    def _entries(self) -> Iterator[Entries]:
        for rows, columns, weights in self.inner._entries():
            sources = np.where(columns >= 0, self.source.positions[columns], -1)
            yield self.target.positions[rows], sources, weights


@dataclass(frozen=True, eq=False)
class RowByRow(LinearMap):
    """One square map, applied to each of `count` consecutive rows of a vector."""

    inner: LinearMap
    count: int

    def __post_init__(self) -> None:
        if self.inner.height != self.inner.width or self.count < 1:
            raise ValueError("a map for each row must be square")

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

    def reweighed(self, function: Reweigh) -> LinearMap:
        return replace(self, inner=self.inner.reweighed(function))

    def _entries(self) -> Iterator[Entries]:
        for rows, columns, weights in self.inner.entries():
            for start in range(0, self.height, self.inner.height):
                yield rows + start, columns + start, weights
