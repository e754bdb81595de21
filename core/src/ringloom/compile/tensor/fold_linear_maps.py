"""Merges runs of linear maps, constant factors and constant terms.

So a scale, a batch norm, a slice or a pooling becomes part of a neighbouring layer's weights.
"""

from dataclasses import dataclass

import numpy as np

from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Made, Rewriter, on_tensors, use_counts
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ops import tensor
from ringloom.values.sparse import Floats, SparseMatrix
from ringloom.values.types import Axes

_MOST_TERMS = 16
_GROWTH = 1.5  # in entries, that saving a depth is worth
_FEW_ROWS = 128  # a matrix has no more diagonals than rows, however many entries it has
_MOST_PRODUCTS = 1 << 24


@dataclass(frozen=True)
class FoldLinearMaps:
    @on_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        folder = _Folder(compilation)
        return folder.rewrite(folder.rule), Report(stats={"folded": folder.folded})


@dataclass(frozen=True)
class _Affine:
    """The sum of matrices times new values, plus `bias`. `grid` is the shape that its rows have."""

    terms: dict[int, tuple[Ref, SparseMatrix]]
    bias: Floats
    grid: Axes

    @classmethod
    def of(cls, x: Ref) -> "_Affine":
        return cls(
            {x.index: (x, SparseMatrix.diagonal(x.type.size))}, np.zeros(x.type.size), x.type.axes
        )

    @property
    def is_view(self) -> bool:
        return len(self.terms) == 1 and all(
            m.row_lengths.max() <= 1 for _, m in self.terms.values()
        )

    def through(self, outer: SparseMatrix, grid: Axes) -> "_Affine":
        terms = {key: (x, outer.after(inner)) for key, (x, inner) in self.terms.items()}
        return _Affine(terms, outer.times(self.bias), grid)

    def plus(self, other: "_Affine") -> "_Affine":
        terms = dict(self.terms)
        for key, (x, matrix) in other.terms.items():
            terms[key] = x, (terms[key][1] + matrix if key in terms else matrix)
        return _Affine(terms, self.bias + other.bias, self.grid)


class _Folder(Rewriter):
    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.folded = 0
        self._uses = use_counts(self.program)
        self._forms: dict[int, _Affine] = {}

    def rule(self, node: Node) -> Made:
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
        if node.operation is tensor.linear:
            return self._composed(self.constants.matrix(node), x, result.type.axes)
        if node.operation not in (tensor.add, tensor.subtract, tensor.multiply):
            return None
        varying = [ref for ref in node.operands if ref not in self.constants]
        if any(not ref.type.encrypted or ref.type.size != size for ref in varying):
            return None
        if node.operation is tensor.multiply:
            if len(varying) == 2:
                return None
            (factor,) = (ref for ref in node.operands if ref in self.constants)
            weights = np.broadcast_to(self.constants[factor], result.type.axes).ravel()
            form = self._form(varying[0])
            return form.through(SparseMatrix.diagonal(size, weights), form.grid)
        first, second = (self._operand(ref, result.type.axes) for ref in node.operands)
        if node.operation is tensor.subtract:
            second = second.through(SparseMatrix.diagonal(size, -1), second.grid)
        return first.plus(second) if first.terms else second.plus(first)

    def _operand(self, old: Ref, shape: Axes) -> _Affine:
        if old in self.constants:
            return _Affine({}, np.broadcast_to(self.constants[old], shape).ravel(), shape)
        return self._form(old)

    def _form(self, old: Ref) -> _Affine:
        if old.index not in self._forms:
            return _Affine.of(self[old])
        self.folded += 1
        self._uses[old.index] -= 1
        return self._forms[old.index] if self._uses[old.index] else self._forms.pop(old.index)

    def _composed(self, outer: SparseMatrix, old: Ref, grid: Axes) -> _Affine:
        inner = self._form(old)
        matrices = [matrix for _, matrix in inner.terms.values()]
        apart = len(outer) + sum(map(len, matrices))
        if sum(map(outer.products_with, matrices)) <= max(_MOST_PRODUCTS, 4 * apart):
            merged = inner.through(outer, grid)
            narrow = len(matrices) == 1 and outer.height <= min(_FEW_ROWS, outer.width)
            if narrow or sum(len(m) for _, m in merged.terms.values()) <= _GROWTH * apart:
                return merged
        return _Affine.of(self[old]).through(outer, grid)

    def _emit(self, form: _Affine, shape: Axes) -> Ref:
        b, total = self.builder, None
        terms = [term for term in form.terms.values() if len(term[1])]
        for x, matrix in terms or list(form.terms.values())[:1]:
            weights = matrix.as_diagonal()
            subtracts = total is not None and weights is not None and (weights == -1).all()
            if weights is None:
                y = self.reshape(self.linear(x, matrix, form.grid), shape)
            else:
                y = self.reshape(x, shape)
                if not subtracts and (weights != 1).any():
                    y = tensor.multiply(b, y, self.elementwise(weights, shape))
            total = (
                y if total is None else (tensor.subtract if subtracts else tensor.add)(b, total, y)
            )
        assert total is not None
        return (
            tensor.add(b, total, self.elementwise(form.bias, shape)) if form.bias.any() else total
        )
