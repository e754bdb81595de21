"""Real tensors in their logical shapes. A result is encrypted if an operand is.

Passes turn encrypted ones into CKKS operations. Core computes public ones on the host.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ringloom.config import CkksConfig
from ringloom.errors import MaterialError, StateError
from ringloom.ir.operation import Operation, operation
from ringloom.ir.type_text import check_tensor_shape
from ringloom.ops.activations import Approximation, Stages, activation
from ringloom.ops.linear_maps.structure import dimensions, restored
from ringloom.ops.polynomial import MAX_DEGREE
from ringloom.values.sparse import SparseMatrix
from ringloom.values.types import Axes, MessageType, TensorType

Tensor = torch.Tensor

MASKED = -(2.0**50)  # which stands for minus infinity in the offset of a softmax
_HIDING = -512  # An offset below this is taken for a mask, such as the usual -1e4.


@operation("tensor.add")
def add(config: CkksConfig, x: TensorType, y: TensorType) -> TensorType:
    return _like_torch(add, x, y)


@operation("tensor.subtract")
def subtract(config: CkksConfig, x: TensorType, y: TensorType) -> TensorType:
    return _like_torch(subtract, x, y)


@operation("tensor.multiply")
def multiply(config: CkksConfig, x: TensorType, y: TensorType) -> TensorType:
    return _like_torch(multiply, x, y)


@operation("tensor.power")
def power(config: CkksConfig, x: TensorType, *, exponent: int) -> TensorType:
    if not 1 <= exponent <= MAX_DEGREE:
        raise StateError(f"the exponent must be 1 to {MAX_DEGREE}, found {exponent}")
    return x


@operation("tensor.matmul")
def matmul(config: CkksConfig, x: TensorType, y: TensorType) -> TensorType:
    return _like_torch(matmul, x, y)


@operation("tensor.conv")
def conv(
    config: CkksConfig,
    x: TensorType,
    weight: TensorType,
    *,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
) -> TensorType:
    """`torch.conv1d`, `conv2d` or `conv3d` of a batch, with no bias."""
    if not 3 <= len(x.axes) <= 5 or {len(stride), len(padding), len(dilation)} != {len(x.axes) - 2}:
        raise StateError("expected 1 to 3 spatial axes, each with a stride, padding and dilation")
    if len(weight.axes) != len(x.axes) or weight.axes[1] * groups != x.axes[1]:
        raise StateError(f"{weight.describe()} in {groups} groups does not fit {x.describe()}")
    return _like_torch(conv, x, weight, stride, padding, dilation, groups)


@operation("tensor.sum")
def sum_over(config: CkksConfig, x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    """The sum over one or more axes, which stay with length 1."""
    if not axes:
        raise StateError("expected one or more axes")
    return _like_torch(sum_over, x, axes)


@operation("tensor.reshape")
def reshape(config: CkksConfig, x: TensorType, *, shape: tuple[int, ...]) -> TensorType:
    return _like_torch(reshape, x, shape)


@operation("tensor.roll")
def roll(config: CkksConfig, x: TensorType, *, step: int, axis: int) -> TensorType:
    return _like_torch(roll, x, step, axis)


@operation("tensor.cat")
def cat(config: CkksConfig, *items: TensorType, axis: int) -> TensorType:
    return _like_torch(cat, *items, axis)


@operation("tensor.gather")
def gather(config: CkksConfig, x: TensorType, indices: TensorType) -> TensorType:
    """The elements of x at these flat indices, where -1 gives 0."""
    return _result(_public(indices).axes, x)


@operation("tensor.linear")
def linear(
    config: CkksConfig, x: TensorType, entries: TensorType, *, shape: tuple[int, ...]
) -> TensorType:
    """A sparse matrix times the flattened x. `entries` holds its rows, columns and weights."""
    if len(_public(entries).axes) != 2 or entries.axes[0] != 3:
        raise StateError(f"expected entries of shape [3, count], found {entries.describe()}")
    return _result(shape, x)


@operation("tensor.linear_map")
def linear_map(
    config: CkksConfig, x: TensorType, *arrays: TensorType, structure: str, shape: tuple[int, ...]
) -> TensorType:
    """A linear map of the flattened x, as `linear_maps.structure` describes it."""
    sides = dimensions(structure, tuple(_public(array).axes for array in arrays))
    if sides != (math.prod(shape), x.size):
        raise StateError(
            f"a {sides[0]} by {sides[1]} map does not take {x.describe()} to {list(shape)}"
        )
    return _result(shape, x)


@operation("tensor.bootstrap")
def bootstrap(config: CkksConfig, x: TensorType, *, bound: float) -> TensorType:
    """x, at depth 0 again. Its elements are at most `bound` in magnitude."""
    if not x.encrypted or not bound > 0:
        raise StateError("expected an encrypted tensor, and a positive bound")
    return x


@operation("tensor.apply")
def apply(config: CkksConfig, x: TensorType, *, function: str) -> TensorType:
    """An activation, element by element."""
    if activation(function).has_jumps and x.encrypted:
        raise StateError(f"{function} has jumps, so it applies to public tensors only")
    return x


@operation("tensor.softmax")
def softmax(config: CkksConfig, x: TensorType, offset: TensorType, *, axis: int) -> TensorType:
    """The softmax of x plus the public `offset`. An offset of `MASKED` leaves an element out."""
    _check_offset(x, offset)
    return _like_torch(softmax, x, offset, axis)


@operation("tensor.logsumexp")
def logsumexp(config: CkksConfig, x: TensorType, offset: TensorType, *, axis: int) -> TensorType:
    """The logarithm of the denominator of `tensor.softmax`. The axis stays, with length 1."""
    _check_offset(x, offset)
    return _like_torch(logsumexp, x, offset, axis)


@operation("tensor.checked_mask")
def checked_mask(config: CkksConfig, offset: TensorType, *, axis: int) -> TensorType:
    """The public offset of a softmax, once it is seen to leave a score in each row."""
    if not 0 <= axis < len(_public(offset).axes):
        raise StateError(f"{offset.describe()} has no axis {axis}")
    return offset


@operation("tensor.lookup")
def lookup(config: CkksConfig, table: TensorType, ids: TensorType) -> TensorType:
    """The rows of a constant matrix at public positions, which may arrive at run time."""
    if len(_public(table).axes) != 2:
        raise StateError(f"expected a matrix to look rows up in, found {table.describe()}")
    return _result((*_public(ids).axes, table.axes[1]))


@operation("tensor.approximate")
def approximate(
    config: CkksConfig,
    x: TensorType,
    *,
    function: str,
    low: float,
    high: float,
    error: float,
    stages: Stages,
) -> TensorType:
    """The polynomial that these fields of an `Approximation` describe."""
    if not stages or not all(0 < len(stage) <= MAX_DEGREE + 1 for stage in stages):
        raise StateError(f"expected one or more series, of degree at most {MAX_DEGREE}")
    activation(function)
    return x


@operation("tensor.within")
def within(config: CkksConfig, x: TensorType, *, low: float, high: float) -> TensorType:
    """x, with the promise that its elements lie in a range. On an input, this is its bound."""
    if low > high:
        raise StateError(f"a range needs low <= high, found {low} and {high}")
    return x


@operation("tensor.in_order")
def in_order(config: CkksConfig, x: TensorType) -> TensorType:
    """x, which packing must compute as a whole and lay out in row-major order."""
    return x


@operation("tensor.slots")
def slots(config: CkksConfig, x: TensorType, *, part: int) -> MessageType:
    """One ciphertext's worth of a public vector that repeats for ever."""
    if _public(x).size.bit_count() != 1 or not 0 <= part * config.num_slots < x.size:
        raise StateError(f"expected a power of two of elements with a part {part}")
    return MessageType((config.num_slots,), False)


