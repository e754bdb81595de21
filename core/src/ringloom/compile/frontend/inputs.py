"""What `capture` is told about each argument."""

import enum
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ringloom.compile.frontend.bounds import (
    bound_names,
    parse_bound,
    usual_ranges,
)
from ringloom.compile.margins import sampled_ranges, with_margin
from ringloom.config.arguments import as_integer, as_items, is_sequence
from ringloom.errors import ParameterError, StateError
from ringloom.ir.features import (
    Columns,
    ElementRanges,
    cell_name,
    frame_cells,
    names_of,
    positions_of,
)
from ringloom.ir.port import Port, Range, show_range, show_shape
from ringloom.ir.type_text import check_tensor_shape
from ringloom.values.messages import as_real_array
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes, TensorType


class Contents(enum.Enum):
    """What a description shows of an input's dtype, which decides how attention reads a mask."""

    NUMBERS = enum.auto()
    BOOLEANS = enum.auto()
    ZEROS_AND_ONES = enum.auto()  # which may be either


@dataclass(frozen=True, eq=False)
class Input:
    """`samples` is `[sample, element]`. A table has the `type` of one row."""

    type: TensorType
    range: Range | None
    samples: Floats | None = field(default=None, repr=False)
    contents: Contents = Contents.NUMBERS
    is_table: bool = False
    columns: Columns | None = None
    ranges: ElementRanges | None = field(default=None, repr=False)

    @property
    def port(self) -> Port:
        shape = (None, *self.type.axes[1:]) if self.is_table else self.type.axes
        return Port(shape, self.range, columns=self.columns, ranges=self.ranges)

    def with_columns(self, names: Columns) -> "Input":
        """Give the last axis these names. Samples and ranges with names take on their order."""
        if not self.columns:
            return replace(self, columns=names)
        order = positions_of(names, self.columns, "the description of the input")
        samples, ranges = self.samples, self.ranges
        if samples is not None:
            samples = samples.reshape(len(samples), -1, len(names))[..., order]
            samples = samples.reshape(len(samples), -1)
        if ranges and ranges.low.shape[-1:] == (len(names),):
            ranges = replace(ranges, low=ranges.low[..., order], high=ranges.high[..., order])
        return replace(self, samples=samples, columns=names, ranges=ranges)


@dataclass(frozen=True, eq=False)
class Static:
    value: Any


