"""A linear map between packed vectors, as rotations and diagonals on ciphertexts.

A packed vector holds a tensor's elements, and zeros, called padding, in its other entries. Its
length is a power of two. A vector that is longer than the slots is cut into several ciphertexts,
and the matrix into blocks, one for each pair of an input and a result ciphertext. A shorter vector
repeats over the slots. Each block is applied by the diagonal method:

```text
y = sum over k of diagonal[k] * roll(x, k)
```

Because the vectors repeat, a block of h rows and w columns needs at most min(h, w) diagonals, each
of period max(h, w). The entry in row r and column c belongs to the diagonal
k = (r - c) mod min(h, w).

- If h >= w, the entry is at slot r of its diagonal, and y is the result.
- If h < w, the entry is at slot (c + k) mod w, which is congruent to r modulo h. y then holds w / h
  partial sums of each result, h slots apart. The caller folds them together, by rotating and
  adding. This is known as the hybrid diagonal method.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ringloom.errors import TransformError
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.packed import Placed, RowByRow
from ringloom.values.sparse import Floats, Indices

MAX_PRODUCT_BITS = 28  # The `LinearMap.products` of one map may be up to 2^28.
MAX_STORED_BITS = 28  # The diagonals of one map may have up to 2^28 entries in all.


@dataclass(frozen=True, eq=False)
class Block:
    """The part of a map that takes input ciphertext `source` to result ciphertext `target`.

    `steps` has the rotation of each of its nonzero diagonals, and `rows` selects those diagonals in
    `DiagonalForm.table`.
    """

    target: int
    source: int
    steps: tuple[int, ...]
    rows: slice


class DiagonalForm:
    """The nonzero diagonals of a packed map, for ciphertexts that have `slots` slots.

    Making one only finds which diagonals exist. Their weights are gathered when `table` is first
    used. The attributes are:

    - `height`, `width`: the size of one block.
    - `length`: the number of slots after which every diagonal repeats.
    - `span`: a diagonal's offset is its step modulo `span`. Steps with one offset are one diagonal.
    - `copies`: the number of partial sums that the caller must add up for each result element.
    - `targets`: the number of ciphertexts in the result.
    - `blocks`: the blocks that have any nonzero entry.
    - `is_by_row`: whether the map is a `RowByRow` whose rows, the runs of slots that it maps
      separately, are at most half a ciphertext long. The diagonals then have the length of one such
      row, and all ciphertexts share them.
    """

    def __init__(self, linear_map: LinearMap, slots: int) -> None:
        self.height, self.width = min(linear_map.height, slots), min(linear_map.width, slots)
        self.length, self.span = max(self.height, self.width), min(self.height, self.width)
        self.copies = self.length // self.height
        self.targets = linear_map.height // self.height
        self._sources, self._slots = linear_map.width // self.width, slots
        self.is_by_row = isinstance(linear_map, RowByRow) and 2 * linear_map.inner.width <= slots
        if isinstance(linear_map, RowByRow) and self.is_by_row:
            # No entry leaves its row, so one row's diagonals serve all. A rotation does not wrap
            # within a row, so the span is doubled to keep the steps k and k - width apart.
            linear_map = linear_map.inner
            self.length, self.span = linear_map.width, 2 * linear_map.width
        self._map = linear_map
        if linear_map.products > 1 << MAX_PRODUCT_BITS:
            raise TransformError(
                f"a linear map has {linear_map.products} products, and the limit is "
                f"2^{MAX_PRODUCT_BITS}. Use a smaller layer or a smaller batch"
            )
        self._diagonal_ids, self.blocks = self._find_blocks()

    @property
    def diagonal_count(self) -> int:
        """The number of nonzero diagonals in `table`."""
        return len(self._diagonal_ids)

    @functools.cached_property
    def table(self) -> Floats:
        """The weights of all the blocks' diagonals, as an array `[diagonal, length]`."""
        if self.diagonal_count * self.length > 1 << MAX_STORED_BITS:
            raise TransformError(
                f"a linear map needs {self.diagonal_count} diagonals of {self.length} slots, and "
                f"the limit is 2^{MAX_STORED_BITS} entries in all. Use a smaller layer or a "
                "smaller batch"
            )
        table = np.zeros((self.diagonal_count, self.length))
        for ids, _, slots, weights in self._locate_entries():
            table[np.searchsorted(self._diagonal_ids, ids), slots] = weights
        return table

    def diagonals(self, block: Block, least_period: int = 1) -> Floats:
        """Return the block's diagonals, cut to their shortest period but not below `least_period`.

        A weight that takes a padding slot to a padding slot only ever multiplies a zero. Such
        weights are chosen freely, so as to make the period shorter.
        """
        rows = self.table[block.rows]
        matters = self._weights_that_matter(block) if rows.shape[1] > least_period else np.True_
        while rows.shape[1] > least_period:
            left, right = np.hsplit(rows, 2)
            left_matters, right_matters = np.hsplit(matters, 2)
            if ((left != right) & left_matters & right_matters).any():
                break
            rows = np.where(left_matters, left, right)
            matters = left_matters | right_matters
        return rows

    def _weights_that_matter(self, block: Block) -> np.ndarray:
        """Return a mask of the block's weights whose input or result slot may hold an element.

        It is all True if the padding is unknown, or if `is_by_row`.
        """
        shape = len(block.steps), self.length
        if self._element_masks is None or self.is_by_row:
            return np.broadcast_to(True, shape)
        targets, sources = self._element_masks
        target = np.resize(targets[block.target * self.height :][: self.height], self.length)
        source = np.resize(sources[block.source * self.width :][: self.width], self.length)
        return np.stack([target | np.roll(source, step) for step in block.steps])

    @functools.cached_property
    def _element_masks(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The masks of the slots that hold elements in the result and in the input.

        Only a `Placed` map knows them. For any other map this is None.
        """
        if not isinstance(self._map, Placed):
            return None
        return self._map.target.is_used, self._map.source.is_used

    def _locate_entries(self) -> Iterator[tuple[Indices, Indices, Indices, Floats]]:
        """Yield the entries in chunks, as arrays of their diagonal ids, steps, slots and weights.

        A diagonal's id is `(target * sources + source) * span + offset`, so sorting the ids groups
        them by block. An entry's step is its row minus its column within the block, and its offset
        is that step modulo the span.
        """
        for rows, columns, weights in self._map.entries():
            block_numbers = rows // self._slots * self._sources + columns // self._slots
            # All these moduli are powers of two, so a mask takes the remainder.
            rows, columns = rows & (self._slots - 1), columns & (self._slots - 1)
            steps = rows - columns
            offsets = steps & (self.span - 1)
            slots = rows if self.copies == 1 else (columns + offsets) & (self.width - 1)
            yield block_numbers * self.span + offsets, steps, slots, weights

    def _find_blocks(self) -> tuple[Indices, list[Block]]:
        """Return the sorted ids of the nonzero diagonals, and the blocks that they make up."""
        step_of: dict[int, int] = {}  # The step of one entry of each diagonal, by its id.
        for ids, steps, _, _ in self._locate_entries():
            distinct, examples = _last_value_by_key(ids, steps)
            step_of.update(zip(distinct.tolist(), examples.tolist(), strict=True))
        sorted_ids = sorted(step_of)
        blocks, start = [], 0
        for block_number, group in itertools.groupby(sorted_ids, lambda i: i // self.span):
            own_ids = list(group)
            offsets = [i % self.span for i in own_ids]
            rotations = self._choose_steps(offsets, [step_of[i] for i in own_ids])
            target, source = divmod(block_number, self._sources)
            blocks.append(Block(target, source, rotations, slice(start, start + len(own_ids))))
            start += len(own_ids)
        if self.is_by_row:
            blocks = [Block(at, at, b.steps, b.rows) for b in blocks for at in range(self.targets)]
        return np.array(sorted_ids, np.int64), blocks

    def _choose_steps(self, offsets: list[int], unreduced: list[int]) -> tuple[int, ...]:
        """Return a block's rotations: its `offsets` modulo the span, or its `unreduced` steps.

        A row-by-row map needs the unreduced steps. A square block uses them if they share an odd
        factor above 1, as the steps of a transpose do. Such steps are evenly spaced and so can
        share rotation keys, but their offsets are not evenly spaced.
        """
        has_odd_factor = self.height == self.width and math.gcd(*unreduced).bit_count() > 1
        return tuple(unreduced if self.is_by_row or has_odd_factor else offsets)


def _last_value_by_key(keys: Indices, values: Indices) -> tuple[Indices, Indices]:
    """Return the distinct keys, and the value of the last entry that has each."""
    # Sorting suits keys that are far apart. For dense keys, a table indexed by key is faster.
    if not len(keys) or keys.max() > 8 * len(keys):
        distinct, last = np.unique(keys[::-1], return_index=True)
        return distinct, values[::-1][last]
    positions = np.full(keys.max() + 1, -1)
    positions[keys] = np.arange(len(keys))
    distinct = np.flatnonzero(positions >= 0)
    return distinct, values[positions[distinct]]
