"""Captures elementwise sums, products, quotients and powers.

In a rule, an operand is a Ref if it is traced, and otherwise a constant number or tensor.
"""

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
def _add(trace: Trace, func: Any, x: Any, y: Any, alpha: Any = 1) -> Ref:
    return trace.emit("add", x, trace.scaled(y, alpha))


@rule("sub")
def _sub(trace: Trace, func: Any, x: Any, y: Any, alpha: Any = 1) -> Ref:
    return trace.emit("subtract", x, trace.scaled(y, alpha))


@rule("rsub")
def _rsub(trace: Trace, func: Any, x: Any, y: Any, alpha: Any = 1) -> Ref:
    return trace.emit("subtract", y, trace.scaled(x, alpha))


@rule("mul")
def _mul(trace: Trace, func: Any, x: Any, y: Any) -> Ref:
    return trace.emit("multiply", x, y)


@rule("neg")
def _neg(trace: Trace, func: Any, x: Ref) -> Ref:
    return trace.emit("multiply", x, -1)


@rule("div")
def _div(trace: Trace, func: Any, x: Any, y: Any, rounding_mode: str | None = None) -> Ref:
    if rounding_mode is not None:
        raise refusal("floor_divide", not is_encrypted(x) and not is_encrypted(y))
    return trace.emit("multiply", x, _reciprocal(trace, func, y))


@rule("reciprocal")
def _reciprocal(trace: Trace, func: Any, x: Any) -> Any:
    """Return `1 / x`: a tensor if `x` is a constant, and an emitted Ref if `x` is traced."""
    if not isinstance(x, Ref):
        if ((divisor := torch.as_tensor(x, dtype=torch.float64)) == 0).any():
            raise CaptureError(
                "the divisor has a zero. Multiply by torch.where(d == 0, 0, 1 / d) in place of "
                "dividing by d"
            )
        return 1 / divisor
    step = trace.steps.get(x.index)
    if step and step.name == "reshape":
        # A divisor is often a square root, such as a norm, that was reshaped for broadcasting.
        # Invert the reshape's operand, so that the test for "sqrt" below can find that root.
        return trace.reshape(_reciprocal(trace, func, step.operands[0]), x.type.axes)
    if step and step.attributes.get("function") == "sqrt":
        # 1 / sqrt(x) is approximated by one polynomial in place of two.
        return trace.apply("rsqrt", step.operands[0])
    return trace.apply("reciprocal", x)


@rule("pow")
def _pow(trace: Trace, func: Any, x: Any, exponent: Any) -> Any:
    """Capture a power of a traced base with a fixed exponent, or of a fixed positive base.

    A fixed integer exponent becomes products of `x`, or of `1 / x` if the exponent is negative. A
    fixed fractional exponent becomes an elementwise function, such as `sqrt`. A fixed base `x` with
    a traced exponent becomes `exp(exponent * log(x))`.
    """
    if not isinstance(x, Ref):
        base = torch.as_tensor(x, dtype=torch.float64)
        if (base <= 0).any():
            raise CaptureError(
                "a power whose exponent depends on an input needs a positive base, found "
                f"{float(base.min()):g}. Take the power after decrypting"
            )
        return trace.apply("exp", trace.emit("multiply", exponent, base.log()))
    if isinstance(exponent, Ref):
        raise CaptureError(
            "a power's base and exponent cannot both depend on inputs, so the exponent must be one "
            "fixed number. Describe the exponent with fc.static, or write x ** y as "
            "exp(y * log(x)) for a positive x"
        )
    if torch.as_tensor(exponent).ndim:
        raise CaptureError(
            "if a power's base depends on an input, the exponent must be one fixed number, found "
            f"shape {list(torch.as_tensor(exponent).shape)}. Take each power by itself, and join "
            "them with torch.stack"
        )
    exponent = float(exponent)
    if not math.isfinite(exponent):
        raise CaptureError(f"an exponent must be finite, found {exponent}")
    if exponent % 1:
        return trace.apply({0.5: "sqrt", -0.5: "rsqrt"}.get(exponent, f"pow({exponent!r})"), x)
    if exponent == 0:
        return trace.emit("add", trace.emit("multiply", x, 0), 1)
    power = _reciprocal(trace, func, x) if exponent < 0 else x
    return trace.emit("power", power, exponent=abs(int(exponent)))


@formula("lerp")
def _lerp(start: Tensor, end: Tensor, weight: Any) -> Any:
    return start + weight * (end - start)
