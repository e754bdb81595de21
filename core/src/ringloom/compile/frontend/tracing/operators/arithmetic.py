"""Sums, products, quotients and powers, element by element."""

import math
from typing import Any

import torch
from torch import Tensor

from ringloom.compile.frontend.tracing.refusals import refusal
from ringloom.compile.frontend.tracing.registry import formula, rule
from ringloom.compile.frontend.tracing.trace import (
    Trace,
    is_encrypted,
)
from ringloom.errors import CaptureError
from ringloom.ir import Ref


@rule("add")
def _(t: Trace, func: Any, x: Any, y: Any, alpha: Any = 1) -> Ref:
    return t.emit("add", x, t.scaled(y, alpha))


@rule("sub")
def _(t: Trace, func: Any, x: Any, y: Any, alpha: Any = 1) -> Ref:
    return t.emit("subtract", x, t.scaled(y, alpha))


@rule("rsub")
def _(t: Trace, func: Any, x: Any, y: Any, alpha: Any = 1) -> Ref:
    return t.emit("subtract", y, t.scaled(x, alpha))


@rule("mul")
def _(t: Trace, func: Any, x: Any, y: Any) -> Ref:
    return t.emit("multiply", x, y)


@rule("neg")
def _(t: Trace, func: Any, x: Ref) -> Ref:
    return t.emit("multiply", x, -1)


@rule("div")
def _(t: Trace, func: Any, x: Any, y: Any, rounding_mode: str | None = None) -> Ref:
    if rounding_mode is not None:
        raise refusal("floor_divide", not is_encrypted(x) and not is_encrypted(y))
    return t.emit("multiply", x, _reciprocal(t, func, y))


@rule("reciprocal")
def _reciprocal(t: Trace, func: Any, x: Any) -> Any:
    if not isinstance(x, Ref):
        if ((divisor := torch.as_tensor(x, dtype=torch.float64)) == 0).any():
            raise CaptureError(
                "the divisor has a zero. Multiply by torch.where(d == 0, 0, 1 / d) in place of "
                "dividing by d"
            )
        return 1 / divisor
    step = t.steps.get(x.index)
    if step and step.name == "reshape":  # as a norm's is, to broadcast
        return t.reshape(_reciprocal(t, func, step.operands[0]), x.type.axes)
    if step and step.attributes.get("function") == "sqrt":  # One series does for both.
        return t.apply("rsqrt", step.operands[0])
    return t.apply("reciprocal", x)


@rule("pow")
def _(t: Trace, func: Any, x: Any, exponent: Any) -> Any:
    if not isinstance(x, Ref):
        base = torch.as_tensor(x, dtype=torch.float64)
        if (base <= 0).any():
            raise CaptureError(
                "a power whose exponent is an input needs a positive base. Take the power after "
                "decrypting"
            )
        return t.apply("exp", t.emit("multiply", exponent, base.log()))
    if isinstance(exponent, Ref):
        raise CaptureError(
            "the exponent of an input must be one fixed number. Describe it with fc.static, or "
            "write exp(y * log(x)) for a positive x"
        )
    if torch.as_tensor(exponent).ndim:
        raise CaptureError(
            "the exponent of an input must be one fixed number. Take each power by itself, and "
            "join them with torch.stack"
        )
    exponent = float(exponent)
    if not math.isfinite(exponent):
        raise CaptureError(f"an exponent must be finite, found {exponent}")
    if exponent % 1:
        return t.apply({0.5: "sqrt", -0.5: "rsqrt"}.get(exponent, f"pow({exponent!r})"), x)
    if exponent == 0:
        return t.emit("add", t.emit("multiply", x, 0), 1)
    power = _reciprocal(t, func, x) if exponent < 0 else x
    return t.emit("power", power, exponent=abs(int(exponent)))


@formula("lerp")
def _(start: Tensor, end: Tensor, weight: Any) -> Any:
    return start + weight * (end - start)
