"""Finds the sums and the repetitions in a packed map.

If a map gives the same weight to the slots c and c + 2^b of its operand, one rotation can add those
first, and half of its entries remain. If it writes the same to the slots r and r + 2^b, one
rotation can copy them afterwards. A sum or a broadcast over 128 elements so takes 7 rotations and a
mask, in place of 128 diagonals.
"""

import numpy as np

from ringloom.ops.linear_maps.base import Entries, LinearMap
from ringloom.ops.linear_maps.folding import Restricted, RotateAndAdd
from ringloom.ops.linear_maps.packed import Placed
from ringloom.values.sparse import Floats, Indices

_MOST_ENTRIES = 1 << 23


def factors_of(placed: Placed, slots: int, masked: bool) -> list[LinearMap] | None:
    """Return maps that do the same in turn, or None if it has no sum and no repetition.

    With `masked`, a repetition may also fill the result's padding.
    """
    if placed.products > _MOST_ENTRIES:
        return None
    # A short result sums the high bits anyway, and a short operand repeats over them.
    summable = [bit for bit in _bits(placed.width) if bit < placed.height or bit >= slots]
    repeatable = _bits(min(placed.height, placed.width, slots))
    rows, columns, weights = next(placed.entries())
    summable = _likely_bits(rows, columns, weights, summable)
    repeatable = _likely_bits(columns, rows, weights, repeatable)
    if not summable and not repeatable:
        return None
    rows, columns, weights = map(np.concatenate, zip(*placed.entries(), strict=True))
    summed, (rows, columns, weights) = _paired_bits(
        (rows, columns, weights), summable, placed.source.is_used
    )
    needs_zero = placed.target.is_used if masked else np.ones(placed.height, bool)
    repeated, _ = _paired_bits((columns, rows, weights), repeatable, needs_zero)
    if not summed and not repeated:
        return None
    factors: list[LinearMap] = [Restricted(placed, sum(repeated), sum(summed))]
    if summed:  # The high bits come first, as they only add whole ciphertexts.
        factors.insert(0, RotateAndAdd(placed.width, tuple(-bit for bit in reversed(summed))))
    if repeated:
        factors.append(RotateAndAdd(placed.height, tuple(repeated)))
    return factors


def _bits(period: int) -> list[int]:
    return [1 << place for place in range(period.bit_length() - 1)]


def _likely_bits(lines: Indices, places: Indices, weights: Floats, bits: list[int]) -> list[int]:
    """Return the bits for which the first entry has a partner on its own line."""
    if not len(lines):
        return []
    partners = places[(lines == lines[0]) & (weights == weights[0])] ^ places[0]
    return [bit for bit in bits if (partners == bit).any()]


def _paired_bits(
    entries: Entries, bits: list[int], matters: np.ndarray
) -> tuple[list[int], Entries]:
    """Return the bits by which all entries of a line pair up, and the first entry of each group.

    The entries are lines, places and weights. One needs no partner at a place that does not matter.
    """
    lines, places, weights = entries
    order = np.argsort(lines * len(matters) + places, kind="stable")
    lines, places, weights = lines[order], places[order], weights[order]
    found = []
    for bit in bits:
        is_first = places & bit == 0
        has_partner = is_first & matters[places | bit]
        is_paired = (
            np.array_equal(lines[has_partner], lines[~is_first])
            and np.array_equal(places[has_partner] | bit, places[~is_first])
            and np.array_equal(weights[has_partner], weights[~is_first])
        )
        if is_paired:
            found.append(bit)
            lines, places, weights = lines[is_first], places[is_first], weights[is_first]
            matters = matters | matters[np.arange(len(matters)) ^ bit]
    return found, (lines, places, weights)
