"""The series and constants of EvalMod, the modular reduction that takes t = I + m to m.

I is an integer of magnitude below K = `INTEGER_RANGE`, and m is far below 1. All inputs therefore
cluster around the 31 possible integers, and a Chebyshev series of degree 30 in t / K that
interpolates at exactly those integers is accurate near each. The series has one eighth of the
wanted frequency, and three doublings of the angle follow. Each order of the bootstrap (see
`expansion.py`) has its own variant:

- With coefficients last, the series is cos(2 pi (t - 1/4) / 8), and three double angles give
  sin(2 pi t). That is 2 pi m up to a cubic term, so m is kept within about 2^-8.
- With coefficients first, the series is exp(2 pi i t / 8), and three squarings give z = exp(i a)
  for the angle a = 2 pi m. The imaginary part of -(z - 4)^2 is
  8 sin a - sin 2a = 6 a - a^5 / 5 + ..., which has no cubic term. This straightened sine costs one
  more squaring, and lets m be as large as 2^-6.

The bound is the largest magnitude of a slot that the bootstrap is set up for.
"""

import functools
import math
from fractions import Fraction

import numpy as np

from ringloom.config.bootstrap_plan import DOUBLE_ANGLES, SLOT_RATIO_BITS, SPARSE_WEIGHT
from ringloom.ops.chebyshev import through_points
from ringloom.values.sparse import Floats

# t is a sum of terms that are uniform on [-1/2, 1/2]: one for each nonzero coefficient of the
# sparse secret, and one more. INTEGER_RANGE is the least K for which the chance of |I| >= K is
# below 2^-128.
INTEGER_RANGE = 16
INTEGER_VARIANCE = (SPARSE_WEIGHT + 1) / 12  # The variance of that sum, and so roughly of I.

# The straightened sine is (2 SHIFT sin a - sin 2a) / SLOPE, for angles a up to LARGEST_ANGLE,
# which is the angle of a value at the bound. SHIFT and SLOPE differ slightly from 4 and 6. That
# turns the error from a multiple of a^5 into a multiple of the Chebyshev polynomial T_5, and makes
# the largest error 16 times smaller.
LARGEST_ANGLE = 2 * math.pi / 2**SLOT_RATIO_BITS
SHIFT = 4 - 3 * LARGEST_ANGLE**2 / 4
SLOPE = 2 * SHIFT - 2 + LARGEST_ANGLE**4 / 16
# The factor by which the straightened sine multiplies very small values. It is about 1 - 1e-6.
GAIN_NEAR_ZERO = (2 * SHIFT - 2) / SLOPE
# The largest error of the straightened sine, as a fraction of the bound. The T_5 term alone gives a
# divisor of 480, and 470 leaves room for the seventh power.
STRAIGHTENED_ERROR = LARGEST_ANGLE**4 / 470


def straightened_sine(fractions: Floats) -> Floats:
    """Return the result of the coefficients-first EvalMod on real values, without noise.

    Both `fractions` and the result are in units of the bound, so the two are nearly equal on
    [-1, 1].
    """
    angles = LARGEST_ANGLE * fractions
    straightened = 2 * SHIFT * np.sin(angles) - np.sin(2 * angles)
    return np.asarray(straightened / (SLOPE * LARGEST_ANGLE))


@functools.cache
def cosine_series() -> tuple[complex, ...]:
    """Return the series in t / INTEGER_RANGE that the double angles turn into sin(2 pi t)."""
    return _through_integers(np.cos(2 * np.pi * (_integers() - 0.25) / 2**DOUBLE_ANGLES))


@functools.cache
def exponential_series() -> tuple[complex, ...]:
    """Return the series in t / INTEGER_RANGE that the squarings turn into exp(2 pi i t)."""
    return _through_integers(np.exp(2j * np.pi * _integers() / 2**DOUBLE_ANGLES))


def overflow_probability(message_ratio_bits: int) -> Fraction:
    """Return an upper limit on the chance that one coefficient's integer I has |I| >= K.

    A value at the bound has m = 2^-`message_ratio_bits`, and the limit holds for values up to
    twice the bound.
    """
    terms = SPARSE_WEIGHT + 1
    gap = Fraction(terms, 2) - INTEGER_RANGE + Fraction(2, 1 << message_ratio_bits)
    # A sum of n uniform terms is within gap < 1 of its maximum with probability gap^n / n!. The
    # same holds for its minimum.
    return 2 * gap**terms / math.factorial(terms)


def _integers() -> Floats:
    """Return the possible values of I, from 1 - K to K - 1."""
    return np.arange(1.0 - INTEGER_RANGE, INTEGER_RANGE)


def _through_integers(values: Floats) -> tuple[complex, ...]:
    """Return the Chebyshev series in t / K that takes `values` at the possible integers t."""
    return tuple(map(complex, through_points(_integers() / INTEGER_RANGE, values)))
