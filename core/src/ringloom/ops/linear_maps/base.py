"""The `LinearMap` interface, and `Sparse`, the explicit matrix that any map can be turned into."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from ringloom.values.sparse import Floats, Indices, SparseMatrix

# The rows, the columns and the weights of some matrix entries, as arrays that broadcast together.
Entries = tuple[Indices, Indices, Floats]
# A function for `map_entries` to apply to the weights: the absolute value or the square.
EntryFunction = Callable[[Floats], Floats]

CHUNK = 1 << 18  # A large map lists about this many entries at a time.


class LinearMap(ABC):
    """A `height` by `width` matrix, which takes one flattened tensor to another.

    Subclasses are frozen dataclasses. `structure.py` writes their fields into saved Programs, so
    the fields' names are part of the file format.
    """

    @property
    @abstractmethod
    def height(self) -> int:
        """The number of elements in the result, which is the number of rows."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of elements in the input, which is the number of columns."""

    @property
    @abstractmethod
    def products(self) -> int:
        """The approximate number of multiplications that applying the map takes in the clear."""

    @abstractmethod
    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        """Apply the map to each row of `xs`, taking `[sample, width]` to `[sample, height]`.

        The result has the dtype of `xs`, and autograd can differentiate it.
        """

    @abstractmethod
    def raw_entries(self) -> Iterator[Entries]:
        """Yield every entry of the matrix once, in chunks whose three arrays broadcast together.

        An item with a column of -1 or a weight of 0 is not an entry. Subclasses implement this, and
        most callers want `entries`, which flattens the chunks and leaves those items out.
        """

    def map_entries(self, function: EntryFunction) -> "LinearMap":
        """Return the map whose matrix has `function` applied to each entry.

        `function` is the absolute value or the square, which the compiler uses to propagate ranges
        and variances. This default suits maps whose entries are all 0 or 1.
        """
        return self

    @property
    def is_view(self) -> bool:
        """Whether each element of the result is known to depend on at most one input element."""
        return False

    @property
    def repeats_weights(self) -> bool:
        """Whether several entries may share one weight, so that the diagonals may be periodic."""
        return True

    def entries(self) -> Iterator[Entries]:
        """Yield the nonzero entries in chunks, as flat arrays of rows, columns and weights."""
        for chunk in self.raw_entries():
            rows, columns, weights = np.broadcast_arrays(*chunk)
            if np.all(chunk[1] >= 0) and np.all(chunk[2]):
                yield rows.ravel(), columns.ravel(), weights.ravel()
            else:
                kept = (columns >= 0) & (weights != 0)
                yield rows[kept], columns[kept], weights[kept]

    @functools.cached_property
    def matrix(self) -> SparseMatrix:
        """The explicit matrix. It holds all entries at once, so use it for small maps only."""
        rows, columns, weights = map(np.concatenate, zip(*self.entries(), strict=True))
        return SparseMatrix.of(self.height, self.width, rows, columns, weights)

    def times(self, x: Floats) -> Floats:
        """Apply the map to one vector of `width` elements."""
        return self.times_each(torch.tensor(x)[None])[0].numpy()

    def transposed_times(self, y: Floats) -> Floats:
        """Apply the map's transpose to one vector of `height` elements."""
        with torch.inference_mode(False), torch.enable_grad():
            x = torch.zeros(1, self.width, dtype=torch.float64, requires_grad=True)
            return torch.autograd.grad(self.times_each(x), x, torch.tensor(y)[None])[0][0].numpy()


@dataclass(frozen=True, eq=False)
class Sparse(LinearMap):
    """A map that is given by a list of its nonzero entries.

    `rows` and `columns` are the height and the width of the matrix. `table` is `[3, entry]`, and
    holds each entry's row, column and weight.
    """

    rows: int
    columns: int
    table: Floats

    def __post_init__(self) -> None:
        if self.table.ndim != 2 or len(self.table) != 3:
            raise ValueError(
                f"a sparse matrix needs a table of shape [3, count], found {list(self.table.shape)}"
            )

    @classmethod
    def of(cls, matrix: SparseMatrix) -> "Sparse":
        """Return the map of `matrix`."""
        sparse = cls(matrix.height, matrix.width, matrix.entries().numpy())
        vars(sparse)["matrix"] = matrix  # This fills the cached property, to save rebuilding it.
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

    def map_entries(self, function: EntryFunction) -> LinearMap:
        return Sparse.of(replace(self.matrix, weights=function(self.matrix.weights)))

    def raw_entries(self) -> Iterator[Entries]:
        yield self.matrix.rows, self.matrix.columns, self.matrix.weights


def flat_indices(shape: tuple[int, ...]) -> Indices:
    """Return an array of `shape` that holds each element's index in the flattened tensor."""
    return np.arange(np.prod(shape, dtype=np.int64)).reshape(shape)


def as_tensor_like(array: Floats, xs: torch.Tensor) -> torch.Tensor:
    """Return `array` as a tensor in the dtype of `xs`.

    The result may share memory with `array`, so do not write to it.
    """
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(xs.dtype)


def compacted(values: Floats) -> Floats:
    """Return `values` cut to length 1 on each axis along which they are constant.

    The result broadcasts back to `values`.
    """
    for axis in range(values.ndim):
        first = values[(slice(None),) * axis + (slice(1),)]
        if not values.strides[axis] or (values == first).all():
            values = first
    return values
