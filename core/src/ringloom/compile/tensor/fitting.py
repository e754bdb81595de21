"""Finds the polynomial of least degree that approximates an activation on a range to a tolerance.

The polynomial is fitted on an "interval" that is slightly wider than the range. That extra room,
the slack, allows for errors in the argument. A "pole" is a point where the function is infinite or
its domain ends, such as 0 for a square root, and the interval never reaches one. A ReLU's corner is
not a pole. A "series" is a Chebyshev series on the interval.
"""

import functools
import math

import numpy as np

from ringloom.circuits import ReLU
from ringloom.errors import TransformError
from ringloom.ir.port import show_range
from ringloom.ops import chebyshev
from ringloom.ops.activations import POLE_SLACK, SLACK, Approximation, activation
from ringloom.values.messages import MAX_MAGNITUDE
from ringloom.values.sparse import Floats

# A function's Chebyshev coefficients are computed from its values at `_NODES + 1` points.
_NODES = 1 << 14
# The highest degree of one series: in general, and for a ReLU.
_MOST_DEGREE, _MOST_RELU_DEGREE = 2047, 511
# The least error of a ReLU that is composed of several series on [-bound, bound], over `bound`.
_FINEST_RELU = 2.0**-18
# An interval's half-width is at least 1 / `_STEEPEST_SLOPE`, unless a pole leaves no room for that.
# The map from the interval to [-1, 1] then multiplies the argument, and its noise, by at most this.
_STEEPEST_SLOPE = 1024
# `error_range` returns no error below this, so that the errors' logarithms are finite.
_NEGLIGIBLE = 2.0**-200


def fit(function: str, low: float, high: float, tolerance: float) -> Approximation:
    """Return the least-degree polynomial within `tolerance`, or the most precise one if none is.

    `low` and `high` are the range of the argument. The polynomial is usually the function's
    Chebyshev series, truncated. There are two exceptions:

    - A ReLU that no single series approximates well enough becomes x times a step function, and
      that step is a composition of several series.
    - For a function with a pole, the polynomial interpolates the function at Chebyshev points. Its
      error then shrinks away from the pole, so that a reciprocal has the same relative precision
      over its whole range.
    """
    centre, half = _interval(function, low, high)
    series, errors = _series(function, centre, half)
    degree = int(np.argmax(errors <= max(tolerance, errors[-1])))
    if function == "relu" and errors[degree] > tolerance:
        bound = _widened(max(-low, high))
        composed = _composed_relu(
            max(2.0 ** math.floor(math.log2(tolerance / bound)), _FINEST_RELU)
        )
        if bound * composed.error < errors[degree]:
            return Approximation(
                function, -bound, bound, bound * composed.error, composed.step_stages(bound)
            )
    if activation(function).poles:
        interval = (centre - half, centre + half)
        series = chebyshev.interpolate(activation(function), degree, interval).astype(np.float64)
    stage = tuple(np.trim_zeros(series[: degree + 1], "b").tolist()) or (0.0,)
    return Approximation(function, centre - half, centre + half, float(errors[degree]), (stage,))


def error_range(function: str, low: float, high: float) -> tuple[float, float]:
    """Return the least error that `fit` can reach, and the greatest, which is that of degree 0."""
    _, errors = _series(function, *_interval(function, low, high))
    finest = _FINEST_RELU * _widened(max(-low, high)) if function == "relu" else math.inf
    return max(min(float(errors[-1]), finest), _NEGLIGIBLE), max(float(errors[0]), _NEGLIGIBLE)


def _interval(function: str, low: float, high: float) -> tuple[float, float]:
    """Return the centre and half-width of the polynomial's interval: the range plus its slack."""
    centre, half = (low + high) / 2, _widened((high - low) / 2)
    below, above = activation(function).room_around(low, high)
    least, most = low - POLE_SLACK * below, high + POLE_SLACK * above
    if least <= centre - half and centre + half <= most:
        return centre, half
    slack = SLACK * half
    low, high = max(low - slack, least), min(high + slack, most)
    return (low + high) / 2, (high - low) / 2


def _widened(half: float) -> float:
    """Return a half-width with the slack added.

    A half-width below 1 is then rounded up to 1 / k, for an integer k up to `_STEEPEST_SLOPE`. The
    map from the interval to [-1, 1] then multiplies by k, and a product by an integer uses no
    depth.
    """
    half = max(half / (1 - SLACK), 1 / _STEEPEST_SLOPE)
    return half if half > 1 else 1 / math.floor(1 / half)


@functools.lru_cache(maxsize=1024)
def _series(function: str, centre: float, half: float) -> tuple[Floats, Floats]:
    """Return the function's series on the interval `centre` +- `half`, and its errors by degree.

    Both arrays end at the highest degree allowed. The error at degree d is the sum of the
    magnitudes of the coefficients above d, plus allowances for the coefficients beyond those that
    were computed, and for floating-point rounding.
    """
    values = activation(function)(centre + half * chebyshev.extrema(_NODES))
    if not (peak := np.abs(values).max()) <= MAX_MAGNITUDE:
        raise TransformError(
            f"{function} reaches {peak:.3g} on {show_range((centre - half, centre + half))}, but "
            "no value may exceed 2^53. Give the inputs samples or tighter bounds"
        )
    series = chebyshev.through_extrema(values)
    series[np.abs(series) <= 2.0**-52 * peak] = 0
    tails = np.abs(series)[::-1].cumsum()[::-1]
    count = 1 + (_MOST_RELU_DEGREE if function == "relu" else _MOST_DEGREE)
    if activation(function).poles:
        tails *= 2  # `fit` then interpolates, which errs up to twice as much as truncating.
    return series[:count].copy(), tails[1 : count + 1] + tails[_NODES // 2] + 2.0**-47 * peak


@functools.cache
def _composed_relu(error: float) -> ReLU:
    return ReLU(error=error)
