"""Captures piecewise linear functions, maxima and minima, by writing each with ReLUs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ringloom.compile.frontend.tracing.masks import LOWEST
from ringloom.compile.frontend.tracing.operators.reductions import terms_first
from ringloom.compile.frontend.tracing.refusals import indices_refusal, refusal
from ringloom.compile.frontend.tracing.registry import formula, rule
from ringloom.compile.frontend.tracing.trace import Trace, is_encrypted


@formula("abs")
def _abs(x: Tensor) -> Tensor:
    return 2 * x.relu() - x


@formula("leaky_relu _prelu_kernel")
def _leaky_relu(x: Tensor, slope: Any = 0.01) -> Any:
    positive = x.relu()
    return positive + slope * (x - positive)


@formula("rrelu_with_noise")
def _rrelu_with_noise(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Any:
    """Compute RReLU in eval mode, where it is a leaky ReLU of slope `(lower + upper) / 2`."""
    if training:
        raise refusal("rrelu_with_noise")
    return _leaky_relu(x, (lower + upper) / 2)


@rule("maximum fmax clamp_min")
def _maximum(trace: Trace, func: Any, x: Any, y: Any) -> Any:
    """Capture `max(x, y)` as `relu(x - y) + y`, or as `x` if `y` is the number minus infinity."""
    if not is_encrypted(x):
        # The formula uses y twice, so the compiler bounds the result more tightly if y is public.
        x, y = y, x
    if _is_number(y) and y < LOWEST:
        return x
    return trace.emit("add", trace.apply("relu", trace.emit("subtract", x, y)), y)


@rule("minimum fmin clamp_max")
def _minimum(trace: Trace, func: Any, x: Any, y: Any) -> Any:
    """Capture `min(x, y)` as `y - relu(y - x)`, or as `x` if `y` is the number infinity."""
    if not is_encrypted(x):
        x, y = y, x
    if _is_number(y) and y > -LOWEST:
        return x
    return trace.emit("subtract", y, trace.apply("relu", trace.emit("subtract", y, x)))


@rule("clamp")
def _clamp(trace: Trace, func: Any, x: Any, low: Any = None, high: Any = None) -> Any:
    if _is_number(low) and _is_number(high) and LOWEST < low <= high < -LOWEST:
        # This is max(x, low) - relu(x - high). Neither ReLU depends on the other, so together they
        # take the depth of one.
        excess = trace.apply("relu", trace.emit("subtract", x, high))
        return trace.emit("subtract", _maximum(trace, func, x, low), excess)
    x = x if low is None else _maximum(trace, func, x, low)
    return x if high is None else _minimum(trace, func, x, high)


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float)


@formula("hardtanh")
def _hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    return x.clamp(low, high)


@formula("hardsigmoid")
def _hardsigmoid(x: Tensor) -> Tensor:
    return (x / 6 + 0.5).clamp(0, 1)


@formula("hardswish")
def _hardswish(x: Tensor) -> Tensor:
    return x * functional.hardsigmoid(x)


@formula("softshrink")
def _softshrink(x: Tensor, width: float = 0.5) -> Tensor:
    return x - x.clamp(-width, width)


@formula("huber_loss")
def _huber_loss(x: Tensor, target: Tensor, reduction: int = 1, delta: float = 1.0) -> Tensor:
    """Compute the Huber loss. `reduction` is 0 for none, 1 for the mean and 2 for the sum."""
    error = x - target
    slope = error.clamp(-delta, delta)
    losses = slope * (error - slope / 2)
    if not reduction:
        return losses
    return losses.mean() if reduction == 1 else losses.sum()


@formula("smooth_l1_loss")
def _smooth_l1_loss(x: Tensor, target: Tensor, reduction: int = 1, beta: float = 1.0) -> Any:
    if not beta:
        return torch.ops.aten.l1_loss(x, target, reduction)
    return _huber_loss(x, target, reduction, beta) / beta


@formula("amax")
def _largest(x: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    return _tournament(torch.maximum, x, dim, keepdim)


@formula("amin")
def _smallest(x: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    return _tournament(torch.minimum, x, dim, keepdim)


@formula("max")
def _max(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the maximum. Along an axis, torch also returns indices, which are refused if used."""
    return _largest(x) if dim is None else (_largest(x, dim, keepdim), indices_refusal("max"))


@formula("min")
def _min(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the minimum. Along an axis, torch also returns indices, which are refused if used."""
    return _smallest(x) if dim is None else (_smallest(x, dim, keepdim), indices_refusal("min"))


def _tournament(
    winner: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: Any, keepdim: bool
) -> Tensor:
    """Reduce `x` along `dim` with `winner`, which is an elementwise maximum or minimum.

    Each round compares the first half of the remaining elements with the last half, so n elements
    take about log2(n) rounds. If an odd number remain, the middle one belongs to both halves.
    """
    players, shape = terms_first(x, dim, keepdim)
    while len(players) > 1:
        half = (len(players) + 1) // 2
        players = winner(players[:half], players[-half:])
    return players.reshape(shape)
