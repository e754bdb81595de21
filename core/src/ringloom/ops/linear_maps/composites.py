"""The composition and the sum of linear maps. Use `compose` and `add` to build them.

A composite normally keeps its two parts, since multiplying them out could take far more memory than
their weights do. It is merged into one map where that is cheap: a `Scale`, which multiplies
elementwise, folds into the other map's weights, two `Picking` maps become one, and a small
composite becomes an explicit matrix.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np
import torch

from ringloom.ops.linear_maps.base import Entries, EntryFunction, LinearMap, Sparse, compacted
from ringloom.ops.linear_maps.layers import Convolution, MatrixProduct
from ringloom.ops.linear_maps.views import Gather, Picking, Scale
from ringloom.values.sparse import Floats, SparseMatrix
from ringloom.values.types import Axes

# A composite that is nested more deeply than this becomes an explicit matrix.
_MOST_NESTING = 10
# So does one with at most this many products, for which keeping the structure saves no space.
_FEW_PRODUCTS = 256


@dataclass(frozen=True, eq=False)
class Chain(LinearMap):
    """The composition that applies `inner` first and then `outer`."""

    outer: LinearMap
    inner: LinearMap

    def __post_init__(self) -> None:
        if self.outer.width != self.inner.height:
            raise ValueError(
                f"the maps of a chain do not fit each other: the inner one gives "
                f"{self.inner.height} elements, and the outer one takes {self.outer.width}"
            )

    @property
    def height(self) -> int:
        return self.outer.height

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def products(self) -> int:
        return self.outer.products + self.inner.products

    @property
    def is_view(self) -> bool:
        return self.outer.is_view and self.inner.is_view

    @functools.cached_property
    def matrix(self) -> SparseMatrix:
        return self.outer.matrix.after(self.inner.matrix)

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        return self.outer.times_each(self.inner.times_each(xs))

    def map_entries(self, function: EntryFunction) -> LinearMap:
        if self.outer.is_view or isinstance(self.inner, Scale):
            # Each entry is then a single product, so `function` can be applied to its factors.
            return Chain(self.outer.map_entries(function), self.inner.map_entries(function))
        return Sparse.of(self.matrix).map_entries(function)

    def raw_entries(self) -> Iterator[Entries]:
        if isinstance(self.outer, Scale):
            diagonal = self.outer.diagonal
            yield from ((r, c, diagonal[r] * w) for r, c, w in self.inner.entries())
        elif isinstance(self.inner, Scale):
            diagonal = self.inner.diagonal
            yield from ((r, c, w * diagonal[c]) for r, c, w in self.outer.entries())
        else:
            yield self.matrix.rows, self.matrix.columns, self.matrix.weights


@dataclass(frozen=True, eq=False)
class Total(LinearMap):
    """The sum of the maps `first` and `second`, which have the same height and width."""

    first: LinearMap
    second: LinearMap

    def __post_init__(self) -> None:
        if (self.first.height, self.first.width) != (self.second.height, self.second.width):
            raise ValueError(
                f"the maps of a sum must have one shape, found {self.first.height} by "
                f"{self.first.width} and {self.second.height} by {self.second.width}"
            )

    @property
    def height(self) -> int:
        return self.first.height

    @property
    def width(self) -> int:
        return self.first.width

    @property
    def products(self) -> int:
        return self.first.products + self.second.products

    @functools.cached_property
    def matrix(self) -> SparseMatrix:
        return self.first.matrix + self.second.matrix

    def times_each(self, xs: torch.Tensor) -> torch.Tensor:
        return self.first.times_each(xs) + self.second.times_each(xs)

    def map_entries(self, function: EntryFunction) -> LinearMap:
        return Sparse.of(self.matrix).map_entries(function)

    def raw_entries(self) -> Iterator[Entries]:
        yield self.matrix.rows, self.matrix.columns, self.matrix.weights


def compose(outer: LinearMap, inner: LinearMap) -> LinearMap:
    """Return the map that applies `inner` and then `outer`, merged into one where that is cheap."""
    if isinstance(outer, Scale) and (merged := _absorb_scale(inner, outer, of_results=True)):
        return merged
    if isinstance(inner, Scale) and (merged := _absorb_scale(outer, inner, of_results=False)):
        return merged
    if isinstance(outer, Picking) and isinstance(inner, Picking):
        sources = np.where(outer.sources >= 0, inner.sources[outer.sources], -1)
        return Gather(inner.width, sources.astype(float))
    return _simplify(Chain(outer, inner))


def add(first: LinearMap, second: LinearMap) -> LinearMap:
    """Return the sum of two maps, merged into one where that is cheap."""
    if isinstance(first, Scale) and isinstance(second, Scale):
        return _merge_scales(np.add, first, second)
    return _simplify(Total(first, second))


def _absorb_scale(target: LinearMap, scale: Scale, of_results: bool) -> LinearMap | None:
    """Return `target` with `scale` folded into its weights, or None if they cannot absorb it.

    `scale` applies after `target` if `of_results` is set, and otherwise before it.
    """
    is_number = scale.weights.size == 1
    if is_number and scale.weights.item() == 1:
        return target
    if isinstance(target, Scale):
        return _merge_scales(np.multiply, target, scale)
    if isinstance(target, MatrixProduct) and is_number:
        return replace(target, weights=target.weights * scale.weights.item())
    if isinstance(target, MatrixProduct) and target.acts_on_rows:
        features = target.weights.shape[1 if of_results else 0]
        factors = _factors_along(scale, (*target.shape[:-1], features), axis=-1)
        if factors is None:
            return None
        return replace(
            target, weights=target.weights * (factors if of_results else factors[:, None])
        )
    if isinstance(target, Convolution):
        factors = _factors_along(scale, target.result_shape if of_results else target.shape, axis=1)
        if factors is None:
            return None
        return (
            target.scaled(np.ones(1), factors) if of_results else target.scaled(factors, np.ones(1))
        )
    if isinstance(target, Chain):
        side = "outer" if of_results else "inner"
        if merged := _absorb_scale(getattr(target, side), scale, of_results):
            return replace(target, **{side: merged})
    return None


def _factors_along(scale: Scale, shape: Axes, axis: int) -> Floats | None:
    """Return the factors of `scale` on `axis` of `shape`, or None if they vary on another axis.

    If the factors are all equal, the result holds just one.
    """
    weights = compacted(np.broadcast_to(scale.on_shape(shape), shape))
    return weights.ravel() if weights.size == weights.shape[axis] else None


def _merge_scales(function: np.ufunc, first: Scale, second: Scale) -> Scale:
    """Return the Scale whose weights are `function` of the weights of `first` and `second`."""
    shape = first.shape if first.weights.size > 1 else second.shape
    return Scale(shape, np.asarray(function(first.on_shape(shape), second.on_shape(shape))))


def _simplify(composite: Chain | Total) -> LinearMap:
    """Return `composite`, or its explicit matrix if it is small or deeply nested."""
    if composite.products <= _FEW_PRODUCTS or _nesting(composite) > _MOST_NESTING:
        return Sparse.of(composite.matrix)
    return composite


def _nesting(linear_map: LinearMap) -> int:
    """Return the number of levels of composites in a map."""
    if not isinstance(linear_map, Chain | Total):
        return 0
    return 1 + max(_nesting(getattr(linear_map, field.name)) for field in fields(linear_map))
