"""Captures average pooling and max pooling, including their adaptive forms."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ringloom.compile.frontend.tracing.decomposition import name_of
from ringloom.compile.frontend.tracing.operators.convolution import for_each_axis
from ringloom.compile.frontend.tracing.refusals import (
    Refusal,
    indices_refusal,
)
from ringloom.compile.frontend.tracing.registry import formula, rule
from ringloom.compile.frontend.tracing.trace import (
    Trace,
    check_size,
    numbered,
    without_data,
)
from ringloom.errors import CaptureError
from ringloom.ir import Ref


@rule("avg_pool2d avg_pool3d")
def _avg_pool(
    trace: Trace,
    func: Any,
    x: Ref,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    *options: Any,
) -> Ref:
    """Capture average pooling as a convolution that sums each window, times `1 / divisor`.

    A window's divisor depends on the padding and on several options, so it is learnt from torch.
    Pooling a tensor of ones gives `size / divisor` for each window, where `size` counts the
    window's elements that are not padding. Dividing by `size` leaves `1 / divisor`.
    """
    rank = 2 if name_of(func) == "avg_pool2d" else 3
    arguments = kernel, stride, padding, *options
    shape = func(without_data(x), *arguments).shape
    kernel, stride, padding = (for_each_axis(n, rank) for n in (kernel, stride or kernel, padding))
    planes = trace.reshape(x, (-1, 1, *x.type.axes[-rank:]))
    widths = []
    for axis in range(-1, -rank - 1, -1):
        reach = (shape[axis] - 1) * stride[axis] + kernel[axis]
        widths += [padding[axis], reach - padding[axis] - x.type.axes[axis]]
    check_size(x.type.encrypted, functional.pad(without_data(planes), widths).shape)
    averages = func(torch.ones(x.type.axes, dtype=torch.float64), *arguments)
    positions = functional.pad(numbered(planes), widths)
    window = torch.ones(1, 1, *kernel, dtype=torch.float64)
    fixed = {"padding": [0] * rank, "dilation": [1] * rank, "groups": 1}
    sums = trace.emit("conv", trace.gather(planes, positions), window, stride=stride, **fixed)
    convolve = torch.conv2d if rank == 2 else torch.conv3d
    sizes = convolve((positions > 0).double(), window, None, stride).view(averages.shape)
    return trace.emit("multiply", trace.reshape(sums, averages.shape), averages / sizes)


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_avg_pool(trace: Trace, func: Any, x: Ref, size: Any) -> Ref:
    """Capture adaptive average pooling as one matrix product for each spatial axis."""
    leading = x.type.axes[: -len(size)]
    check_size(x.type.encrypted, (*leading, *size))
    *front, down, across = (
        _window_means(length, wanted)
        for length, wanted in zip(x.type.axes[-len(size) :], size, strict=True)
    )
    y = trace.emit("matmul", down.T, trace.emit("matmul", x, across))
    if front:
        y = trace.emit("matmul", front[0].T, trace.reshape(y, (*y.type.axes[:-2], -1)))
    return trace.reshape(y, (*leading, *size))


def _window_means(length: int, count: int) -> Tensor:
    """Return the `[length, count]` matrix whose columns each average one adaptive window."""
    check_size(False, (length, count))
    positions = torch.arange(length)[:, None]
    starts, ends = _adaptive_windows(length, count)
    return ((starts <= positions) & (positions < ends)).double() / (ends - starts)


def _adaptive_windows(length: int, count: int) -> tuple[Tensor, Tensor]:
    """Return the starts and exclusive ends of `count` adaptive windows on an axis of `length`."""
    windows = torch.arange(count)
    return windows * length // count, ((windows + 1) * length + count - 1) // count


def _max_pool(
    rank: int,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Refusal]:
    """Compute max pooling over `rank` spatial axes. The indices of the maxima are refused if used.

    Where a window reaches into the padding, it reads one of its elements inside `x` again. That
    leaves its maximum as it is, and needs no padding value of minus infinity.
    """
    pool: Any = functional.max_pool2d if rank == 2 else functional.max_pool3d
    options = [for_each_axis(n, rank) for n in (kernel, stride or kernel, padding, dilation)]
    shape = pool(torch.empty(x.shape, device="meta"), *options, ceil_mode).shape
    windows = []
    for axis in range(-rank, 0):
        size, step, margin, gap = (option[axis] for option in options)
        check_size(False, (size, shape[axis]))
        positions = torch.arange(size)[:, None] * gap + torch.arange(shape[axis]) * step - margin
        is_inside = (positions >= 0) & (positions < x.shape[axis])
        if not is_inside.any(0).all():
            raise CaptureError(
                "a window of this pooling lies wholly in the padding, so its maximum is minus "
                "infinity. Use less padding"
            )
        last = positions.where(is_inside, 0).amax(0)
        windows.append(positions.where(is_inside, last)[is_inside.any(1)])
    return _window_maxima(x, windows), indices_refusal("max pooling")


formula("max_pool2d_with_indices")(functools.partial(_max_pool, 2))
formula("max_pool3d_with_indices")(functools.partial(_max_pool, 3))


@formula("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(x: Tensor, size: Any) -> tuple[Tensor, Refusal]:
    """Compute adaptive max pooling. The indices of the maxima are refused if used.

    The windows along an axis can differ in length. Each shorter one repeats its last element until
    it is as long as the longest, which leaves its maximum as it is.
    """
    check_size(False, (*x.shape[: -len(size)], *size))
    windows = []
    for length, count in zip(x.shape[-len(size) :], size, strict=True):
        starts, ends = _adaptive_windows(length, count)
        positions = starts + torch.arange(int((ends - starts).max()))[:, None]
        windows.append(positions.minimum(ends - 1))
    return _window_maxima(x, windows), indices_refusal("max pooling")


def _window_maxima(x: Tensor, windows: list[Tensor]) -> Tensor:
    """Return the maximum of each window over the last axes of `x`.

    `windows` has an index tensor for each of those axes. Its entry `[i, w]` is the index along that
    axis, from 0, of element `i` of window `w`.
    """
    rank = len(windows)
    indices: list[Any] = [...]
    for axis, positions in enumerate(windows):
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = positions.shape
        indices.append(positions.view(shape))
    return x[tuple(indices)].amax(list(range(-2 * rank, -rank)))
