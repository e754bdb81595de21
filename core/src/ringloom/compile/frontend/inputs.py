"""What `capture` is told about each argument."""

import enum
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ringloom.config.arguments import as_integer, as_items, as_real, is_sequence
from ringloom.errors import ParameterError, StateError
from ringloom.ir.interface import Port, Range, show_range
from ringloom.ir.type_text import check_tensor_shape
from ringloom.values.messages import as_real_array
from ringloom.values.sparse import Floats
from ringloom.values.types import TensorType

MARGIN = 0.25  # of a range that samples show, added at each of its ends


class Contents(enum.Enum):
    """What a description shows of an input's dtype, which decides how attention reads a mask."""

    NUMBERS = enum.auto()
    BOOLEANS = enum.auto()
    ZEROS_AND_ONES = enum.auto()  # which may be either


@dataclass(frozen=True, eq=False)
class Input:
    """`samples` is `[sample, element]`."""

    type: TensorType
    range: Range | None
    samples: Floats | None = field(default=None, repr=False)
    contents: Contents = Contents.NUMBERS


@dataclass(frozen=True, eq=False)
class Static:
    value: Any


def encrypted(shape: Any, *, bound: Any = None, samples: Any = None) -> Input:
    """An encrypted tensor, whose elements are at most `bound` in magnitude or within (low, high).

    `samples` stacks example inputs on a new first axis. With neither, the bound is 1.
    """
    return _described(shape, True, bound, samples)


def message(shape: Any, *, bound: Any = None, samples: Any = None) -> Input:
    """A public tensor that is given to `run`. The arguments are those of `encrypted`."""
    return _described(shape, False, bound, samples)


def static(value: Any) -> Static:
    """An argument that is fixed in the Program."""
    return Static(value)


def by_leaf(name: str, description: Any, argument: Any) -> dict[str, Any]:
    """Return the parts of an argument under their names in the Program, such as `state.0`.

    `description` is one input, or lists, tuples and dicts of them, and `argument` is nested alike.
    """
    if isinstance(description, dict):
        keys: Any = description.keys()
        fits = isinstance(argument, dict) and argument.keys() == keys
    elif isinstance(description, list | tuple):
        keys = range(len(description))
        fits = isinstance(argument, list | tuple) and len(argument) == len(keys)
    else:
        return {name: argument}
    if not fits:
        raise StateError(
            f"input {name!r} must be a {type(description).__name__} of {len(keys)} items, as it "
            f"is described, found {type(argument).__name__}"
        )
    parts: dict[str, Any] = {}
    for key in keys:
        parts |= by_leaf(f"{name}.{key}", description[key], argument[key])
    return parts


def with_margin(low: float, high: float) -> Range:
    """Widen the range that samples show. A lone value stands for a range of its own size."""
    margin = MARGIN * ((high - low) or abs(high))
    return low - margin, high + margin


def _described(shape: Any, is_encrypted: bool, bound: Any, samples: Any) -> Input:
    sizes = as_items(shape, "shape") if is_sequence(shape) else [shape]
    tensor = TensorType(tuple(as_integer(n, "each of shape", 1) for n in sizes), is_encrypted)
    try:
        check_tensor_shape(tensor)
    except ValueError as error:
        raise ParameterError(f"{error}; found shape {list(tensor.axes)}") from None
    ends = None if bound is None else _as_range(bound)
    if samples is None:
        contents = Contents.ZEROS_AND_ONES if ends == (0, 1) else Contents.NUMBERS
        return Input(tensor, ends or (-1.0, 1.0), contents=contents)
    stack = as_real_array(samples, "samples")
    # Samples of a batch of one may leave out that axis, as a data set does.
    fitting = [tensor.axes, *([tensor.axes[1:]] if tensor.axes[:1] == (1,) else [])]
    if not stack.ndim or not len(stack) or stack.shape[1:] not in fitting:
        raise ParameterError(
            f"samples must stack one or more inputs of shape {list(tensor.axes)} on a new first "
            f"axis, found shape {list(stack.shape)}"
        )
    if (worst := Port(stack.shape, ends).farthest_outside(stack)) is not None:
        raise ParameterError(f"a sample has the value {worst:.6g}, outside {show_range(ends)}")
    ends = ends or with_margin(float(stack.min()), float(stack.max()))
    return Input(tensor, ends, np.array(stack).reshape(len(stack), -1), _contents(samples, stack))


def _contents(samples: Any, stack: Floats) -> Contents:
    first = samples[0] if isinstance(samples, list | tuple) else samples
    dtype = getattr(first, "dtype", None)
    if dtype is torch.bool or (isinstance(dtype, np.dtype) and dtype.kind == "b"):
        return Contents.BOOLEANS
    return Contents.ZEROS_AND_ONES if ((stack == 0) | (stack == 1)).all() else Contents.NUMBERS


def _as_range(bound: Any) -> Range:
    if is_sequence(bound) and not (torch.is_tensor(bound) and bound.numel() == 1):
        ends = [as_real(end, "an end of bound") for end in as_items(bound, "bound")]
    else:
        ends = [-as_real(bound, "bound"), as_real(bound, "bound")]
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ParameterError(f"bound must be positive, or (low, high) with low < high: {bound!r}")
    return ends[0], ends[1]
