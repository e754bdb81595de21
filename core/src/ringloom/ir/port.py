"""One input or result of a compiled Program."""

import functools
import hashlib
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ringloom.errors import ParameterError, PrecisionWarning, PurposeWarning
from ringloom.ir.features import (
    SINGLE_ROUNDING,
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
Shape = tuple[Any, ...]  # of integers, but for the None with which a table's shape starts


@dataclass(frozen=True)
class Port:
    """An input or a result: its logical shape, its range if known and, if encrypted, its slots.

    With `checks`, a result has one more ciphertext: the sum of that many terms, each of which is at
    most 1 unless an activation's or a bootstrap's input has left its interval.

    `columns` names the entries of the last axis, and `ranges` narrows the range by element. A table
    has any number of rows. Its `layout` is that of one row, its `type` that of the smallest block,
    and its rows are encrypted with each of their `ranges` mapped to [-1, 1].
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
        """Return `value` as an array, if it has this shape and lies in this range.

        A DataFrame is matched by name, where the columns have names.
        """
        cells = self._in_order(value, name)
        array = as_real_array(cells, name, functools.partial(self._check_shape, name))
        if self.ranges and not self.ranges.advisory and (found := self._outlier(array, value)):
            raise ParameterError(
                f"{name}: {found} that it was compiled for. Correct it, or compile with a bound "
                "or samples that cover it"
            )
        if (worst := self.farthest_outside(array)) is not None:
            raise ParameterError(
                f"{name} was compiled for values in {show_range(self.range)}, found {worst:.9g}. "
                "Scale it, or compile with a larger bound"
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
        if self.range is None:
            return None
        low, high = self.range
        excess = np.maximum(low - array, array - high).ravel()
        allowed = slack + SINGLE_ROUNDING * max(-low, high)
        return float(array.flat[excess.argmax()]) if excess.max() > allowed else None

    def to_slots(self, array: Floats, slots: int) -> Floats:
        """Return the message, `[*batch, slots]`, that holds a tensor."""
        assert self.layout is not None
        vector = np.tile(self.layout.spread(array.ravel()), max(slots // self.layout.period, 1))
        return vector[: self.layout.ciphertexts(slots) * slots].reshape(*self.batch(slots), slots)

    def from_slots(self, message: torch.Tensor) -> torch.Tensor:
        assert self.layout is not None
        return message.flatten()[torch.tensor(self.layout.positions, device="cpu")].view(self.shape)

    def batch(self, slots: int) -> Axes:
        assert self.layout is not None
        if self.type or not self.tag(slots):
            return self.type.batch if self.type else self.shape[:-1]
        return (count,) if (count := self.layout.ciphertexts(slots)) > 1 else ()

    def tag(self, slots: int) -> str | None:
        """Identify the packing, unless it is that of `encrypt_message`."""
        if slots not in self._tags:  # every run asks
            is_special = self.checks or self.is_table
            plain = not is_special and self.layout in (None, Layout.of_message(self.shape, slots))
            self._tags[slots] = None if plain else self.digest()
        return self._tags[slots]

    def _in_order(self, value: Any, name: str) -> Any:
        """A fixed shape also takes a frame with other names, by position and with a warning."""
        if self.is_table:
            return frame_cells(value, self.columns, name)
        if not (self.columns and (names := names_of(value))):
            return value
        if set(self.columns) <= set(names):
            return frame_cells(value, self.columns, name)
        unknown = next(column for column in self.columns if column not in names)
        warnings.warn(
            f"{name} has no column {unknown!r}, so its columns are taken in the order given",
            PurposeWarning,
            stacklevel=first_level_outside_ringloom(),
        )
        return value

    def _outlier(self, array: Floats, value: Any) -> str | None:
        """Describe the first element of `array` outside its range. `value` is what it came from."""
        assert self.ranges is not None
        outside = self.ranges.outside(array)
        if not outside.any():
            return None
        index = tuple(map(int, np.unravel_index(outside.argmax(), array.shape)))
        low, high = (
            np.broadcast_to(ends, array.shape)[index]
            for ends in (self.ranges.low, self.ranges.high)
        )
        place = cell_name(index, self.columns, value)
        if self.is_table and len(index) == 1:
            place = row_name(index[0], value)
        count = int(outside.sum())
        others = f", the first of {count} values" if count > 1 else ","
        return f"{place} is {array[index]:.9g}{others} outside the {show_range((low, high))}"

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
        """Return the tag of a packing that is not that of `encrypt_message`."""
        assert self.layout is not None
        facts = repr((self.shape, self.range, self.layout.period)).encode()
        return hashlib.sha256(facts + self.layout.positions.astype("<i8").tobytes()).hexdigest()[
            :16
        ]


def show_range(ends: Range | None) -> str:
    return "any range" if ends is None else f"[{ends[0]:.6g}, {ends[1]:.6g}]"


def show_shape(shape: Shape) -> str:
    return f"[{', '.join('rows' if size is None else str(size) for size in shape)}]"
