"""Reads and writes at indices. Only a lookup takes indices that arrive at run time."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ringloom.compile.frontend.tracing.decomposition import name_of
from ringloom.compile.frontend.tracing.operators.shapes import check_fixed, rearrange
from ringloom.compile.frontend.tracing.refusals import index_refusal, refusal
from ringloom.compile.frontend.tracing.registry import call_formula, formula, rule
from ringloom.compile.frontend.tracing.trace import (
    Trace,
    check_size,
    is_encrypted,
    numbered,
)
from ringloom.errors import CaptureError
from ringloom.ir import Ref


@rule("embedding")
def _(t: Trace, func: Any, table: Any, ids: Any, *options: Any) -> Any:
    if isinstance(ids, Ref):
        return _looked_up(t, table, ids, 0)
    return rearrange(t, func, table, ids)


@rule("index_select")
def _(t: Trace, func: Any, x: Any, dim: int, ids: Any) -> Any:
    if isinstance(ids, Ref):
        return _looked_up(t, x, t.reshape(ids, [ids.type.size]), dim)
    return rearrange(t, func, x, dim, ids)


@rule("index _unsafe_index")
def _(t: Trace, func: Any, x: Any, indices: list[Any]) -> Any:
    given = [(axis, ids) for axis, ids in enumerate(indices) if ids is not None]
    axis, ids = given[0]
    if len(given) > 1 or not isinstance(ids, Ref) or ids.type.encrypted:
        return rearrange(t, torch.ops.aten.index.Tensor, x, indices)
    length = t.operand(x).type.axes[axis]
    is_from_the_end = t.apply("is_positive", t.scaled(ids, -1))
    return _looked_up(t, x, t.emit("add", ids, t.scaled(is_from_the_end, length)), axis)


def _looked_up(t: Trace, x: Any, ids: Ref, axis: int) -> Ref:
    """Return the slices of x along one axis at these ids, whose axes take that axis's place."""
    if ids.type.encrypted:
        raise index_refusal(False)
    table = t.operand(x)
    shape = table.type.axes
    axis = range(len(shape))[axis]
    result = (*shape[:axis], *ids.type.axes, *shape[axis + 1 :])
    if not isinstance(x, Ref) and axis == 0:
        rows = table if len(shape) == 2 else x.reshape(len(x), -1)
        return t.reshape(t.emit("lookup", rows, ids), result)
    check_size(False, (shape[axis], shape[axis]))
    one_hot = t.emit("lookup", torch.eye(shape[axis]), t.reshape(ids, [ids.type.size]))
    stacked = t.reshape(table, (math.prod(shape[:axis]), shape[axis], -1))
    return t.reshape(t.emit("matmul", one_hot, stacked), result)


@call_formula(functional.one_hot)
def _(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise CaptureError("one_hot of an input needs num_classes, which fixes its result's shape")
    check_size(False, (*tensor.shape, num_classes))
    classes = torch.arange(num_classes)
    checked = functional.embedding(tensor, classes[:, None])  # A lookup refuses a wrong id.
    return (checked == classes).long()


@formula("copy fill")
def _(x: Tensor, value: Any, non_blocking: bool = False) -> Tensor:
    if not torch.is_tensor(value):
        value = torch.tensor(value, dtype=torch.float64)
    if not (x.is_floating_point() and value.is_floating_point()):
        value = value.to(x.dtype)
    result: Tensor = value.expand(x.shape)
    return result


@formula("zero")
def _(x: Tensor) -> Tensor:
    return torch.zeros(x.shape, dtype=x.dtype)


@rule("index_put _unsafe_index_put")
def _(t: Trace, func: Any, x: Any, indices: Any, values: Any, accumulate: bool = False) -> Ref:
    check_fixed(indices)
    x, values = t.operand(x), t.operand(values)
    if accumulate:
        targets = torch.ops.aten.index(numbered(x), indices)
        return _added(t, x, targets, values, numbered(values).expand(targets.shape))
    return _replaced(t, x, values, lambda old, new: func(old, indices, new))


@rule("scatter scatter_add")
def _(t: Trace, func: Any, x: Any, dim: int, index: Any, values: Any, reduce: Any = None) -> Ref:
    check_fixed(index)
    if reduce not in (None, "add"):
        raise refusal("scatter_reduce", not is_encrypted(x) and not is_encrypted(values))
    if not isinstance(values, Ref | Tensor):
        values = torch.full(index.shape, values, dtype=torch.float64)
    x, values = t.operand(x), t.operand(values)
    if name_of(func) == "scatter_add" or reduce:
        sources = numbered(values)[tuple(slice(length) for length in index.shape)]
        return _added(t, x, numbered(x).gather(dim, index), values, sources)
    return _replaced(t, x, values, lambda old, new: old.scatter(dim, index, new))


@rule("slice_scatter select_scatter diagonal_scatter")
def _(t: Trace, func: Any, x: Any, values: Any, *arguments: Any, **options: Any) -> Ref:
    x, values = t.operand(x), t.operand(values)
    return _replaced(t, x, values, lambda old, new: func(old, new, *arguments, **options))


def _replaced(t: Trace, x: Ref, values: Ref, write: Callable[[Tensor, Tensor], Tensor]) -> Ref:
    """Learn which elements a write replaces by running it on the numbers of all elements."""
    positions = write(numbered(x), -numbered(values))
    return t.emit(
        "add", t.gather(x, positions.clamp(min=0)), t.gather(values, (-positions).clamp(min=0))
    )


def _added(t: Trace, x: Ref, targets: Tensor, values: Ref, sources: Tensor) -> Ref:
    """Add the elements of `values` at `sources` to those of x at `targets`. Both count from 1."""
    return t.emit("add", x, t.linear(values, targets - 1, sources - 1, 1, x.type.axes))
