"""The maps that scale, pick or repeat elements, and the sum that undoes a repetition."""

import functools
import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ringloom.errors import MaterialError
from ringloom.ops.linear_maps.base import Entries, LinearMap, Reweigh, like, numbers
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes

_ONE = np.ones(())


@dataclass(frozen=True, eq=False)
class Scale(LinearMap):
    """Multiplies a tensor of `shape` by `weights`, which broadcast over it."""

    shape: Axes
    weights: Floats

    def __post_init__(self) -> None:
        _check_broadcasts(self.weights.shape, self.shape)

    @classmethod
    def by(cls, size: int, factor: float = 1.0) -> "Scale":
        return cls((size,), np.array(factor, float))

    @property
    def height(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return self.height

    @property
    def products(self) -> int:
        return self.height

    @property
    def is_view(self) -> bool:
        return True

    @property
    def diagonal(self) -> Floats:
        return np.broadcast_to(self.weights, self.shape).ravel()

    def on_shape(self, shape: Axes) -> Floats:
        """Return the weights so that they broadcast over another shape of the same size."""
        if self.weights.size == 1:
            return self.weights.reshape(())
        return self.weights if shape == self.shape else self.diagonal.reshape(shape)

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        return (xs.reshape(len(xs), *self.shape) * like(self.weights, xs)).reshape(len(xs), -1)

    def reweighed(self, function: Reweigh) -> LinearMap:
        return Scale(self.shape, np.asarray(function(self.weights)))

    def _entries(self) -> Iterator[Entries]:
        yield np.arange(self.height), np.arange(self.height), self.diagonal


class Picking(LinearMap):
    """A map each of whose results is one element, or zero."""

    @property
    @abstractmethod
    def sources(self) -> Indices:
        """The element of each result, or -1."""

    @property
    def products(self) -> int:
        return self.height

    @property
    def is_view(self) -> bool:
        return True

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        sources = torch.tensor(self.sources)
        return torch.where(sources >= 0, xs.index_select(1, sources.clamp(0)), 0)

    def _entries(self) -> Iterator[Entries]:
        yield np.arange(self.height), self.sources, _ONE


@dataclass(frozen=True, eq=False)
class Gather(Picking):
    """The elements at these flat indices of a tensor of `size`, where -1 gives 0."""

    size: int
    indices: Floats

    @property
    def height(self) -> int:
        return self.indices.size

    @property
    def width(self) -> int:
        return self.size

    @functools.cached_property
    def sources(self) -> Indices:
        flat = self.indices.ravel()
        if not ((flat >= -1) & (flat < self.size) & (flat % 1 == 0)).all():
            raise MaterialError(f"the indices do not lie in a tensor of {self.size} elements")
        return flat.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Spread(Picking):
    """Broadcasts a tensor of `shape` to the shape `to`."""

    shape: Axes
    to: Axes

    def __post_init__(self) -> None:
        _check_broadcasts(self.shape, self.to)

    @property
    def height(self) -> int:
        return math.prod(self.to)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def sources(self) -> Indices:
        return np.broadcast_to(numbers(self.shape), self.to).ravel()


@dataclass(frozen=True, eq=False)
class Slice(Picking):
    """`count` positions on one axis, `step` apart from `start` on. Those outside it give 0."""

    shape: Axes
    axis: int
    start: int
    step: int
    count: int

    def __post_init__(self) -> None:
        if not 0 <= self.axis < len(self.shape) or self.count < 1:
            raise ValueError("a slice needs an axis of its tensor, and one or more positions")

    @property
    def height(self) -> int:
        return self.width // self.shape[self.axis] * self.count

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def sources(self) -> Indices:
        at = self.start + self.step * np.arange(self.count)
        inside = (at >= 0) & (at < self.shape[self.axis])
        picked = np.moveaxis(numbers(self.shape), self.axis, -1)[..., np.where(inside, at, 0)]
        return np.moveaxis(np.where(inside, picked, -1), -1, self.axis).ravel()


@dataclass(frozen=True, eq=False)
class Sum(LinearMap):
    """Sums a tensor of `shape` over the axes on which `to` has length 1."""

    shape: Axes
    to: Axes

    def __post_init__(self) -> None:
        if len(self.to) != len(self.shape):
            raise ValueError("a sum keeps its axes")
        _check_broadcasts(self.to, self.shape)

    @property
    def height(self) -> int:
        return math.prod(self.to)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def products(self) -> int:
        return self.width

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        return xs.reshape(len(xs), *self.shape).sum_to_size(len(xs), *self.to).reshape(len(xs), -1)

    def _entries(self) -> Iterator[Entries]:
        yield numbers(self.to), numbers(self.shape), _ONE


def _check_broadcasts(small: Axes, large: Axes) -> None:
    if np.broadcast_shapes(small, large) != large:
        raise ValueError(f"the shape {list(small)} does not broadcast to {list(large)}")
