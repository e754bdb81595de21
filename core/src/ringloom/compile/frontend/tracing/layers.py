"""The rules for convolution, batch norm and pooling."""

from typing import Any

import torch
from torch.nn import functional

from ringloom.compile.frontend.tracing.trace import Trace, check_size, numbered, without_data
from ringloom.errors import CaptureError
from ringloom.ir import Ref


def convolution(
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
    if transposed:
        raise CaptureError(
            "a transposed convolution is not supported. Use nn.Upsample and then a convolution, "
            "and train the model again"
        )
    x = t.operand(x)
    count = len(x.type.axes) - 2
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    options = {name: _for_each_axis(sizes, count) for name, sizes in options.items()}
    y = t.emit("conv", x, weight, groups=groups, **options)
    return y if bias is None else t.emit("add", y, _by_channel(t, bias, y))


def batch_norm(
    t: Trace,
    func: Any,
    x: Ref,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Ref, torch.Tensor, torch.Tensor]:
    if variance is None:
        raise CaptureError(
            "this norm divides by the statistics of its own input, in eval mode too. Make it with "
            "track_running_stats=True, train the model again, and call model.eval()"
        )
    if isinstance(variance, Ref):
        raise CaptureError("a running variance cannot be an input. Describe it with fc.static")
    if training:
        raise CaptureError(
            "a norm needs fixed running statistics. Call model.eval() before capturing it, or "
            "pass it training=False"
        )
    y = t.emit("subtract", x, _by_channel(t, mean, x))
    y = t.emit("multiply", y, _by_channel(t, (variance.double() + eps).rsqrt(), x))
    for name, value in (("multiply", weight), ("add", bias)):
        y = y if value is None else t.emit(name, y, _by_channel(t, value, x))
    return y, torch.empty(0), torch.empty(0)


def average_pool(
    count: int,
    t: Trace,
    func: Any,
    x: Ref,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    *options: Any,
) -> Ref:
    """Sum each window, and divide as torch does: it shows the divisors on a tensor of ones."""
    arguments = kernel, stride, padding, *options
    shape = func(without_data(x), *arguments).shape
    kernel, stride, padding = (
        _for_each_axis(n, count) for n in (kernel, stride or kernel, padding)
    )
    planes = t.reshape(x, (-1, 1, *x.type.axes[-count:]))
    widths = []
    for axis in range(-1, -count - 1, -1):
        reach = (shape[axis] - 1) * stride[axis] + kernel[axis]
        widths += [padding[axis], reach - padding[axis] - x.type.axes[axis]]
    check_size(x.type.encrypted, functional.pad(without_data(planes), widths).shape)
    averages = func(torch.ones(x.type.axes, dtype=torch.float64), *arguments)
    positions = functional.pad(numbered(planes), widths)
    window = torch.ones(1, 1, *kernel, dtype=torch.float64)
    fixed = {"padding": [0] * count, "dilation": [1] * count, "groups": 1}
    sums = t.emit("conv", t.gather(planes, positions), window, stride=stride, **fixed)
    convolve = torch.conv2d if count == 2 else torch.conv3d
    sizes = convolve((positions > 0).double(), window, None, stride).view(averages.shape)
    return t.emit("multiply", t.reshape(sums, averages.shape), averages / sizes)


def adaptive_average_pool(t: Trace, func: Any, x: Ref, size: Any) -> Ref:
    check_size(x.type.encrypted, (*x.type.axes[:-2], *size))
    down, across = (
        _window_means(length, wanted) for length, wanted in zip(x.type.axes[-2:], size, strict=True)
    )
    return t.emit("matmul", down.T, t.emit("matmul", x, across))


def _window_means(length: int, count: int) -> torch.Tensor:
    """Return the `[length, count]` matrix whose columns average adaptive pooling's windows."""
    check_size(False, (length, count))
    places, windows = torch.arange(length)[:, None], torch.arange(count)
    starts = windows * length // count
    ends = ((windows + 1) * length + count - 1) // count
    return ((starts <= places) & (places < ends)).double() / (ends - starts)


def _for_each_axis(sizes: Any, count: int) -> list[int]:
    return list(sizes) * (count // len(sizes))


def _by_channel(t: Trace, values: Any, like: Ref) -> Ref:
    return t.reshape(t.operand(values), (-1, *[1] * (len(like.type.axes) - 2)))
