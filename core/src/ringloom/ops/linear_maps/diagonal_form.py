"""A map between two packed vectors, as rotations and diagonals on ciphertexts of one size.

Vectors repeat over the slots, so a matrix has only as many diagonals as its shorter period. Where
that is the result's, the partial sums are then folded together by rotations.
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

MAX_PRODUCT_BITS = 28
MAX_STORED_BITS = 28  # of the entries in one map's diagonals


@dataclass(frozen=True, eq=False)
class Block:
    """What one ciphertext adds to another. `rows` are its diagonals' rows in the map's table."""

    target: int
    source: int
    steps: tuple[int, ...]
    rows: slice


class DiagonalForm:
    """The sides of the map are powers of two. Only `table` holds its entries, once it is used."""

    def __init__(self, linear_map: LinearMap, slots: int) -> None:
        self.height, self.width = min(linear_map.height, slots), min(linear_map.width, slots)
        self.length, self.span = max(self.height, self.width), min(self.height, self.width)
        self.copies = self.length // self.height  # of each partial sum, which folding adds up
        self.targets = linear_map.height // self.height
        self._sources, self._slots = linear_map.width // self.width, slots
        # Rows that share a map share its short diagonals, as no entry leaves its row.
        self.is_by_row = isinstance(linear_map, RowByRow) and 2 * linear_map.inner.width <= slots
        if isinstance(linear_map, RowByRow) and self.is_by_row:
            linear_map = linear_map.inner
            self.length, self.span = linear_map.width, 2 * linear_map.width
        self._map = linear_map
        if linear_map.products > 1 << MAX_PRODUCT_BITS:
            raise TransformError(
                f"a linear map has {linear_map.products} products, and the limit is "
                f"2^{MAX_PRODUCT_BITS}. Use a smaller layer or a smaller batch"
            )
        self._keys, self.blocks = self._find_blocks()

    @property
    def diagonal_count(self) -> int:
        return len(self._keys)

    @functools.cached_property
    def table(self) -> Floats:
        """`[diagonal, slot]`: the weight of each rotation at each slot of a partial sum."""
        if self.diagonal_count * self.length > 1 << MAX_STORED_BITS:
            raise TransformError(
                f"a linear map needs {self.diagonal_count} diagonals of {self.length} slots, and "
                f"the limit is 2^{MAX_STORED_BITS} entries in all. Use a smaller layer or a "
                "smaller batch"
            )
        table = np.zeros((self.diagonal_count, self.length))
        for keys, _, slots, weights in self._located():
            table[np.searchsorted(self._keys, keys), slots] = weights
        return table

    def diagonals(self, block: Block, least_period: int = 1) -> Floats:
        """Return the block's rows of the table, cut to their period or to `least_period`.

        A weight that takes padding to padding only multiplies a zero, so it may be anything.
        """
        rows = self.table[block.rows]
        matters = self._matters(block) if rows.shape[1] > least_period else np.True_
        while rows.shape[1] > least_period:
            (left, right), (in_left, in_right) = np.hsplit(rows, 2), np.hsplit(matters, 2)
            if ((left != right) & in_left & in_right).any():
                break
            rows, matters = np.where(in_left, left, right), in_left | in_right
        return rows

    def _matters(self, block: Block) -> np.ndarray:
        shape = len(block.steps), self.length
        if self._used is None or self.is_by_row:
            return np.broadcast_to(True, shape)
        targets, sources = self._used
        target = np.resize(targets[block.target * self.height :][: self.height], self.length)
        source = np.resize(sources[block.source * self.width :][: self.width], self.length)
        return np.stack([target | np.roll(source, step) for step in block.steps])

    @functools.cached_property
    def _used(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not isinstance(self._map, Placed):
            return None
        return self._map.target.is_used, self._map.source.is_used

    def _located(self) -> Iterator[tuple[Indices, Indices, Indices, Floats]]:
        """Yield for each entry the key of its diagonal, its step, its slot and its weight."""
        for rows, columns, weights in self._map.entries():
            pairs = rows // self._slots * self._sources + columns // self._slots
            rows, columns = rows & self._slots - 1, columns & self._slots - 1
            steps = rows - columns
            offsets = steps & self.span - 1
            slots = rows if self.copies == 1 else columns + offsets & self.width - 1
            yield pairs * self.span + offsets, steps, slots, weights

    def _find_blocks(self) -> tuple[Indices, list[Block]]:
        found: dict[int, int] = {}
        for keys, steps, _, _ in self._located():
            distinct, examples = _one_of_each(keys, steps)
            found.update(zip(distinct.tolist(), examples.tolist(), strict=True))
        keys_in_order, blocks, start = sorted(found), [], 0
        for pair, run in itertools.groupby(keys_in_order, lambda key: key // self.span):
            own = list(run)
            steps_used = self._steps([key % self.span for key in own], [found[key] for key in own])
            target, source = divmod(pair, self._sources)
            blocks.append(Block(target, source, steps_used, slice(start, start + len(own))))
            start += len(own)
        if self.is_by_row:
            blocks = [Block(at, at, b.steps, b.rows) for b in blocks for at in range(self.targets)]
        return np.array(keys_in_order, np.int64), blocks

    def _steps(self, offsets: list[int], unreduced: list[int]) -> tuple[int, ...]:
        # Steps that are all multiples of an odd number, as in a transpose, share more keys.
        has_odd_factor = self.height == self.width and math.gcd(*unreduced).bit_count() > 1
        return tuple(unreduced if self.is_by_row or has_odd_factor else offsets)


def _one_of_each(keys: Indices, values: Indices) -> tuple[Indices, Indices]:
    """Return the distinct keys, and the value of the last entry that has each."""
    if not len(keys) or keys.max() > 8 * len(keys):
        distinct, last = np.unique(keys[::-1], return_index=True)
        return distinct, values[::-1][last]
    positions = np.full(keys.max() + 1, -1)
    positions[keys] = np.arange(len(keys))
    distinct = np.flatnonzero(positions >= 0)
    return distinct, values[positions[distinct]]
