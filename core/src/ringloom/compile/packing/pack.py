"""The pass that turns each encrypted tensor into a vector whose length is a power of two.

`arrangement.py` decides the layouts, and this module rewrites the operations to use them. A linear
map writes straight into the layout that its result needs. Only a map that is computed row by row
has layouts of its own, and may need conversions before and after it.

Positions that hold no element are padding. They hold zeros, so no sum has to mask them. The one
exception is a tensor whose only use is an elementwise product. Its padding may hold anything,
because the other factor's padding is zero.
"""

import functools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ringloom.compile.declared import Declared
from ringloom.compile.general.remove_dead_code import RemoveDeadCode
from ringloom.compile.packing import convolution, products
from ringloom.compile.packing.arrangement import Arrangement
from ringloom.compile.packing.layouts import (
    MapToPack,
    packed_map,
)
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import (
    marked_range,
    not_linearized,
    producers,
    product_shape,
    use_counts,
)
from ringloom.compile.rewriting import Replacement, Rewriter, needs_unpacked_tensors
from ringloom.config.unchosen import UNCHOSEN
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Interface, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.port import Port
from ringloom.ir.slot_layout import Layout
from ringloom.ir.structure import map_leaves
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.layers import Convolution
from ringloom.ops.linear_maps.packed import Placed, Places
from ringloom.ops.linear_maps.views import Gather, Scale, Spread
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes, TensorType

# If a constant's packed vector is at most this long, the Program stores that vector. Otherwise it
# stores only the constant's own elements, and a linear map that broadcasts and packs them.
_SHORT_VECTOR = 1 << 10


@dataclass(frozen=True)
class Pack:
    """Assigns a slot layout to each encrypted tensor, and creates the Compilation's Interface.

    Each tensor becomes a zero-padded vector whose length is a power of two, laid out so that the
    linear maps around it need few rotations. If the inputs come from `encrypt_message`, the results
    use that function's layout too.

    It needs a Program of sums, products, linear maps and polynomials, as `Linearize`,
    `ExpandSoftmax` and `ApproximateActivations` leave it. The report's `decisions` have a line for
    each linear map and matrix product, with the layout of its result.
    """

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        packer = _Packer(compilation)
        result = packer.rewrite(packer.rule, packer.output)
        outputs = map_leaves(packer.output_port, compilation.program.outputs)
        result.interface = Interface(UNCHOSEN, packer.layouts.ports, outputs)
        return RemoveDeadCode()(result)[0], Report(decisions=tuple(packer.decisions))


