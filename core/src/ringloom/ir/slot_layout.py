"""Where the elements of an encrypted tensor lie in the slots."""

import functools
import math

import numpy as np

from ringloom.ir.type_text import MAX_ENCRYPTED_BITS
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes

MAX_PERIOD = 4 << MAX_ENCRYPTED_BITS


class Layout:
    """Element i of the flattened tensor is at `positions[i]` of a vector of `period` entries.

    The other entries are zero. A vector shorter than a ciphertext repeats over its slots, and a
    longer one is cut into a batch of ciphertexts. Positions that are given as a range take no
    memory until they are used, so a small file cannot stand for a large allocation.
    """

    def __init__(self, period: int, positions: Indices | range) -> None:
        self.period, self.size = period, len(positions)
        self._given = positions

    @classmethod
    def in_order(cls, size: int, least_period: int = 1) -> "Layout":
        return cls(max(1 << (size - 1).bit_length(), least_period), range(size))

    @classmethod
    def holding(cls, positions: Indices, least_period: int = 1) -> "Layout":
        return cls(max(1 << int(positions.max()).bit_length(), least_period), positions)

    @classmethod
    def of_message(cls, shape: Axes, slots: int) -> "Layout | None":
        """Return the layout that `encrypt_message` gives a tensor, if it takes one so wide."""
        if not shape:
            return cls.in_order(1)
        if shape[-1] > slots:
            return None
        starts = slots * np.arange(math.prod(shape[:-1]))
        return cls.holding(np.add.outer(starts, np.arange(shape[-1])).ravel(), slots)

    @functools.cached_property
    def positions(self) -> Indices:
        return np.arange(self.size) if isinstance(self._given, range) else self._given

    @functools.cached_property
    def is_in_order(self) -> bool:
        return isinstance(self._given, range) or np.array_equal(self._given, np.arange(self.size))

    @property
    def last_position(self) -> int:
        return self.size - 1 if isinstance(self._given, range) else int(self._given.max())

    def ciphertexts(self, slots: int) -> int:
        return self.last_position // slots + 1

    def spread(self, elements: Floats) -> Floats:
        """Return `[..., period]` for `[..., element]`."""
        vector = np.zeros((*elements.shape[:-1], self.period))
        vector[..., self.positions] = elements
        return vector

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layout):
            return NotImplemented
        return self.period == other.period and np.array_equal(self.positions, other.positions)

    def __hash__(self) -> int:
        return hash((self.period, self.size))

    def __repr__(self) -> str:
        return f"<Layout of {self.size} elements with period {self.period}>"
