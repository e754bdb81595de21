"""The pass that merges consecutive linear maps, constant factors and constant terms.

Each value is tracked as an affine form: a sum of linear maps of earlier values, plus a bias. A
linear operation on that value only updates its form. Operations are emitted when something that
cannot be folded needs the value.

A map is a matrix on flattened tensors, and its "entries" are its nonzero elements. Many maps, such
as a convolution, store only their weights, while an "explicit matrix" lists every entry. A `Scale`
is the map that multiplies each element by a constant, and has nothing to do with a CKKS scale.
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

# A form with more terms than this is emitted immediately, and is not folded any further.
_MOST_TERMS = 16
# Merging two maps saves a depth, but can add entries. The merged map may have at most this many
# times the entries of the separate maps together.
_MAX_GROWTH = 1.5
# `_MAX_GROWTH` does not apply if the later of two maps has at most this many rows, and no more rows
# than columns. The merged map has those few rows too, and however dense it is, packing needs no
# more diagonals for it than it has rows.
_FEW_ROWS = 128
# If applying a map takes more multiplications than this, its explicit matrix would be too large to
# build for a merge. This also limits the multiplications in computing a merged matrix, although
# those may always be 4 for each entry of the separate maps.
_MOST_PRODUCTS = 1 << 24


@dataclass(frozen=True)
class FoldLinearMaps:
    """Merges consecutive linear maps, constant factors and biases, which saves depth.

    A constant factor, a batch norm, a slice or an average pooling thereby becomes part of a
    neighbouring layer's weights. Two maps usually stay separate if their product would have far
    more nonzero entries than they do.

    It needs a Program from `Linearize`. The report's `folded` counts each time that the pass tried
    to merge an operation with one that uses its result, even if the two then stayed separate.
    """

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        folder = _Folder(compilation)
        return folder.rewrite(folder.rule), Report(stats={"folded": folder.folded})


@dataclass(frozen=True)
class _Term:
    """One term of an affine form: `map` applied to `x`, which is a value of the new Program.

    `layer` is the source location of the last layer whose weights are in `map`. Reports attribute
    the emitted operation to that layer.
    """

    x: Ref
    map: LinearMap
    layer: str | None = None


@dataclass(frozen=True)
class _Affine:
    """A value written as the sum of `terms` plus `bias`.

    `result_shape` is the shape that each map's result gets when it is emitted. Folding a later
    reshape does not change it, so packing still sees, for example, a convolution's output as an
    image.
    """

    terms: list[_Term]
    bias: Floats
    result_shape: Axes

    @classmethod
    def of(cls, x: Ref) -> "_Affine":
        """Return the form that is `x` itself."""
        return cls([_Term(x, Scale.by(x.type.size))], np.zeros(x.type.size), x.type.axes)

    @property
    def is_view(self) -> bool:
        """Whether the form has one term, in which each output element reads at most one of `x`.

        A slice and a `Scale` are such views.
        """
        return len(self.terms) == 1 and self.terms[0].map.is_view

    def followed_by(self, outer: LinearMap, result_shape: Axes) -> "_Affine":
        """Return the form with `outer` applied to it."""
        terms = [replace(term, map=composites.compose(outer, term.map)) for term in self.terms]
        bias = outer.times(self.bias) if self.bias.any() else np.zeros(outer.height)
        return _Affine(terms, bias, result_shape)

    def attributed_to(self, source: str | None) -> "_Affine":
        """Return the form with all its terms attributed to the layer at `source`."""
        return replace(self, terms=[replace(term, layer=source) for term in self.terms])


class _Folder(Rewriter):
    """Builds the affine form of each value, and emits a form only when its value is needed.

    If the model has a large convolution, packing computes its 2D convolutions "row by row", with a
    step for each row of the kernel (see `packing/convolution.py`). `_packs_by_rows` is then true.
    Those maps must remain `Convolution`s, so they can absorb only a factor for each channel.
    """

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.folded = 0
        self._uses = use_counts(self.program)
        self._forms: dict[int, _Affine] = {}
        maps = map(self.constants.new_linear_map, filter(is_linear, self.program.operations))
        self._packs_by_rows = row_length(maps, Goal.of(compilation)) is not None

    def rule(self, node: Node) -> Replacement:
        result = node.results[0]
        if not is_encrypted_tensor(result) or (form := self._form_of_node(node)) is None:
            return None
        if len(form.terms) > _MOST_TERMS:
            return self._emit(form, result.type.axes)
        # Folding a value into several operations would repeat its work, unless it is only a view.
        if self._uses[result.index] == 1 or form.is_view:
            self._forms[result.index] = form
        return lambda: self._emit(form, result.type.axes)

    def _form_of_node(self, node: Node) -> _Affine | None:
        """Return the form of a node's result, or None if the node cannot be folded.

        Reshapes and linear maps can be folded. So can sums, differences and products by a constant,
        if each operand that is not a constant is encrypted, and has as many elements as the result.
        """
        x, (result,), size = node.operands[0], node.results, node.results[0].type.size
        if node.operation is tensor.reshape:
            return self._take_form(x)
        if is_linear(node):
            linear_map = self.constants.new_linear_map(node)
            form = self._composed(linear_map, x, result.type.axes)
            return form if linear_map.is_view else form.attributed_to(node.source)
        if node.operation not in (tensor.add, tensor.subtract, tensor.multiply):
            return None
        variables = [ref for ref in node.operands if ref not in self.constants]
        if any(not ref.type.encrypted or ref.type.size != size for ref in variables):
            return None
        if node.operation is tensor.multiply:
            if len(variables) == 2:
                return None
            (factor,) = (ref for ref in node.operands if ref in self.constants)
            return self._composed(
                Scale(result.type.axes, self.constants[factor]), variables[0], None
            )
        first, second = (self._operand_form(ref, result.type.axes) for ref in node.operands)
        if node.operation is tensor.subtract:
            second = second.followed_by(Scale.by(size, -1), second.result_shape)
        return self._sum(first, second) if first.terms else self._sum(second, first)

    def _sum(self, first: _Affine, second: _Affine) -> _Affine:
        """Return the sum of two forms, merging the terms that read the same value."""
        terms = list(first.terms)
        for added in second.terms:
            for at, own in enumerate(terms):
                if own.x is added.x and self._may_merge(own.map, added.map):
                    both = composites.add(own.map, added.map)
                    terms[at] = _Term(own.x, both, added.layer or own.layer)
                    break
            else:
                terms.append(added)
        return _Affine(terms, first.bias + second.bias, first.result_shape)

    def _may_merge(self, *maps: LinearMap) -> bool:
        """Tell whether these maps may be merged into one explicit matrix."""
        is_kept_whole = self._packs_by_rows and any(map(is_image_layer, maps))
        return not is_kept_whole and all(item.products <= _MOST_PRODUCTS for item in maps)

    def _operand_form(self, old: Ref, shape: Axes) -> _Affine:
        if old in self.constants:
            return _Affine([], np.broadcast_to(self.constants[old], shape).ravel(), shape)
        return self._take_form(old)

    def _take_form(self, old: Ref) -> _Affine:
        """Return the form of the old Program's value `old`, and count one of its uses as folded.

        If `rule` kept no form for `old`, return the form that is simply its value in the new
        Program, and count nothing.
        """
        if old.index not in self._forms:
            return _Affine.of(self[old])
        self.folded += 1
        self._uses[old.index] -= 1
        return self._forms[old.index] if self._uses[old.index] else self._forms.pop(old.index)

    def _composed(self, outer: LinearMap, old: Ref, result_shape: Axes | None) -> _Affine:
        """Return the form of `outer` applied to the old Program's value `old`.

        `outer` is merged into the form of `old` if `_merged` allows it. Otherwise `old` is emitted,
        and `outer` starts a new form. `result_shape` is that of the returned form, and None keeps
        the operand's shape.
        """
        inner = self._take_form(old)
        if merged := self._merged(
            outer, inner, inner.result_shape if result_shape is None else result_shape
        ):
            return merged
        return _Affine.of(self[old]).followed_by(
            outer, old.type.axes if result_shape is None else result_shape
        )

    def _merged(self, outer: LinearMap, inner: _Affine, result_shape: Axes) -> _Affine | None:
        """Return the form `inner` with the map `outer` merged into each of its terms.

        Return None if that would exceed `_MAX_GROWTH` or `_MOST_PRODUCTS`, or if a convolution that
        goes row by row would no longer be a convolution.
        """
        maps = [term.map for term in inner.terms]
        if isinstance(outer, Scale) or (len(maps) == 1 and isinstance(maps[0], Scale)):
            merged = inner.followed_by(outer, result_shape)
            layers_before = sum(map(is_image_layer, (outer, *maps)))
            layers_after = sum(is_image_layer(term.map) for term in merged.terms)
            return None if self._packs_by_rows and layers_after < layers_before else merged
        if not self._may_merge(outer, *maps):
            return None
        matrix, matrices = outer.matrix, [item.matrix for item in maps]
        separate_entries = len(matrix) + sum(map(len, matrices))
        is_narrow = len(maps) == 1 and outer.height <= min(_FEW_ROWS, outer.width)
        if sum(map(matrix.products_with, matrices)) > max(_MOST_PRODUCTS, 4 * separate_entries):
            return None
        if (
            not is_narrow
            and sum(map(matrix.least_entries_after, matrices)) > _MAX_GROWTH * separate_entries
        ):
            return None
        merged = inner.followed_by(outer, result_shape)
        if (
            is_narrow
            or sum(len(term.map.matrix) for term in merged.terms) <= _MAX_GROWTH * separate_entries
        ):
            return merged
        return None

    def _emit(self, form: _Affine, shape: Axes) -> Ref:
        """Append the operations that compute a form, with elementwise ones for a diagonal map."""
        b, total = self.builder, None
        for term in [term for term in form.terms if not _is_zero(term.map)] or form.terms[:1]:
            weights = _as_diagonal(term.map)
            subtracts = total is not None and weights is not None and (weights == -1).all()
            if weights is None:
                own_source, b.source = b.source, term.layer or b.source
                y = self.reshape(self.linear(term.x, term.map, form.result_shape), shape)
                b.source = own_source
            else:
                y = self.reshape(term.x, shape)
                if not subtracts and (weights != 1).any():
                    y = tensor.multiply(b, y, self.elementwise(weights, shape))
            combine = tensor.subtract if subtracts else tensor.add
            total = y if total is None else combine(b, total, y)
        assert total is not None
        return (
            tensor.add(b, total, self.elementwise(form.bias, shape)) if form.bias.any() else total
        )


def _is_zero(linear_map: LinearMap) -> bool:
    return not any(len(rows) for rows, _, _ in linear_map.entries())


def _as_diagonal(linear_map: LinearMap) -> Floats | None:
    """Return the map's diagonal if it is square and has no other entry, and otherwise None."""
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
