"""The `tensor.*` operations, in which a model is expressed before it is lowered to CKKS.

They work on real tensors in their logical shapes, with no slots, depths or scales. A tensor is
either encrypted or public, and a result is encrypted if any operand is. The compiler's passes
replace the operations on encrypted tensors by CKKS operations. Operations on public tensors are
computed on the host, by the torch functions in `MEANINGS`.

Running such a function is called computing in the clear. The same functions simulate operations on
encrypted tensors, and many type rules find their result's shape by running them on tensors without
data.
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

# A softmax adds an offset to its inputs, the scores. This offset stands for minus infinity.
MASKED = -(2.0**50)
# `checked_mask` counts a score as masked if its offset is below this. Models often mask with -1e4.
_MASK_THRESHOLD = -512


@operation("tensor.add")
def add(config: CkksConfig, x: TensorType, y: TensorType) -> TensorType:
    """Return x + y elementwise, with broadcasting."""
    return _infer_with_torch(add, x, y)


@operation("tensor.subtract")
def subtract(config: CkksConfig, x: TensorType, y: TensorType) -> TensorType:
    """Return x - y elementwise, with broadcasting."""
    return _infer_with_torch(subtract, x, y)


@operation("tensor.multiply")
def multiply(config: CkksConfig, x: TensorType, y: TensorType) -> TensorType:
    """Return x times y elementwise, with broadcasting."""
    return _infer_with_torch(multiply, x, y)


@operation("tensor.power")
def power(config: CkksConfig, x: TensorType, *, exponent: int) -> TensorType:
    """Return each element of x raised to the positive integer `exponent`."""
    if not 1 <= exponent <= MAX_DEGREE:
        raise StateError(f"the exponent must be 1 to {MAX_DEGREE}, found {exponent}")
    return x


@operation("tensor.matmul")
def matmul(config: CkksConfig, x: TensorType, y: TensorType) -> TensorType:
    """Return the matrix product `torch.matmul(x, y)`."""
    return _infer_with_torch(matmul, x, y)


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
    """Return `torch.conv1d`, `conv2d` or `conv3d` of the batch x and `weight`, with no bias."""
    if not 3 <= len(x.axes) <= 5 or {len(stride), len(padding), len(dilation)} != {len(x.axes) - 2}:
        raise StateError(
            "expected a batch axis, a channel axis and 1 to 3 spatial axes, each with a stride, "
            f"padding and dilation; found shape {list(x.axes)}, stride {stride}, padding {padding} "
            f"and dilation {dilation}"
        )
    if len(weight.axes) != len(x.axes) or weight.axes[1] * groups != x.axes[1]:
        raise StateError(
            f"the weight, {weight.describe()} in {groups} groups, does not fit {x.describe()}: "
            f"expected {len(x.axes)} axes, the second of length {x.axes[1]} / {groups}"
        )
    return _infer_with_torch(conv, x, weight, stride, padding, dilation, groups)


@operation("tensor.sum")
def sum_over(config: CkksConfig, x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    """Return the sum of x over one or more `axes`, which the result keeps with length 1."""
    if not axes:
        raise StateError("expected one or more axes to sum over, found none")
    return _infer_with_torch(sum_over, x, axes)


@operation("tensor.reshape")
def reshape(config: CkksConfig, x: TensorType, *, shape: tuple[int, ...]) -> TensorType:
    """Return the elements of x in the same row-major order, as a tensor of `shape`."""
    return _infer_with_torch(reshape, x, shape)


@operation("tensor.roll")
def roll(config: CkksConfig, x: TensorType, *, step: int, axis: int) -> TensorType:
    """Return `torch.roll(x, step, axis)`."""
    return _infer_with_torch(roll, x, step, axis)


@operation("tensor.cat")
def cat(config: CkksConfig, *items: TensorType, axis: int) -> TensorType:
    """Return the operands concatenated along `axis`."""
    return _infer_with_torch(cat, *items, axis)


@operation("tensor.gather")
def gather(config: CkksConfig, x: TensorType, indices: TensorType) -> TensorType:
    """Return the elements of the flattened x at the public `indices`, in the shape of `indices`.

    An index of -1 gives 0.
    """
    return _result_type(_require_public(indices).axes, x)


@operation("tensor.linear")
def linear(
    config: CkksConfig, x: TensorType, entries: TensorType, *, shape: tuple[int, ...]
) -> TensorType:
    """Return a sparse matrix times the flattened x, as a tensor of `shape`.

    `entries` is a public tensor `[3, count]`, with the row, column and weight of each entry.
    """
    if len(_require_public(entries).axes) != 2 or entries.axes[0] != 3:
        raise StateError(f"expected entries of shape [3, count], found {entries.describe()}")
    return _result_type(shape, x)


@operation("tensor.linear_map")
def linear_map(
    config: CkksConfig, x: TensorType, *arrays: TensorType, structure: str, shape: tuple[int, ...]
) -> TensorType:
    """Return a `LinearMap` applied to the flattened x, as a tensor of `shape`.

    The JSON text `structure` and the public `arrays` describe the map, in the form that
    `linear_maps/structure.py` defines.
    """
    sides = dimensions(structure, tuple(_require_public(array).axes for array in arrays))
    if sides != (math.prod(shape), x.size):
        raise StateError(
            f"a {sides[0]} by {sides[1]} map does not take {x.describe()} to the shape "
            f"{list(shape)}, which needs a {math.prod(shape)} by {x.size} map"
        )
    return _result_type(shape, x)


@operation("tensor.bootstrap")
def bootstrap(config: CkksConfig, x: TensorType, *, bound: float) -> TensorType:
    """Return the values of x, and mark that its ciphertexts are bootstrapped to depth 0 here.

    `bound` is an upper bound on the magnitudes of the elements of x.
    """
    if not x.encrypted:
        raise StateError(f"expected an encrypted tensor, found {x.describe()}")
    if not bound > 0:
        raise StateError(f"expected a positive bound, found {bound}")
    return x


@operation("tensor.apply")
def apply(config: CkksConfig, x: TensorType, *, function: str) -> TensorType:
    """Return `function` of each element of x, for a name that `activations.activation` knows."""
    if activation(function).has_jumps and x.encrypted:
        raise StateError(f"{function} has jumps, so it applies to public tensors only")
    return x


@operation("tensor.softmax")
def softmax(config: CkksConfig, x: TensorType, offset: TensorType, *, axis: int) -> TensorType:
    """Return the softmax of x + `offset` along `axis`.

    `offset` is public and broadcasts to x. Where it is `MASKED`, the element is left out.
    """
    _check_offset(x, offset)
    return _infer_with_torch(softmax, x, offset, axis)


@operation("tensor.logsumexp")
def logsumexp(config: CkksConfig, x: TensorType, offset: TensorType, *, axis: int) -> TensorType:
    """Return log(sum(exp(x + `offset`))) along `axis`, which the result keeps with length 1.

    `offset` is as in `tensor.softmax`.
    """
    _check_offset(x, offset)
    return _infer_with_torch(logsumexp, x, offset, axis)


@operation("tensor.checked_mask")
def checked_mask(config: CkksConfig, offset: TensorType, *, axis: int) -> TensorType:
    """Return a softmax's public `offset` unchanged, after checking its values.

    Computing this operation raises a MaterialError if, in any row along `axis`, the offset masks
    every score.
    """
    if not 0 <= axis < len(_require_public(offset).axes):
        raise StateError(f"{offset.describe()} has no axis {axis}")
    return offset


@operation("tensor.lookup")
def lookup(config: CkksConfig, table: TensorType, ids: TensorType) -> TensorType:
    """Return `table[ids]`: the rows of a public matrix, as in an embedding layer.

    `ids` is public too, but may be an input that arrives at run time.
    """
    if len(_require_public(table).axes) != 2:
        raise StateError(f"expected a matrix to look rows up in, found {table.describe()}")
    return _result_type((*_require_public(ids).axes, table.axes[1]))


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
    """Return a polynomial approximation of `function`, applied to each element of x.

    The attributes are the fields of an `Approximation`. x is the function's argument after it has
    been mapped from [`low`, `high`] to [-1, 1].
    """
    if not stages or not all(0 < len(stage) <= MAX_DEGREE + 1 for stage in stages):
        raise StateError(
            f"expected one or more series, of degree at most {MAX_DEGREE}, found the degrees "
            f"{[len(stage) - 1 for stage in stages]}"
        )
    activation(function)
    return x


@operation("tensor.within")
def within(config: CkksConfig, x: TensorType, *, low: float, high: float) -> TensorType:
    """Return x unchanged, and declare that its elements lie in [`low`, `high`].

    On an input of the Program, this records the input's bound.
    """
    if low > high:
        raise StateError(f"a range needs low <= high, found {low} and {high}")
    return x


@operation("tensor.in_order")
def in_order(config: CkksConfig, x: TensorType) -> TensorType:
    """Return x unchanged, and ask the compiler to put all of x in the slots, in row-major order."""
    return x


@operation("tensor.slots")
def slots(config: CkksConfig, x: TensorType, *, part: int) -> MessageType:
    """Return part number `part` of the public vector x, as a message that fills the slots.

    The length of x must be a power of two. A part has `config.num_slots` elements, so a longer x is
    cut into several parts, and a shorter x is repeated to fill one.
    """
    if _require_public(x).size.bit_count() != 1:
        raise StateError(f"the number of elements must be a power of two, found {x.size}")
    if not 0 <= part * config.num_slots < x.size:
        raise StateError(f"{x.size} elements, in parts of {config.num_slots}, have no part {part}")
    return MessageType((config.num_slots,), False)


def in_the_clear(op: Operation, config: CkksConfig, **attributes: Any) -> Callable[..., Tensor]:
    """Return a function that computes `op`, with these attributes, on float64 tensors.

    The attributes must be given in the order in which the operation's type rule lists them.
    """
    if op is slots:
        start = attributes["part"] * config.num_slots
        return lambda x: x.flatten()[(start + torch.arange(config.num_slots)) % x.numel()]
    return lambda *operands: MEANINGS[op](*operands, *attributes.values())


def _conv(x: Tensor, weight: Tensor, *options: Any) -> Tensor:
    return (torch.conv1d, torch.conv2d, torch.conv3d)[x.ndim - 3](x, weight, None, *options)


def _gather_matrix(size: int, indices: Tensor) -> SparseMatrix:
    """Return the matrix of `tensor.gather` with `indices`, for an input of `size` elements."""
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
    matrix = restored(structure, [array.numpy() for array in arrays])
    return matrix.times_each(x.reshape(1, -1)).reshape(shape)


def _apply(x: Tensor, function: str) -> Tensor:
    if not (result := activation(function).on_tensor(x)).isfinite().all():
        raise MaterialError(f"the {function} of a tensor in the clear is not finite")
    return result


def _checked_mask(offset: Tensor, axis: int) -> Tensor:
    if (offset.amax(axis) < _MASK_THRESHOLD).any():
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


# The function that computes each operation in the clear, except `slots`, which needs the config. A
# function takes the operands and then the attributes, all by position.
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
    gather: lambda x, indices: _times(_gather_matrix(x.numel(), indices), x, indices.shape),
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
def _infer_with_torch(op: Operation, *arguments: Any) -> TensorType:
    """Return the result type of `op`, found by running it in torch on tensors without data.

    `arguments` are the operands' types, followed by the attributes.
    """
    operands = [x for x in arguments if isinstance(x, TensorType)]
    meta_tensors = [torch.empty(x.axes, device="meta") for x in operands]
    try:
        result = MEANINGS[op](*meta_tensors, *arguments[len(operands) :])
    except (RuntimeError, IndexError, ValueError) as error:
        found = " and ".join(str(list(x.axes)) for x in operands)
        raise StateError(f"the shapes {found} do not fit: {error}") from None
    return _result_type(tuple(result.shape), *operands)


def _result_type(shape: Axes, *operands: TensorType) -> TensorType:
    """Return the type of a result of `shape`, which is encrypted if any of `operands` is."""
    result = TensorType(shape, any(x.encrypted for x in operands))
    try:
        check_tensor_shape(result)
    except ValueError as error:
        raise StateError(f"{error}; found shape {list(shape)}") from None
    return result


def _check_offset(x: TensorType, offset: TensorType) -> None:
    """Check that x has an axis, and that a softmax's `offset` is public and broadcasts to x."""
    if not x.axes:
        raise StateError("expected a tensor with one or more axes, found a scalar")
    if _infer_with_torch(add, x, _require_public(offset)).axes != x.axes:
        raise StateError(f"the offset, {offset.describe()}, does not broadcast to {x.describe()}")


def _require_public(x: TensorType) -> TensorType:
    if x.encrypted:
        raise StateError(f"expected a public tensor, found {x.describe()}")
    return x
