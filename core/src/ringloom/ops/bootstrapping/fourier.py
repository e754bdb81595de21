"""The canonical embedding of n slots as a product of sparse unitary matrices, given by diagonals.

Its log2(n) levels of butterflies take coefficients w_k = m_k + i m_(k + n), in bit-reversed order,
to slots over sqrt(n). A bootstrap applies the embedding and its inverse with only slot-wise steps
between them, so the order is never undone.
"""

import functools
import itertools

import numpy as np

from ringloom.ops.diagonals import Diagonals


def levels(first: int, end: int) -> Diagonals:
    """Return the product of the levels from `first` up to `end`, or the identity if none."""
    return compose(*(_butterflies(2 << level) for level in reversed(range(first, end))))


def compose(*transforms: Diagonals) -> Diagonals:
    """Return the product, in which the last transform applies first."""
    return functools.reduce(_product, transforms, {0: np.ones(1, np.complex128)})


def inverse(stage: Diagonals) -> Diagonals:
    return {-k: np.roll(diagonal.conj(), -k) for k, diagonal in stage.items()}


def centred(step: int, period: int) -> int:
    """Return the equal rotation in [-period / 2, period / 2)."""
    return (step + period // 2) % period - period // 2


def on_period(transform: Diagonals, period: int) -> Diagonals:
    """Merge the diagonals that are the same rotation of an input with this period."""
    merged: Diagonals = {}
    for k, diagonal in transform.items():
        step = centred(k, period)
        merged[step] = merged.get(step, 0) + diagonal
    return merged


def _butterflies(size: int) -> Diagonals:
    half = size // 2
    twiddles = np.exp(0.5j * np.pi / size * np.array([pow(5, j, 4 * size) for j in range(half)]))
    ones, zeros = np.ones(half), np.zeros(half)
    halves = {0: (ones, -twiddles), -half: (twiddles, zeros), half: (zeros, ones)}
    return {k: np.concatenate(pair) / np.sqrt(2) for k, pair in halves.items()}


def _product(outer: Diagonals, inner: Diagonals) -> Diagonals:
    length = max(len(diagonal) for diagonal in (*outer.values(), *inner.values()))
    result: Diagonals = {}
    for (i, left), (j, right) in itertools.product(outer.items(), inner.items()):
        term = np.tile(left, length // len(left)) * np.tile(np.roll(right, i), length // len(right))
        result[i + j] = result.get(i + j, 0) + term
    return result
