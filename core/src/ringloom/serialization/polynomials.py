"""The stored form of a polynomial tensor: packed residues, less a half that seeds reproduce."""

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
    """Return the entry's fields. The caller checks the residues' range."""
    rows = data.numpy(force=True)
    if not _reproduces(config, poly, rows, seeds):
        return {"residues": writer.add(_packed(rows, poly))}
    return {"residues": writer.add(_packed(rows[0], poly)), "seeds": b"".join(seeds)}


def read_residues(
    reader: Reader, config: CkksConfig, poly: PolyType, entry: Record
) -> tuple[Callable[[torch.Tensor], None], Seeds]:
    """Check the entry's sizes, and return a function that fills a CPU tensor, and the seeds."""
    joined, stored = entry.optional("seeds", bytes), math.prod(poly.axes)
    if joined is not None:
        stored //= 2
        if poly.axes[:1] != (2,) or len(joined) != SEED_BYTES * stored:
            raise FormatError(f"the seeds do not fit {poly.describe()}")
    seeds = (
        tuple(joined[i : i + SEED_BYTES] for i in range(0, len(joined), SEED_BYTES))
        if joined
        else ()
    )
    read = reader.take(
        entry.get("residues", str), packing.packed_bytes(stored * config.N, poly.primes)
    )

    def fill(data: torch.Tensor) -> None:
        rows = data.numpy()
        packing.unpack(read(), poly.primes, rows[0] if seeds else rows)
        for index, polynomial in _expanded(config, poly, seeds):
            rows[1][index] = polynomial

    return fill, seeds


def row_maxima(data: torch.Tensor) -> list[int]:
    """Return each row's largest word, unsigned, so that a negative one is too large as well."""
    rows = (data if all(data.stride()) else without_repeats(data)).numpy(force=True)
    maxima = rows.view(f"u{rows.itemsize}").max(axis=(*range(rows.ndim - 2), rows.ndim - 1))
    found: list[int] = maxima.tolist()
    return found if len(found) == data.shape[-2] else found * data.shape[-2]


def check_range(maxima: list[int], poly: PolyType, name: str, error: type[RingloomError]) -> None:
    for row, (value, prime) in enumerate(zip(maxima, poly.primes, strict=True)):
        if value >= prime:
            raise error(f"{name}: row {row} has residues out of range for its prime {prime}")


def _packed(rows: NDArray[Any], poly: PolyType) -> DeferredBlob:
    size = packing.packed_bytes(rows.size // len(poly.primes), poly.primes)
    return DeferredBlob(size, lambda: packing.pack(rows, poly.primes))


def _reproduces(config: CkksConfig, poly: PolyType, rows: NDArray[Any], seeds: Seeds) -> bool:
    if poly.axes[:1] != (2,) or len(seeds) != math.prod(poly.axes[1:]):
        return False
    return all(np.array_equal(rows[1][index], x) for index, x in _expanded(config, poly, seeds))


def _expanded(
    config: CkksConfig, poly: PolyType, seeds: Seeds
) -> Iterator[tuple[tuple[int, ...], NDArray[Any]]]:
    """Yield the index of each seed's polynomial within component 1, and that polynomial."""
    for index, seed in zip(itertools.product(*map(range, poly.axes[1:])), seeds, strict=False):
        yield index, expand_seeds(config, [seed], poly.primes).numpy()[0]
