"""Linear maps between flattened tensors."""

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
    """`height` by `width`. Its entries are nonzero, distinct, and sorted by row and then column."""

    height: int
    width: int
    rows: Indices
    columns: Indices
    weights: Floats

    @classmethod
    def of(
        cls, height: int, width: int, rows: ArrayLike, columns: ArrayLike, weights: ArrayLike
    ) -> "SparseMatrix":
        """The arguments broadcast, and repeated entries add up."""
        places = np.asarray(rows, np.int64) * width + np.asarray(columns, np.int64)
        places, values = (
            x.ravel() for x in np.broadcast_arrays(places, np.asarray(weights, float))
        )
        if (places[1:] <= places[:-1]).any():
            places, inverse = np.unique(places, return_inverse=True)
            values = np.bincount(inverse, values, len(places))
        kept = places[values != 0]
        return cls(height, width, kept // width, kept % width, values[values != 0])

    @classmethod
    def diagonal(cls, size: int, weights: ArrayLike = 1.0) -> "SparseMatrix":
        return cls.of(size, size, np.arange(size), np.arange(size), weights)

    @classmethod
    def from_entries(cls, height: int, width: int, entries: torch.Tensor) -> "SparseMatrix":
        rows, columns, weights = entries.numpy(force=True)
        for indices, size in ((rows, height), (columns, width)):
            if not ((indices >= 0) & (indices < size) & (indices % 1 == 0)).all():
                raise MaterialError(f"the entries do not lie in a {height} by {width} matrix")
        return cls.of(height, width, rows, columns, weights)

    def entries(self) -> torch.Tensor:
        """Return the rows, the columns and the weights, as `[3, entry]`."""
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
        return _sums(self.rows, self.weights * x[self.columns], self.height)

    def transposed_times(self, y: Floats) -> Floats:
        return _sums(self.columns, self.weights * y[self.rows], self.width)

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        """Return `[sample, height]` for `[sample, width]`."""
        return (self._tensor.to(xs.dtype) @ xs.T.contiguous()).T

    def products_with(self, inner: "SparseMatrix") -> int:
        """Count the products that `after(inner)` would form."""
        return int(inner.row_lengths[self.columns].sum())

    def least_entries_after(self, inner: "SparseMatrix") -> int:
        """Return a lower bound on the entries of `after(inner)`, without forming it."""
        longest = np.zeros(self.height, np.int64)
        np.maximum.at(longest, self.rows, inner.row_lengths[self.columns])
        return int(longest.sum())

    def after(self, inner: "SparseMatrix") -> "SparseMatrix":
        counts = inner.row_lengths[self.columns]
        mine = np.repeat(np.arange(len(self)), counts)
        first = np.cumsum(inner.row_lengths)[self.columns] - np.cumsum(counts)
        theirs = first[mine] + np.arange(len(mine))
        weights = self.weights[mine] * inner.weights[theirs]
        return self.of(self.height, inner.width, self.rows[mine], inner.columns[theirs], weights)

    @functools.cached_property
    def row_lengths(self) -> Indices:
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
    return np.bincount(groups, values, count).astype(np.float64, copy=False)
