"""Merges runs of linear maps, constant factors and constant terms.

So a scale, a batch norm, a slice or a pooling becomes part of a neighbouring layer's weights.
"""

from dataclasses import dataclass, replace

import numpy as np

from ringloom.compile.goal import Goal
from ringloom.compile.packing.convolution import is_image_layer, row_length
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import is_linear, use_counts
from ringloom.compile.rewriting import Replacement, Rewriter, needs_unpacked_tensors
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ops import tensor
from ringloom.ops.linear_maps import composites
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.views import Scale
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes

_MOST_TERMS = 16
_GROWTH = 1.5  # in entries, that saving a depth is worth
_FEW_ROWS = 128  # a matrix has no more diagonals than rows, however many entries it has
_MOST_PRODUCTS = 1 << 24


@dataclass(frozen=True)
class FoldLinearMaps:
    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        folder = _Folder(compilation)
        return folder.rewrite(folder.rule), Report(stats={"folded": folder.folded})


@dataclass(frozen=True)
class _Term:
    """A map of the new value `x`. `layer` is the source of the last layer whose weights it has."""

    x: Ref
    map: LinearMap
    layer: str | None = None


@dataclass(frozen=True)
class _Affine:
    """The sum of maps of new values, plus `bias`. `grid` is the shape that its rows have."""

    terms: list[_Term]
    bias: Floats
    grid: Axes

    @classmethod
    def of(cls, x: Ref) -> "_Affine":
        return cls([_Term(x, Scale.by(x.type.size))], np.zeros(x.type.size), x.type.axes)

    @property
    def is_view(self) -> bool:
        return len(self.terms) == 1 and self.terms[0].map.is_view

    def through(self, outer: LinearMap, grid: Axes) -> "_Affine":
        terms = [replace(term, map=composites.compose(outer, term.map)) for term in self.terms]
        bias = outer.times(self.bias) if self.bias.any() else np.zeros(outer.height)
        return _Affine(terms, bias, grid)

    def of_layer(self, source: str | None) -> "_Affine":
        return replace(self, terms=[replace(term, layer=source) for term in self.terms])