def encrypted(shape: Any, *, bound: Any = None, samples: Any = None) -> Input:
    """An encrypted tensor, whose elements are at most `bound` in magnitude or within (low, high).

    The ends may be arrays that broadcast over the shape. `samples` stacks example inputs on a new
    first axis. With neither, the bound is 1.

    A first axis of None makes it a table, with any number of rows, and `samples` a table too.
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


def _described(shape: Any, is_encrypted: bool, bound: Any, samples: Any) -> Input:
    tensor, is_table = _tensor_type(shape, is_encrypted)
    columns = _column_names(names_of(samples) or bound_names(bound), tensor.axes, is_table)
    given = None if bound is None else parse_bound(bound, tensor.axes, columns)
    ranges = given if isinstance(given, ElementRanges) else None
    ends = given.overall if isinstance(given, ElementRanges) else given
    if samples is None:
        contents = Contents.ZEROS_AND_ONES if ends == (0, 1) else Contents.NUMBERS
        item = Input(tensor, ends or (-1.0, 1.0), None, contents, is_table, columns, ranges)
        return _with_row_ranges(item) if is_table else item
    stack = _stacked(samples, tensor.axes, is_table)
    _check_samples(stack, samples, Port(stack.shape, ends, columns=columns, ranges=ranges))
    if is_table and ends is None:
        ranges = sampled_ranges(stack[:, 0])
    ends = ends or with_margin(float(stack.min()), float(stack.max()))
    if is_table:
        ranges = ranges or usual_ranges(stack[:, 0], ends)
    elif is_encrypted and len(tensor.axes) == 2 and not ranges:
        usual = usual_ranges(stack.reshape(-1, tensor.axes[1]), ends)
        ranges = usual and replace(usual, advisory=True)
    flat, contents = np.array(stack).reshape(len(stack), -1), _contents(samples, stack)
    item = Input(tensor, ends, flat, contents, is_table, columns, ranges)
    return _with_row_ranges(item) if is_table else item


def _tensor_type(shape: Any, is_encrypted: bool) -> tuple[TensorType, bool]:
    """Return the type, with one row for a table, and whether it is a table."""
    sizes = as_items(shape, "shape") if is_sequence(shape) else [shape]
    is_table = is_sequence(shape) and bool(sizes) and sizes[0] is None
    if is_table and not is_encrypted:
        raise ParameterError(
            "only an encrypted input can have any number of rows. Give this one a fixed shape, or "
            "describe it with fc.encrypted"
        )
    if any(size is None for size in sizes[1:]):
        raise ParameterError(f"only the first axis of a shape can be None, found {sizes}")
    sizes = [1, *sizes[1:]] if is_table else sizes
    tensor = TensorType(tuple(as_integer(n, "each of shape", 1) for n in sizes), is_encrypted)
    try:
        check_tensor_shape(tensor)
    except ValueError as error:
        raise ParameterError(f"{error}; found shape {list(tensor.axes)}") from None
    return tensor, is_table


def _column_names(names: Columns | None, shape: Axes, is_table: bool) -> Columns | None:
    """Names count only if they are those of the last axis, and can tell its entries apart."""
    if not names or shape[is_table:][-1:] != (len(names),):
        return None
    if is_table:
        positions_of(names, names, "the table")
    return names if len(set(names)) == len(names) else None


def _stacked(samples: Any, shape: Axes, is_table: bool) -> Floats:
    """Return `[sample, *shape]`."""
    stack = as_real_array(frame_cells(samples, None, "samples") if is_table else samples, "samples")
    # Samples of a batch of one may leave out that axis, as a data set does.
    fitting = [shape, *([shape[1:]] if shape[:1] == (1,) else [])]
    if not stack.ndim or not len(stack) or stack.shape[1:] not in fitting:
        wanted = f"stack one or more inputs of shape {list(shape)} on a new first axis"
        if is_table:
            wanted = f"be a table of shape {show_shape((None, *shape[1:]))}"
        raise ParameterError(f"samples must {wanted}, found shape {list(stack.shape)}")
    return stack.reshape(len(stack), *shape)


def _check_samples(stack: Floats, samples: Any, port: Port) -> None:
    if port.ranges and (outside := port.ranges.outside(stack)).any():
        number, *_, last = (int(i) for i in np.argwhere(outside)[0])
        place = cell_name((number, last), port.columns, samples)
        raise ParameterError(f"samples: {place} is {stack[outside][0]:.6g}, outside its bound")
    if (worst := port.farthest_outside(stack)) is not None:
        raise ParameterError(
            f"a sample has the value {worst:.6g}, outside {show_range(port.range)}"
        )


def _with_row_ranges(table: Input) -> Input:
    """A table has a range for each element of a row."""
    assert table.range is not None
    ends = (table.ranges.low, table.ranges.high) if table.ranges else table.range
    low, high = (np.array(np.broadcast_to(end, table.type.axes)[0], float) for end in ends)
    ranges = ElementRanges(low, high)
    return replace(table, range=ranges.overall, ranges=ranges)


def _contents(samples: Any, stack: Floats) -> Contents:
    first = samples[0] if isinstance(samples, list | tuple) else samples
    dtype = getattr(first, "dtype", None)
    if dtype is torch.bool or (isinstance(dtype, np.dtype) and dtype.kind == "b"):
        return Contents.BOOLEANS
    return Contents.ZEROS_AND_ONES if ((stack == 0) | (stack == 1)).all() else Contents.NUMBERS
