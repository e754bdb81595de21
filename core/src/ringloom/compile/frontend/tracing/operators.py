"""Each ATen operator that can be captured, as tensor operations.

A rule takes the Trace, the operator and the operator's arguments, with a Ref for each traced one.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ringloom.compile.frontend.tracing import layers
from ringloom.compile.frontend.tracing.refusals import fractional_power_refusal
from ringloom.compile.frontend.tracing.trace import Trace, check_size, numbered, without_data
from ringloom.errors import CaptureError
from ringloom.ir import Ref
from ringloom.ir.structure import leaves, map_leaves

Rule = Callable[..., Any]

RULES: dict[str, Rule] = {
    "convolution": layers.convolution,
    "native_batch_norm": layers.batch_norm,
    "avg_pool2d": functools.partial(layers.average_pool, 2),
    "avg_pool3d": functools.partial(layers.average_pool, 3),
    "_adaptive_avg_pool2d": layers.adaptive_average_pool,
}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _scaled(t: Trace, x: Any, factor: Any) -> Any:
    return x if factor == 1 else t.emit("multiply", x, factor)


@_rule("add")
def _(t: Trace, func: Any, x: Any, y: Any, alpha: Any = 1) -> Ref:
    return t.emit("add", x, _scaled(t, y, alpha))


@_rule("sub")
def _(t: Trace, func: Any, x: Any, y: Any, alpha: Any = 1) -> Ref:
    return t.emit("subtract", x, _scaled(t, y, alpha))


@_rule("rsub")
def _(t: Trace, func: Any, x: Any, y: Any, alpha: Any = 1) -> Ref:
    return t.emit("subtract", y, _scaled(t, x, alpha))


@_rule("mul")
def _(t: Trace, func: Any, x: Any, y: Any) -> Ref:
    return t.emit("multiply", x, y)


@_rule("neg")
def _(t: Trace, func: Any, x: Ref) -> Ref:
    return t.emit("multiply", x, -1)


@_rule("div")
def _(t: Trace, func: Any, x: Any, y: Any, rounding_mode: str | None = None) -> Ref:
    if rounding_mode is not None:
        raise CaptureError("a quotient cannot be rounded. Use `/`, and round after decrypting")
    return t.emit("multiply", x, _reciprocal(t, func, y))


@_rule("reciprocal")
def _reciprocal(t: Trace, func: Any, x: Any) -> Any:
    if not isinstance(x, Ref):
        if ((divisor := torch.as_tensor(x, dtype=torch.float64)) == 0).any():
            raise CaptureError(
                "the divisor has a zero. Multiply by torch.where(d == 0, 0, 1 / d) in place of "
                "dividing by d"
            )
        return 1 / divisor
    if x.type.encrypted:
        raise CaptureError(
            "a divisor must be public. Give the reciprocal as an input, or divide after decrypting"
        )
    return t.emit("apply", x, function="reciprocal")


@_rule("pow")
def _(t: Trace, func: Any, x: Any, exponent: Any) -> Any:
    if not isinstance(x, Ref):
        raise CaptureError(
            "an exponent must be one fixed integer. For a ** x with a > 0, use exp(x * log(a))"
        )
    if isinstance(exponent, Ref):
        raise CaptureError(
            "an exponent must be one fixed integer. Describe it with fc.static, or take the power "
            "after decrypting"
        )
    if torch.as_tensor(exponent).ndim:
        raise CaptureError(
            "an exponent must be one fixed integer. Take each power by itself, and join them with "
            "torch.stack"
        )
    if exponent % 1:
        raise fractional_power_refusal(float(exponent), not x.type.encrypted)
    if exponent == 0:
        return t.emit("add", t.emit("multiply", x, 0), 1)
    base = _reciprocal(t, func, x) if exponent < 0 else x
    return t.emit("power", base, exponent=abs(int(exponent)))


@_rule("mm bmm mv dot vdot")
def _(t: Trace, func: Any, x: Any, y: Any) -> Ref:
    return t.emit("matmul", x, y)


@_rule("addmm addmv baddbmm")
def _(t: Trace, func: Any, bias: Any, x: Any, y: Any, beta: Any = 1, alpha: Any = 1) -> Ref:
    return t.emit("add", _scaled(t, t.emit("matmul", x, y), alpha), _scaled(t, bias, beta))


@_rule("sum mean")
def _(
    t: Trace, func: Any, x: Ref, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if not x.type.axes:
        return x
    total = t.emit("sum", x, axes=dim or range(len(x.type.axes)))
    count = x.type.size // total.type.size if func.overloadpacket.__name__ == "mean" else 1
    shape = without_data(x).sum(dim, keepdim).shape
    return _scaled(t, t.reshape(total, shape), 1 / count)


@_rule("exp relu sigmoid silu tanh")
def _(t: Trace, func: Any, x: Ref) -> Ref:
    return t.emit("apply", x, function=func.overloadpacket.__name__.removesuffix("_"))


@_rule("gelu")
def _(t: Trace, func: Any, x: Ref, approximate: str = "none") -> Ref:
    return t.emit("apply", x, function="gelu_tanh" if approximate == "tanh" else "gelu")


@_rule("alias clone detach _to_copy")
def _(t: Trace, func: Any, x: Ref, **options: Any) -> Ref:
    return x


@_rule("view _unsafe_view squeeze unsqueeze")
def _(t: Trace, func: Any, x: Ref, *arguments: Any) -> Ref:
    if any(isinstance(argument, torch.dtype) for argument in arguments):
        raise CaptureError("an encrypted value has no bits to view. Convert it with .to(dtype)")
    return t.reshape(x, func(without_data(x), *arguments).shape)


@_rule("roll")
def _(t: Trace, func: Any, x: Ref, shifts: Any, dims: Any = ()) -> Ref:
    y = x if dims else t.reshape(x, [x.type.size])
    for step, axis in zip(shifts, dims or [0], strict=True):
        y = t.emit("roll", y, step=step, axis=axis)
    return t.reshape(y, x.type.axes)


@_rule("cat")
def _(t: Trace, func: Any, items: Any, dim: int = 0) -> Ref:
    return t.emit("cat", *items, axis=dim)


@_rule("stack")
def _(t: Trace, func: Any, items: Any, dim: int = 0) -> Ref:
    refs = [t.operand(item) for item in items]
    shapes = (without_data(ref).unsqueeze(dim).shape for ref in refs)
    return t.emit("cat", *map(t.reshape, refs, shapes), axis=dim)


@_rule("constant_pad_nd")
def _(t: Trace, func: Any, x: Ref, widths: Any, value: Any = 0) -> Ref:
    check_size(x.type.encrypted, func(without_data(x), widths).shape)
    positions = func(numbered(x), widths)
    padded = t.gather(x, positions)
    return t.emit("add", padded, (positions == 0).double() * value) if value else padded


@_rule(
    "slice select t transpose permute expand repeat flip unbind split split_with_sizes index "
    "index_select gather diagonal diag_embed tril triu unfold im2col pixel_shuffle pixel_unshuffle "
    "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d upsample_nearest1d "
    "upsample_nearest2d"
)
def _rearrange(t: Trace, func: Any, x: Any, *arguments: Any, **options: Any) -> Any:
    """Learn where each element goes by running the operator on their numbers."""
    if any(isinstance(item, Ref) for item in leaves([arguments, options])):
        raise CaptureError(
            "indices must be fixed. To look up by an input, give that input in one-hot form and "
            "use one_hot @ table"
        )
    # `index` needs its masks' values to know a shape, and takes them from the host.
    shapes_only = arguments if func is torch.ops.aten.index.Tensor else _on_meta(arguments)
    for part in leaves(func(without_data(x), *shapes_only, **options)):
        check_size(x.type.encrypted, part.shape)
    moved = func(numbered(x), *arguments, **options)
    return map_leaves(lambda part: t.gather(x, part) if part.numel() else part, moved)


def _on_meta(arguments: Any) -> Any:
    return map_leaves(lambda x: x.to("meta") if torch.is_tensor(x) else x, arguments)


@_rule("zeros_like ones_like full_like new_zeros new_ones new_full")
def _(t: Trace, func: Any, x: Ref, *arguments: Any, **options: Any) -> Any:
    check_size(False, func(without_data(x), *arguments, **options | {"device": "meta"}).shape)
    return func(torch.empty(x.type.axes, dtype=torch.float64), *arguments, **options)


@_rule("var")
def _(
    t: Trace, func: Any, x: Ref, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    count = x.type.size // without_data(x).sum(dim).numel()
    correction = 1 if correction is None else correction
    if count <= correction:
        raise CaptureError(
            f"a variance with correction={correction:g} needs more elements than that, and this "
            f"one has {count}. Take it over more elements, or pass correction=0"
        )
    total = functools.partial(RULES["sum"], t, torch.ops.aten.sum.default)
    deviations = t.emit("subtract", x, _scaled(t, total(x, dim, True), 1 / count))
    squares = total(t.emit("power", deviations, exponent=2), dim, keepdim)
    return t.emit("multiply", squares, 1 / (count - correction))