def in_the_clear(op: Operation, config: CkksConfig, **attributes: Any) -> Callable[..., Tensor]:
    """Return `op` as a function of float64 tensors."""
    if op is slots:
        start = attributes["part"] * config.num_slots
        return lambda x: x.flatten()[(start + torch.arange(config.num_slots)) % x.numel()]
    return lambda *operands: MEANINGS[op](*operands, *attributes.values())


def _conv(x: Tensor, weight: Tensor, *options: Any) -> Tensor:
    return (torch.conv1d, torch.conv2d, torch.conv3d)[x.ndim - 3](x, weight, None, *options)


def gathering(size: int, indices: Tensor) -> SparseMatrix:
    flat = indices.flatten().double()
    (rows,) = torch.where(flat != -1)
    entries = torch.stack([rows, flat[rows], torch.ones(len(rows))])
    return SparseMatrix.from_entries(len(flat), size, entries)


def _times(matrix: SparseMatrix, x: Tensor, shape: Axes) -> Tensor:
    return torch.from_numpy(matrix.times(x.flatten().numpy())).view(shape)


def _linear(x: Tensor, entries: Tensor, shape: Axes) -> Tensor:
    return _times(SparseMatrix.from_entries(math.prod(shape), x.numel(), entries), x, shape)


def _linear_map(x: Tensor, *rest: Any) -> Tensor:
    *arrays, structure, shape = rest
    found = restored(structure, [array.numpy() for array in arrays])
    return found.times_each(x.reshape(1, -1)).reshape(shape)