class _Folder(Rewriter):
    """Convolutions that packing will take row by row absorb only factors for their channels."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.folded = 0
        self._uses = use_counts(self.program)
        self._forms: dict[int, _Affine] = {}
        maps = map(self.constants.new_linear_map, filter(is_linear, self.program.operations))
        self._is_by_rows = row_length(maps, Goal.of(compilation)) is not None

    def rule(self, node: Node) -> Replacement:
        result = node.results[0]
        if not is_encrypted_tensor(result) or (form := self._folding(node)) is None:
            return None
        if len(form.terms) > _MOST_TERMS:
            return self._emit(form, result.type.axes)
        if self._uses[result.index] == 1 or form.is_view:
            self._forms[result.index] = form
        return lambda: self._emit(form, result.type.axes)

    def _folding(self, node: Node) -> _Affine | None:
        x, (result,), size = node.operands[0], node.results, node.results[0].type.size
        if node.operation is tensor.reshape:
            return self._form(x)
        if is_linear(node):
            linear_map = self.constants.new_linear_map(node)
            form = self._composed(linear_map, x, result.type.axes)
            return form if linear_map.is_view else form.of_layer(node.source)
        if node.operation not in (tensor.add, tensor.subtract, tensor.multiply):
            return None
        varying = [ref for ref in node.operands if ref not in self.constants]
        if any(not ref.type.encrypted or ref.type.size != size for ref in varying):
            return None
        if node.operation is tensor.multiply:
            if len(varying) == 2:
                return None
            (factor,) = (ref for ref in node.operands if ref in self.constants)
            return self._composed(Scale(result.type.axes, self.constants[factor]), varying[0], None)
        first, second = (self._operand(ref, result.type.axes) for ref in node.operands)
        if node.operation is tensor.subtract:
            second = second.through(Scale.by(size, -1), second.grid)
        return self._sum(first, second) if first.terms else self._sum(second, first)

    def _sum(self, first: _Affine, second: _Affine) -> _Affine:
        terms = list(first.terms)
        for added in second.terms:
            for at, own in enumerate(terms):
                if own.x is added.x and self._may_merge(own.map, added.map):
                    both = composites.add(own.map, added.map)
                    terms[at] = _Term(own.x, both, added.layer or own.layer)
                    break
            else:
                terms.append(added)
        return _Affine(terms, first.bias + second.bias, first.grid)

    def _may_merge(self, *maps: LinearMap) -> bool:
        """Tell whether these maps may become one, which takes listing their entries."""
        is_kept_whole = self._is_by_rows and any(map(is_image_layer, maps))
        return not is_kept_whole and all(item.products <= _MOST_PRODUCTS for item in maps)

    def _operand(self, old: Ref, shape: Axes) -> _Affine:
        if old in self.constants:
            return _Affine([], np.broadcast_to(self.constants[old], shape).ravel(), shape)
        return self._form(old)

    def _form(self, old: Ref) -> _Affine:
        if old.index not in self._forms:
            return _Affine.of(self[old])
        self.folded += 1
        self._uses[old.index] -= 1
        return self._forms[old.index] if self._uses[old.index] else self._forms.pop(old.index)

    def _composed(self, outer: LinearMap, old: Ref, grid: Axes | None) -> _Affine:
        """Without `grid`, the result keeps that of the operand."""
        inner = self._form(old)
        if merged := self._merged(outer, inner, inner.grid if grid is None else grid):
            return merged
        return _Affine.of(self[old]).through(outer, old.type.axes if grid is None else grid)

    def _merged(self, outer: LinearMap, inner: _Affine, grid: Axes) -> _Affine | None:
        """Return `outer` after `inner`, unless that is denser than saving a depth is worth."""
        maps = [term.map for term in inner.terms]
        if isinstance(outer, Scale) or (len(maps) == 1 and isinstance(maps[0], Scale)):
            merged = inner.through(outer, grid)
            layers_before = sum(map(is_image_layer, (outer, *maps)))
            layers_after = sum(is_image_layer(term.map) for term in merged.terms)
            return None if self._is_by_rows and layers_after < layers_before else merged
        if not self._may_merge(outer, *maps):
            return None
        matrix, matrices = outer.matrix, [item.matrix for item in maps]
        apart = len(matrix) + sum(map(len, matrices))
        is_narrow = len(maps) == 1 and outer.height <= min(_FEW_ROWS, outer.width)
        if sum(map(matrix.products_with, matrices)) > max(_MOST_PRODUCTS, 4 * apart):
            return None
        if not is_narrow and sum(map(matrix.least_entries_after, matrices)) > _GROWTH * apart:
            return None
        merged = inner.through(outer, grid)
        if is_narrow or sum(len(term.map.matrix) for term in merged.terms) <= _GROWTH * apart:
            return merged
        return None

    def _emit(self, form: _Affine, shape: Axes) -> Ref:
        b, total = self.builder, None
        for term in [term for term in form.terms if not _is_zero(term.map)] or form.terms[:1]:
            weights = _as_diagonal(term.map)
            subtracts = total is not None and weights is not None and (weights == -1).all()
            if weights is None:
                own_source, b.source = b.source, term.layer or b.source
                y = self.reshape(self.linear(term.x, term.map, form.grid), shape)
                b.source = own_source
            else:
                y = self.reshape(term.x, shape)
                if not subtracts and (weights != 1).any():
                    y = tensor.multiply(b, y, self.elementwise(weights, shape))
            total = (
                y if total is None else (tensor.subtract if subtracts else tensor.add)(b, total, y)
            )
        assert total is not None
        return (
            tensor.add(b, total, self.elementwise(form.bias, shape)) if form.bias.any() else total
        )


def _is_zero(linear_map: LinearMap) -> bool:
    return not any(len(rows) for rows, _, _ in linear_map.entries())


def _as_diagonal(linear_map: LinearMap) -> Floats | None:
    if isinstance(linear_map, Scale):
        return linear_map.diagonal
    if linear_map.height != linear_map.width:
        return None
    diagonal = np.zeros(linear_map.height)
    for rows, columns, weights in linear_map.entries():
        if (rows != columns).any():
            return None
        diagonal[rows] = weights
    return diagonal
