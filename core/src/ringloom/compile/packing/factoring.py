"""Factors sums and broadcasts out of a packed linear map, so that they take few rotations.

If a map gives the same weight to the slots c and c + 2^b of its operand, one rotation can add those
slots first, and only half of the map's entries remain. If it writes the same value to the slots r
and r + 2^b, one rotation can make the copy afterwards. A sum or a broadcast over 128 elements then
takes 7 rotations and a mask, in place of 128 diagonals.

In this module a "bit" is such a distance 2^b, between two slots whose numbers differ only in bit b.
An "entry" is a nonzero element of the map's matrix, whose rows are the result's slots and whose
columns are the operand's. The same search finds both patterns. For sums, a "line" is a row of the
matrix and a "place" is a column. For broadcasts, a line is a column and a place is a row.
"""

import numpy as np

from ringloom.ops.linear_maps.base import Entries, LinearMap
from ringloom.ops.linear_maps.folding import Restricted, RotateAndAdd
from ringloom.ops.linear_maps.packed import Placed
from ringloom.values.sparse import Floats, Indices

# A map with more entries than this is not searched, since the search lists them all.
_MOST_ENTRIES = 1 << 23


def factors_of(placed: Placed, slots: int, masked: bool) -> list[LinearMap] | None:
    """Return maps that equal `placed` when applied in order, or None if nothing factors out.

    The maps are the rotations that sum, if any, the remaining matrix, and the rotations that copy,
    if any. `masked` means that the result's padding may hold anything, so the copies may land there
    too. A map with more than `_MOST_ENTRIES` entries also gives None.
    """
    if placed.products > _MOST_ENTRIES:
        return None
    # Some bits need no factoring. If the result is shorter than a ciphertext, the diagonal method
    # already ends by summing over the distances from the result's length up to `slots`. An operand
    # that is shorter than a ciphertext repeats to fill the slots, so those copies exist already.
    # Copies are made only within one ciphertext.
    summable = [bit for bit in _bits(placed.width) if bit < placed.height or bit >= slots]
    repeatable = _bits(min(placed.height, placed.width, slots))
    rows, columns, weights = next(placed.entries())
    summable = _candidate_bits(rows, columns, weights, summable)
    repeatable = _candidate_bits(columns, rows, weights, repeatable)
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
    # The longest steps come first, since a step by whole ciphertexts needs no key switch.
    if summed:
        factors.insert(0, RotateAndAdd(placed.width, tuple(-bit for bit in reversed(summed))))
    if repeated:
        factors.append(RotateAndAdd(placed.height, tuple(repeated)))
    return factors


def _bits(period: int) -> list[int]:
    """Return the powers of two below `period`, which is itself a power of two."""
    return [1 << exponent for exponent in range(period.bit_length() - 1)]


def _candidate_bits(lines: Indices, places: Indices, weights: Floats, bits: list[int]) -> list[int]:
    """Return the `bits` at which the first entry has a partner, as a quick test of which to try.

    A partner has the same line and weight, and a place that differs only in that bit.
    """
    if not len(lines):
        return []
    partners = places[(lines == lines[0]) & (weights == weights[0])] ^ places[0]
    return [bit for bit in bits if (partners == bit).any()]


def _paired_bits(
    entries: Entries, bits: list[int], matters: np.ndarray
) -> tuple[list[int], Entries]:
    """Return the `bits` at which all entries pair up, and the entries that remain after merging.

    `entries` are arrays of lines, places and weights. Two entries pair up if they have the same
    line and weight, and their places differ only in that bit. The one with the lower place remains.

    `matters` has a flag for each place. It is false for padding that is harmless to include: the
    operand's zeros in a sum, or in a broadcast the result's slots that may hold anything. An entry
    needs no partner if the partner's place would be higher than its own, and has a false flag.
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
