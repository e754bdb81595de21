"""Convolutions, also transposed ones."""

from typing import Any

import torch
from torch.nn import functional

from ringloom.compile.frontend.tracing.registry import rule
from ringloom.compile.frontend.tracing.trace import Trace, check_size, numbered
from ringloom.ir import Ref


@rule("convolution")
def _(
    t: Trace,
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
    x = t.operand(x)
    count = len(x.type.axes) - 2
    stride, padding, dilation, output_padding = (
        for_each_axis(sizes, count) for sizes in (stride, padding, dilation, output_padding)
    )
    if transposed:
        kernel = t.operand(weight).type.axes[2:]
        margins = [d * (k - 1) - p for d, k, p in zip(dilation, kernel, padding, strict=True)]
        x = _spread_out(t, x, stride, margins, output_padding)
        weight = _mirrored(t, weight, groups)
        stride, padding = [1] * count, [0] * count
    y = t.emit("conv", x, weight, stride=stride, padding=padding, dilation=dilation, groups=groups)
    return y if bias is None else t.emit("add", y, by_channel(t, bias, y))


def _spread_out(t: Trace, x: Ref, stride: list[int], margins: list[int], extra: list[int]) -> Ref:
    """Put zeros between the pixels of x, and a margin around them, with `extra` at the end."""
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
    return t.gather(x, functional.pad(positions, widths))


def _mirrored(t: Trace, weight: Any, groups: int) -> Any:
    """Return the kernel of the ordinary convolution that a transposed one amounts to."""
    kernel = numbered(weight) if isinstance(weight, Ref) else weight
    kernel = kernel.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    kernel = kernel.flip(list(range(2, kernel.ndim)))
    return t.gather(weight, kernel) if isinstance(weight, Ref) else kernel


def for_each_axis(sizes: Any, count: int) -> list[int]:
    return list(sizes) * (count // len(sizes))


def by_channel(t: Trace, values: Any, like: Ref) -> Ref:
    return t.reshape(t.operand(values), (-1, *[1] * (len(like.type.axes) - 2)))
