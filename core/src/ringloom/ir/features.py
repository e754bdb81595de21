"""The features (columns) of a model's inputs: their names, their ranges, and DataFrames.

pandas and Polars objects are recognised by their attributes, so neither library is imported. An
argument called `context` names the input at the start of an error message.
"""

import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringloom.errors import ParameterError, printable
from ringloom.values.sparse import Floats

Columns = tuple[str, ...]

# Rounding to float32 can move a value past the end of its range, by up to this relative error.
FLOAT32_ROUNDING = 2.0**-23
# `ElementRanges` allows for that rounding, but by at most this fraction of the range's width. For a
# narrow range far from zero, the rounding could otherwise be larger than the range itself.
_MAX_EXCESS_FRACTION = 2.0**-16
# An error message lists at most this many column names.
_NAMES_SHOWN = 5


@dataclass(frozen=True, eq=False)
class ElementRanges:
    """A range of values for each element of a tensor, or for each feature of a table.

    `low` and `high` have the same shape, and broadcast over the tensor. A value outside its range
    is an error, because the Program was compiled for these ranges. With `advisory`, the ranges only
    describe the samples that the compiler was given, and a value outside them gives a warning.
    """

    low: Floats
    high: Floats
    advisory: bool = False

    @property
    def overall(self) -> tuple[float, float]:
        """The single range that covers all the elements' ranges."""
        return float(self.low.min()), float(self.high.max())

    @property
    def centre(self) -> Floats:
        return (self.low + self.high) / 2

    @property
    def radius(self) -> Floats:
        return (self.high - self.low) / 2

    def normalized(self, array: Floats) -> Floats:
        """Return `array` with each element's range mapped to [-1, 1], or to 0 if its width is 0."""
        return (array - self.centre) / np.where(self.radius > 0, self.radius, 1)

    def outside(self, array: Floats) -> np.ndarray:
        """Return a mask of the elements that are outside their ranges, beyond float32 rounding."""
        rounding = FLOAT32_ROUNDING * np.maximum(-self.low, self.high)
        allowed = np.minimum(rounding, _MAX_EXCESS_FRACTION * (self.high - self.low))
        return np.asarray((array < self.low - allowed) | (array > self.high + allowed))

    def to_bytes(self) -> bytes:
        """Return all the lows and then all the highs, as little-endian float64."""
        return np.stack([self.low, self.high]).astype("<f8").tobytes()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ElementRanges):
            return NotImplemented
        mine, theirs = ((x.advisory, x.low.shape, x.to_bytes()) for x in (self, other))
        return mine == theirs

    def __hash__(self) -> int:
        return hash(self.low.shape)


def names_of(value: Any) -> Columns | None:
    """Return the column names of a DataFrame, or the index labels of a Series, as strings.

    Return None for any other value, and if none of the labels is a string.
    """
    labels = _labels(value)
    has_names = any(isinstance(label, str) for label in labels)
    return tuple(map(str, labels)) if has_names else None


def positions_of(wanted: Sequence[str], found: Sequence[str], context: str) -> list[int]:
    """Return the position in `found` of each column name in `wanted`.

    A wanted column that is missing or repeated raises a `ParameterError`.
    """
    counts = Counter(found)
    if missing := [name for name in wanted if not counts[name]]:
        known = set(wanted)
        others = [name for name in found if name not in known]
        ending = f". It has {_listed(others)}, which the model does not know" if others else ""
        raise ParameterError(f"{context} lacks the columns {_listed(missing)}{ending}")
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise ParameterError(f"{context} has several columns called {_listed(repeated)}")
    positions = {name: position for position, name in enumerate(found)}
    return [positions[name] for name in wanted]


def frame_cells(frame: Any, columns: Columns | None, context: str) -> Any:
    """Return a DataFrame's cells as a float64 array, or a Series with its entries reordered.

    If `columns` is given and `frame` has string labels, the result has just `columns`, in that
    order. Otherwise it has all the columns, in their own order. A DataFrame's cell that is not a
    finite real number raises a `ParameterError`. If `frame` is neither a DataFrame nor a Series, it
    is returned as it is.
    """
    labels, names = _labels(frame), names_of(frame)
    order = positions_of(columns, names, context) if columns and names else range(len(labels))
    if not hasattr(frame, "columns"):
        return frame.iloc[order] if columns and names else frame
    # pandas indexes by position through `iloc`, and Polars does so directly.
    by_position = getattr(frame, "iloc", frame)
    cells = np.empty((len(frame), len(order)), order="F")
    for target, source in enumerate(order):
        column = np.asarray(by_position[:, source])
        if (row := _first_unusable(column)) is not None:
            cell = cell_name((row, source), names or columns, frame)
            found = column[row].item() if isinstance(column[row], np.generic) else column[row]
            raise ParameterError(
                f"{context}: {cell} must be a finite number, found {found!r:.40}. Fill in missing "
                "cells, and turn text and dates into numbers"
            )
        cells[:, target] = column
    return cells


def cell_name(index: Sequence[int], columns: Columns | None, value: Any) -> str:
    """Describe the element of `value` at `index` for an error, as in "row 17, feature 'age'".

    With no axes or more than two, the description just gives the index.
    """
    if len(index) > 2 or not index:
        return f"the element at {list(index)}"
    feature = f"feature {index[-1]}"
    if columns and index[-1] < len(columns):
        feature = f"feature {columns[index[-1]]!r}"
    return feature if len(index) == 1 else f"{row_name(index[0], value)}, {feature}"


def row_name(row: int, value: Any) -> str:
    """Describe row number `row` of `value` for an error, as in "row 3".

    The row's pandas label is added, unless the index has no name and the label equals `row`.
    """
    if not hasattr(value, "iloc"):
        return f"row {row}"
    (label,) = value.index[row : row + 1].tolist()
    title = value.index.name
    if title is None and label == row:
        return f"row {row}"
    return f"row {row} ({printable(str(title or 'index'))} {label!r})"


def _labels(value: Any) -> list[Any]:
    """Return a DataFrame's column labels, a Series' index, or else an empty list."""
    if hasattr(value, "columns"):
        return list(value.columns)
    return list(value.index) if hasattr(value, "iloc") else []


def _first_unusable(column: np.ndarray) -> int | None:
    """Return the position of the first cell that is not a finite real number, or None."""
    if column.dtype.kind in "biuf":
        is_usable = np.isfinite(column)
    else:
        is_usable = np.array([column.dtype == object and _is_finite(x) for x in column], bool)
    return None if is_usable.all() else int(is_usable.argmin())


def _is_finite(cell: Any) -> bool:
    is_real = isinstance(cell, numbers.Number | np.bool_) and not isinstance(cell, complex)
    # Only NaN differs from itself.
    return is_real and cell == cell and abs(cell) < 2**1023


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
