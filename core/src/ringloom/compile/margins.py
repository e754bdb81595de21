"""Widens a range that was measured on samples, since other inputs can reach a little further."""

import numpy as np

from ringloom.ir.features import ElementRanges
from ringloom.ir.port import Range
from ringloom.values.sparse import Floats

# The share of a sampled range's width that is added at each of its ends.
MARGIN = 0.25


def with_margin(low: float, high: float) -> Range:
    """Return the range with `MARGIN` of its width added at each end.

    If `low` equals `high`, the value's magnitude is used in place of the width.
    """
    margin = MARGIN * ((high - low) or abs(high))
    return low - margin, high + margin


def sampled_ranges(rows: Floats) -> ElementRanges:
    """Return each feature's range over the samples `[row, *feature]`, with the margin added."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    margin = MARGIN * np.where(high > low, high - low, np.abs(high))
    return ElementRanges(np.asarray(low - margin), np.asarray(high + margin))
