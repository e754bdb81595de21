"""Computes large convolutions row by row, so that their encoded weights stay small.

If each channel is stored as a separate plane, every diagonal of a convolution fills a whole
plaintext, and a ResNet-20 needs tens of gigabytes of them. So a network with large convolutions
keeps the channels of a pixel together, and gives every row of pixels the same number of slots. A
convolution is then two steps:

1. For each row of the kernel, move to each output row the image row that this kernel row reads for
   it, or zeros where that image row would be beyond the edge.
2. Convolve each moved row with that row of the kernel, and add up the results for all kernel rows.

The diagonals of the second step repeat with every row, so only one short period is encoded. The
price is one more depth. Images have the shape (batch, channels, height, width).
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeGuard

from ringloom.compile.goal import Goal
from ringloom.compile.packing.layouts import power_of_two
from ringloom.ir.slot_layout import Layout
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.layers import Convolution
from ringloom.ops.linear_maps.packed import Placed, Places, RowByRow
from ringloom.ops.linear_maps.views import Slice
from ringloom.values.types import Axes

# A convolution is large if it has more multiplications than this. One large convolution makes all
# the Program's 2D convolutions go row by row, with the exceptions that `row_length` lists.
_LARGE = 1 << 20
# The height axis, both of an image and of a convolution's weights.
_HEIGHT_AXIS = 2


def is_image_layer(linear_map: LinearMap) -> TypeGuard[Convolution]:
    """Tell whether a map is a 2D convolution that can gain from going row by row.

    A convolution with a single filter of a single channel is excluded, because it has few diagonals
    in any layout. A pooling is such a Convolution.
    """
    return (
        isinstance(linear_map, Convolution)
        and len(linear_map.shape) == 4
        and math.prod(linear_map.weights.shape[:2]) > 1
    )


def row_length(maps: Iterable[LinearMap], goal: Goal) -> int | None:
    """Return the number of slots for each row of pixels, or None if nothing goes row by row.

    `maps` are all the linear maps of the Program. The result is None if no convolution is large, if
    the goal is to save depth, or if an image would exceed the size limit for an encrypted tensor.
    """
    layers = [item for item in maps if is_image_layer(item)]
    if goal.saves_depth or not any(layer.products > _LARGE for layer in layers):
        return None
    shapes = [shape for layer in layers for shape in (layer.shape, layer.result_shape)]
    length = max(power_of_two(shape[1]) * power_of_two(shape[3]) for shape in shapes)
    fits = all(_places(shape, length).period <= 1 << MAX_ENCRYPTED_BITS for shape in shapes)
    return length if fits else None


def image_layout(shape: Axes, length: int) -> Layout:
    """Return the layout of an image in which each row of pixels takes `length` slots."""
    places = _places(shape, length)
    return Layout(places.period, places.positions)


def by_rows(layer: Convolution, length: int) -> Iterator[tuple[Slice, Axes, RowByRow]]:
    """Yield the two steps for each row of the kernel.

    Each item has the map that moves the image's rows, the shape of its result, and the map that
    convolves each row.
    """
    (batch, channels, _, width), (_, filters, height, _) = layer.shape, layer.result_shape
    moved_shape = batch, channels, height, width
    source = _places((1, channels, 1, width), length)
    target = _places((1, filters, 1, layer.result_shape[3]), length)
    for row in range(layer.weights.shape[_HEIGHT_AXIS]):
        start = row * layer.dilation[0] - layer.padding[0]
        one_row = replace(
            layer,
            shape=source.shape,
            weights=layer.weights[:, :, row : row + 1],
            stride=(1, layer.stride[1]),
            padding=(0, layer.padding[1]),
        )
        count = _places(moved_shape, length).period // length
        moving = Slice(layer.shape, _HEIGHT_AXIS, start, layer.stride[0], height)
        yield moving, moved_shape, RowByRow(Placed(one_row, source, target), count)


def _places(shape: Axes, length: int) -> Places:
    """Return an image's slot positions, with a pixel's channels adjacent and `length` slots a row.

    A row's pixels are spread evenly over its slots. So after a stride of 2, each output pixel has
    the place in its row that its input pixels had in theirs, and only short rotations are needed.
    """
    batch, _, height, width = map(power_of_two, shape)
    return Places(batch * height * length, shape, (height * length, 1, length, length // width))
