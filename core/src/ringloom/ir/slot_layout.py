"""`Layout`, which says in which slots the elements of an encrypted tensor lie."""

import functools
import math

import numpy as np

from ringloom.ir.type_text import MAX_ENCRYPTED_BITS
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes

# A packed vector may be up to 4 times as long as the largest encrypted tensor.
MAX_PERIOD = 4 << MAX_ENCRYPTED_BITS


class Layout:
    """The placement of a tensor's elements in a packed vector of `period` entries, a power of two.

    Element i of the flattened tensor is at index `positions[i]`, and all other entries are zero.
    `size` is the number of elements. A packed vector that is shorter than a ciphertext repeats over
    its slots, and a longer one is cut into a batch of ciphertexts. For example,
    `Layout(4, range(3))` puts the tensor `[a, b, c]` into 8 slots as `a b c 0 a b c 0`.

    `positions` may be given as `range(size)`, and the array is then made only when it is needed.
    So loading a small file that declares a large tensor does not cause a large allocation.
    """

    def __init__(self, period: int, positions: Indices | range) -> None:
        self.period, self.size = period, len(positions)
        self._given = positions

    @classmethod
    def in_order(cls, size: int, least_period: int = 1) -> "Layout":
        """Return the row-major layout, with the shortest period that holds `size` elements.

        The period is raised to `least_period`, which must be a power of two, if that is longer.
        """
        return cls(max(1 << (size - 1).bit_length(), least_period), range(size))

    @classmethod
    def holding(cls, positions: Indices, least_period: int = 1) -> "Layout":
        """Return the layout of `positions`, with a period that is chosen as in `in_order`."""
        return cls(max(1 << int(positions.max()).bit_length(), least_period), positions)

    @classmethod
    def of_message(cls, shape: Axes, slots: int) -> "Layout | None":
        """Return the layout that `Engine.encrypt_message` gives a tensor of `shape`.

        Each vector along the last axis starts a new ciphertext. The result is None if that axis is
        longer than `slots`.
        """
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
        """Whether element i is at index i, for every i."""
        return isinstance(self._given, range) or np.array_equal(self._given, np.arange(self.size))

    @property
    def last_position(self) -> int:
        return self.size - 1 if isinstance(self._given, range) else int(self._given.max())

    def ciphertexts(self, slots: int) -> int:
        """Return how many ciphertexts of `slots` slots it takes to hold all the elements."""
        return self.last_position // slots + 1

    def spread(self, elements: Floats) -> Floats:
        """Pack flattened tensors, `[..., size]`, into zero-padded vectors, `[..., period]`."""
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
