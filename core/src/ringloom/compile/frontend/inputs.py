"""`fc.encrypted`, `fc.message` and `fc.static`, which describe the arguments for `capture`.

A table is an encrypted input whose first axis is None, so that it can have any number of rows. A
feature is one position in a row.
"""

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
    """What an input's description reveals about its dtype.

    This matters for masks: torch's attention hides scores by a boolean mask, but adds a mask of
    numbers to them. `BOOLEANS` comes from boolean samples. `ZEROS_AND_ONES` comes from other
    samples of only 0 and 1, or from the bound (0, 1) with no samples, and could be either kind of
    mask.
    """

    NUMBERS = enum.auto()
    BOOLEANS = enum.auto()
    ZEROS_AND_ONES = enum.auto()


@dataclass(frozen=True, eq=False)
class Input:
    """The description of a tensor argument, as `fc.encrypted` and `fc.message` return it.

    - `type` has the shape, and whether the tensor is encrypted. For a table, the first axis has
      size 1.
    - `range` is `(low, high)` for all the elements, or None if it is unknown.
    - `samples` has the example inputs, each flattened, with the axes `[sample, element]`.
    - `contents` says whether the input may be boolean.
    - `is_table` is true if the input can have any number of rows.
    - `columns` names the entries of the last axis.
    - `ranges` has a separate range for each element, where those are known.
    """

    type: TensorType
    range: Range | None
    samples: Floats | None = field(default=None, repr=False)
    contents: Contents = Contents.NUMBERS
    is_table: bool = False
    columns: Columns | None = None
    ranges: ElementRanges | None = field(default=None, repr=False)

    @property
    def port(self) -> Port:
        """This input's shape, ranges and column names, in the form that an Interface lists them."""
        shape = (None, *self.type.axes[1:]) if self.is_table else self.type.axes
        return Port(shape, self.range, columns=self.columns, ranges=self.ranges)

    def with_columns(self, names: Columns) -> "Input":
        """Return a copy whose last axis has these column names.

        If this description already names its columns, its samples and ranges are reordered to
        match.
        """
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
    """The description of an argument whose `value` is fixed in the Program."""

    value: Any


def encrypted(shape: Any, *, bound: Any = None, samples: Any = None) -> Input:
    """Describe an argument that is an encrypted tensor of real numbers, for `capture`'s `inputs`.

    - `shape` is the tensor's shape. A first axis of None makes it a table, which can have any
      number of rows.
    - `bound` is the largest magnitude of an element, or a pair `(low, high)`. `low` and `high` may
      be arrays that broadcast to the shape, which gives each element its own range.
    - `samples` has example inputs, stacked on a new first axis. For a table, it is one table of
      example rows, such as a DataFrame. The compiler takes the ranges inside the model from the
      samples, and these are much tighter than the worst case of a bound.

    With samples and no bound, the input's range is that of the samples, widened by a quarter of its
    width at each end. For a table, each feature gets its own such range. With neither samples nor a
    bound, the bound is 1. An input outside its range is refused.
    """
    return _make_input(shape, True, bound, samples)


def message(shape: Any, *, bound: Any = None, samples: Any = None) -> Input:
    """Describe an argument that is a public tensor, for `capture`'s `inputs`.

    The tensor is passed to `run` in the clear, and may differ from run to run. `shape`, `bound` and
    `samples` are as for `encrypted`, except that every axis needs a fixed size.
    """
    return _make_input(shape, False, bound, samples)


def static(value: Any) -> Static:
    """Describe an argument that always has this `value`, for `capture`'s `inputs`.

    `value` may be any object. It is passed to the function during capture, and is not an input of
    the Program.
    """
    return Static(value)


