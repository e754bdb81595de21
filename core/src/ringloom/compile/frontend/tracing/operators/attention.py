"""Captures softmax, logsumexp and attention.

The "scores" are the tensor whose softmax is taken, and a "row" is the scores along its axis. An
"addend" is a public value that the model added to encrypted scores, such as a mask of -1e9, which
would ruin a ciphertext's range. So `tensor.softmax` and `tensor.logsumexp` take two operands: the
scores without their addends, and the addends' sum, which is called the offset. `../masks.py`
decides which addends are split off in this way.
"""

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
def _softmax(trace: Trace, func: Any, x: Ref, dim: int, *options: Any) -> Ref:
    scores, offset = _split_scores(trace, trace.reshape(x, x.type.axes or [1]))
    weights = trace.emit("softmax", scores, offset, axis=range(len(scores.type.axes))[dim])
    return trace.reshape(weights, x.type.axes)


@rule("_safe_softmax")
def _safe_softmax(trace: Trace, func: Any, x: Ref, dim: int, dtype: Any = None) -> Ref:
    """Capture the softmax of attention, which gives zeros for a row that is wholly masked.

    A row is set to zeros only if the mask is a constant, with minus infinity in that whole row.
    With any other mask, such as one that arrives at run time, this is the usual softmax.
    """
    scores, offset = _split_scores(trace, x)
    weights = trace.emit("softmax", scores, offset, axis=range(len(x.type.axes))[dim])
    values = trace.value_of(offset) if trace.masks.is_infinite(offset) else None
    if values is None:
        return weights
    # `MASKED` is the finite number that a Program stores for minus infinity.
    row_has_score = (values.expand(x.type.axes) > MASKED / 2).any(dim, keepdim=True)
    return weights if row_has_score.all() else trace.emit("multiply", weights, row_has_score)


@rule("logsumexp")
def _logsumexp(trace: Trace, func: Any, x: Ref, dim: Any, keepdim: bool = False) -> Ref:
    """Capture `logsumexp`. The axes in `dim` are merged, since `tensor.logsumexp` takes one."""
    shape = without_data(x).sum(dim, keepdim).shape
    if not x.type.axes:
        return x
    axes = [range(len(x.type.axes))[axis] for axis in dim]
    if len(axes) > 1:
        positions = numbered(x).movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
        x, axes = trace.gather(x, positions), [positions.ndim - 1]
    return trace.reshape(trace.emit("logsumexp", *_split_scores(trace, x), axis=axes[0]), shape)


@formula("_log_softmax")
def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return x - x.logsumexp(dim, keepdim=True)


@formula("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Compute `softmax(scale * query @ key.mT + mask) @ value`, in place of torch's fused kernel.

    The kernel's second result serves only for gradients, so it is left empty.
    """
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
def _is_left_aligned(x: Tensor, mask: Tensor) -> bool:
    """Answer no when `TransformerEncoder` asks whether it may pass `x` to a fused kernel."""
    return False


def _split_scores(trace: Trace, x: Ref) -> tuple[Ref, Ref]:
    """Return `(scores, offset)` whose sum is `x`, where `offset` holds the public addends.

    `scores` has the shape of `x`, and `offset` broadcasts to that shape. The model may have
    scaled or rearranged the scores after it added an addend. Each operation on the path from that
    addition to `x` is repeated separately for the encrypted part and the public part. If `x` has no
    addend, the offset is 0. If `x` is public and may hold minus infinity, the scores are zeros and
    the offset is `x`.
    """
    if trace.masks.is_infinite(x) and not x.type.encrypted:
        return trace.operand(torch.zeros(x.type.axes)), x
    # Walk back from x to collect the values that have a public addend. Then split each of them, in
    # the order in which they were emitted.
    sums: dict[int, Ref] = {}
    pending = [x]
    while pending:
        ref = pending.pop()
        if trace.masks.has_addend(ref) and ref.index not in sums:
            sums[ref.index] = ref
            pending += trace.steps[ref.index].operands
    parts: dict[int, _Parts] = {}
    for index in sorted(sums):
        step = trace.steps[index]
        operands = [parts.get(ref.index) or _Parts.of(ref) for ref in step.operands]
        parts[index] = _repeat_on_parts(trace, step, operands, sums[index].type.axes)
    whole = parts.get(x.index)
    return (whole.encrypted, whole.public) if whole else (x, trace.operand(0.0))


@dataclass(frozen=True)
class _Parts:
    """A value split into an encrypted Ref and a public Ref, which add up to it.

    A part that is None is zero. `public` may have a smaller shape, which broadcasts to the value's.
    """

    encrypted: Any
    public: Any

    @classmethod
    def of(cls, x: Ref) -> "_Parts":
        return cls(x, None) if x.type.encrypted else cls(None, x)


def _repeat_on_parts(
    trace: Trace, step: Step, operands: list[_Parts], shape: Sequence[int]
) -> _Parts:
    """Return the two parts of an operation's result, given the parts of its operands.

    `step` is the record of that operation, and `shape` is its result's shape. The operation is
    emitted again, once on the encrypted parts and once on the public ones. In a product one factor
    is public, and both parts of the other factor are multiplied by it.
    """

    def combined(x: Any, y: Any) -> Any:
        """Emit the step's operation on `x` and `y`. In a sum or difference, None means zero."""
        if x is None or y is None:
            return x if y is None else trace.scaled(y, -1 if step.name == "subtract" else 1)
        return trace.emit(step.name, x, y)

    def moved(parts: list[Any]) -> Ref:
        """Emit the step's reshape, roll, cat or gather on `parts`.

        A gather's later operands say which elements to take, so they are passed on unchanged.
        """
        count = 1 if step.name == "gather" else len(parts)
        spread = (
            torch.zeros(old.type.axes) if part is None else trace.expand(part, old.type.axes)
            for part, old in zip(parts[:count], step.operands, strict=False)
        )
        return trace.emit(step.name, *spread, *step.operands[count:], **step.attributes)

    encrypted, public = [x.encrypted for x in operands], [x.public for x in operands]
    if step.name in ("add", "subtract"):
        return _Parts(trace.expand(combined(*encrypted), shape), combined(*public))
    if step.name == "multiply":
        scaled, factor = operands if encrypted[0] else reversed(operands)
        return _Parts(*(combined(x, factor.public) for x in (scaled.encrypted, scaled.public)))
    return _Parts(moved(encrypted), moved(public))
