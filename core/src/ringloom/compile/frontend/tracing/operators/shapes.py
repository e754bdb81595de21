"""Operators that only move elements, and those that make a constant like a tensor."""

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
def _(t: Trace, func: Any, x: Ref, **options: Any) -> Ref:
    return x


@rule("view _unsafe_view squeeze unsqueeze")
def _(t: Trace, func: Any, x: Ref, *arguments: Any) -> Ref:
    if any(isinstance(argument, torch.dtype) for argument in arguments):
        raise CaptureError("an encrypted value has no bits to view. Convert it with .to(dtype)")
    return t.reshape(x, func(without_data(x), *arguments).shape)


@rule("roll")
def _(t: Trace, func: Any, x: Ref, shifts: Any, dims: Any = ()) -> Ref:
    y = x if dims else t.reshape(x, [x.type.size])
    for step, axis in zip(shifts, dims or [0], strict=True):
        y = t.emit("roll", y, step=step, axis=axis)
    return t.reshape(y, x.type.axes)


@rule("cat")
def _(t: Trace, func: Any, items: Any, dim: int = 0) -> Ref:
    return t.emit("cat", *items, axis=dim)


@rule("stack")
def _(t: Trace, func: Any, items: Any, dim: int = 0) -> Ref:
    refs = [t.operand(item) for item in items]
    shapes = (without_data(ref).unsqueeze(dim).shape for ref in refs)
    return t.emit("cat", *map(t.reshape, refs, shapes), axis=dim)


@rule("constant_pad_nd")
def _(t: Trace, func: Any, x: Ref, widths: Any, value: Any = 0) -> Ref:
    check_size(x.type.encrypted, func(without_data(x), widths).shape)
    positions = func(numbered(x), widths)
    padded = t.gather(x, positions)
    return t.emit("add", padded, (positions == 0).double() * value) if value else padded


@rule(
    "slice select t transpose permute expand repeat flip unbind split split_with_sizes gather take "
    "diagonal diag_embed tril triu unfold im2col pixel_shuffle pixel_unshuffle "
    "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d upsample_nearest1d "
    "upsample_nearest2d"
)
def rearrange(t: Trace, func: Any, x: Any, *arguments: Any, **options: Any) -> Any:
    """Learn where each element goes by running the operator on their numbers."""
    check_fixed(arguments, options)
    # `index` needs its masks' values to know a shape, and takes them from the host.
    shapes_only = arguments if func is torch.ops.aten.index.Tensor else _on_meta(arguments)
    for part in leaves(func(without_data(x), *shapes_only, **options)):
        check_size(x.type.encrypted, part.shape)
    moved = func(numbered(x), *arguments, **options)
    return map_leaves(lambda part: t.gather(x, part) if part.numel() else part, moved)


def _on_meta(arguments: Any) -> Any:
    return map_leaves(lambda x: x.to("meta") if torch.is_tensor(x) else x, arguments)


def check_fixed(*indices: Any) -> None:
    traced = [item for item in leaves(indices) if isinstance(item, Ref)]
    if traced:
        raise index_refusal(not any(map(is_encrypted, traced)))


@rule("zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty")
def _(t: Trace, func: Any, x: Ref, *arguments: Any, **options: Any) -> Any:
    check_size(False, func(without_data(x), *arguments, **options | {"device": "meta"}).shape)
    result = func(torch.empty(x.type.axes, dtype=torch.float64), *arguments, **options)
    return result.zero_() if name_of(func) in ("empty_like", "new_empty") else result
