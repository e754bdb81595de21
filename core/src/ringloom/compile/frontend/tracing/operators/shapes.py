"""Captures operators that only move elements, and factories such as `zeros_like`."""

from typing import Any

import torch

from ringloom.compile.frontend.tracing.decomposition import name_of
from ringloom.compile.frontend.tracing.refusals import index_refusal
from ringloom.compile.frontend.tracing.registry import rule
from ringloom.compile.frontend.tracing.trace import (
    Trace,
    check_size,
    is_encrypted,
    numbered,
    without_data,
)
from ringloom.errors import CaptureError
from ringloom.ir import Ref
from ringloom.ir.structure import leaves, map_leaves


@rule("alias clone detach lift_fresh")
def _identity(trace: Trace, func: Any, x: Ref, **options: Any) -> Ref:
    return x


@rule("view _unsafe_view squeeze unsqueeze")
def _view(trace: Trace, func: Any, x: Ref, *arguments: Any) -> Ref:
    """Capture an operator that changes the shape and keeps the order of the elements."""
    if any(isinstance(argument, torch.dtype) for argument in arguments):
        raise CaptureError(
            "view(dtype) cannot be captured, since a Program's values have no bits to view. "
            "Convert the tensor with .to(dtype)"
        )
    return trace.reshape(x, func(without_data(x), *arguments).shape)


@rule("roll")
def _roll(trace: Trace, func: Any, x: Ref, shifts: Any, dims: Any = ()) -> Ref:
    y = x if dims else trace.reshape(x, [x.type.size])
    for step, axis in zip(shifts, dims or [0], strict=True):
        y = trace.emit("roll", y, step=step, axis=axis)
    return trace.reshape(y, x.type.axes)


@rule("cat")
def _cat(trace: Trace, func: Any, items: Any, dim: int = 0) -> Ref:
    return trace.emit("cat", *items, axis=dim)


@rule("stack")
def _stack(trace: Trace, func: Any, items: Any, dim: int = 0) -> Ref:
    refs = [trace.operand(item) for item in items]
    shapes = (without_data(ref).unsqueeze(dim).shape for ref in refs)
    return trace.emit("cat", *map(trace.reshape, refs, shapes), axis=dim)


@rule("constant_pad_nd")
def _constant_pad(trace: Trace, func: Any, x: Ref, widths: Any, value: Any = 0) -> Ref:
    check_size(x.type.encrypted, func(without_data(x), widths).shape)
    positions = func(numbered(x), widths)
    padded = trace.gather(x, positions)
    return trace.emit("add", padded, (positions == 0).double() * value) if value else padded


@rule(
    "slice select t transpose permute expand repeat flip unbind split split_with_sizes gather take "
    "diagonal diag_embed tril triu unfold im2col pixel_shuffle pixel_unshuffle "
    "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d upsample_nearest1d "
    "upsample_nearest2d"
)
def rearrange(trace: Trace, func: Any, x: Any, *arguments: Any, **options: Any) -> Any:
    """Capture any operator that only selects, repeats or moves elements, or inserts zeros.

    The operator runs on an ordinary tensor that holds the position of each element of `x`. Its
    result holds the position in `x` from which each element comes, and is emitted as a gather. The
    other arguments, such as indices, must be constants.
    """
    check_fixed(arguments, options)
    # A first run on meta tensors, which have no data, checks the result's size before anything is
    # allocated. `aten.index` gets its real indices, since a boolean mask's values decide that size.
    shapes_only = arguments if func is torch.ops.aten.index.Tensor else _on_meta(arguments)
    for part in leaves(func(without_data(x), *shapes_only, **options)):
        check_size(x.type.encrypted, part.shape)
    moved = func(numbered(x), *arguments, **options)
    return map_leaves(lambda part: trace.gather(x, part) if part.numel() else part, moved)


def _on_meta(arguments: Any) -> Any:
    """Return the arguments with each tensor as a meta tensor, which has no data."""
    return map_leaves(lambda x: x.to("meta") if torch.is_tensor(x) else x, arguments)


def check_fixed(*indices: Any) -> None:
    """Raise a `CaptureError` if any of these indices is traced, and so is not a constant."""
    traced = [item for item in leaves(indices) if isinstance(item, Ref)]
    if traced:
        raise index_refusal(not any(map(is_encrypted, traced)))


@rule("zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty")
def _constant_like(trace: Trace, func: Any, x: Ref, *arguments: Any, **options: Any) -> Any:
    """Return an ordinary tensor for a factory, which never reads the elements of `x`.

    A `*_like` factory takes its shape from `x`, and a `new_*` factory from its arguments.
    `empty_like` and `new_empty` give zeros.
    """
    check_size(False, func(without_data(x), *arguments, **options | {"device": "meta"}).shape)
    result = func(torch.empty(x.type.axes, dtype=torch.float64), *arguments, **options)
    return result.zero_() if name_of(func) in ("empty_like", "new_empty") else result
