"""The linear maps of convolutions and matrix products with public weights.

One weight may stand in many entries of such a map's matrix, so only the weights are stored.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from ringloom.ops.linear_maps.base import (
    CHUNK,
    Entries,
    EntryFunction,
    LinearMap,
    as_tensor_like,
    flat_indices,
)
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes

_CONVOLUTIONS = {3: torch.conv1d, 4: torch.conv2d, 5: torch.conv3d}


@dataclass(frozen=True, eq=False)
class Convolution(LinearMap):
    """`torch.conv1d`, `conv2d` or `conv3d`, with no bias, of an input of `shape`.

    `shape` is `[batch, channel, *spatial]`, and the other fields are torch's arguments.
    """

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
                "a convolution needs an input length, a stride, a padding and a dilation for each "
                f"of its kernel's {axes} axes, found {list(lengths)} of them"
            )
        if min(*self.stride, *self.dilation, self.groups) < 1:
            raise ValueError(
                "a convolution's stride, dilation and groups must be at least 1, found "
                f"{list(self.stride)}, {list(self.dilation)} and {self.groups}"
            )
        if min(self.padding) < 0:
            raise ValueError(
                f"a convolution's padding must be at least 0, found {list(self.padding)}"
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
        return self._convolved(batch, as_tensor_like(self.weights, xs)).reshape(len(xs), -1)

    def map_entries(self, function: EntryFunction) -> LinearMap:
        return replace(self, weights=function(self.weights))

    def scaled(self, inputs: Floats, results: Floats) -> "Convolution":
        """Return this convolution with a factor for each channel folded into its weights.

        `inputs` multiplies the channels of the input, and `results` those of the result. Either may
        hold a single factor for all channels.
        """
        filters, spatial = len(self.weights), [1] * (len(self.shape) - 2)
        by_group = np.broadcast_to(inputs, self.shape[1]).reshape(self.groups, -1)
        factors = np.repeat(by_group, filters // self.groups, axis=0) * results.reshape(-1, 1)
        return replace(self, weights=self.weights * factors.reshape(filters, -1, *spatial))

    def input_windows(self) -> Indices:
        """Return the flat index of each input element that each position of the result reads.

        The axes are `[batch, group, 1, *position, term]`. The axis of length 1 broadcasts over the
        filters of a group, and the terms run over the group's input channels and the kernel. An
        index of -1 stands for the zero padding.
        """
        shape, kernel = self.shape, self.weights.shape[2:]
        padding = [(n, n) for n in (0, 0, *self.padding)]
        padded = np.pad(flat_indices(shape), padding, constant_values=-1)
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, self.dilation, strict=True)]
        steps = (slice(None, None, step) for step in (1, 1, *self.stride, *self.dilation))
        windows = sliding_window_view(padded, spans, tuple(range(2, len(shape))))[tuple(steps)]
        positions = windows.shape[2 : len(shape)]
        grouped = windows.reshape(shape[0], self.groups, 1, -1, *windows.shape[2:])
        terms = np.moveaxis(grouped, 3, len(shape) + 1)
        return terms.reshape(shape[0], self.groups, 1, *positions, -1)

    def _convolved(self, x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        options = self.stride, self.padding, self.dilation, self.groups
        return _CONVOLUTIONS[len(self.shape)](x, weights, None, *options)

    def raw_entries(self) -> Iterator[Entries]:
        windows = self.input_windows()
        filters, positions = len(self.weights) // self.groups, windows.shape[3:-1]
        rows = flat_indices((self.shape[0], self.groups, filters, *positions, 1))
        weights = self.weights.reshape(self.groups, filters, *[1] * len(positions), -1)
        step = max(CHUNK // windows.size, 1)
        for start in range(0, filters, step):
            yield rows[:, :, start : start + step], windows, weights[:, start : start + step]


@dataclass(frozen=True, eq=False)
class MatrixProduct(LinearMap):
    """The map `x @ weights` or, with `weights_first`, `weights @ x`, for an x of `shape`.

    Vectors and batch axes are treated as in `torch.matmul`.
    """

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
        """Whether the map applies one matrix along the last axis of x, as `nn.Linear` does."""
        return self.weights.ndim == 2 and not self.weights_first

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        left, right = self._matrix_shapes
        x_shape, weights_shape = (right, left) if self.weights_first else (left, right)
        # The axes of length 1 keep the sample axis in front of the weights' batch axes.
        x = xs.reshape(len(xs), *[1] * (len(weights_shape) - len(x_shape)), *x_shape)
        weights = as_tensor_like(self.weights, xs).reshape(weights_shape)
        return (weights @ x if self.weights_first else x @ weights).reshape(len(xs), -1)

    def map_entries(self, function: EntryFunction) -> LinearMap:
        return replace(self, weights=function(self.weights))

    @property
    def _matrix_shapes(self) -> tuple[Axes, Axes]:
        """The shapes of the left and the right factor, with a vector made a row or a column."""
        shapes = self.shape, self.weights.shape
        left, right = reversed(shapes) if self.weights_first else shapes
        return (1, *left) if len(left) == 1 else left, (*right, 1) if len(right) == 1 else right

    def raw_entries(self) -> Iterator[Entries]:
        left, right = self._matrix_shapes
        if self.weights_first:
            weights = self.weights.reshape(left)[..., None]
            columns = flat_indices(right)[..., None, :, :]
        else:
            columns = flat_indices(left)[..., None]
            weights = self.weights.reshape(right)[..., None, :, :]
        # `rows`, `columns` and `weights` broadcast to `[*batch, i, k, j]`, with one entry for each
        # product `left[i, k] * right[k, j]`.
        rows = np.arange(self.height).reshape(
            *np.broadcast_shapes(left[:-2], right[:-2]), left[-2], 1, right[-1]
        )
        # If the weights are the left factor and have more rows than columns, the chunks are cut
        # along i. Otherwise they are cut along k.
        if self.weights_first and left[-2] > left[-1]:
            step = max(CHUNK * left[-2] // self.products, 1)
            for start in range(0, left[-2], step):
                band = slice(start, start + step)
                yield rows[..., band, :, :], columns, weights[..., band, :, :]
            return
        step = max(CHUNK // self.height, 1)
        for start in range(0, left[-1], step):
            terms = slice(start, start + step)
            yield rows, columns[..., terms, :], weights[..., terms, :]
