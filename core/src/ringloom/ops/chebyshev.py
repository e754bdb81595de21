"""Chebyshev interpolation of functions, in the clear.

A series is an array of coefficients c_k, and stands for the sum of c_k T_k(x). Its variable x is
the function's argument, mapped from the interval of the fit to [-1, 1].
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from ringloom.values.sparse import Floats

Series = NDArray[Any]  # Real or complex coefficients, starting with that of T_0.


def interpolate(
    function: Callable[[Floats], Any], degree: int, interval: tuple[float, float] = (-1, 1)
) -> Series:
    """Return the series of `degree` that equals `function` at the interval's Chebyshev nodes."""
    return chebyshev.Chebyshev.interpolate(function, degree, interval).coef


def through_points(points: Floats, values: NDArray[Any]) -> Series:
    """Return the series of degree `len(values) - 1` that takes `values` at `points` of [-1, 1]."""
    return np.linalg.solve(chebyshev.chebvander(points, len(values) - 1), values)


def extrema(degree: int) -> Floats:
    """Return the `degree` + 1 points where T_degree is 1 or -1, from 1 down to -1."""
    return np.cos(np.linspace(0, np.pi, degree + 1))


def through_extrema(values: Floats) -> Floats:
    """Return the series that takes `values` at the points `extrema(len(values) - 1)`.

    This takes one FFT, so it suits degrees of many thousands. Truncating such a series gives a
    near-minimax approximation of any lower degree. The last coefficient is returned at twice its
    true value, so an estimate of the truncation error from the dropped coefficients can come out
    too large but never too small.
    """
    series = np.fft.rfft(np.concatenate([values, values[-2:0:-1]])).real / (len(values) - 1)
    series[0] /= 2
    return series
