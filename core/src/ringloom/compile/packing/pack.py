"""Lays each encrypted tensor out in a vector whose length is a power of two.

`arrangement.py` decides the layouts. Each linear map writes straight into the layout that its
result needs. Padding always holds zeros, so it never takes part in a result.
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
    Map,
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

_SHORT_VECTOR = 1 << 10  # up to which a constant is stored as it lies in the slots


@dataclass(frozen=True)
class Pack:
    """If the inputs come from `encrypt_message`, the results use that zero-padded layout too."""

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        packer = _Packer(compilation)
        result = packer.rewrite(packer.rule, packer.output)
        outputs = map_leaves(packer.output_port, compilation.program.outputs)
        result.interface = Interface(UNCHOSEN, packer.layouts.ports, outputs)
        return RemoveDeadCode()(result)[0], Report(decisions=tuple(packer.decisions))


class _Packer(Rewriter):
    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.decisions: list[str] = []
        self.layouts = Arrangement(compilation, self.constants)
        self._slots = self.layouts.slots
        self._producers, self._uses = producers(self.program), use_counts(self.program)
        self._absorbed: set[int] = set()  # products by numbers that a mask has taken over
        self._users: dict[int, list[Node]] = defaultdict(list)
        for node in self.program.operations:
            for ref in filter(is_encrypted_tensor, node.operands):
                self._users[ref.index].append(node)

    def copy_input(self, name: str) -> None:
        old, layout = self.program.inputs[name], self.layouts.ports[name].layout
        if layout is None:
            return super().copy_input(name)
        vector = self.builder.input(name, TensorType((layout.period,), True))
        self[old] = self._moved(vector, old.type.axes, layout, self.layouts[old])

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
                    rows = self._moved(self[x], x.type.axes, self.layouts[x], wide.source)
                    y = self.linear(rows, wide.row_by_row, (wide.period,))
                    return self._moved(y, result.type.axes, wide.target, layout)
                return self._mapped(self[x], self.layouts.map_of(node), layout)
            case tensor.multiply if result.index in self._absorbed:
                return self[next(filter(is_encrypted_tensor, node.operands))]
            case tensor.add | tensor.subtract | tensor.multiply:
                return node.operation(b, *(self._operand(node, r, layout) for r in node.operands))
            case tensor.approximate:
                y = tensor.approximate(b, self[x], **node.attributes)
                stray = Approximation(**node.attributes)(np.zeros(()))
                if not stray or layout.size == layout.period:
                    return y
                on_elements = self._in_slots(stray, result.type.axes, layout)
                return tensor.add(b, y, tensor.subtract(b, on_elements, self.constant(stray)))
            case tensor.within if x.index in self._producers and self._users[result.index]:
                # It tightens the forecast. The padding's zeros must lie in the range too.
                low, high = node.attributes["low"], node.attributes["high"]
                return tensor.within(b, self[x], low=min(low, 0.0), high=max(high, 0.0))
            case tensor.reshape | tensor.within | tensor.in_order:
                return self[x]
        raise not_linearized(node)

    def output(self, old: Ref) -> Ref:
        return self._moved(
            self[old], old.type.axes, self.layouts[old], self.output_port(old).layout
        )

    def output_port(self, old: Ref) -> Port:
        if not is_encrypted_tensor(old):
            raise TransformError(f"each result must be encrypted, found {old.type.describe()}")
        ends = marked_range(self._producers.get(old.index))
        port = Port(old.type.axes, ends, self.layouts.as_message(old) or self.layouts[old])
        return Declared.of(self.old).named_result(port)

    def _mapped(self, x: Ref, item: Map, target: Layout) -> Ref:
        logical, source = item.logical, item.source
        if isinstance(logical, Gather) and logical.height == logical.width:
            is_in_place = np.array_equal(source.positions[logical.sources], target.positions)
            if is_in_place and source.period == target.period and logical.sources.min() >= 0:
                return x
        return self._through(x, item.between_slots(target, self._slots))

    def _through(self, x: Ref, factors: list[LinearMap]) -> Ref:
        for factor in factors:
            x = self.linear(x, factor, (factor.height,))
        return x

    def _product(self, node: Node, shape: Axes) -> Ref:
        result = node.results[0]
        scheme = self.layouts.scheme_of(node, shape)
        *layouts, own = scheme.layouts(shape)
        self.decisions.append(f"{node.label}: {scheme.cube.period} slots of terms, to {own}")
        factors = map(
            functools.partial(self._in_cube, scheme),
            node.operands,
            layouts,
            (scheme.left, scheme.right),
        )
        summing = packed_map(scheme.summing(), self._slots)
        if summing.depth and (factor := self._absorb_factor(result)):
            summing = packed_map(scheme.summing(factor), self._slots)
        total = self._through(tensor.multiply(self.builder, *factors), summing.factors)
        return self._moved(total, result.type.axes, own, self.layouts[result])

    def _in_cube(self, scheme: products.Scheme, old: Ref, layout: Layout, places: Places) -> Ref:
        if old.type.encrypted:
            x = self._moved(self[old], old.type.axes, self.layouts[old], layout)
        else:
            x = self._placed(self[old], old.type.axes, layout)
        is_whole = (places.shape, places.period) == (scheme.cube.shape, scheme.cube.period)
        if is_whole and np.array_equal(places.positions, scheme.cube.positions):
            return x
        spreading = scheme.spreading(places)
        is_secret = old.type.encrypted
        return self._through(
            x, packed_map(spreading, self._slots).factors if is_secret else [spreading]
        )

    def _absorb_factor(self, product: Ref) -> float | None:
        """Return the number by which a product is next multiplied, which a mask can take over."""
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

    def _moved(self, x: Ref, shape: Axes, source: Layout, target: Layout | None) -> Ref:
        if target is None or source == target:
            return x
        return self._mapped(x, Map(Scale.by(source.size), source, shape, shape), target)

    def _by_rows(self, layer: Convolution, old: Ref, target: Layout) -> Ref:
        length, source, terms = self.layouts.row_length, self.layouts[old], []
        assert length is not None
        for moving, shape, convolving in convolution.by_rows(layer, length):
            layout = convolution.image_layout(shape, length)
            x = self[old]
            if (moving.start, moving.step, shape, layout) != (0, 1, layer.shape, source):
                x = self._mapped(x, Map(moving, source, layer.shape, shape), layout)
            terms.append(self.linear(x, convolving, (layout.period,)))
        total = functools.reduce(functools.partial(tensor.add, self.builder), terms)
        shape = layer.result_shape
        return self._moved(total, shape, convolution.image_layout(shape, length), target)

    def _operand(self, node: Node, old: Ref, layout: Layout) -> Ref:
        shape = node.results[0].type.axes
        if old in self.constants:
            values = self.constants[old]
            is_number = (values == values.flat[0]).all()
            if is_number and (node.operation is tensor.multiply or layout.size == layout.period):
                return self.constant(values.flat[0])
            return self._in_slots(values, shape, layout)
        if old.type.size != layout.size:
            raise not_linearized(node)
        return self[old] if old.type.encrypted else self._placed(self[old], shape, layout)

    def _in_slots(self, values: Floats, shape: Axes, layout: Layout) -> Ref:
        """Return the vector of a constant that broadcasts to `shape`."""
        if layout.period <= _SHORT_VECTOR:
            return self.constant(layout.spread(np.broadcast_to(values, shape).ravel()))
        return self._placed(self.constant(values), shape, layout)

    def _placed(self, public: Ref, shape: Axes, layout: Layout) -> Ref:
        own = shape if public.type.size == layout.size else public.type.axes
        source = Places(public.type.size, (public.type.size,), (1,))
        placing = Placed(Spread(own, shape), source, Places.of(layout, shape))
        return self.linear(public, placing, (layout.period,))
