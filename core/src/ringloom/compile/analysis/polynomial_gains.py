"""x"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import chebyshev

from ringloom.ops.activations import Approximation
from ringloom.values.sparse import Floats

_NEAR_ZERO = np.geomspace(2.0**-24, 1, 4096)
_GRID = np.concatenate([np.cos(np.linspace(0, np.pi, 8193)), _NEAR_ZERO, -_NEAR_ZERO])


def argument_gain(polynomial: Approximation) -> float:
    return _gains(polynomial)[0]


def rounding_gain(polynomial: Approximation) -> float:
    return _gains(polynomial)[1]


def series_gain(series: Sequence[float]) -> float:
    """Return a series' own noise, in roundings. T_k amplifies that of T_2 up to k^2 / 4 times."""
    sizes, degrees = np.abs(series), np.arange(len(series))
    return float(sizes @ degrees**2 / 3 + math.sqrt(len(series)) * (1 + sizes[1:].sum()))


@functools.lru_cache(maxsize=256)
def _gains(polynomial: Approximation) -> tuple[float, float]:
    """Return the largest gain for the argument's noise, and the polynomial's own in roundings."""
    y: Floats = _GRID
    slope, own = np.ones_like(y), np.zeros_like(y)
    for stage in polynomial.stages:
        gain = chebyshev.chebval(y, chebyshev.chebder(stage))
        slope, own = slope * gain, np.hypot(own * gain, series_gain(stage))
        y = np.asarray(chebyshev.chebval(y, stage))
    if polynomial.is_gated:
        slope, own = y + _GRID * slope, np.hypot(own * _GRID, 1 + np.abs(y))
    return float(np.abs(slope).max()), float(own.max())
