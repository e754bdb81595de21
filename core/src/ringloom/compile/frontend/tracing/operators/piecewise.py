"""Piecewise linear functions and maxima, which are built on the ReLU."""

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
def _(x: Tensor) -> Tensor:
    return 2 * x.relu() - x


@formula("leaky_relu _prelu_kernel")
def _leaky_relu(x: Tensor, slope: Any = 0.01) -> Any:
    positive = x.relu()
    return positive + slope * (x - positive)


@formula("rrelu_with_noise")
def _(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Any:
    if training:
        raise refusal("rrelu_with_noise")
    return _leaky_relu(x, (lower + upper) / 2)


@rule("maximum fmax clamp_min")
def _maximum(t: Trace, func: Any, x: Any, y: Any) -> Any:
    if not is_encrypted(x):
        x, y = y, x  # Adding the public one back gives the tighter range.
    if _is_number(y) and y < LOWEST:
        return x
    return t.emit("add", t.apply("relu", t.emit("subtract", x, y)), y)


@rule("minimum fmin clamp_max")
def _minimum(t: Trace, func: Any, x: Any, y: Any) -> Any:
    if not is_encrypted(x):
        x, y = y, x
    if _is_number(y) and y > -LOWEST:
        return x
    return t.emit("subtract", y, t.apply("relu", t.emit("subtract", y, x)))


@rule("clamp")
def _(t: Trace, func: Any, x: Any, low: Any = None, high: Any = None) -> Any:
    if _is_number(low) and _is_number(high) and LOWEST < low <= high < -LOWEST:
        # The two ReLUs run side by side, so they take the depth of one.
        excess = t.apply("relu", t.emit("subtract", x, high))
        return t.emit("subtract", _maximum(t, func, x, low), excess)
    x = x if low is None else _maximum(t, func, x, low)
    return x if high is None else _minimum(t, func, x, high)


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float)


@formula("hardtanh")
def _(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    return x.clamp(low, high)


@formula("hardsigmoid")
def _(x: Tensor) -> Tensor:
    return (x / 6 + 0.5).clamp(0, 1)


@formula("hardswish")
def _(x: Tensor) -> Tensor:
    return x * functional.hardsigmoid(x)


@formula("softshrink")
def _(x: Tensor, width: float = 0.5) -> Tensor:
    return x - x.clamp(-width, width)


@formula("huber_loss")
def _huber_loss(x: Tensor, target: Tensor, reduction: int = 1, delta: float = 1.0) -> Tensor:
    """`reduction` is torch's number for none, the mean or the sum."""
    error = x - target
    slope = error.clamp(-delta, delta)
    losses = slope * (error - slope / 2)
    if not reduction:
        return losses
    return losses.mean() if reduction == 1 else losses.sum()


@formula("smooth_l1_loss")
def _(x: Tensor, target: Tensor, reduction: int = 1, beta: float = 1.0) -> Any:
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
def _(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _largest(x) if dim is None else (_largest(x, dim, keepdim), indices_refusal("max"))


@formula("min")
def _(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _smallest(x) if dim is None else (_smallest(x, dim, keepdim), indices_refusal("min"))


def _tournament(
    winner: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: Any, keepdim: bool
) -> Tensor:
    """Play the first half against the last in each round. An odd one out plays itself."""
    players, shape = terms_first(x, dim, keepdim)
    while len(players) > 1:
        half = (len(players) + 1) // 2
        players = winner(players[:half], players[-half:])
    return players.reshape(shape)
