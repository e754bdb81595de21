"""The maps of layers, in which each weight takes part in many products."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from ringloom.ops.linear_maps.base import CHUNK, Entries, LinearMap, Reweigh, like, numbers
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes

_CONVOLUTIONS = {3: torch.conv1d, 4: torch.conv2d, 5: torch.conv3d}


@dataclass(frozen=True, eq=False)
class Convolution(LinearMap):
    """`torch.conv1d`, `conv2d` or `conv3d` of a batch of `shape`, with no bias."""

    shape: Axes
    weights: Floats
    stride: Axes
    padding: Axes
    dilation: Axes
    groups: int

    def __post_init__(self) -> None:
        axes = self.weights.ndim - 2
        lengths = len(self.shape) - 2, len(self.stride), len(self.padding), len(self.dilation)
        if any(length != axes for length in lengths):
            raise ValueError(
                "a convolution needs a length, a stride, a padding and a dilation for each axis "
                "of its kernel"
            )
        if min(*self.stride, *self.dilation, self.groups) < 1 or min(self.padding) < 0:
            raise ValueError(
                "a convolution's stride, dilation and groups are at least 1, and its padding at "
                "least 0"
            )

    @functools.cached_property
    def result_shape(self) -> Axes:
        blanks = (torch.empty(shape, device="meta") for shape in (self.shape, self.weights.shape))
        return tuple(self._convolved(*blanks).shape)

    @property
    def height(self) -> int:
        return math.prod(self.result_shape)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def products(self) -> int:
        return self.height * math.prod(self.weights.shape[1:])

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        batch = xs.reshape(-1, *self.shape[1:])
        return self._convolved(batch, like(self.weights, xs)).reshape(len(xs), -1)

    def reweighed(self, function: Reweigh) -> LinearMap:
        return replace(self, weights=function(self.weights))

    def scaled(self, inputs: Floats, results: Floats) -> "Convolution":
        """Return the map with a factor for each channel of its input and of its result."""
        filters, spatial = len(self.weights), [1] * (len(self.shape) - 2)
        by_group = np.broadcast_to(inputs, self.shape[1]).reshape(self.groups, -1)
        factors = np.repeat(by_group, filters // self.groups, axis=0) * results.reshape(-1, 1)
        return replace(self, weights=self.weights * factors.reshape(filters, -1, *spatial))

    def input_windows(self) -> Indices:
        """Return what each result reads, or -1, as `[batch, group, 1, *place, term]`."""
        shape, kernel = self.shape, self.weights.shape[2:]
        padding = [(n, n) for n in (0, 0, *self.padding)]
        padded = np.pad(numbers(shape), padding, constant_values=-1)
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, self.dilation, strict=True)]
        steps = (slice(None, None, step) for step in (1, 1, *self.stride, *self.dilation))
        windows = sliding_window_view(padded, spans, tuple(range(2, len(shape))))[tuple(steps)]
        places = windows.shape[2 : len(shape)]
        grouped = windows.reshape(shape[0], self.groups, 1, -1, *windows.shape[2:])
        terms = np.moveaxis(grouped, 3, len(shape) + 1)
        return terms.reshape(shape[0], self.groups, 1, *places, -1)

    def _convolved(self, x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        options = self.stride, self.padding, self.dilation, self.groups
        return _CONVOLUTIONS[len(self.shape)](x, weights, None, *options)

    def _entries(self) -> Iterator[Entries]:
        windows = self.input_windows()
        filters, places = len(self.weights) // self.groups, windows.shape[3:-1]
        rows = numbers((self.shape[0], self.groups, filters, *places, 1))
        weights = self.weights.reshape(self.groups, filters, *[1] * len(places), -1)
        step = max(CHUNK // windows.size, 1)
        for start in range(0, filters, step):
            yield rows[:, :, start : start + step], windows, weights[:, start : start + step]


@dataclass(frozen=True, eq=False)
class MatrixProduct(LinearMap):
    """`x @ weights` for an x of `shape` or, with `weights_first`, `weights @ x`."""

    shape: Axes
    weights: Floats
    weights_first: bool

    @functools.cached_property
    def height(self) -> int:
        left, right = self._matrix_shapes
        if left[-1] != right[-2]:
            raise ValueError(f"the shapes {list(left)} and {list(right)} do not fit")
        return math.prod(np.broadcast_shapes(left[:-2], right[:-2])) * left[-2] * right[-1]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def products(self) -> int:
        return self.height * self._matrix_shapes[0][-1]

    @property
    def repeats_weights(self) -> bool:
        return self.products > self.weights.size

    @property
    def acts_on_rows(self) -> bool:
        """Tell whether it applies one matrix along the last axis, as `nn.Linear` does."""
        return self.weights.ndim == 2 and not self.weights_first

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        left, right = self._matrix_shapes
        own, other = (right, left) if self.weights_first else (left, right)
        x = xs.reshape(len(xs), *[1] * (len(other) - len(own)), *own)
        weights = like(self.weights, xs).reshape(other)
        return (weights @ x if self.weights_first else x @ weights).reshape(len(xs), -1)

    def reweighed(self, function: Reweigh) -> LinearMap:
        return replace(self, weights=function(self.weights))

    @property
    def _matrix_shapes(self) -> tuple[Axes, Axes]:
        """The shapes of the left and the right factor, where a vector is a row or a column."""
        shapes = self.shape, self.weights.shape
        left, right = reversed(shapes) if self.weights_first else shapes
        return (1, *left) if len(left) == 1 else left, (*right, 1) if len(right) == 1 else right

    def _entries(self) -> Iterator[Entries]:
        left, right = self._matrix_shapes
        if self.weights_first:
            weights, columns = (
                self.weights.reshape(left)[..., None],
                numbers(right)[..., None, :, :],
            )
        else:
            columns, weights = (
                numbers(left)[..., None],
                self.weights.reshape(right)[..., None, :, :],
            )
        # All three are now `[*batch, row, term, column]`.
        rows = np.arange(self.height).reshape(
            *np.broadcast_shapes(left[:-2], right[:-2]), left[-2], 1, right[-1]
        )
        if self.weights_first and left[-2] > left[-1]:  # A tall matrix is read row by row.
            step = max(CHUNK * left[-2] // self.products, 1)
            for start in range(0, left[-2], step):
                band = slice(start, start + step)
                yield rows[..., band, :, :], columns, weights[..., band, :, :]
            return
        step = max(CHUNK // self.height, 1)
        for start in range(0, left[-1], step):
            terms = slice(start, start + step)
            yield rows, columns[..., terms, :], weights[..., terms, :]
