"""Smooth functions of one variable, each written with a single series where it can be."""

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

_SOFTPLUS_THRESHOLD = 20  # torch's default, at which its softplus jumps by only 2e-9


def activation(t: Trace, func: Any, x: Ref) -> Ref:
    """The rule of every operator that has the name of a function in `ops/activations.py`."""
    name = name_of(func)
    if x.type.encrypted and activations.activation(name).has_jumps:
        raise refusal(name)
    return t.apply(name, x)


@rule("gelu")
def _(t: Trace, func: Any, x: Ref, approximate: str = "none") -> Ref:
    return t.apply("gelu_tanh" if approximate == "tanh" else "gelu", x)


@rule("elu")
def _(t: Trace, func: Any, x: Ref, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    """With s = input_scale, this is scale * (alpha * elu(s x) + (1 - alpha s) * relu(x))."""
    if input_scale <= 0:
        raise CaptureError("CELU needs a positive alpha. Use ELU, and train the model again")
    y = t.scaled(t.apply("elu", t.scaled(x, input_scale)), alpha * scale)
    if math.isclose(alpha * input_scale, 1, rel_tol=1e-15):
        return y
    return t.emit("add", y, t.scaled(t.apply("relu", x), scale * (1 - alpha * input_scale)))


@formula("celu")
def _(x: Tensor, alpha: float = 1.0) -> Any:
    return torch.ops.aten.elu(x, alpha, 1, 1 / alpha)


@rule("softplus")
def _(t: Trace, func: Any, x: Ref, beta: Any = 1, threshold: Any = _SOFTPLUS_THRESHOLD) -> Any:
    if threshold < _SOFTPLUS_THRESHOLD:
        raise CaptureError(
            f"a softplus jumps at its threshold, visibly so at {threshold:g}. Leave the threshold "
            f"at {_SOFTPLUS_THRESHOLD}"
        )
    return t.scaled(t.apply("softplus", t.scaled(x, beta)), 1 / beta)


@formula("log_sigmoid_forward")
def _(x: Tensor) -> tuple[Tensor, Tensor]:
    return -functional.softplus(-x), torch.empty(0)


@formula("logit")
def _(x: Tensor, eps: float | None = None) -> Tensor:
    return 2 * torch.atanh(2 * (x if eps is None else x.clamp(eps, 1 - eps)) - 1)


_SPELLINGS: dict[str, Callable[..., Any]] = {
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
for _name, _spelling in _SPELLINGS.items():
    formula(_name)(_spelling)
