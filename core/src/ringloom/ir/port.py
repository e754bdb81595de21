"""`Port`, the description of one input or result in a compiled Program's Interface.

A Client uses a port to validate a user's tensor and pack it into slots, and to unpack a result.
"""

import functools
import hashlib
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ringloom.errors import ParameterError, PrecisionWarning, PurposeWarning
from ringloom.ir.features import (
    FLOAT32_ROUNDING,
    Columns,
    ElementRanges,
    cell_name,
    frame_cells,
    names_of,
    row_name,
)
from ringloom.ir.slot_layout import Layout
from ringloom.values.messages import as_real_array
from ringloom.values.purpose import first_level_outside_ringloom
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes, CiphertextType

Range = tuple[float, float]
Shape = tuple[Any, ...]  # The sizes are integers, except that a table's first is None.


@dataclass(frozen=True)
class Port:
    """One input or result of a compiled Program: its shape and range, and how it is encrypted.

    - `shape` is the shape of the user's tensor. If it starts with None, the port is a table, which
      has any number of rows.
    - `range` is the interval `(low, high)` in which all the elements lie, if that is known.
    - `layout` says in which slots the elements lie, and `type` is the type of the ciphertext. Both
      are None for a public (unencrypted) tensor. For a table, they are the layout of one row and
      the type of the smallest block of rows (see `blocks.py`).
    - `checks` is the number of terms in a result's range check, or 0 if it has none. The check is
      one more ciphertext at the end of the result's batch, which holds a sum of that many terms.
      Each term is at most 1 in magnitude, unless an activation or a bootstrap got an input outside
      the interval that it was compiled for.
    - `columns` has a name for each position on the last axis, if the features have names.
    - `ranges` has a range for each element, which may be narrower than `range`. Before a table is
      encrypted, its elements are shifted and scaled so that each of these ranges becomes [-1, 1].
    """

    shape: Shape
    range: Range | None
    layout: Layout | None = None
    type: CiphertextType | None = None
    checks: int = 0
    columns: Columns | None = None
    ranges: ElementRanges | None = None
    _tags: dict[int, str | None] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def is_encrypted(self) -> bool:
        return self.layout is not None

    @property
    def is_table(self) -> bool:
        return self.shape[:1] == (None,)

    def admit(self, value: Any, name: str) -> Floats:
        """Validate a user's `value` for this input, and return it as a float64 array.

        A wrong shape or an element out of range raises a `ParameterError`, which calls the input
        `name`. An element that is outside only advisory `ranges` gives a warning instead. If the
        port has `columns`, a DataFrame's columns are matched to them by name.
        """
        cells = self._with_columns_in_order(value, name)
        array = as_real_array(cells, name, functools.partial(self._check_shape, name))
        if self.ranges and not self.ranges.advisory and (found := self._outlier(array, value)):
            raise ParameterError(
                f"{name}: {found} that it was compiled for. Correct the value, or compile with a "
                "bound or samples that cover it"
            )
        if (worst := self.farthest_outside(array)) is not None:
            raise ParameterError(
                f"{name} was compiled for values in {show_range(self.range)}, found {worst:.9g}. "
                "Scale the input, or compile with a larger bound"
            )
        if self.ranges and self.ranges.advisory and (found := self._outlier(array, value)):
            warnings.warn(
                f"{name}: {found} that its samples suggest. One such value can spoil the results "
                "of all rows. Correct it, or compile with samples that cover it",
                PrecisionWarning,
                stacklevel=first_level_outside_ringloom(),
            )
        return array

    def farthest_outside(self, array: Floats, slack: float = 0.0) -> float | None:
        """Return the element of `array` farthest outside `range`, or None if all are inside.

        An element may exceed the range by `slack`, and by the rounding error of a float32.
        """
        if self.range is None:
            return None
        low, high = self.range
        excess = np.maximum(low - array, array - high).ravel()
        allowed = slack + FLOAT32_ROUNDING * max(-low, high)
        return float(array.flat[excess.argmax()]) if excess.max() > allowed else None

    def to_slots(self, array: Floats, slots: int) -> Floats:
        """Pack a tensor into the message to encrypt, `[*batch, slots]`, according to `layout`."""
        assert self.layout is not None
        vector = np.tile(self.layout.spread(array.ravel()), max(slots // self.layout.period, 1))
        return vector[: self.layout.ciphertexts(slots) * slots].reshape(*self.batch(slots), slots)

    def from_slots(self, message: torch.Tensor) -> torch.Tensor:
        """Unpack the tensor from a decrypted message. This is the inverse of `to_slots`."""
        assert self.layout is not None
        return message.flatten()[torch.tensor(self.layout.positions, device="cpu")].view(self.shape)

    def batch(self, slots: int) -> Axes:
        """Return the batch axes of this tensor's ciphertext, on a ring with `slots` slots."""
        assert self.layout is not None
        if self.type:
            return self.type.batch
        if not self.tag(slots):
            return self.shape[:-1]  # These are the batch axes that `encrypt_message` gives.
        count = self.layout.ciphertexts(slots)
        return (count,) if count > 1 else ()

    def tag(self, slots: int) -> str | None:
        """Return the tag that this port's ciphertexts carry in `Value.packing` to name the layout.

        The tag is None for a public tensor. It is also None if the tensor is packed just as
        `Engine.encrypt_message` would pack it, so that a ciphertext from that method is accepted
        too. Otherwise it is the `digest`.
        """
        # The tag is cached, because every run of the Program checks it.
        if slots not in self._tags:
            has_extras = self.checks or self.is_table
            no_tag = not has_extras and self.layout in (None, Layout.of_message(self.shape, slots))
            self._tags[slots] = None if no_tag else self.digest()
        return self._tags[slots]

    def _with_columns_in_order(self, value: Any, name: str) -> Any:
        """Return `value`, with its columns in the order of `columns` if it is a labelled DataFrame.

        If one of `columns` is missing, a table raises a `ParameterError`. An input of fixed shape
        is instead read by position, with a warning.
        """
        if self.is_table:
            return frame_cells(value, self.columns, name)
        if not (self.columns and (names := names_of(value))):
            return value
        if set(self.columns) <= set(names):
            return frame_cells(value, self.columns, name)
        missing = next(column for column in self.columns if column not in names)
        warnings.warn(
            f"{name} has no column {missing!r}, so its columns are taken in the order given",
            PurposeWarning,
            stacklevel=first_level_outside_ringloom(),
        )
        return value

    def _outlier(self, array: Floats, value: Any) -> str | None:
        """Describe the first element of `array` that is outside `ranges`, or return None.

        The text reads like "feature 3 is 7, outside the [0, 1]", and the caller ends the sentence.
        `value` is the user's original object, which supplies the labels of rows.
        """
        assert self.ranges is not None
        outside = self.ranges.outside(array)
        if not outside.any():
            return None
        index = tuple(map(int, np.unravel_index(outside.argmax(), array.shape)))
        low, high = (
            np.broadcast_to(ends, array.shape)[index]
            for ends in (self.ranges.low, self.ranges.high)
        )
        element = cell_name(index, self.columns, value)
        if self.is_table and len(index) == 1:
            element = row_name(index[0], value)
        count = int(outside.sum())
        others = f", the first of {count} values" if count > 1 else ","
        return f"{element} is {array[index]:.9g}{others} outside the {show_range((low, high))}"

    def _check_shape(self, name: str, shape: Axes) -> None:
        if self.is_table:
            if not shape or shape[1:] != self.shape[1:] or not shape[0]:
                raise ParameterError(
                    f"{name} was compiled for shape {show_shape(self.shape)} with one row or more, "
                    f"found {list(shape)}. A single row needs that first axis too"
                )
        elif shape != self.shape:
            raise ParameterError(
                f"{name} was compiled for shape {list(self.shape)}, found {list(shape)}. "
                "Reshape it, or compile for that shape"
            )

    def digest(self) -> str:
        """Return a hash of the shape, range and layout, in 16 hexadecimal digits."""
        assert self.layout is not None
        facts = repr((self.shape, self.range, self.layout.period)).encode()
        positions = self.layout.positions.astype("<i8").tobytes()
        return hashlib.sha256(facts + positions).hexdigest()[:16]


def show_range(ends: Range | None) -> str:
    """Format a range for an error message, as in "[-1, 1]"."""
    return "any range" if ends is None else f"[{ends[0]:.6g}, {ends[1]:.6g}]"


def show_shape(shape: Shape) -> str:
    """Format a shape for an error message. A table's shape reads like "[rows, 30]"."""
    return f"[{', '.join('rows' if size is None else str(size) for size in shape)}]"