def by_leaf(name: str, description: Any, argument: Any) -> dict[str, Any]:
    """Split the argument `name` into its parts, and return them by names such as `state.0`.

    `description` is one description, or lists, tuples and dicts of them, and `argument` must be
    nested in the same way. The names are those that the Program's inputs have.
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
        expected = f"{type(description).__name__} of {len(keys)} items"
        if isinstance(description, dict):
            expected += f" with the keys {list(keys)!r:.200}"
        found = type(argument).__name__
        if isinstance(argument, dict):
            found += f" with the keys {list(argument)!r:.200}"
        elif isinstance(argument, list | tuple):
            found += f" of length {len(argument)}"
        raise StateError(f"input {name!r} must be a {expected}, as it is described, found {found}")
    parts: dict[str, Any] = {}
    for key in keys:
        parts |= by_leaf(f"{name}.{key}", description[key], argument[key])
    return parts


def _make_input(shape: Any, is_encrypted: bool, bound: Any, samples: Any) -> Input:
    """Check the arguments of `encrypted` or `message`, and work out the input's ranges."""
    tensor, is_table = _tensor_type(shape, is_encrypted)
    columns = _column_names(names_of(samples) or bound_names(bound), tensor.axes, is_table)
    given = None if bound is None else parse_bound(bound, tensor.axes, columns)
    ranges = given if isinstance(given, ElementRanges) else None
    overall = given.overall if isinstance(given, ElementRanges) else given
    if samples is None:
        contents = Contents.ZEROS_AND_ONES if overall == (0, 1) else Contents.NUMBERS
        item = Input(tensor, overall or (-1.0, 1.0), None, contents, is_table, columns, ranges)
        return _with_row_ranges(item) if is_table else item
    stack = _stacked_samples(samples, tensor.axes, is_table)
    _check_samples(stack, samples, Port(stack.shape, overall, columns=columns, ranges=ranges))
    if is_table and overall is None:
        ranges = sampled_ranges(stack[:, 0])
    overall = overall or with_margin(float(stack.min()), float(stack.max()))
    # If `bound` gave only one range for all elements, a table is compiled for the narrower range
    # that `usual_ranges` finds for each feature. For an encrypted matrix of fixed shape, those
    # ranges are advisory: they serve only to warn about an unusual input.
    if is_table:
        ranges = ranges or usual_ranges(stack[:, 0], overall)
    elif is_encrypted and len(tensor.axes) == 2 and not ranges:
        usual = usual_ranges(stack.reshape(-1, tensor.axes[1]), overall)
        ranges = usual and replace(usual, advisory=True)
    flat = np.array(stack).reshape(len(stack), -1)
    contents = _contents(samples, stack)
    item = Input(tensor, overall, flat, contents, is_table, columns, ranges)
    return _with_row_ranges(item) if is_table else item


def _tensor_type(shape: Any, is_encrypted: bool) -> tuple[TensorType, bool]:
    """Return the input's type and whether it is a table. A table's type has one row."""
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
    """Return `names` if they are distinct and as many as the last axis has entries, or else None.

    For a table, a repeated name is an error.
    """
    fixed_axes = shape[1:] if is_table else shape
    if not names or fixed_axes[-1:] != (len(names),):
        return None
    if is_table:
        positions_of(names, names, "the table")  # This raises an error if a name is repeated.
    return names if len(set(names)) == len(names) else None


def _stacked_samples(samples: Any, shape: Axes, is_table: bool) -> Floats:
    """Check the shape of the samples, and return them as an array of shape `[sample, *shape]`."""
    stack = as_real_array(frame_cells(samples, None, "samples") if is_table else samples, "samples")
    # If the first axis has size 1, samples may omit it, so that a data set can be passed as it is.
    fitting = [shape, *([shape[1:]] if shape[:1] == (1,) else [])]
    if not stack.ndim or not len(stack) or stack.shape[1:] not in fitting:
        wanted = f"stack one or more inputs of shape {list(shape)} on a new first axis"
        if is_table:
            wanted = f"be a table of shape {show_shape((None, *shape[1:]))}"
        raise ParameterError(f"samples must {wanted}, found shape {list(stack.shape)}")
    return stack.reshape(len(stack), *shape)


def _check_samples(stack: Floats, samples: Any, port: Port) -> None:
    """Check that the stacked samples lie within the bound, which `port` holds.

    `samples` is the user's original object, whose row labels an error uses to name the bad cell.
    """
    if port.ranges and (outside := port.ranges.outside(stack)).any():
        number, *_, last = (int(i) for i in np.argwhere(outside)[0])
        cell = cell_name((number, last), port.columns, samples)
        raise ParameterError(f"samples: {cell} is {stack[outside][0]:.6g}, outside its bound")
    if (worst := port.farthest_outside(stack)) is not None:
        raise ParameterError(
            f"a sample has the value {worst:.6g}, outside {show_range(port.range)}, which is the "
            "range that `bound` gives"
        )


def _with_row_ranges(table: Input) -> Input:
    """Return a table's description with a separate range for each element of a row."""
    assert table.range is not None
    overall = (table.ranges.low, table.ranges.high) if table.ranges else table.range
    low, high = (np.array(np.broadcast_to(end, table.type.axes)[0], float) for end in overall)
    ranges = ElementRanges(low, high)
    return replace(table, range=ranges.overall, ranges=ranges)


def _contents(samples: Any, stack: Floats) -> Contents:
    """Tell from the samples' dtype and values whether the input may be boolean."""
    first = samples[0] if isinstance(samples, list | tuple) else samples
    dtype = getattr(first, "dtype", None)
    if dtype is torch.bool or (isinstance(dtype, np.dtype) and dtype.kind == "b"):
        return Contents.BOOLEANS
    return Contents.ZEROS_AND_ONES if ((stack == 0) | (stack == 1)).all() else Contents.NUMBERS
