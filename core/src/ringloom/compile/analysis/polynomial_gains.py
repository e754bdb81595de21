"""How much an activation's polynomial amplifies noise.

Noise in the argument is multiplied by the polynomial's slope. Evaluating the polynomial also adds
noise, which is measured here in roundings: multiples of the standard deviation of the noise that
one rescale adds. A polynomial is one Chebyshev series, or a composition of several, its stages.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import chebyshev

from ringloom.ops.activations import Approximation
from ringloom.values.sparse import Floats

# The points at which slopes are computed: Chebyshev points, and many more near 0. A ReLU may be
# computed as x times an approximate step function, which is steepest there.
_NEAR_ZERO = np.geomspace(2.0**-24, 1, 4096)
_GRID = np.concatenate([np.cos(np.linspace(0, np.pi, 8193)), _NEAR_ZERO, -_NEAR_ZERO])


def argument_gain(polynomial: Approximation) -> float:
    """Return the polynomial's largest slope on [-1, 1], which multiplies its argument's error."""
    return _gains(polynomial)[0]


def rounding_gain(polynomial: Approximation) -> float:
    """Return the deviation of the noise that evaluating the polynomial adds, in roundings."""
    return _gains(polynomial)[1]


def series_gain(series: Sequence[float]) -> float:
    """Return the deviation of the noise that evaluating one Chebyshev series adds, in roundings.

    `series` has the coefficient of each term T_k. T_k is built from T_2, T_4 and so on, and
    amplifies their noise up to k^2 / 4 times, k^2 / 16 times and so on, which sums to k^2 / 3. The
    rest of the formula allows for the noise of the series' other rescales.
    """
    sizes, degrees = np.abs(series), np.arange(len(series))
    return float(sizes @ degrees**2 / 3 + math.sqrt(len(series)) * (1 + sizes[1:].sum()))


@functools.lru_cache(maxsize=256)
def _gains(polynomial: Approximation) -> tuple[float, float]:
    """Return `argument_gain` and `rounding_gain`, by the chain rule over the composed series."""
    y: Floats = _GRID
    slope, own_noise = np.ones_like(y), np.zeros_like(y)
    for stage in polynomial.stages:
        gain = chebyshev.chebval(y, chebyshev.chebder(stage))
        slope, own_noise = slope * gain, np.hypot(own_noise * gain, series_gain(stage))
        y = np.asarray(chebyshev.chebval(y, stage))
    if polynomial.is_gated:
        # The polynomial is x * y, where y is the result of the last stage.
        slope, own_noise = y + _GRID * slope, np.hypot(own_noise * _GRID, 1 + np.abs(y))
    return float(np.abs(slope).max()), float(own_noise.max())
