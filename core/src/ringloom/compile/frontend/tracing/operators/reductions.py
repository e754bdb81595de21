"""Captures sums, means, products and variances along axes, and running sums and products."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ringloom.compile.frontend.tracing.operators.logic import converted
from ringloom.compile.frontend.tracing.registry import formula, rule
from ringloom.compile.frontend.tracing.trace import (
    Trace,
    without_data,
)
from ringloom.errors import CaptureError
from ringloom.ir import Ref

# The running sums of up to this many terms are one product with a triangular matrix of ones. A
# longer axis is cut into blocks of this length.
_BLOCK = 64


@rule("sum mean")
def _total(
    trace: Trace, func: Any, x: Ref, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    """Capture `sum` or `mean`, whichever `func` is."""
    if dtype is not None:
        x = converted(trace, x, dtype)
    if not x.type.axes:
        return x
    total = trace.emit("sum", x, axes=dim or range(len(x.type.axes)))
    count = x.type.size // total.type.size if func.overloadpacket.__name__ == "mean" else 1
    shape = without_data(x).sum(dim, keepdim).shape
    return trace.scaled(trace.reshape(total, shape), 1 / count)


@rule("var")
def _var(
    trace: Trace, func: Any, x: Ref, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    """Capture the variance of `count` elements as `sum((x - mean)^2) / (count - correction)`."""
    count = x.type.size // without_data(x).sum(dim).numel()
    correction = 1 if correction is None else correction
    if count <= correction:
        raise CaptureError(
            f"a variance with correction={correction:g} needs more than {correction:g} elements, "
            f"found {count}. Take it over more elements, or pass correction=0"
        )
    total = functools.partial(_total, trace, torch.ops.aten.sum.default)
    deviations = trace.emit("subtract", x, trace.scaled(total(x, dim, True), 1 / count))
    squares = total(trace.emit("power", deviations, exponent=2), dim, keepdim)
    return trace.emit("multiply", squares, 1 / (count - correction))


@formula("var_mean")
def _var_mean(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return x.var(dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


@formula("std")
def _std(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return x.var(dim, correction=correction, keepdim=keepdim).sqrt()


@formula("prod")
def _prod(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    """Multiply n factors in about log2(n) rounds, each of which halves the number of factors."""
    factors, shape = terms_first(_in_accumulator_dtype(x, dtype), dim, keepdim)
    while len(factors) > 1:
        if len(factors) % 2:
            factors = torch.cat([factors, torch.ones(1, *factors.shape[1:], dtype=factors.dtype)])
        factors = factors[: len(factors) // 2] * factors[len(factors) // 2 :]
    return factors.reshape(shape)


@formula("cumprod")
def _cumprod(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """Compute the running products of n factors in about log2(n) rounds.

    After round k, each element is the product of itself and up to 2^k - 1 elements before it.
    """
    y, span = _in_accumulator_dtype(x, dtype).reshape(x.shape or [1]).movedim(dim, -1), 1
    while span < y.shape[-1]:
        y = y * functional.pad(y[..., :-span], (span, 0), value=1)
        span *= 2
    return y.movedim(-1, dim).reshape(x.shape)


@formula("cumsum")
def _cumsum(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    y = _in_accumulator_dtype(x, dtype).reshape(x.shape or [1])
    return _running_sums(y.movedim(dim, -1)).movedim(-1, dim).reshape(x.shape)


def terms_first(x: Tensor, dim: Any, keepdim: bool) -> tuple[Tensor, torch.Size]:
    """Return `(terms, shape)`, where `shape` is the result's shape in a reduction along `dim`.

    `terms` is `x` rearranged to `[term, *shape]`, so the reduction runs along its first axis only.
    A `dim` that is None or empty means all the axes.
    """
    shape = torch.empty(x.shape, device="meta").sum(dim, keepdim).shape
    axes = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    if x.ndim:
        x = x.movedim(axes, list(range(len(axes))))
    return x.reshape(-1, *shape), shape


def _in_accumulator_dtype(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Return `x` in the dtype in which torch adds or multiplies its elements."""
    return x.to(dtype or (x.dtype if x.is_floating_point() else torch.long))


def _running_sums(x: Tensor) -> Tensor:
    """Return the running sums along the last axis.

    A long axis is cut into blocks, to keep the triangular matrix small. Each element gets its
    running sum within its block, plus the total of the earlier blocks.
    """
    length = x.shape[-1]
    if length <= _BLOCK:
        return x @ torch.ones(length, length, dtype=x.dtype).triu()
    blocks = functional.pad(x, (0, -length % _BLOCK)).reshape(*x.shape[:-1], -1, _BLOCK)
    before = functional.pad(_running_sums(blocks.sum(-1)), (1, -1))
    return (_running_sums(blocks) + before[..., None]).flatten(-2)[..., :length]
