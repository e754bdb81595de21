"""Softmax and attention. The public addends of the scores become a softmax's offset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ringloom.compile.frontend.tracing.refusals import refusal
from ringloom.compile.frontend.tracing.registry import formula, rule
from ringloom.compile.frontend.tracing.trace import Step, Trace, numbered, without_data
from ringloom.ir import Ref
from ringloom.ops.tensor import MASKED


@rule("_softmax")
def _softmax(t: Trace, func: Any, x: Ref, dim: int, *options: Any) -> Ref:
    scores, offset = _separated(t, t.reshape(x, x.type.axes or [1]))
    weights = t.emit("softmax", scores, offset, axis=range(len(scores.type.axes))[dim])
    return t.reshape(weights, x.type.axes)


@rule("_safe_softmax")
def _(t: Trace, func: Any, x: Ref, dim: int, dtype: Any = None) -> Ref:
    """A row that a constant mask leaves empty has weights of zero, as it does in torch."""
    scores, offset = _separated(t, x)
    weights = t.emit("softmax", scores, offset, axis=range(len(x.type.axes))[dim])
    values = t.value_of(offset) if t.masks.is_infinite(offset) else None
    if values is None:
        return weights
    has_any = (values.expand(x.type.axes) > MASKED / 2).any(dim, keepdim=True)
    return weights if has_any.all() else t.emit("multiply", weights, has_any)


@rule("logsumexp")
def _(t: Trace, func: Any, x: Ref, dim: Any, keepdim: bool = False) -> Ref:
    shape = without_data(x).sum(dim, keepdim).shape
    if not x.type.axes:
        return x
    axes = [range(len(x.type.axes))[axis] for axis in dim]
    if len(axes) > 1:
        positions = numbered(x).movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
        x, axes = t.gather(x, positions), [positions.ndim - 1]
    return t.reshape(t.emit("logsumexp", *_separated(t, x), axis=axes[0]), shape)


@formula("_log_softmax")
def _(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return x - x.logsumexp(dim, keepdim=True)


@formula("_scaled_dot_product_flash_attention_for_cpu")
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    if dropout_p:
        raise refusal("native_dropout")
    if key.shape[1] != query.shape[1]:  # Several heads share each key and value.
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query * (query.shape[-1] ** -0.5 if scale is None else scale) @ key.mT
    if is_causal:
        scores = scores + torch.full(scores.shape[-2:], -torch.inf).triu(1)
    if attn_mask is not None:
        scores = scores + attn_mask
    return torch.ops.aten._safe_softmax(scores, -1) @ value, torch.empty(0)


@formula("_nested_tensor_from_mask_left_aligned")
def _(x: Tensor, mask: Tensor) -> bool:
    """`TransformerEncoder` asks this to learn whether it may hand x to a fused kernel."""
    return False


def _separated(t: Trace, x: Ref) -> tuple[Ref, Ref]:
    """Write x as scores of the same shape plus a public offset, which broadcasts to it."""
    if t.masks.is_infinite(x) and not x.type.encrypted:
        return t.operand(torch.zeros(x.type.axes)), x
    sums: dict[int, Ref] = {}
    pending = [x]
    while pending:
        ref = pending.pop()
        if t.masks.has_addend(ref) and ref.index not in sums:
            sums[ref.index] = ref
            pending += t.steps[ref.index].operands
    parts: dict[int, _Parts] = {}
    for index in sorted(sums):
        step = t.steps[index]
        operands = [parts.get(ref.index) or _Parts.of(ref) for ref in step.operands]
        parts[index] = _through(t, step, operands, sums[index].type.axes)
    whole = parts.get(x.index)
    return (whole.encrypted, whole.public) if whole else (x, t.operand(0.0))


@dataclass(frozen=True)
class _Parts:
    """Two Refs that add up to a value. None stands for zero, and `public` may need broadcasting."""

    encrypted: Any
    public: Any

    @classmethod
    def of(cls, x: Ref) -> "_Parts":
        return cls(x, None) if x.type.encrypted else cls(None, x)


def _through(t: Trace, step: Step, operands: list[_Parts], shape: Sequence[int]) -> _Parts:
    """Repeat a step on the encrypted parts of its operands, and on their public parts."""

    def combined(x: Any, y: Any) -> Any:
        if x is None or y is None:
            return x if y is None else t.scaled(y, -1 if step.name == "subtract" else 1)
        return t.emit(step.name, x, y)

    def moved(parts: list[Any]) -> Ref:
        """A gather's indices are among the operands, but are not moved."""
        count = 1 if step.name == "gather" else len(parts)
        spread = (
            torch.zeros(old.type.axes) if part is None else t.expand(part, old.type.axes)
            for part, old in zip(parts[:count], step.operands, strict=False)
        )
        return t.emit(step.name, *spread, *step.operands[count:], **step.attributes)

    encrypted, public = [x.encrypted for x in operands], [x.public for x in operands]
    if step.name in ("add", "subtract"):
        return _Parts(t.expand(combined(*encrypted), shape), combined(*public))
    if step.name == "multiply":
        scaled, factor = operands if encrypted[0] else reversed(operands)
        return _Parts(*(combined(x, factor.public) for x in (scaled.encrypted, scaled.public)))
    return _Parts(moved(encrypted), moved(public))
