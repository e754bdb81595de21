"""Captures comparisons, casts, boolean logic, and selection by a mask.

Comparisons, logic and casts to integers need public operands. A selection such as `where` needs a
public mask, but may choose between encrypted values. A Program holds a boolean as the number 0 or
1. Each comparison is built from the function `is_positive`, which is 1 above zero and 0 elsewhere.
"""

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

# The integer dtypes that a public value can be cast to. Narrower ones would wrap around, and a
# Program does not model that.
_INTEGERS = (torch.int32, torch.int64)


@rule("_to_copy")
def _to_copy(
    trace: Trace, func: Any, x: Ref, dtype: torch.dtype | None = None, **options: Any
) -> Ref:
    return x if dtype is None else converted(trace, x, dtype)


@formula("prims.convert_element_type")
def _convert_element_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype, copy=True)


def converted(trace: Trace, x: Ref, dtype: torch.dtype) -> Ref:
    """Return `x` cast to `dtype`. A cast to a floating-point dtype changes nothing in a Program."""
    if dtype.is_floating_point:
        return x
    if x.type.encrypted:
        raise CaptureError(
            f"an encrypted value cannot become {dtype}. Keep it in floating point, and convert it "
            "after decrypting. If it is an index, encrypt its one-hot form and use one_hot @ table"
        )
    if dtype == torch.bool:
        return _is_nonzero(trace, x)
    if dtype not in _INTEGERS:
        raise CaptureError(
            f"a public input cannot become {dtype}. Use .long(), .int(), .bool() or .float()"
        )
    # A cast to an integer rounds towards zero: floor(relu(x)) - floor(relu(-x)).
    above, below = (
        trace.apply("floor", trace.apply("relu", trace.scaled(x, sign))) for sign in (1, -1)
    )
    return trace.emit("subtract", above, below)


@rule("gt ge lt le eq ne")
def _compare(trace: Trace, func: Any, x: Any, y: Any) -> Ref:
    """Capture a comparison of public values, from the sign of their difference."""
    name = name_of(func)
    if is_encrypted(x) or is_encrypted(y):
        raise refusal(name)
    difference = trace.emit("subtract", *((y, x) if name in ("lt", "ge") else (x, y)))
    holds = (
        _is_nonzero(trace, difference)
        if name in ("eq", "ne")
        else trace.apply("is_positive", difference)
    )
    return trace.emit("subtract", 1, holds) if name in ("eq", "ge", "le") else holds


def _is_nonzero(trace: Trace, x: Ref) -> Ref:
    """Return 1 where the public value `x` is not zero, and 0 elsewhere."""
    signs = (trace.apply("is_positive", trace.scaled(x, sign)) for sign in (1, -1))
    # The sum is already 0 or 1. But the compiler bounds each term separately, so without the last
    # `is_positive` it would assume that the result can reach 2.
    return trace.apply("is_positive", trace.emit("add", *signs))


@formula("logical_not")
def _logical_not(x: Tensor) -> Tensor:
    return x == 0


@formula("logical_and")
def _logical_and(x: Tensor, y: Tensor) -> Tensor:
    return _truth(x) * _truth(y)


@formula("logical_or")
def _logical_or(x: Tensor, y: Tensor) -> Tensor:
    return _truth(x) + _truth(y)


@formula("logical_xor")
def _logical_xor(x: Tensor, y: Tensor) -> Tensor:
    return _truth(x) != _truth(y)


def _truth(x: Tensor) -> Tensor:
    """Return `x` as booleans, which are true where it is not zero."""
    return x if x.dtype == torch.bool else x != 0


def _bitwise(logical: Callable[..., Tensor], *operands: Any) -> Tensor:
    """Compute a bitwise operator as its `logical` counterpart, which is right only for booleans."""
    tensors = [x if torch.is_tensor(x) else torch.tensor(x) for x in operands]
    if not all(map(is_boolean, tensors)):
        raise CaptureError(
            "~, &, | and ^ need booleans, and capture assumes that an input holds real numbers. "
            "Write mask.bool() for a mask that is an fc.message input"
        )
    return logical(*tensors)


for _name in ("not", "and", "or", "xor"):
    formula(f"bitwise_{_name}")(functools.partial(_bitwise, getattr(torch, f"logical_{_name}")))


@call_formula(Tensor.__invert__)
def _invert(x: Tensor) -> Tensor:
    # Capture assumes that an input is floating-point, and torch's own `~` would reject that dtype.
    # This call reaches `_bitwise`, whose error says what to write instead.
    return torch.bitwise_not(x)


@formula("any")
def _any(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return _truth(x).sum(dim, keepdim) > 0


@formula("all")
def _all(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return (x == 0).sum(dim, keepdim) == 0


@formula("ceil")
def _ceil(x: Tensor) -> Tensor:
    return -torch.floor(-x)


@formula("trunc")
def _trunc(x: Tensor) -> Tensor:
    return x.relu().floor() - (-x).relu().floor()


@formula("sign")
def _sign(x: Tensor) -> Tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@rule("masked_fill")
def _masked_fill(trace: Trace, func: Any, x: Any, mask: Any, value: Any) -> Ref:
    return _where(trace, func, mask, value, x)


@rule("where")
def _where(trace: Trace, func: Any, mask: Any, x: Any, y: Any) -> Ref:
    """Capture `where(mask, x, y)` for a public mask, as `mask * x + (1 - mask) * y`."""
    if is_encrypted(mask):
        raise refusal(name_of(func))
    if isinstance(mask, Ref):
        takes_x: Any = _is_nonzero(trace, mask)
        takes_y: Any = trace.emit("subtract", 1, takes_x)
    else:
        takes_x, takes_y = mask.bool(), ~mask.bool()
    return trace.emit("add", _masked_term(trace, x, takes_x, y), _masked_term(trace, y, takes_y, x))


def _is_minus_infinity(trace: Trace, x: Any) -> bool:
    """Tell whether `x` is a constant whose elements all stand for minus infinity."""
    if isinstance(x, Ref):
        values = trace.value_of(x) if trace.masks.is_infinite(x) and not x.type.encrypted else None
        return values is not None and bool((values == MASKED).all())
    return bool((torch.as_tensor(x, dtype=torch.float64) < LOWEST).all())


def _masked_term(trace: Trace, x: Any, is_taken: Any, other: Any) -> Any:
    """Return one term of a `where`: `x` where `is_taken` holds, and 0 elsewhere.

    `other` is the value that the `where` takes elsewhere. If `other` is minus infinity, an
    encrypted `x` is returned whole, which saves a product. The sum of the two terms is still right,
    because `x` plus minus infinity is minus infinity.
    """
    if is_encrypted(x) and _is_minus_infinity(trace, other):
        return x
    if isinstance(x, Ref) or isinstance(is_taken, Ref):
        return trace.emit("multiply", x, is_taken)
    return torch.where(is_taken, torch.as_tensor(x, dtype=torch.float64), 0)
