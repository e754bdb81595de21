"""The pass that reduces tensor operations to linear maps, elementwise sums and products.

Rearrangements are worked out on arrays of indices: `flat_indices(shape)` holds each element's flat
position, and moving that array about shows where each element of the result comes from. A
"gather" is the linear map that takes the elements at such indices. A "term" of a matrix product or
a convolution is one product of two elements.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ringloom.compile.goal import Goal
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import is_linear
from ringloom.compile.rewriting import Replacement, Rewriter, needs_unpacked_tensors
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ops import tensor
from ringloom.ops.linear_maps.base import flat_indices
from ringloom.ops.linear_maps.layers import Convolution, MatrixProduct
from ringloom.ops.linear_maps.views import Gather, Spread, Sum
from ringloom.values.sparse import Indices, SparseMatrix
from ringloom.values.types import Axes

# At most 2^26 terms are allowed in a matrix product with no constant operand, or in a convolution
# whose weights are not constant.
_MAX_TERM_BITS = 26
# A product of two matrices with more terms than this is computed in parts, by `_by_shifts`, so that
# its terms are not all in memory together.
_MOST_TERMS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Linearize:
    """Rewrites layers, sums and rearrangements as linear maps, and powers as repeated products.

    Afterwards the operands of an elementwise operation have the same shape, except that a constant
    may broadcast. Activations and softmax are left for later passes.

    A product of two matrices that both depend on inputs stays a `tensor.matmul`, so that `Pack` can
    choose how to compute it. Each of its operands becomes `[batch, row, column]`. But if it has
    more than 2^22 terms and neither operand is a vector, or if depth must be saved, it is rewritten
    here as linear maps and elementwise products.

    It needs a captured Program, best after `FoldConstants`. The report counts the `linear_maps`.
    """

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        result = _Linearizer(compilation).run()
        maps = sum(map(is_linear, result.program.operations))
        return result, Report(stats={"linear_maps": maps})


class _Linearizer(Rewriter):
    """Rewrites each tensor operation by its kind. `run` returns the new Compilation."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self._saves_depth = Goal.of(compilation).saves_depth

    def run(self) -> Compilation:
        return self.rewrite(self._rule)

    def _rule(self, node: Node) -> Replacement:
        x, shape, attributes = node.operands[0], node.results[0].type.axes, node.attributes
        if not node.results[0].type.size:
            return None
        match node.operation:
            case tensor.add | tensor.subtract | tensor.multiply:
                return node.operation(
                    self.builder, *(self._spread(r, shape) for r in node.operands)
                )
            case tensor.softmax | tensor.logsumexp:
                offset = self._spread(node.operands[1], x.type.axes)
                return self.builder.copy(node, [self[x], offset])
            case tensor.power:
                return self._power(self[x], attributes["exponent"])
            case tensor.matmul:
                return self._matmul(node)
            case tensor.conv:
                return self._convolution(node)
            case tensor.sum_over:
                return self.linear(self[x], Sum(x.type.axes, shape), shape)
            case tensor.roll:
                rolled = np.roll(
                    flat_indices(x.type.axes or (1,)), attributes["step"], attributes["axis"]
                )
                return self._gather(self[x], rolled.reshape(shape))
            case tensor.gather:
                return self._gather(self[x], self.constants[node.operands[1]])
            case tensor.cat:
                return self._cat(node)
        return None

    def _spread(self, old: Ref, shape: Axes) -> Ref:
        """Return the old Program's value `old` broadcast to `shape`.

        A constant only broadcasts to `shape`: it keeps size 1 on each axis along which it repeats.
        """
        if old in self.constants:
            return self.elementwise(np.broadcast_to(self.constants[old], shape), shape)
        if old.type.size == math.prod(shape):
            return self.reshape(self[old], shape)
        return self.linear(self[old], Spread(old.type.axes, shape), shape)

    def _gather(self, x: Ref, indices: np.ndarray) -> Ref:
        """Return the elements of the flattened `x` at `indices`, where -1 gives 0."""
        return self.linear(x, Gather(x.type.size, indices.astype(float)), indices.shape)

    def _power(self, x: Ref, exponent: int) -> Ref:
        """Return `x` to a positive integer power, by repeated squaring."""
        multiply, squares = functools.partial(tensor.multiply, self.builder), [x]
        while exponent >> len(squares):
            squares.append(multiply(squares[-1], squares[-1]))
        return functools.reduce(
            multiply, (y for bit, y in enumerate(squares) if exponent >> bit & 1)
        )

    def _cat(self, node: Node) -> Ref:
        """Write a concatenation as a sum of maps, each of which puts one operand in its place."""
        shape, axis = node.results[0].type.axes, node.attributes["axis"]
        items = [ref for ref in node.operands if ref.type.size]
        cuts = np.cumsum([ref.type.axes[axis] for ref in items])[:-1]
        fixed, parts = np.zeros(math.prod(shape)), []
        for ref, rows in zip(items, np.split(flat_indices(shape), cuts, axis), strict=True):
            if ref in self.constants:
                fixed[rows] = self.constants[ref]
            else:
                placing = SparseMatrix.of(len(fixed), rows.size, rows, flat_indices(rows.shape), 1)
                parts.append(self.linear(self[ref], placing, shape))
        parts += [self.elementwise(fixed, shape)] if fixed.any() or not parts else []
        return functools.reduce(functools.partial(tensor.add, self.builder), parts)

    def _matmul(self, node: Node) -> Ref:
        """Rewrite a matrix product. It becomes a linear map if one side is constant.

        Otherwise it stays a `tensor.matmul`, unless it is very large or depth must be saved.
        """
        (x, y), shape = node.operands, node.results[0].type.axes
        if y in self.constants:
            return self.linear(self[x], MatrixProduct(x.type.axes, self.constants[y], False), shape)
        if x in self.constants:
            return self.linear(self[y], MatrixProduct(y.type.axes, self.constants[x], True), shape)
        left = (1, *x.type.axes) if len(x.type.axes) == 1 else x.type.axes
        right = (*y.type.axes, 1) if len(y.type.axes) == 1 else y.type.axes
        terms = node.results[0].type.size * left[-1]
        _check_terms(node, terms)
        if terms > _MOST_TERMS_AT_ONCE and min(left[-2], right[-1]) > 1:
            return self._by_shifts(node, flat_indices(left), flat_indices(right))
        # `_bilinear` writes two gathers, an elementwise product and a sum. That saves depth, since
        # the gathers and the sum are linear maps, which can fold into the layers around them.
        if self._saves_depth:
            rows, columns = flat_indices(left), flat_indices(right).swapaxes(-1, -2)
            return self._bilinear(node, rows[..., None, :], columns[..., None, :, :])
        if math.prod(right[:-2]) == 1:
            left, right = (math.prod(left[:-1]), left[-1]), right[-2:]
        batch = np.broadcast_shapes(left[:-2], right[:-2])
        stacks = self._stack(self[x], left, batch), self._stack(self[y], right, batch)
        return self.reshape(tensor.matmul(self.builder, *stacks), shape)

    def _stack(self, x: Ref, shape: Axes, batch: Axes) -> Ref:
        """Return `x`, read as `shape`, as `[matrix, row, column]`.

        The axes of `shape` before its last two are broadcast to `batch`, and then merged into one.
        """
        full, stacked = (*batch, *shape[-2:]), (math.prod(batch), *shape[-2:])
        if math.prod(full) == x.type.size:
            return self.reshape(x, stacked)
        return self.linear(x, Spread(shape, full), stacked)

    def _convolution(self, node: Node) -> Ref:
        """Write a convolution as a linear map if its weights are constant, else by `_bilinear`."""
        (x, weights), shape = node.operands, node.results[0].type.axes
        if weights in self.constants:
            layer = Convolution(x.type.axes, self.constants[weights], **node.attributes)
            return self.linear(self[x], layer, shape)
        layer = Convolution(x.type.axes, np.broadcast_to(0.0, weights.type.axes), **node.attributes)
        _check_terms(node, layer.products)
        windows = layer.input_windows()
        by_group = layer.groups, len(layer.weights) // layer.groups, *[1] * (len(shape) - 2), -1
        return self._bilinear(node, windows, flat_indices(weights.type.axes).reshape(by_group))

    def _bilinear(self, node: Node, left: Indices, right: Indices) -> Ref:
        """Write each element of the node's result as a sum of products of its operands' elements.

        `left` and `right` are flat indices into the first and the second operand, where -1 gives 0.
        They broadcast together to `[..., term]`, whose leading axes run over the result's elements.
        Element e of the result is the sum over t of `first[left[e, t]] * second[right[e, t]]`.
        """
        (x, y), shape = node.operands, node.results[0].type.axes
        size, (left, right) = math.prod(shape), np.broadcast_arrays(left, right)
        if x in self.constants:
            rows = np.arange(size).reshape(*left.shape[:-1], 1)
            values = self.constants[x].ravel()[left] * (left >= 0)
            return self.linear(
                self[y], SparseMatrix.of(size, y.type.size, rows, right, values), shape
            )
        factors = (
            self._gather(self[r], np.moveaxis(at, -1, 0)) for r, at in ((x, left), (y, right))
        )
        terms = tensor.multiply(self.builder, *factors)
        every = np.arange(terms.type.size)
        return self.linear(terms, SparseMatrix.of(size, len(every), every % size, every, 1), shape)

    def _by_shifts(self, node: Node, left: Indices, right: Indices) -> Ref:
        """Multiply two large matrices as a sum of elementwise products (Jiang et al., 2018).

        The matrices are m by k and k by n. They are first skewed: row i of the left one is rotated
        by i, and column j of the right one by j. For each t below k, both skewed matrices are
        rotated by t more along their axis of length k, and multiplied elementwise. The result is
        the sum of those k products. `left` and `right` hold the flat indices of the operands'
        elements.
        """
        b, (m, k), n = self.builder, left.shape[-2:], right.shape[-1]
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        i, j = np.indices((max(m, k), max(n, k)))
        skews = (
            np.where((i < m) & (j < k), left[..., i % m, (i + j) % k], -1),
            np.where((i < k) & (j < n), right[..., (i + j) % k, j % n], -1),
        )
        grid, inside = flat_indices((*batch, *i.shape)), (i < m) & (j < n)
        x, y = (
            tensor.in_order(b, self._gather(self[ref], np.broadcast_to(skew, grid.shape)))
            for ref, skew in zip(node.operands, skews, strict=True)
        )
        products = (
            tensor.multiply(
                b,
                self._gather(x, np.where(inside, grid[..., i, (j + t) % k], -1)),
                self._gather(y, np.where(inside, grid[..., (i + t) % k, j], -1)),
            )
            for t in range(k)
        )
        total = tensor.in_order(b, functools.reduce(functools.partial(tensor.add, b), products))
        return self._gather(total, grid[..., :m, :n])


def _check_terms(node: Node, count: int) -> None:
    """Refuse a matrix product or convolution if `count`, its number of terms, is too large."""
    if count > 1 << _MAX_TERM_BITS:
        raise TransformError(
            f"{node.label} has {count} products of elements, and the limit is "
            f"2^{_MAX_TERM_BITS}. Use a smaller layer or a smaller batch"
        )
