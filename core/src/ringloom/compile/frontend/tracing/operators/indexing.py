"""Captures operators that read or write elements at indices.

Constant indices are a fixed rearrangement, which is found by running the operator on the elements'
positions. Indices from a public input, called ids here, arrive only at run time. They can only be
used to read slices along one axis. Encrypted indices are refused.
"""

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
def _embedding(trace: Trace, func: Any, table: Any, ids: Any, *options: Any) -> Any:
    if isinstance(ids, Ref):
        return _lookup(trace, table, ids, 0)
    return rearrange(trace, func, table, ids)


@rule("index_select")
def _index_select(trace: Trace, func: Any, x: Any, dim: int, ids: Any) -> Any:
    if isinstance(ids, Ref):
        return _lookup(trace, x, trace.reshape(ids, [ids.type.size]), dim)
    return rearrange(trace, func, x, dim, ids)


@rule("index _unsafe_index")
def _index(trace: Trace, func: Any, x: Any, indices: list[Any]) -> Any:
    """Capture `x[indices]`. The indices must all be constant, or be a single tensor of ids."""
    given = [(axis, ids) for axis, ids in enumerate(indices) if ids is not None]
    axis, ids = given[0]
    if len(given) > 1 or not isinstance(ids, Ref) or ids.type.encrypted:
        return rearrange(trace, torch.ops.aten.index.Tensor, x, indices)
    length = trace.operand(x).type.axes[axis]
    # A negative index counts from the end, so the length of the axis is added to it.
    is_from_the_end = trace.apply("is_positive", trace.scaled(ids, -1))
    return _lookup(trace, x, trace.emit("add", ids, trace.scaled(is_from_the_end, length)), axis)


def _lookup(trace: Trace, x: Any, ids: Ref, axis: int) -> Ref:
    """Return the slices of `x` along `axis` at run-time ids. The ids' axes replace that axis.

    If `x` is a constant and `axis` is its first axis, this is one `tensor.lookup`. Otherwise the
    one-hot form of the ids is multiplied by `x`.
    """
    if ids.type.encrypted:
        raise index_refusal(False)
    table = trace.operand(x)
    shape = table.type.axes
    axis = range(len(shape))[axis]
    result = (*shape[:axis], *ids.type.axes, *shape[axis + 1 :])
    if not isinstance(x, Ref) and axis == 0:
        rows = table if len(shape) == 2 else x.reshape(len(x), -1)
        return trace.reshape(trace.emit("lookup", rows, ids), result)
    check_size(False, (shape[axis], shape[axis]))
    one_hot = trace.emit("lookup", torch.eye(shape[axis]), trace.reshape(ids, [ids.type.size]))
    stacked = trace.reshape(table, (math.prod(shape[:axis]), shape[axis], -1))
    return trace.reshape(trace.emit("matmul", one_hot, stacked), result)


@call_formula(functional.one_hot)
def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Compute the one-hot form of public ids by comparing them with each class."""
    if num_classes < 0:
        raise CaptureError("one_hot of an input needs num_classes, which fixes its result's shape")
    check_size(False, (*tensor.shape, num_classes))
    classes = torch.arange(num_classes)
    # This lookup returns each id unchanged, and raises an error at run time for an invalid one.
    checked = functional.embedding(tensor, classes[:, None])
    return (checked == classes).long()


@formula("copy fill")
def _copy(x: Tensor, value: Any, non_blocking: bool = False) -> Tensor:
    """Return what `copy_` or `fill_` writes into `x`: `value`, broadcast to the shape of `x`."""
    if not torch.is_tensor(value):
        value = torch.tensor(value, dtype=torch.float64)
    if not (x.is_floating_point() and value.is_floating_point()):
        value = value.to(x.dtype)
    result: Tensor = value.expand(x.shape)
    return result


@formula("zero")
def _zero(x: Tensor) -> Tensor:
    return torch.zeros(x.shape, dtype=x.dtype)


@rule("index_put _unsafe_index_put")
def _index_put(
    trace: Trace, func: Any, x: Any, indices: Any, values: Any, accumulate: bool = False
) -> Ref:
    """Capture `x[indices] = values`, or `+=` with `accumulate`, for constant indices."""
    check_fixed(indices)
    x, values = trace.operand(x), trace.operand(values)
    if accumulate:
        targets = torch.ops.aten.index(numbered(x), indices)
        return _with_added(trace, x, targets, values, numbered(values).expand(targets.shape))
    return _with_replaced(trace, x, values, lambda old, new: func(old, indices, new))


@rule("scatter scatter_add")
def _scatter(
    trace: Trace, func: Any, x: Any, dim: int, index: Any, values: Any, reduce: Any = None
) -> Ref:
    """Capture a scatter at constant indices, which either replaces elements or adds to them."""
    check_fixed(index)
    if reduce not in (None, "add"):
        raise refusal("scatter_reduce", not is_encrypted(x) and not is_encrypted(values))
    if not isinstance(values, Ref | Tensor):
        values = torch.full(index.shape, values, dtype=torch.float64)
    x, values = trace.operand(x), trace.operand(values)
    if name_of(func) == "scatter_add" or reduce:
        sources = numbered(values)[tuple(slice(length) for length in index.shape)]
        return _with_added(trace, x, numbered(x).gather(dim, index), values, sources)
    return _with_replaced(trace, x, values, lambda old, new: old.scatter(dim, index, new))


@rule("slice_scatter select_scatter diagonal_scatter")
def _view_scatter(
    trace: Trace, func: Any, x: Any, values: Any, *arguments: Any, **options: Any
) -> Ref:
    """Capture a copy of `x` in which a slice, a selection or a diagonal is set to `values`."""
    x, values = trace.operand(x), trace.operand(values)
    return _with_replaced(trace, x, values, lambda old, new: func(old, new, *arguments, **options))


def _with_replaced(
    trace: Trace, x: Ref, values: Ref, write: Callable[[Tensor, Tensor], Tensor]
) -> Ref:
    """Return `x` with some of its elements replaced by elements of `values`.

    `write(old, new)` does that replacement on ordinary tensors. Here `old` is the positions of `x`,
    and `new` is the negated positions of `values`. So in what `write` returns, `p` stands for the
    element of `x` at position `p`, and `-p` for the element of `values` at position `p`.
    """
    positions = write(numbered(x), -numbered(values))
    return trace.emit(
        "add",
        trace.gather(x, positions.clamp(min=0)),
        trace.gather(values, (-positions).clamp(min=0)),
    )


def _with_added(trace: Trace, x: Ref, targets: Tensor, values: Ref, sources: Tensor) -> Ref:
    """Return `x` after `x[targets] += values[sources]`, where a repeated target gets every term.

    `sources` and `targets` hold positions in the flattened tensors, and count from 1.
    """
    return trace.emit("add", x, trace.linear(values, targets - 1, sources - 1, 1, x.type.axes))
