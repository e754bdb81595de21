"""Bit-packs residues, so that each takes only as many bits as its prime has.

Packing one residue after another would need shifts across byte boundaries, which NumPy does slowly.
Each residue is instead cut into fields, and the same field of all the residues of a prime is stored
together as one array, called a plane. From the low end there is a field of 32, of 16 and of 8 bits
wherever that many bits remain, and then a field for each remaining bit.

For example, a 50-bit prime has a plane of 32 bits, a plane of 16 bits and two planes of one bit.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringloom.serialization.sources import Blob
from ringloom.values.types import Primes

_BIT_VALUES = np.array([[1 << bit] for bit in range(8)], np.uint8)


def packed_bytes(count: int, primes: Primes) -> int:
    """Return the size of `pack`'s blob for `count` residues per prime. 8 must divide `count`."""
    return count // 8 * sum(prime.bit_length() for prime in primes)


def pack(rows: NDArray[Any], primes: Primes) -> Blob:
    """Return residues of shape `[*axes, limb, N]` as a blob, with the planes prime by prime."""
    count = rows.size // len(primes)
    blob = np.empty(packed_bytes(count, primes), np.uint8)
    for limb, (wide_planes, top_shift, bit_planes) in enumerate(_planes(blob, count, primes)):
        residues = rows[..., limb, :]
        for shift, plane in wide_planes:
            plane.reshape(residues.shape)[:] = residues >> shift if shift else residues
        if len(bit_planes):
            top = (residues >> top_shift).astype(np.uint8).ravel()
            bit_planes[:] = np.packbits(
                top & _BIT_VALUES[: len(bit_planes)], axis=1, bitorder="little"
            )
    return blob


def unpack(blob: Blob, primes: Primes, rows: NDArray[Any]) -> None:
    """Unpack a blob from `pack` into `rows`, which has shape `[*axes, limb, N]`.

    The caller must check that each residue is below its prime.
    """
    count = rows.size // len(primes)
    for limb, (wide_planes, top_shift, bit_planes) in enumerate(_planes(blob, count, primes)):
        residues = rows[..., limb, :]
        bits = np.unpackbits(bit_planes, axis=1, bitorder="little")
        bits *= _BIT_VALUES[: len(bit_planes)]
        top = np.bitwise_or.reduce(bits).reshape(residues.shape)
        np.left_shift(top, top_shift, out=residues, dtype=rows.dtype)
        for shift, plane in wide_planes:
            part = plane.reshape(residues.shape)
            residues |= np.left_shift(part, shift, dtype=rows.dtype) if shift else part


def _planes(
    blob: Blob, count: int, primes: Primes
) -> Iterator[tuple[list[tuple[int, Any]], int, Blob]]:
    """Yield, for each prime, the views of `blob` that hold the planes of its `count` residues.

    Each item is `(wide_planes, top_shift, bit_planes)`. `wide_planes` lists the planes of 32, 16
    and 8 bits, each as a pair of its lowest bit's position and its array. `bit_planes` has shape
    `[bit, count / 8]` and holds the one-bit planes, which start at bit `top_shift`. There are at
    most 7 one-bit planes, so the callers handle them together as one byte per residue.
    """
    start = 0
    for prime in primes:
        whole_bytes, extra_bits = divmod(prime.bit_length(), 8)
        shift, wide_planes = 0, []
        for size in (4, 2, 1):
            if whole_bytes & size:
                wide_planes.append((shift, blob[start : start + count * size].view(f"<u{size}")))
                start += count * size
                shift += 8 * size
        end = start + count // 8 * extra_bits
        yield wide_planes, shift, blob[start:end].reshape(extra_bits, count // 8)
        start = end