class _Packer(Rewriter):
    """Rewrites each operation on encrypted tensors as operations on their packed vectors."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.decisions: list[str] = []
        self.layouts = Arrangement(compilation, self.constants)
        self._slots = self.layouts.slots
        self._producers, self._uses = producers(self.program), use_counts(self.program)
        # The results of the multiplications by a scalar that `_absorb_factor` has dropped.
        self._absorbed: set[int] = set()
        self._users: dict[int, list[Node]] = defaultdict(list)
        for node in self.program.operations:
            for ref in filter(is_encrypted_tensor, node.operands):
                self._users[ref.index].append(node)

    def copy_input(self, name: str) -> None:
        """Declare an encrypted input as a packed vector, converted to the layout its users need."""
        old, layout = self.program.inputs[name], self.layouts.ports[name].layout
        if layout is None:
            return super().copy_input(name)
        vector = self.builder.input(name, TensorType((layout.period,), True))
        self[old] = self._converted(vector, old.type.axes, layout, self.layouts[old])

    def rule(self, node: Node) -> Replacement:
        if not is_encrypted_tensor(result := node.results[0]):
            return None
        if shape := product_shape(node):
            return self._product(node, shape)
        b, x, layout = self.builder, node.operands[0], self.layouts[result]
        match node.operation:
            case tensor.linear | tensor.linear_map:
                self.decisions.append(f"{node.label}: {self.layouts[x]} to {layout}")
                if layer := self.layouts.image_layer(node):
                    return self._by_rows(layer, x, layout)
                if wide := self.layouts.wide_layer(node):
                    rows = self._converted(self[x], x.type.axes, self.layouts[x], wide.source)
                    y = self.linear(rows, wide.row_by_row, (wide.period,))
                    return self._converted(y, result.type.axes, wide.target, layout)
                return self._apply_map(self[x], self.layouts.map_of(node), layout)
            case tensor.multiply if result.index in self._absorbed:
                return self[next(filter(is_encrypted_tensor, node.operands))]
            case tensor.add | tensor.subtract | tensor.multiply:
                return node.operation(b, *(self._operand(node, r, layout) for r in node.operands))
            case tensor.approximate:
                y = tensor.approximate(b, self[x], **node.attributes)
                value_at_zero = Approximation(**node.attributes)(np.zeros(()))
                if not value_at_zero or layout.size == layout.period:
                    return y
                # The polynomial turned the padding's zeros into `value_at_zero`. Add a vector that
                # is 0 on the elements and minus that value on the padding.
                on_elements = self._packed_constant(value_at_zero, result.type.axes, layout)
                return tensor.add(
                    b, y, tensor.subtract(b, on_elements, self.constant(value_at_zero))
                )
            case tensor.within if x.index in self._producers and self._users[result.index]:
                # This node states a range for an intermediate value, which tightens the error
                # forecast. So the node stays, with its range widened to include the padding's
                # zeros. The range of an input or a result is stated in the Interface instead.
                low, high = node.attributes["low"], node.attributes["high"]
                return tensor.within(b, self[x], low=min(low, 0.0), high=max(high, 0.0))
            case tensor.reshape | tensor.within | tensor.in_order:
                return self[x]
        raise not_linearized(node)

    def output(self, old: Ref) -> Ref:
        """Return a result's vector, in the layout that the Interface states for it."""
        return self._converted(
            self[old], old.type.axes, self.layouts[old], self.output_port(old).layout
        )

    def output_port(self, old: Ref) -> Port:
        """Return the Interface's description of a result: its shape, range and layout."""
        if not is_encrypted_tensor(old):
            raise TransformError(f"each result must be encrypted, found {old.type.describe()}")
        ends = marked_range(self._producers.get(old.index))
        port = Port(old.type.axes, ends, self.layouts.as_message(old) or self.layouts[old])
        return Declared.of(self.old).named_result(port)

    def _apply_map(self, x: Ref, item: MapToPack, target: Layout) -> Ref:
        """Apply a map to the vector `x`, and return its result in the layout `target`.

        A permutation emits no operation if every element is already in the slot that `target`
        gives it.
        """
        logical, source = item.logical, item.source
        if isinstance(logical, Gather) and logical.height == logical.width:
            is_in_place = np.array_equal(source.positions[logical.sources], target.positions)
            if is_in_place and source.period == target.period and logical.sources.min() >= 0:
                return x
        return self._apply_all(x, item.between_slots(target, self._slots))

    def _apply_all(self, x: Ref, factors: list[LinearMap]) -> Ref:
        for factor in factors:
            x = self.linear(x, factor, (factor.height,))
        return x

    def _product(self, node: Node, shape: Axes) -> Ref:
        """Multiply two matrices: spread both into the cube of terms, multiply, and sum.

        The cube has a slot for each term `left[i, k] * right[k, j]`, and a scheme says which slot,
        as `products.py` describes. `shape` is the cube's (batch, rows, inner, columns).
        """
        result = node.results[0]
        scheme = self.layouts.scheme_of(node, shape)
        *layouts, own = scheme.layouts(shape)
        self.decisions.append(f"{node.label}: {scheme.cube.period} slots of terms, to {own}")
        factors = map(
            functools.partial(self._spread_into_cube, scheme),
            node.operands,
            layouts,
            (scheme.left, scheme.right),
        )
        summing = packed_map(scheme.summing(), self._slots)
        if summing.depth and (factor := self._absorb_factor(result)):
            summing = packed_map(scheme.summing(factor), self._slots)
        total = self._apply_all(tensor.multiply(self.builder, *factors), summing.factors)
        return self._converted(total, result.type.axes, own, self.layouts[result])

    def _spread_into_cube(
        self, scheme: products.Scheme, old: Ref, layout: Layout, places: Places
    ) -> Ref:
        """Convert an operand to `layout`, and copy each element to every term that uses it.

        `places` has the same positions as `layout`, but over the scheme's padded axes.
        """
        if old.type.encrypted:
            x = self._converted(self[old], old.type.axes, self.layouts[old], layout)
        else:
            x = self._place_public(self[old], old.type.axes, layout)
        is_whole = (places.shape, places.period) == (scheme.cube.shape, scheme.cube.period)
        if is_whole and np.array_equal(places.positions, scheme.cube.positions):
            return x
        spreading = scheme.spreading(places)
        is_encrypted = old.type.encrypted
        return self._apply_all(
            x, packed_map(spreading, self._slots).factors if is_encrypted else [spreading]
        )

    def _absorb_factor(self, product: Ref) -> float | None:
        """Return the scalar that multiplies `product` in its only use, and drop that operation.

        `product` is the result of a matrix product, and reshapes of it are looked through. The
        result is None if there is no such scalar. This is for a product whose sum over its terms
        needs a mask. The caller multiplies that mask by the scalar, and so saves a depth.
        """
        while self._uses[product.index] == 1 and self._users[product.index]:
            (user,) = self._users[product.index]
            if user.operation is tensor.multiply and (
                factor := self.constants.number(user.operands[1])
            ):
                self._absorbed.add(user.results[0].index)
                return factor
            if user.operation is not tensor.reshape:
                break
            product = user.results[0]
        return None

    def _converted(self, x: Ref, shape: Axes, source: Layout, target: Layout | None) -> Ref:
        """Return the vector `x` moved from the layout `source` to `target`, if that is not None."""
        if target is None or source == target:
            return x
        return self._apply_map(x, MapToPack(Scale.by(source.size), source, shape, shape), target)

    def _by_rows(self, layer: Convolution, old: Ref, target: Layout) -> Ref:
        """Apply a convolution row by row, as `convolution.py` describes."""
        length, source, terms = self.layouts.row_length, self.layouts[old], []
        assert length is not None
        for moving, shape, convolving in convolution.by_rows(layer, length):
            layout = convolution.image_layout(shape, length)
            x = self[old]
            if (moving.start, moving.step, shape, layout) != (0, 1, layer.shape, source):
                x = self._apply_map(x, MapToPack(moving, source, layer.shape, shape), layout)
            terms.append(self.linear(x, convolving, (layout.period,)))
        total = functools.reduce(functools.partial(tensor.add, self.builder), terms)
        shape = layer.result_shape
        return self._converted(total, shape, convolution.image_layout(shape, length), target)

    def _operand(self, node: Node, old: Ref, layout: Layout) -> Ref:
        """Return an operand of an elementwise node in `layout`.

        A constant whose elements are all equal becomes a scalar, unless adding or subtracting that
        scalar would make the padding nonzero.
        """
        shape = node.results[0].type.axes
        if old in self.constants:
            values = self.constants[old]
            is_number = (values == values.flat[0]).all()
            if is_number and (node.operation is tensor.multiply or layout.size == layout.period):
                return self.constant(values.flat[0])
            return self._packed_constant(values, shape, layout)
        if old.type.size != layout.size:
            raise not_linearized(node)
        return self[old] if old.type.encrypted else self._place_public(self[old], shape, layout)

    def _packed_constant(self, values: Floats, shape: Axes, layout: Layout) -> Ref:
        """Return the vector that holds a constant, broadcast to `shape`, in `layout`."""
        if layout.period <= _SHORT_VECTOR:
            return self.constant(layout.spread(np.broadcast_to(values, shape).ravel()))
        return self._place_public(self.constant(values), shape, layout)

    def _place_public(self, public: Ref, shape: Axes, layout: Layout) -> Ref:
        """Return the vector that holds a public tensor, broadcast to `shape`, in `layout`."""
        own = shape if public.type.size == layout.size else public.type.axes
        source = Places(public.type.size, (public.type.size,), (1,))
        placing = Placed(Spread(own, shape), source, Places.of(layout, shape))
        return self.linear(public, placing, (layout.period,))
