"""A sparse cleartext matrix, which the compiler uses for linear maps between flattened tensors.

The aliases `Floats` and `Indices` for NumPy arrays are defined here too.
"""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from ringloom.errors import MaterialError

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A `height` by `width` matrix in coordinate form. Create one with `of`.

    Entry i is `weights[i]`, at row `rows[i]` and column `columns[i]`. The entries are nonzero, have
    distinct positions, and are sorted by row and then by column. `len` counts them.
    """

    height: int
    width: int
    rows: Indices
    columns: Indices
    weights: Floats

    @classmethod
    def of(
        cls, height: int, width: int, rows: ArrayLike, columns: ArrayLike, weights: ArrayLike
    ) -> "SparseMatrix":
        """Return the matrix with these entries, which may come in any order.

        `rows`, `columns` and `weights` broadcast against each other. Entries at one position are
        added up, and zeros are dropped.
        """
        positions = np.asarray(rows, np.int64) * width + np.asarray(columns, np.int64)
        positions, values = (
            x.ravel() for x in np.broadcast_arrays(positions, np.asarray(weights, float))
        )
        if (positions[1:] <= positions[:-1]).any():
            positions, inverse = np.unique(positions, return_inverse=True)
            values = np.bincount(inverse, values, len(positions))
        kept = positions[values != 0]
        return cls(height, width, kept // width, kept % width, values[values != 0])

    @classmethod
    def diagonal(cls, size: int, weights: ArrayLike = 1.0) -> "SparseMatrix":
        return cls.of(size, size, np.arange(size), np.arange(size), weights)

    @classmethod
    def from_entries(cls, height: int, width: int, entries: torch.Tensor) -> "SparseMatrix":
        """Return the matrix for a tensor that the method `entries` made, checking its indices."""
        rows, columns, weights = entries.numpy(force=True)
        for indices, size in ((rows, height), (columns, width)):
            if not ((indices >= 0) & (indices < size) & (indices % 1 == 0)).all():
                raise MaterialError(
                    f"the entries do not lie in a {height} by {width} matrix: each row and column "
                    "index must be an integer within those bounds"
                )
        return cls.of(height, width, rows, columns, weights)

    def entries(self) -> torch.Tensor:
        """Return a float64 tensor `[3, entry]` of the row indices, column indices and weights."""
        return torch.from_numpy(np.stack([self.rows, self.columns, self.weights]))

    def __len__(self) -> int:
        return len(self.weights)

    def __add__(self, other: "SparseMatrix") -> "SparseMatrix":
        return self.of(
            self.height,
            self.width,
            np.append(self.rows, other.rows),
            np.append(self.columns, other.columns),
            np.append(self.weights, other.weights),
        )

    def times(self, x: Floats) -> Floats:
        """Return the product of this matrix and the vector `x`."""
        return _sums(self.rows, self.weights * x[self.columns], self.height)

    def transposed_times(self, y: Floats) -> Floats:
        """Return the product of this matrix's transpose and the vector `y`."""
        return _sums(self.columns, self.weights * y[self.rows], self.width)

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        """Apply this matrix to each row of `xs`: `[sample, width]` becomes `[sample, height]`."""
        return (self._tensor.to(xs.dtype) @ xs.T.contiguous()).T

    def products_with(self, inner: "SparseMatrix") -> int:
        """Return the number of multiplications that `after(inner)` would take."""
        return int(inner.row_lengths[self.columns].sum())

    def least_entries_after(self, inner: "SparseMatrix") -> int:
        """Return a lower bound on `len(self.after(inner))`, if no terms of that product cancel."""
        longest = np.zeros(self.height, np.int64)
        np.maximum.at(longest, self.rows, inner.row_lengths[self.columns])
        return int(longest.sum())

    def after(self, inner: "SparseMatrix") -> "SparseMatrix":
        """Return the matrix product `self @ inner`, which applies `inner` first."""
        # An entry in column k meets every entry in row k of `inner`. Product i multiplies entry
        # `left[i]` of this matrix by entry `right[i]` of `inner`.
        counts = inner.row_lengths[self.columns]
        left = np.repeat(np.arange(len(self)), counts)
        offsets = np.cumsum(inner.row_lengths)[self.columns] - np.cumsum(counts)
        right = offsets[left] + np.arange(len(left))
        weights = self.weights[left] * inner.weights[right]
        return self.of(self.height, inner.width, self.rows[left], inner.columns[right], weights)

    @functools.cached_property
    def row_lengths(self) -> Indices:
        """The number of entries in each row."""
        return np.bincount(self.rows, minlength=self.height)

    @functools.cached_property
    def _tensor(self) -> torch.Tensor:
        return torch.sparse_coo_tensor(
            torch.from_numpy(np.stack([self.rows, self.columns])),
            torch.from_numpy(self.weights),
            (self.height, self.width),
            check_invariants=False,
            is_coalesced=True,
        )


def _sums(groups: Indices, values: Floats, count: int) -> Floats:
    """Return `count` sums, where sum g adds the `values` whose entry in `groups` is g."""
    return np.bincount(groups, values, count).astype(np.float64, copy=False)
