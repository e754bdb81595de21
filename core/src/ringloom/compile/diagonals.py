"""A matrix between two packed vectors, as rotations and diagonals.

Vectors repeat over the slots, so a matrix has only as many diagonals as its shorter period. Where
that is the result's, the partial sums are then folded together by rotations.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ringloom.errors import TransformError
from ringloom.values.sparse import Floats, Indices, SparseMatrix

MAX_ROTATIONS = 64  # of a map that is computed by rotations alone, with no depth
MAX_FACTOR = 1 << 20
_MAX_STORED_BITS = 28


@dataclass(frozen=True, eq=False)
class Block:
    """What one ciphertext adds to another: entry i is slot `slots[i]` of `steps[diagonal[i]]`."""

    target: int
    source: int
    steps: Indices
    diagonal: Indices
    slots: Indices
    weights: Floats

    def factors(self, wanted: Indices | int) -> dict[int, int] | None:
        """Return each step's weight, if each diagonal is one integer in `wanted` slots."""
        if len(self.steps) > MAX_ROTATIONS or (np.bincount(self.diagonal) != wanted).any():
            return None
        factors = np.zeros(len(self.steps))
        factors[self.diagonal] = self.weights.round().clip(-MAX_FACTOR, MAX_FACTOR)
        if (factors[self.diagonal] != self.weights).any():
            return None
        return dict(zip(self.steps.tolist(), map(int, factors), strict=True))

    def diagonals(self, length: int) -> dict[int, Floats]:
        table = np.zeros((len(self.steps), length))
        table[self.diagonal, self.slots] = self.weights
        return dict(zip(self.steps.tolist(), table, strict=True))


class MatrixPlan:
    """The matrix, whose sides are powers of two, on ciphertexts of `slots` slots."""

    def __init__(self, matrix: SparseMatrix, slots: int) -> None:
        self.height, self.width = min(matrix.height, slots), min(matrix.width, slots)
        self.length, self.span = max(self.height, self.width), min(self.height, self.width)
        self.copies = self.length // self.height  # of each partial sum, which folding adds up
        self.targets, sources = matrix.height // self.height, matrix.width // self.width
        pairs = matrix.rows // slots * sources + matrix.columns // slots
        order = np.argsort(pairs, kind="stable")
        runs = np.split(order, np.flatnonzero(np.diff(pairs[order])) + 1) if len(order) else []
        self.blocks = [
            self._block(matrix, run, slots, *divmod(int(pairs[run[0]]), sources)) for run in runs
        ]

    @functools.cached_property
    def factors(self) -> list[dict[int, int]] | None:
        """For each block the integer weight of each rotation, if no product is needed."""
        found = [block.factors(self.length) for block in self.blocks]
        return [item for item in found if item] if all(found) else None

    @property
    def depth(self) -> int:
        return int(self.factors is None)

    @property
    def work(self) -> float:
        """Estimate the time, in key switches."""
        counts = [len(block.steps) for block in self.blocks]
        if self.factors is None:
            products = sum(1 + count / 8 + math.sqrt(count) for count in counts)
        else:
            products = sum(int(np.count_nonzero(block.steps)) for block in self.blocks)
        return products + math.log2(self.copies) * self.targets

    def check_size(self) -> None:
        count = sum(len(block.steps) for block in self.blocks)
        if self.depth and count * self.length > 1 << _MAX_STORED_BITS:
            raise TransformError(
                f"a linear map needs {count} diagonals of {self.length} slots, and the limit is "
                f"2^{_MAX_STORED_BITS} entries in all. Use a smaller layer or a smaller batch"
            )

    def _block(self, matrix: SparseMatrix, run: Indices, slots: int, *ends: int) -> Block:
        rows, columns = matrix.rows[run] % slots, matrix.columns[run] % slots
        offsets = (rows - columns) % self.span
        steps, diagonal = np.unique(offsets, return_inverse=True)
        at = rows if self.copies == 1 else (columns + offsets) % self.width
        if self.height == self.width:
            # Steps that are all multiples of an odd number, as in a transpose, share more keys.
            unreduced = np.zeros_like(steps)
            unreduced[diagonal] = rows - columns
            steps = unreduced if math.gcd(*unreduced.tolist()).bit_count() > 1 else steps
        return Block(ends[0], ends[1], steps, diagonal, at, matrix.weights[run])
