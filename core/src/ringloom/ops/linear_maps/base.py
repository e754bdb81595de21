"""What every linear map can do, and the explicit matrix that any of them can become."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from ringloom.values.sparse import Floats, Indices, SparseMatrix

Entries = tuple[Indices, Indices, Floats]  # rows, columns and weights, which may broadcast
Reweigh = Callable[[Floats], Floats]

CHUNK = 1 << 18  # about how many entries a large map lists at a time


class LinearMap(ABC):
    """A `height` by `width` matrix. Subclasses are frozen dataclasses, which can be stored."""

    @property
    @abstractmethod
    def height(self) -> int: ...

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def products(self) -> int:
        """About how many products one application takes."""

    @abstractmethod
    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        """Return `[sample, height]` for `[sample, width]`, in its dtype and with a gradient."""

    @abstractmethod
    def _entries(self) -> Iterator[Entries]:
        """Yield each entry once. A column of -1 or a weight of 0 stands for none."""

    def reweighed(self, function: Reweigh) -> "LinearMap":
        """Return the map with `function` of each entry, which is `abs` or a square."""
        return self

    @property
    def is_view(self) -> bool:
        """Tell whether each result is a multiple of at most one element."""
        return False

    @property
    def repeats_weights(self) -> bool:
        """Tell whether entries may share their weights, so that a diagonal may have a period."""
        return True

    def entries(self) -> Iterator[Entries]:
        """Yield the nonzero entries as flat arrays, a chunk at a time."""
        for chunk in self._entries():
            rows, columns, weights = np.broadcast_arrays(*chunk)
            if np.all(chunk[1] >= 0) and np.all(chunk[2]):
                yield rows.ravel(), columns.ravel(), weights.ravel()
            else:
                kept = (columns >= 0) & (weights != 0)
                yield rows[kept], columns[kept], weights[kept]

    @functools.cached_property
    def matrix(self) -> SparseMatrix:
        """All the entries at once, which is for small maps only."""
        rows, columns, weights = map(np.concatenate, zip(*self.entries(), strict=True))
        return SparseMatrix.of(self.height, self.width, rows, columns, weights)

    def times(self, x: Floats) -> Floats:
        return self.times_each(torch.tensor(x)[None])[0].numpy()

    def transposed_times(self, y: Floats) -> Floats:
        with torch.inference_mode(False), torch.enable_grad():
            x = torch.zeros(1, self.width, dtype=torch.float64, requires_grad=True)
            return torch.autograd.grad(self.times_each(x), x, torch.tensor(y)[None])[0][0].numpy()


@dataclass(frozen=True, eq=False)
class Sparse(LinearMap):
    """An explicit matrix. `table` is `[3, entry]`: its rows, columns and weights."""

    rows: int
    columns: int
    table: Floats

    def __post_init__(self) -> None:
        if self.table.ndim != 2 or len(self.table) != 3:
            raise ValueError("a sparse matrix needs a table of shape [3, count]")

    @classmethod
    def of(cls, matrix: SparseMatrix) -> "Sparse":
        sparse = cls(matrix.height, matrix.width, matrix.entries().numpy())
        vars(sparse)["matrix"] = matrix
        return sparse

    @property
    def height(self) -> int:
        return self.rows

    @property
    def width(self) -> int:
        return self.columns

    @property
    def products(self) -> int:
        return len(self.table[0])

    @property
    def is_view(self) -> bool:
        return bool(self.matrix.row_lengths.max() <= 1)

    @functools.cached_property
    def matrix(self) -> SparseMatrix:
        return SparseMatrix.from_entries(self.rows, self.columns, torch.tensor(self.table))

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        return self.matrix.times_each(xs)

    def times(self, x: Floats) -> Floats:
        return self.matrix.times(x)

    def transposed_times(self, y: Floats) -> Floats:
        return self.matrix.transposed_times(y)

    def reweighed(self, function: Reweigh) -> LinearMap:
        return Sparse.of(replace(self.matrix, weights=function(self.matrix.weights)))

    def _entries(self) -> Iterator[Entries]:
        yield self.matrix.rows, self.matrix.columns, self.matrix.weights


def numbers(shape: tuple[int, ...]) -> Indices:
    """Return each element's index in the flattened tensor."""
    return np.arange(np.prod(shape, dtype=np.int64)).reshape(shape)


def like(array: Floats, xs: torch.Tensor) -> torch.Tensor:
    """Return the array in the dtype of `xs`. It may share its memory, so it is for reading."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(xs.dtype)


def compacted(values: Floats) -> Floats:
    """Return `values` with length 1 on each axis along which they do not change."""
    for axis in range(values.ndim):
        first = values[(slice(None),) * axis + (slice(1),)]
        if not values.strides[axis] or (values == first).all():
            values = first
    return values
