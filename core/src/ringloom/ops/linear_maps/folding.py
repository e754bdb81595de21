"""The two maps into which the compiler factors a sum or a broadcast along an axis.

A sum over 2^k slots has 2^k diagonals, but k rounds of rotating and adding compute it too, and the
same holds for a broadcast. `RotateAndAdd` is those rounds, and `Restricted` is the original map
without the entries that the rounds make unnecessary. `compile/packing/factoring.py` finds such
factorizations.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from ringloom.ops.linear_maps.base import Entries, EntryFunction, LinearMap


@dataclass(frozen=True, eq=False)
class RotateAndAdd(LinearMap):
    """The map that does `x = x + roll(x, step)` for each of `steps`, on `size` elements.

    The steps' magnitudes are distinct powers of two.

    If the vector spans several ciphertexts, a roll by less than the slot count wraps around within
    each ciphertext, unlike the roll here. The compiler therefore uses only the sums that do not
    wrap, or that wrap into padding, the slots that hold no element.
    """

    size: int
    steps: tuple[int, ...]

    def __post_init__(self) -> None:
        distances = set(map(abs, self.steps))
        are_powers = all(n.bit_count() == 1 and n < self.size for n in distances)
        if not are_powers or len(distances) != len(self.steps):
            raise ValueError(
                "the steps' magnitudes must be distinct powers of two below the vector's length "
                f"{self.size}, found {list(self.steps)}"
            )

    @property
    def height(self) -> int:
        return self.size

    @property
    def width(self) -> int:
        return self.size

    @property
    def products(self) -> int:
        return self.size * len(self.steps)

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        for step in self.steps:
            xs = xs + xs.roll(step, 1)
        return xs

    def raw_entries(self) -> Iterator[Entries]:
        rows = np.arange(self.size)
        for chosen in itertools.product(*((0, step) for step in self.steps)):
            yield rows, (rows - sum(chosen)) % self.size, np.ones(())


@dataclass(frozen=True, eq=False)
class Restricted(LinearMap):
    """The map `inner` with some of its rows and columns set to zero.

    `row_bits` and `column_bits` are bit masks. An entry is kept if its row index has no bit of
    `row_bits` set, and its column index has no bit of `column_bits` set.
    """

    inner: LinearMap
    row_bits: int
    column_bits: int

    @property
    def height(self) -> int:
        return self.inner.height

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def products(self) -> int:
        halvings = self.row_bits.bit_count() + self.column_bits.bit_count()
        return max(self.inner.products >> halvings, 1)

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        ys = self.inner.times_each(_without_bits(xs, self.column_bits))
        return _without_bits(ys, self.row_bits)

    def map_entries(self, function: EntryFunction) -> LinearMap:
        return replace(self, inner=self.inner.map_entries(function))

    def raw_entries(self) -> Iterator[Entries]:
        for rows, columns, weights in self.inner.entries():
            kept = ((rows & self.row_bits) | (columns & self.column_bits)) == 0
            yield rows[kept], columns[kept], weights[kept]


def _without_bits(xs: torch.Tensor, bits: int) -> torch.Tensor:
    """Return `xs` with zeros in the columns whose index has any of `bits` set."""
    return torch.where(torch.arange(xs.shape[1]) & bits == 0, xs, 0) if bits else xs
