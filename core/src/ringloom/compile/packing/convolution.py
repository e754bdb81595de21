"""Large convolutions, row by row.

With each channel in a plane of its own, every diagonal of a convolution fills a plaintext, and a
ResNet-20 needs tens of gigabytes of them. So a network with large convolutions keeps the channels
of a pixel together, and gives all its rows of pixels one length. A convolution is then two steps:

1. For each row of the kernel, move the image's rows into place, and zero those beyond its edge.
2. Convolve each row with that row of the kernel, and add up.

The diagonals of the second step repeat with every row, so they are short. The price is one depth.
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

_LARGE = 1 << 20  # products
_ROWS = 2  # the axis of an image's rows


def is_image_layer(linear_map: LinearMap) -> TypeGuard[Convolution]:
    """A pooling is a convolution too, but has one filter and few diagonals in any layout."""
    return (
        isinstance(linear_map, Convolution)
        and len(linear_map.shape) == 4
        and math.prod(linear_map.weights.shape[:2]) > 1
    )


def row_length(maps: Iterable[LinearMap], goal: Goal) -> int | None:
    """Return the slots of a row of pixels, or None if these maps are better off in planes."""
    layers = [item for item in maps if is_image_layer(item)]
    if goal.saves_depth or not any(layer.products > _LARGE for layer in layers):
        return None
    shapes = [shape for layer in layers for shape in (layer.shape, layer.result_shape)]
    length = max(power_of_two(shape[1]) * power_of_two(shape[3]) for shape in shapes)
    fits = all(_places(shape, length).period <= 1 << MAX_ENCRYPTED_BITS for shape in shapes)
    return length if fits else None


def image_layout(shape: Axes, length: int) -> Layout:
    places = _places(shape, length)
    return Layout(places.period, places.positions)


def by_rows(layer: Convolution, length: int) -> Iterator[tuple[Slice, Axes, RowByRow]]:
    """Yield for each row of the kernel: the first step, the shape of its result, and the second."""
    (batch, channels, _, width), (_, filters, height, _) = layer.shape, layer.result_shape
    moved_shape = batch, channels, height, width
    source = _places((1, channels, 1, width), length)
    target = _places((1, filters, 1, layer.result_shape[3]), length)
    for row in range(layer.weights.shape[_ROWS]):
        start = row * layer.dilation[0] - layer.padding[0]
        one_row = replace(
            layer,
            shape=source.shape,
            weights=layer.weights[:, :, row : row + 1],
            stride=(1, layer.stride[1]),
            padding=(0, layer.padding[1]),
        )
        count = _places(moved_shape, length).period // length
        moving = Slice(layer.shape, _ROWS, start, layer.stride[0], height)
        yield moving, moved_shape, RowByRow(Placed(one_row, source, target), count)


def _places(shape: Axes, length: int) -> Places:
    """Pixels spread over the whole row, so a stride of 2 leaves each where its inputs were."""
    batch, _, height, width = map(power_of_two, shape)
    return Places(batch * height * length, shape, (height * length, 1, length, length // width))
