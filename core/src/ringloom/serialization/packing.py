"""Residues in as many bits as their prime has.

The bits are cut into planes that NumPy handles whole: from the low end, one of 32, of 16 and of 8
bits wherever that many are left, and then single bits.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringloom.serialization.sources import Blob
from ringloom.values.types import Primes

_BIT_VALUES = np.array([[1 << bit] for bit in range(8)], np.uint8)


def packed_bytes(count: int, primes: Primes) -> int:
    """Return the size of `count` residues for each prime."""
    return count // 8 * sum(prime.bit_length() for prime in primes)


def pack(rows: NDArray[Any], primes: Primes) -> Blob:
    """Pack `[*axes, limb, N]`, one prime after another."""
    count = rows.size // len(primes)
    blob = np.empty(packed_bytes(count, primes), np.uint8)
    for limb, (wide, top_shift, single) in enumerate(_planes(blob, count, primes)):
        residues = rows[..., limb, :]
        for shift, plane in wide:
            plane.reshape(residues.shape)[:] = residues >> shift if shift else residues
        if len(single):
            top = (residues >> top_shift).astype(np.uint8).ravel()
            single[:] = np.packbits(top & _BIT_VALUES[: len(single)], axis=1, bitorder="little")
    return blob


def unpack(blob: Blob, primes: Primes, rows: NDArray[Any]) -> None:
    """Fill `rows`. A residue may still be too large for its prime."""
    count = rows.size // len(primes)
    for limb, (wide, top_shift, single) in enumerate(_planes(blob, count, primes)):
        residues = rows[..., limb, :]
        bits = np.unpackbits(single, axis=1, bitorder="little")
        bits *= _BIT_VALUES[: len(single)]
        top = np.bitwise_or.reduce(bits).reshape(residues.shape)
        np.left_shift(top, top_shift, out=residues, dtype=rows.dtype)
        for shift, plane in wide:
            part = plane.reshape(residues.shape)
            residues |= np.left_shift(part, shift, dtype=rows.dtype) if shift else part


def _planes(
    blob: Blob, count: int, primes: Primes
) -> Iterator[tuple[list[tuple[int, Any]], int, Blob]]:
    """Yield each prime's wide planes with their shifts, and its single bits with their first shift.

    The single bits are `[bit, count / 8]`. Together they fit a byte, and are handled as one.
    """
    start = 0
    for prime in primes:
        whole, single = divmod(prime.bit_length(), 8)
        shift, wide = 0, []
        for size in (4, 2, 1):
            if whole & size:
                wide.append((shift, blob[start : start + count * size].view(f"<u{size}")))
                start += count * size
                shift += 8 * size
        end = start + count // 8 * single
        yield wide, shift, blob[start:end].reshape(single, count // 8)
        start = end
