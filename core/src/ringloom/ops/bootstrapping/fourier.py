"""The FFT factors of the CKKS embedding, from which SlotToCoeff and CoeffToSlot are built.

A polynomial with n slots has 2n real coefficients m_k. Pack them as the n complex numbers
w_k = m_k + i m_(k + n), in bit-reversed order. The slots are then sqrt(n) U w, for a unitary
matrix U that is the product of log2(n) levels of butterflies. A level here is a layer of the FFT,
and not a depth. Level l pairs entries that are 2^l apart, so it has only three diagonals.
SlotToCoeff applies these levels to a ciphertext's slots, and CoeffToSlot applies their inverses.
Between the two, a bootstrap treats every entry of w separately and alike, so the bit reversal never
has to be undone.

Matrices are `Diagonals`, dicts from offsets to diagonals. A diagonal holds one period of its
entries, which repeat over the slots.
"""

import functools
import itertools

import numpy as np

from ringloom.ops.diagonals import Diagonals


def levels(first: int, end: int) -> Diagonals:
    """Return the product of the butterfly levels in `range(first, end)`, the lowest applied first.

    An empty range gives the identity.
    """
    return compose(*(_butterflies(2 << level) for level in reversed(range(first, end))))


def compose(*transforms: Diagonals) -> Diagonals:
    """Return the product of the matrices, in which the last one applies first."""
    return functools.reduce(_product, transforms, {0: np.ones(1, np.complex128)})


def inverse(stage: Diagonals) -> Diagonals:
    """Return the inverse of a unitary matrix, which is its conjugate transpose."""
    return {-k: np.roll(diagonal.conj(), -k) for k, diagonal in stage.items()}


def centred(step: int, period: int) -> int:
    """Return the step in [-period / 2, period / 2) that is congruent to `step` modulo `period`."""
    return (step + period // 2) % period - period // 2


def on_period(transform: Diagonals, period: int) -> Diagonals:
    """Return a matrix that acts as `transform` does on inputs that repeat with `period`.

    Offsets that are congruent modulo `period` rotate such an input alike, so their diagonals are
    added up.
    """
    merged: Diagonals = {}
    for k, diagonal in transform.items():
        step = centred(k, period)
        merged[step] = merged.get(step, 0) + diagonal
    return merged


def _butterflies(size: int) -> Diagonals:
    """Return the level that takes the halves (u, v) of each block of `size` to (u + t v, u - t v).

    The result is also divided by sqrt(2), which makes it unitary. The twiddle factor t at position
    j is zeta^(5^j), where zeta = exp(2 pi i / (4 `size`)).
    """
    half = size // 2
    twiddles = np.exp(0.5j * np.pi / size * np.array([pow(5, j, 4 * size) for j in range(half)]))
    ones, zeros = np.ones(half), np.zeros(half)
    halves = {0: (ones, -twiddles), -half: (twiddles, zeros), half: (zeros, ones)}
    return {k: np.concatenate(pair) / np.sqrt(2) for k, pair in halves.items()}


def _product(outer: Diagonals, inner: Diagonals) -> Diagonals:
    """Return the matrix that applies `inner` and then `outer`. Their diagonals' offsets add up."""
    length = max(len(diagonal) for diagonal in (*outer.values(), *inner.values()))
    result: Diagonals = {}
    for (i, left), (j, right) in itertools.product(outer.items(), inner.items()):
        term = np.tile(left, length // len(left)) * np.tile(np.roll(right, i), length // len(right))
        result[i + j] = result.get(i + j, 0) + term
    return result