def _apply(x: Tensor, function: str) -> Tensor:
    if not (result := activation(function).on_tensor(x)).isfinite().all():
        raise MaterialError(f"the {function} of a tensor in the clear is not finite")
    return result


def _checked_mask(offset: Tensor, axis: int) -> Tensor:
    if (offset.amax(axis) < _HIDING).any():
        raise MaterialError(
            "a mask hides every score in a row of a softmax, which then has no result. Leave at "
            "least one position of each row unmasked"
        )
    return offset


def _lookup(table: Tensor, ids: Tensor) -> Tensor:
    is_wrong = (ids != ids.round()) | (ids < 0) | (ids >= len(table))
    if is_wrong.any():
        raise MaterialError(
            f"an id must be a whole number from 0 to {len(table) - 1}, found "
            f"{float(ids[is_wrong][0]):g}"
        )
    return table[ids.long()]


MEANINGS: dict[Operation, Callable[..., Tensor]] = {
    add: torch.add,
    subtract: torch.sub,
    multiply: torch.mul,
    power: torch.pow,
    matmul: torch.matmul,
    conv: _conv,
    sum_over: lambda x, axes: x.sum(axes, keepdim=True),
    reshape: torch.reshape,
    roll: torch.roll,
    cat: lambda *items: torch.cat(items[:-1], items[-1]),
    gather: lambda x, indices: _times(gathering(x.numel(), indices), x, indices.shape),
    linear: _linear,
    linear_map: _linear_map,
    bootstrap: lambda x, bound: x,
    apply: _apply,
    softmax: lambda x, offset, axis: torch.softmax(x + offset, axis),
    logsumexp: lambda x, offset, axis: torch.logsumexp(x + offset, axis, keepdim=True),
    checked_mask: _checked_mask,
    lookup: _lookup,
    approximate: lambda x, *fields: torch.as_tensor(Approximation(*fields)(x.numpy())),
    within: lambda x, low, high: x,
    in_order: lambda x: x,
}
OPERATIONS = frozenset([*MEANINGS, slots])


@functools.lru_cache(maxsize=4096)
def _like_torch(op: Operation, *arguments: Any) -> TensorType:
    operands = [x for x in arguments if isinstance(x, TensorType)]
    shapes = [torch.empty(x.axes, device="meta") for x in operands]
    try:
        result = MEANINGS[op](*shapes, *arguments[len(operands) :])
    except (RuntimeError, IndexError, ValueError) as error:
        found = " and ".join(str(list(x.axes)) for x in operands)
        raise StateError(f"the shapes {found} do not fit: {error}") from None
    return _result(tuple(result.shape), *operands)


def _result(shape: Axes, *operands: TensorType) -> TensorType:
    result = TensorType(shape, any(x.encrypted for x in operands))
    try:
        check_tensor_shape(result)
    except ValueError as error:
        raise StateError(f"{error}; found shape {list(shape)}") from None
    return result


def _check_offset(x: TensorType, offset: TensorType) -> None:
    if not x.axes:
        raise StateError("expected a tensor with one or more axes")
    if _like_torch(add, x, _public(offset)).axes != x.axes:
        raise StateError(f"the offset, {offset.describe()}, does not broadcast to {x.describe()}")


def _public(x: TensorType) -> TensorType:
    if x.encrypted:
        raise StateError(f"expected a public tensor, found {x.describe()}")
    return x
