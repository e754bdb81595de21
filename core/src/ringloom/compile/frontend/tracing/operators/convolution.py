"""Captures convolutions, including transposed ones."""

from typing import Any

import torch
from torch.nn import functional

from ringloom.compile.frontend.tracing.registry import rule
from ringloom.compile.frontend.tracing.trace import Trace, check_size, numbered
from ringloom.ir import Ref


@rule("convolution")
def _convolution(
    trace: Trace,
    func: Any,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Ref:
    """Capture a convolution with any number of spatial axes.

    A transposed convolution becomes an ordinary one with stride 1, which applies the mirrored
    kernel to the input with zeros inserted between its pixels.
    """
    x = trace.operand(x)
    rank = len(x.type.axes) - 2
    stride, padding, dilation, output_padding = (
        for_each_axis(sizes, rank) for sizes in (stride, padding, dilation, output_padding)
    )
    if transposed:
        kernel = trace.operand(weight).type.axes[2:]
        margins = [d * (k - 1) - p for d, k, p in zip(dilation, kernel, padding, strict=True)]
        x = _spread_out(trace, x, stride, margins, output_padding)
        weight = _mirrored(trace, weight, groups)
        stride, padding = [1] * rank, [0] * rank
    y = trace.emit(
        "conv", x, weight, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
    return y if bias is None else trace.emit("add", y, by_channel(trace, bias, y))


def _spread_out(
    trace: Trace, x: Ref, stride: list[int], margins: list[int], extra: list[int]
) -> Ref:
    """Return `x` with its pixels `stride` apart and zeros between them, for each spatial axis.

    Spatial axis `i` is also padded with `margins[i]` zeros at each end, and with `extra[i]` more
    after its last pixel. A negative margin crops the axis.
    """
    lengths = [(n - 1) * step + 1 for n, step in zip(x.type.axes[2:], stride, strict=True)]
    widths = []
    for margin, more in zip(reversed(margins), reversed(extra), strict=True):
        widths += [margin, margin + more]
    shape = (*x.type.axes[:2], *lengths)
    check_size(x.type.encrypted, shape)
    check_size(x.type.encrypted, functional.pad(torch.empty(shape, device="meta"), widths).shape)
    positions = torch.zeros(shape, dtype=torch.float64)
    pixels = [slice(None, None, step) for step in (1, 1, *stride)]
    positions[tuple(pixels)] = numbered(x)
    return trace.gather(x, functional.pad(positions, widths))


def _mirrored(trace: Trace, weight: Any, groups: int) -> Any:
    """Return the kernel of the ordinary convolution that equals a transposed one.

    The input and output channels are swapped within each group, and the spatial axes are flipped.
    """
    kernel = numbered(weight) if isinstance(weight, Ref) else weight
    kernel = kernel.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    kernel = kernel.flip(list(range(2, kernel.ndim)))
    return trace.gather(weight, kernel) if isinstance(weight, Ref) else kernel


def for_each_axis(sizes: Any, rank: int) -> list[int]:
    """Return a size for each of `rank` spatial axes. If `sizes` has only one, it is repeated."""
    return list(sizes) * (rank // len(sizes))


def by_channel(trace: Trace, values: Any, like: Ref) -> Ref:
    """Reshape a vector with one value per channel so that it broadcasts along axis 1 of `like`."""
    return trace.reshape(trace.operand(values), (-1, *[1] * (len(like.type.axes) - 2)))
