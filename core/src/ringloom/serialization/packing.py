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


def packed_bytes(count: int, primes: Primes) -> int:
    """Return the size of `count` residues for each prime."""
    return count // 8 * sum(prime.bit_length() for prime in primes)


def pack(rows: NDArray[Any], primes: Primes) -> Blob:
    """Pack `[*axes, limb, N]`, one prime after another."""
    count = rows.size // len(primes)
    blob = np.empty(packed_bytes(count, primes), np.uint8)
    for limb, planes in enumerate(_planes(blob, count, primes)):
        for shift, width, plane in planes:
            bits = rows[..., limb, :] >> shift if shift else rows[..., limb, :]
            if width == 1:
                plane[:] = np.packbits(bits.astype(np.uint8) & 1, bitorder="little")
            else:
                plane.reshape(bits.shape)[:] = bits
    return blob


def unpack(blob: Blob, primes: Primes, rows: NDArray[Any]) -> None:
    """Fill `rows`. A residue may still be too large for its prime."""
    count, shape = rows.size // len(primes), rows[..., 0, :].shape
    for limb, planes in enumerate(_planes(blob, count, primes)):
        residues = np.zeros(count, rows.dtype)
        for shift, width, plane in planes:
            bits = np.unpackbits(plane, bitorder="little") if width == 1 else plane
            residues |= np.left_shift(bits, shift, dtype=rows.dtype)
        rows[..., limb, :] = residues.reshape(shape)


def _planes(blob: Blob, count: int, primes: Primes) -> Iterator[list[tuple[int, int, Any]]]:
    start = 0
    for prime in primes:
        whole, single = divmod(prime.bit_length(), 8)
        shift, planes = 0, []
        for width in [8 * size for size in (4, 2, 1) if whole & size] + [1] * single:
            plane = blob[start : (start := start + count // 8 * width)]
            planes.append((shift, width, plane.view(f"<u{max(width // 8, 1)}")))
            shift += width
        yield planes
