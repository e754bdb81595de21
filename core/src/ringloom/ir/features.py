"""What an Interface knows of a tensor's columns: their names, and a range for each."""

import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringloom.errors import ParameterError, printable
from ringloom.values.sparse import Floats

Columns = tuple[str, ...]

SINGLE_ROUNDING = 2.0**-23  # by which a bound and a float32 that equals it may differ
_MOST_EXCESS = 2.0**-16  # of a range's width, however large its ends are
_NAMES_SHOWN = 5


@dataclass(frozen=True, eq=False)
class ElementRanges:
    """Ranges that broadcast over a tensor. `low` and `high` have one shape.

    If they are `advisory`, the Program was not compiled for them, and leaving one is a warning.
    """

    low: Floats
    high: Floats
    advisory: bool = False

    @property
    def overall(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    @property
    def centre(self) -> Floats:
        return (self.low + self.high) / 2

    @property
    def radius(self) -> Floats:
        return (self.high - self.low) / 2

    def normalized(self, array: Floats) -> Floats:
        """Map each range to [-1, 1], and a range of a single value to 0."""
        return (array - self.centre) / np.where(self.radius > 0, self.radius, 1)

    def outside(self, array: Floats) -> np.ndarray:
        """Return whether each element is outside its range."""
        rounding = SINGLE_ROUNDING * np.maximum(-self.low, self.high)
        allowed = np.minimum(rounding, _MOST_EXCESS * (self.high - self.low))
        return np.asarray((array < self.low - allowed) | (array > self.high + allowed))

    def to_bytes(self) -> bytes:
        return np.stack([self.low, self.high]).astype("<f8").tobytes()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ElementRanges):
            return NotImplemented
        mine, theirs = ((x.advisory, x.low.shape, x.to_bytes()) for x in (self, other))
        return mine == theirs

    def __hash__(self) -> int:
        return hash(self.low.shape)


def names_of(value: Any) -> Columns | None:
    """Return the column names of a DataFrame, or the labels of a Series, unless none is text."""
    labels = _labels(value)
    has_names = any(isinstance(label, str) for label in labels)
    return tuple(map(str, labels)) if has_names else None


def positions_of(wanted: Sequence[str], found: Sequence[str], context: str) -> list[int]:
    """Return where each wanted column is among those found."""
    counts = Counter(found)
    if missing := [name for name in wanted if not counts[name]]:
        known = set(wanted)
        others = [name for name in found if name not in known]
        ending = f". It has {_listed(others)}, which the model does not know" if others else ""
        raise ParameterError(f"{context} lacks the columns {_listed(missing)}{ending}")
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise ParameterError(f"{context} has several columns called {_listed(repeated)}")
    places = {name: position for position, name in enumerate(found)}
    return [places[name] for name in wanted]


def frame_cells(frame: Any, columns: Columns | None, context: str) -> Any:
    """Return a frame's numbers, in the order of `columns` if it has names.

    Anything that is no DataFrame or Series comes back as it is.
    """
    labels, names = _labels(frame), names_of(frame)
    order = positions_of(columns, names, context) if columns and names else range(len(labels))
    if not hasattr(frame, "columns"):
        return frame.iloc[order] if columns and names else frame
    by_position = getattr(frame, "iloc", frame)  # pandas has the attribute, and Polars needs none
    cells = np.empty((len(frame), len(order)), order="F")
    for target, source in enumerate(order):
        column = np.asarray(by_position[:, source])
        if (row := _first_unusable(column)) is not None:
            place = cell_name((row, source), names or columns, frame)
            found = column[row].item() if isinstance(column[row], np.generic) else column[row]
            raise ParameterError(
                f"{context}: {place} must be a finite number, found {found!r:.40}. Fill in missing "
                "cells, and turn text and dates into numbers"
            )
        cells[:, target] = column
    return cells


def cell_name(index: Sequence[int], columns: Columns | None, value: Any) -> str:
    """Describe an element of `value`, by its row and its feature if it has at most two axes."""
    if len(index) > 2 or not index:
        return f"the element at {list(index)}"
    feature = f"feature {index[-1]}"
    if columns and index[-1] < len(columns):
        feature = f"feature {columns[index[-1]]!r}"
    return feature if len(index) == 1 else f"{row_name(index[0], value)}, {feature}"


def row_name(row: int, value: Any) -> str:
    """Describe a row by its position. A frame's own label for it follows, unless that is equal."""
    if not hasattr(value, "iloc"):
        return f"row {row}"
    (label,), title = value.index[row : row + 1].tolist(), value.index.name
    if title is None and label == row:
        return f"row {row}"
    return f"row {row} ({printable(str(title or 'index'))} {label!r})"


def _labels(value: Any) -> list[Any]:
    if hasattr(value, "columns"):
        return list(value.columns)
    return list(value.index) if hasattr(value, "iloc") else []


def _first_unusable(column: np.ndarray) -> int | None:
    """Return the first row that holds no finite real number."""
    if column.dtype.kind in "biuf":
        is_usable = np.isfinite(column)
    else:
        is_usable = np.array([column.dtype == object and _is_finite(x) for x in column], bool)
    return None if is_usable.all() else int(is_usable.argmin())


def _is_finite(cell: Any) -> bool:
    is_real = isinstance(cell, numbers.Number | np.bool_) and not isinstance(cell, complex)
    return is_real and cell == cell and abs(cell) < 2**1023


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
