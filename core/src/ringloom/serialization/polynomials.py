"""Writes and reads tensors of polynomials, such as ciphertexts and keys.

The residues are bit-packed by `packing`. In a public key, an evaluation key or a fresh secret-key
ciphertext, component 1 is uniformly random and was expanded from short seeds, one for each
polynomial. Storing the seeds in place of that component halves the size of the file.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ringloom.config import CkksConfig
from ringloom.errors import FormatError, RingloomError
from ringloom.serialization import packing
from ringloom.serialization.container import DeferredBlob, Reader, Writer
from ringloom.serialization.records import Record
from ringloom.serialization.views import without_repeats
from ringloom.values.sampling import SEED_BYTES, expand_seeds
from ringloom.values.types import PolyType

Seeds = tuple[bytes, ...]


def write_residues(
    writer: Writer, config: CkksConfig, poly: PolyType, data: torch.Tensor, seeds: Seeds
) -> dict[str, Any]:
    """Add the residues of `data` to the file, and return the record's fields that refer to them.

    `poly` is the tensor's type. If `seeds` still reproduce component 1, they are stored in its
    place. The caller must check that the residues are below their primes.
    """
    rows = data.numpy(force=True)
    if not _seeds_reproduce(config, poly, rows, seeds):
        return {"residues": writer.add(_deferred_packing(rows, poly))}
    return {"residues": writer.add(_deferred_packing(rows[0], poly)), "seeds": b"".join(seeds)}


def read_residues(
    reader: Reader, config: CkksConfig, poly: PolyType, entry: Record
) -> tuple[Callable[[torch.Tensor], None], Seeds]:
    """Check the sizes in an entry from `write_residues`, and return `(fill, seeds)`.

    No residue is read until `fill(data)` unpacks them into a CPU tensor of type `poly`. `seeds` is
    empty if the file stores all the residues.
    """
    seed_bytes, polynomial_count = entry.optional("seeds", bytes), math.prod(poly.axes)
    if seed_bytes is not None:
        polynomial_count //= 2
        if poly.axes[:1] != (2,) or len(seed_bytes) != SEED_BYTES * polynomial_count:
            raise FormatError(
                f"the seeds do not fit {poly.describe()}: expected two components, and "
                f"{SEED_BYTES} bytes for each polynomial of the second; found axes "
                f"{list(poly.axes)} and {len(seed_bytes)} bytes"
            )
    seeds = (
        tuple(seed_bytes[i : i + SEED_BYTES] for i in range(0, len(seed_bytes), SEED_BYTES))
        if seed_bytes
        else ()
    )
    read = reader.take(
        entry.get("residues", str), packing.packed_bytes(polynomial_count * config.N, poly.primes)
    )

    def fill(data: torch.Tensor) -> None:
        rows = data.numpy()
        packing.unpack(read(), poly.primes, rows[0] if seeds else rows)
        for index, polynomial in _expand_component(config, poly, seeds):
            rows[1][index] = polynomial

    return fill, seeds


def row_maxima(data: torch.Tensor) -> list[int]:
    """Return the largest residue in each limb of `data`, which has shape `[*axes, limb, N]`.

    Residues are read as unsigned, so that a negative one fails `check_range` too.
    """
    rows = (data if all(data.stride()) else without_repeats(data)).numpy(force=True)
    maxima = rows.view(f"u{rows.itemsize}").max(axis=(*range(rows.ndim - 2), rows.ndim - 1))
    found: list[int] = maxima.tolist()
    # If the limb axis is broadcast, its single maximum applies to every limb.
    return found if len(found) == data.shape[-2] else found * data.shape[-2]


def check_range(maxima: list[int], poly: PolyType, name: str, error: type[RingloomError]) -> None:
    """Raise `error`, about the tensor `name`, unless each limb's maximum is below its prime."""
    for row, (value, prime) in enumerate(zip(maxima, poly.primes, strict=True)):
        if value >= prime:
            raise error(f"{name}: row {row} has residues out of range for its prime {prime}")


def _deferred_packing(rows: NDArray[Any], poly: PolyType) -> DeferredBlob:
    size = packing.packed_bytes(rows.size // len(poly.primes), poly.primes)
    return DeferredBlob(size, lambda: packing.pack(rows, poly.primes))


def _seeds_reproduce(config: CkksConfig, poly: PolyType, rows: NDArray[Any], seeds: Seeds) -> bool:
    """Return whether expanding `seeds` still gives component 1, which a caller may have changed."""
    if poly.axes[:1] != (2,) or len(seeds) != math.prod(poly.axes[1:]):
        return False
    return all(
        np.array_equal(rows[1][index], x) for index, x in _expand_component(config, poly, seeds)
    )


def _expand_component(
    config: CkksConfig, poly: PolyType, seeds: Seeds
) -> Iterator[tuple[tuple[int, ...], NDArray[Any]]]:
    """Yield the index of each seed's polynomial within component 1, and that polynomial."""
    for index, seed in zip(itertools.product(*map(range, poly.axes[1:])), seeds, strict=False):
        yield index, expand_seeds(config, [seed], poly.primes).numpy()[0]
