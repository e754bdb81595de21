"""Widens the range that samples show, since other inputs can reach a little further."""

import numpy as np

from ringloom.ir.features import ElementRanges
from ringloom.ir.port import Range
from ringloom.values.sparse import Floats

MARGIN = 0.25  # The share of a sampled range's width that is added at each of its ends.


def with_margin(low: float, high: float) -> Range:
    """Widen the range that samples show. A lone value stands for a range of its own size."""
    margin = MARGIN * ((high - low) or abs(high))
    return low - margin, high + margin


def sampled_ranges(rows: Floats) -> ElementRanges:
    """As `with_margin`, for each feature of `[row, *feature]`."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    margin = MARGIN * np.where(high > low, high - low, np.abs(high))
    return ElementRanges(np.asarray(low - margin), np.asarray(high + margin))
