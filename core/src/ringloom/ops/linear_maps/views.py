"""The linear maps that scale, select or broadcast elements, and the sum over axes.

All but `Sum` are views, which here means that each element of the result depends on at most one
element of the input.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ringloom.errors import MaterialError
from ringloom.ops.linear_maps.base import (
    Entries,
    EntryFunction,
    LinearMap,
    as_tensor_like,
    flat_indices,
)
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes

_ONE = np.ones(())


@dataclass(frozen=True, eq=False)
class Scale(LinearMap):
    """The map that multiplies a tensor of `shape` elementwise by `weights`, which broadcast."""

    shape: Axes
    weights: Floats

    def __post_init__(self) -> None:
        _check_broadcasts(self.weights.shape, self.shape)

    @classmethod
    def by(cls, size: int, factor: float = 1.0) -> "Scale":
        """Return the map that multiplies `size` elements by the one number `factor`."""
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
        """The factor of each element of the flattened tensor."""
        return np.broadcast_to(self.weights, self.shape).ravel()

    def on_shape(self, shape: Axes) -> Floats:
        """Return the weights in a form that broadcasts over the same tensor reshaped to `shape`."""
        if self.weights.size == 1:
            return self.weights.reshape(())
        return self.weights if shape == self.shape else self.diagonal.reshape(shape)

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        return (xs.reshape(len(xs), *self.shape) * as_tensor_like(self.weights, xs)).reshape(
            len(xs), -1
        )

    def map_entries(self, function: EntryFunction) -> LinearMap:
        return Scale(self.shape, np.asarray(function(self.weights)))

    def raw_entries(self) -> Iterator[Entries]:
        yield np.arange(self.height), np.arange(self.height), self.diagonal


class Picking(LinearMap):
    """The base class of maps whose every result element is a copy of an input element, or zero."""

    @property
    @abstractmethod
    def sources(self) -> Indices:
        """For each result element, the flat index of the input element that it copies.

        An index of -1 stands for a zero.
        """

    @property
    def products(self) -> int:
        return self.height

    @property
    def is_view(self) -> bool:
        return True

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        sources = torch.tensor(self.sources)
        return torch.where(sources >= 0, xs.index_select(1, sources.clamp(0)), 0)

    def raw_entries(self) -> Iterator[Entries]:
        yield np.arange(self.height), self.sources, _ONE


@dataclass(frozen=True, eq=False)
class Gather(Picking):
    """The map that picks the elements at the flat `indices` from a tensor of `size` elements.

    An index of -1 gives 0. The indices are floats, as a Program's public tensors are all float64.
    """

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
            raise MaterialError(
                f"the indices into a tensor of {self.size} elements must be whole numbers from 0 "
                f"to {self.size - 1}, or -1 for a zero"
            )
        return flat.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Spread(Picking):
    """The map that broadcasts a tensor of `shape` to the shape `to`."""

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
        return np.broadcast_to(flat_indices(self.shape), self.to).ravel()


@dataclass(frozen=True, eq=False)
class Slice(Picking):
    """The map that takes `count` positions along `axis` of a tensor of `shape`.

    The positions are `start`, `start + step` and so on. One that lies outside the tensor gives 0.
    """

    shape: Axes
    axis: int
    start: int
    step: int
    count: int

    def __post_init__(self) -> None:
        if not 0 <= self.axis < len(self.shape):
            raise ValueError(
                f"a slice of shape {list(self.shape)} needs an axis from 0 to "
                f"{len(self.shape) - 1}, found {self.axis}"
            )
        if self.count < 1:
            raise ValueError(f"a slice needs one or more positions, found {self.count}")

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
        picked = np.moveaxis(flat_indices(self.shape), self.axis, -1)[..., np.where(inside, at, 0)]
        return np.moveaxis(np.where(inside, picked, -1), -1, self.axis).ravel()


@dataclass(frozen=True, eq=False)
class Sum(LinearMap):
    """The map that sums a tensor of `shape` over the axes on which the shape `to` has length 1."""

    shape: Axes
    to: Axes

    def __post_init__(self) -> None:
        if len(self.to) != len(self.shape):
            raise ValueError(
                f"a sum keeps the number of axes, so shape {list(self.shape)} cannot become "
                f"{list(self.to)}"
            )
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

    def raw_entries(self) -> Iterator[Entries]:
        yield flat_indices(self.to), flat_indices(self.shape), _ONE


def _check_broadcasts(small: Axes, large: Axes) -> None:
    if np.broadcast_shapes(small, large) != large:
        raise ValueError(f"the shape {list(small)} does not broadcast to {list(large)}")
