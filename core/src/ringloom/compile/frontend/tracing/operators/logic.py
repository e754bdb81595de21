"""Comparisons, casts and logic, which need public operands, and choices by a public mask."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ringloom.compile.frontend.tracing.decomposition import name_of
from ringloom.compile.frontend.tracing.dtypes import is_boolean
from ringloom.compile.frontend.tracing.masks import LOWEST
from ringloom.compile.frontend.tracing.refusals import (
    refusal,
)
from ringloom.compile.frontend.tracing.registry import call_formula, formula, rule
from ringloom.compile.frontend.tracing.trace import (
    Trace,
    is_encrypted,
)
from ringloom.errors import CaptureError
from ringloom.ir import Ref
from ringloom.ops.tensor import MASKED

# A narrower integer would wrap around, which a Program does not follow.
_INTEGERS = (torch.int32, torch.int64)


@rule("_to_copy")
def _(t: Trace, func: Any, x: Ref, dtype: torch.dtype | None = None, **options: Any) -> Ref:
    return x if dtype is None else converted(t, x, dtype)


@formula("prims.convert_element_type")
def _(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype, copy=True)


def converted(t: Trace, x: Ref, dtype: torch.dtype) -> Ref:
    if dtype.is_floating_point:
        return x
    if x.type.encrypted:
        raise CaptureError(
            f"an encrypted value cannot become {dtype}. Keep it in floating point, and convert it "
            "after decrypting. To look up by it, encrypt its one-hot form and use one_hot @ table"
        )
    if dtype == torch.bool:
        return _is_nonzero(t, x)
    if dtype not in _INTEGERS:
        raise CaptureError(
            f"a public input cannot become {dtype}. Use .long(), .int(), .bool() or .float()"
        )
    above, below = (t.apply("floor", t.apply("relu", t.scaled(x, sign))) for sign in (1, -1))
    return t.emit("subtract", above, below)


@rule("gt ge lt le eq ne")
def _(t: Trace, func: Any, x: Any, y: Any) -> Ref:
    name = name_of(func)
    if is_encrypted(x) or is_encrypted(y):
        raise refusal(name)
    difference = t.emit("subtract", *((y, x) if name in ("lt", "ge") else (x, y)))
    holds = (
        _is_nonzero(t, difference) if name in ("eq", "ne") else t.apply("is_positive", difference)
    )
    return t.emit("subtract", 1, holds) if name in ("eq", "ge", "le") else holds


def _is_nonzero(t: Trace, x: Ref) -> Ref:
    signs = (t.apply("is_positive", t.scaled(x, sign)) for sign in (1, -1))
    # The sum is 0 or 1 already, but its worst-case range would reach 2.
    return t.apply("is_positive", t.emit("add", *signs))


@formula("logical_not")
def _(x: Tensor) -> Tensor:
    return x == 0


@formula("logical_and")
def _(x: Tensor, y: Tensor) -> Tensor:
    return _truth(x) * _truth(y)


@formula("logical_or")
def _(x: Tensor, y: Tensor) -> Tensor:
    return _truth(x) + _truth(y)


@formula("logical_xor")
def _(x: Tensor, y: Tensor) -> Tensor:
    return _truth(x) != _truth(y)


def _truth(x: Tensor) -> Tensor:
    return x if x.dtype == torch.bool else x != 0


def _bitwise(logical: Callable[..., Tensor], *operands: Any) -> Tensor:
    tensors = [x if torch.is_tensor(x) else torch.tensor(x) for x in operands]
    if not all(map(is_boolean, tensors)):
        raise CaptureError(
            "~, &, | and ^ need booleans, and capture takes an input for real numbers. Write "
            "mask.bool() for a mask that is an fc.message input"
        )
    return logical(*tensors)


for _name in ("not", "and", "or", "xor"):
    formula(f"bitwise_{_name}")(functools.partial(_bitwise, getattr(torch, f"logical_{_name}")))


@call_formula(Tensor.__invert__)
def _(x: Tensor) -> Tensor:
    return torch.bitwise_not(x)  # `~` would refuse the dtype that capture guessed.


@formula("any")
def _(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return _truth(x).sum(dim, keepdim) > 0


@formula("all")
def _(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return (x == 0).sum(dim, keepdim) == 0


@formula("ceil")
def _(x: Tensor) -> Tensor:
    return -torch.floor(-x)


@formula("trunc")
def _(x: Tensor) -> Tensor:
    return x.relu().floor() - (-x).relu().floor()


@formula("sign")
def _(x: Tensor) -> Tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@rule("masked_fill")
def _(t: Trace, func: Any, x: Any, mask: Any, value: Any) -> Ref:
    return _where(t, func, mask, value, x)


@rule("where")
def _where(t: Trace, func: Any, mask: Any, x: Any, y: Any) -> Ref:
    if is_encrypted(mask):
        raise refusal(name_of(func))
    if isinstance(mask, Ref):
        takes_x: Any = _is_nonzero(t, mask)
        takes_y: Any = t.emit("subtract", 1, takes_x)
    else:
        takes_x, takes_y = mask.bool(), ~mask.bool()
    return t.emit("add", _share(t, x, takes_x, y), _share(t, y, takes_y, x))


def _is_minus_infinity(t: Trace, x: Any) -> bool:
    if isinstance(x, Ref):
        values = t.value_of(x) if t.masks.is_infinite(x) and not x.type.encrypted else None
        return values is not None and bool((values == MASKED).all())
    return bool((torch.as_tensor(x, dtype=torch.float64) < LOWEST).all())


def _share(t: Trace, x: Any, is_taken: Any, other: Any) -> Any:
    """Return x where it is taken and 0 elsewhere. Minus infinity hides x without that product."""
    if is_encrypted(x) and _is_minus_infinity(t, other):
        return x
    if isinstance(x, Ref) or isinstance(is_taken, Ref):
        return t.emit("multiply", x, is_taken)
    return torch.where(is_taken, torch.as_tensor(x, dtype=torch.float64), 0)
