"""Works out an input's ranges from the `bound` and `samples` that describe it.

Those are arguments of `fc.encrypted` and `fc.message`. A feature is one position in a row of the
input. The ends of a bound are its `low` and its `high`.
"""

from typing import Any

import numpy as np
import torch

from ringloom.config.arguments import as_items, as_real, is_sequence
from ringloom.errors import ParameterError
from ringloom.ir.features import Columns, ElementRanges, frame_cells, names_of
from ringloom.ir.port import Range
from ringloom.values.messages import as_real_array
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes

_FEWEST_ROWS = 32  # Fewer rows than this say too little about a feature's usual range.


def usual_ranges(rows: Floats, ends: Range) -> ElementRanges | None:
    """Return the usual range of each feature, from sample rows with the axes `[row, *feature]`.

    The usual range is the range of the samples, widened by its whole width at each end, and clipped
    to `ends`, the range of the whole input. A feature whose median is its minimum or maximum is
    mostly constant, like a pixel near an image's edge. Its samples say little about its other
    values, so it gets all of `ends`.

    Return None if there are too few rows, or if no feature's range is narrower than `ends`.
    """
    if len(rows) < _FEWEST_ROWS:
        return None
    low, median, high = np.quantile(rows, [0, 0.5, 1], axis=0)
    margin = np.where((low < median) & (median < high), high - low, np.inf)
    low, high = (np.asarray(np.clip(end, *ends)) for end in (low - margin, high + margin))
    usual = ElementRanges(low, high)
    is_narrower = (usual.low > ends[0]).any() or (usual.high < ends[1]).any()
    return usual if is_narrower else None


def bound_names(bound: Any) -> Columns | None:
    """Return the column names in a bound of two pandas Series, such as `(df.min(), df.max())`."""
    ends = bound if isinstance(bound, list | tuple) else ()
    return next(filter(None, map(names_of, ends)), None)


def parse_bound(bound: Any, shape: Axes, columns: Columns | None) -> Range | ElementRanges:
    """Check the `bound` of an input with this shape, and return it as one range or several.

    A number `b` gives `(-b, b)`, and a pair of numbers gives that range. A pair with an array in it
    gives a range for each element. If such an array has column names, as a pandas Series does, its
    entries are put in the order of `columns`.
    """
    if _is_array(bound):
        items = as_items(bound, "bound")
        if len(items) == 2 and any(map(_is_array, items)):
            return _parse_array_bound(items, shape, columns)
        ends = [as_real(end, "an end of bound") for end in items]
    else:
        ends = [-as_real(bound, "bound"), as_real(bound, "bound")]
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ParameterError(
            f"bound must be positive, or (low, high) with low < high, found {bound!r:.200}"
        )
    return ends[0], ends[1]


def _is_array(end: Any) -> bool:
    """Tell whether `end` is a sequence. A tensor with one element counts as a number."""
    return is_sequence(end) and not (torch.is_tensor(end) and end.numel() == 1)


def _parse_array_bound(ends: list[Any], shape: Axes, columns: Columns | None) -> ElementRanges:
    """Check a pair `(lows, highs)` that broadcasts to `shape`, and return it as ranges."""
    low, high = (as_real_array(frame_cells(x, columns, "bound"), "an end of bound") for x in ends)
    try:
        np.broadcast_to(low, shape), np.broadcast_to(high, shape)
    except ValueError:
        raise ParameterError(
            f"the ends of bound have the shapes {list(low.shape)} and {list(high.shape)}, which do "
            f"not broadcast to {list(shape)}"
        ) from None
    low, high = (np.array(end) for end in np.broadcast_arrays(low, high))
    if (low > high).any() or not low.min() < high.max():
        at = np.unravel_index((low - high).argmax(), low.shape)
        raise ParameterError(
            f"bound must be (lows, highs) with lows below highs, found {low[at]:.6g} and "
            f"{high[at]:.6g} at index {list(map(int, at))}"
        )
    return ElementRanges(low, high)
