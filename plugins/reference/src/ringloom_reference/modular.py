"""Exact products of int64 residues, for primes of up to 61 bits."""

import numpy as np
from numpy.typing import NDArray

# An int64 array, usually of residues.
Words = NDArray[np.int64]


def multiply(x: Words, y: Words, q: Words) -> Words:
    """Return x y mod q, for x and y in [0, q)."""
    high = _multiply_add(x, y >> 31, 0, q)
    return _multiply_add(high, np.full_like(q, 1 << 31), _multiply_add(x, y % (1 << 31), 0, q), q)


def _multiply_add(x: Words, small: Words, addend: Words | int, q: Words) -> Words:
    """Return (x * small + addend) mod q, for x and addend in [0, q) and `small` up to 2^31.

    The quotient is below 2^31, so doubles find it to within one. The remainder plus the addend is
    then in (-q, 3q), which int64 holds. The two products may overflow, but their difference is
    right all the same, as int64 arithmetic is exact modulo 2^64.
    """
    quotient = (x / q * small).astype(np.int64)
    remainder: Words = x * small - quotient * q
    return (remainder + addend) % q
