"""Captures smooth elementwise functions, such as sigmoid, GELU and the logarithm.

`ops/activations.py` lists the basic functions. On encrypted data, `fc.lower` later replaces each by
a polynomial, which takes several depths. So any other function is written with as few basic
functions as possible.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ringloom.compile.frontend.tracing.decomposition import name_of
from ringloom.compile.frontend.tracing.refusals import refusal
from ringloom.compile.frontend.tracing.registry import formula, rule
from ringloom.compile.frontend.tracing.trace import (
    Trace,
)
from ringloom.errors import CaptureError
from ringloom.ir import Ref
from ringloom.ops import activations

# Above a threshold, torch's softplus returns its argument, and so it jumps there. A Program's
# softplus has no threshold. This is torch's default, at which the jump is only 2e-9.
_SOFTPLUS_THRESHOLD = 20


def activation(trace: Trace, func: Any, x: Ref) -> Ref:
    """Capture an operator that has the name of a function in `ops/activations.py`.

    A function with jumps, such as `floor`, is accepted only for a public operand.
    """
    name = name_of(func)
    if x.type.encrypted and activations.activation(name).has_jumps:
        raise refusal(name)
    return trace.apply(name, x)


@rule("gelu")
def _gelu(trace: Trace, func: Any, x: Ref, approximate: str = "none") -> Ref:
    return trace.apply("gelu_tanh" if approximate == "tanh" else "gelu", x)


@rule("elu")
def _elu(
    trace: Trace, func: Any, x: Ref, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1
) -> Any:
    """Capture ELU with any constants, which also covers SELU and CELU.

    The result is `scale * (alpha * elu(s * x) + (1 - alpha * s) * relu(x))`, where `s` is
    `input_scale` and `elu` is the basic function, whose constants are all 1. The costly ReLU is
    left out if `alpha * s` is 1.
    """
    if input_scale <= 0:
        raise CaptureError(
            f"CELU needs a positive alpha, found 1 / alpha = {input_scale:g}. Use ELU, and train "
            "the model again"
        )
    y = trace.scaled(trace.apply("elu", trace.scaled(x, input_scale)), alpha * scale)
    if math.isclose(alpha * input_scale, 1, rel_tol=1e-15):
        return y
    return trace.emit(
        "add", y, trace.scaled(trace.apply("relu", x), scale * (1 - alpha * input_scale))
    )


@formula("celu")
def _celu(x: Tensor, alpha: float = 1.0) -> Any:
    return torch.ops.aten.elu(x, alpha, 1, 1 / alpha)


@rule("softplus")
def _softplus(
    trace: Trace, func: Any, x: Ref, beta: Any = 1, threshold: Any = _SOFTPLUS_THRESHOLD
) -> Any:
    if threshold < _SOFTPLUS_THRESHOLD:
        raise CaptureError(
            f"torch's softplus jumps at its threshold, and capture ignores that jump only for a "
            f"threshold of at least {_SOFTPLUS_THRESHOLD}, found {threshold:g}. Leave the "
            f"threshold at {_SOFTPLUS_THRESHOLD}"
        )
    return trace.scaled(trace.apply("softplus", trace.scaled(x, beta)), 1 / beta)


@formula("log_sigmoid_forward")
def _log_sigmoid_forward(x: Tensor) -> tuple[Tensor, Tensor]:
    return -functional.softplus(-x), torch.empty(0)


@formula("logit")
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    return 2 * torch.atanh(2 * (x if eps is None else x.clamp(eps, 1 - eps)) - 1)


# These operators are written in terms of functions that have a polynomial approximation.
_SHORT_FORMULAS: dict[str, Callable[..., Any]] = {
    "acos": lambda x: math.pi / 2 - x.asin(),
    "erfc": lambda x: 1 - x.erf(),
    "exp2": lambda x: (x * math.log(2)).exp(),
    "expm1": lambda x: x.exp() - 1,
    "hypot": lambda x, y: (x * x + y * y).sqrt(),
    "log10": lambda x: x.log() / math.log(10),
    "log1p": lambda x: (1 + x).log(),
    "log2": lambda x: x.log() / math.log(2),
    "logaddexp": lambda x, y: y + functional.softplus(x - y),
    "tan": lambda x: x.sin() / x.cos(),
}
for _name, _short_formula in _SHORT_FORMULAS.items():
    formula(_name)(_short_formula)
