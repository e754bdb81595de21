"""The factors of a map that sums or repeats along an axis, in one rotation for each doubling."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from ringloom.ops.linear_maps.base import Entries, LinearMap, Reweigh


@dataclass(frozen=True, eq=False)
class RotateAndAdd(LinearMap):
    """Adds to a vector its roll by each of `steps` in turn, which are distinct powers of two.

    On ciphertexts, a roll by less than their slots wraps around within each. So packing uses only
    the sums that do not wrap, or that wrap into padding.
    """

    size: int
    steps: tuple[int, ...]

    def __post_init__(self) -> None:
        distances = set(map(abs, self.steps))
        are_powers = all(n.bit_count() == 1 and n < self.size for n in distances)
        if not are_powers or len(distances) != len(self.steps):
            raise ValueError("the steps of a sum are distinct powers of two within its vector")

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

    def _entries(self) -> Iterator[Entries]:
        rows = np.arange(self.size)
        for chosen in itertools.product(*((0, step) for step in self.steps)):
            yield rows, (rows - sum(chosen)) % self.size, np.ones(())


@dataclass(frozen=True, eq=False)
class Restricted(LinearMap):
    """The entries of `inner` whose row has none of `row_bits`, and column none of `column_bits`."""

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
        return max(
            self.inner.products >> self.row_bits.bit_count() + self.column_bits.bit_count(), 1
        )

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        ys = self.inner.times_each(_without_bits(xs, self.column_bits))
        return _without_bits(ys, self.row_bits)

    def reweighed(self, function: Reweigh) -> LinearMap:
        return replace(self, inner=self.inner.reweighed(function))

    def _entries(self) -> Iterator[Entries]:
        for rows, columns, weights in self.inner.entries():
            kept = (rows & self.row_bits | columns & self.column_bits) == 0
            yield rows[kept], columns[kept], weights[kept]


def _without_bits(xs: torch.Tensor, bits: int) -> torch.Tensor:
    return torch.where(torch.arange(xs.shape[1]) & bits == 0, xs, 0) if bits else xs
