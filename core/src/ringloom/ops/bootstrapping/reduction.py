"""The mathematics of the modular reduction, which takes t = I + m to m for a small integer I.

Both orders start from a series that is exact at each possible integer, where all inputs cluster.
"""

import functools
import math
from fractions import Fraction

import numpy as np

from ringloom.config.bootstrap_plan import DOUBLE_ANGLES, SLOT_RATIO_BITS, SPARSE_WEIGHT
from ringloom.ops.chebyshev import through_points
from ringloom.values.sparse import Floats

# An integer is the sum of one uniform term for each nonzero entry of the sparse secret, and one
# more. This is the least range that it leaves with probability below 2^-128.
INTEGER_RANGE = 16
INTEGER_VARIANCE = (SPARSE_WEIGHT + 1) / 12

# With z = exp(i a), the imaginary part of -(z - 4)^2 is 8 sin a - sin 2a = 6 a - a^5 / 5 + ...
# Moving the 4 and the 6 a little turns that fifth power into a Chebyshev polynomial over the angles
# in use, which is 16 times smaller.
LARGEST_ANGLE = 2 * math.pi / 2**SLOT_RATIO_BITS
SHIFT = 4 - 3 * LARGEST_ANGLE**2 / 4
SLOPE = 2 * SHIFT - 2 + LARGEST_ANGLE**4 / 16
GAIN_NEAR_ZERO = (2 * SHIFT - 2) / SLOPE  # about 1 - 1e-6
STRAIGHTENED_ERROR = LARGEST_ANGLE**4 / 470  # over the bound: 1/480, and the seventh power's share


def straightened_sine(fractions: Floats) -> Floats:
    """Return what the reduction makes of values, which are given as fractions of the bound."""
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
    """Return the chance that one integer leaves its range, for values up to twice their bound."""
    terms = SPARSE_WEIGHT + 1
    gap = Fraction(terms, 2) - INTEGER_RANGE + Fraction(2, 1 << message_ratio_bits)
    return 2 * gap**terms / math.factorial(terms)  # the tails of a sum of uniforms, as gap < 1


def _integers() -> Floats:
    return np.arange(1.0 - INTEGER_RANGE, INTEGER_RANGE)


def _through_integers(values: Floats) -> tuple[complex, ...]:
    return tuple(map(complex, through_points(_integers() / INTEGER_RANGE, values)))
