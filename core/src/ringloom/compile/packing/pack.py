"""Lays each encrypted tensor out in a vector whose length is a power of two.

Tensors that meet element by element share one layout, and each linear map writes straight into the
layout that its result needs. Padding always holds zeros, so it never takes part in a result.
"""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ringloom.compile.analysis.walk import input_ports, not_linearized
from ringloom.compile.goal import Goal
from ringloom.compile.packing import convolution, products
from ringloom.compile.packing.layouts import (
    Map,
    aligned,
    by_columns,
    cheapest_layout,
    layout_cost,
    packed_map,
)
from ringloom.compile.packing.ring import likely_slots
from ringloom.compile.passes.remove_dead_code import RemoveDeadCode
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import (
    Made,
    Rewriter,
    is_linear,
    makers,
    marked_range,
    on_tensors,
    product_shape,
    use_counts,
)
from ringloom.config.unchosen import UNCHOSEN
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Interface, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.interface import Layout, Port
from ringloom.ir.structure import leaves, map_leaves
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.layers import Convolution
from ringloom.ops.linear_maps.packed import Placed, Places
from ringloom.ops.linear_maps.views import Gather, Scale, Spread
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes, TensorType

_MANY_ROWS = 64  # from which a table may be better off column by column
_SHORT_VECTOR = 1 << 10  # up to which a constant is stored as it lies in the slots


@dataclass(frozen=True)
class Pack:
    """If the inputs come from `encrypt_message`, the results use that zero-padded layout too."""

    @on_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        packer = _Packer(compilation)
        result = packer.rewrite(packer.rule, packer.output)
        outputs = map_leaves(packer.output_port, compilation.program.outputs)
        result.interface = Interface(UNCHOSEN, packer.ports, outputs)
        return RemoveDeadCode()(result)[0], Report(decisions=tuple(packer.decisions))


class _Packer(Rewriter):
    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.decisions: list[str] = []
        self._makers, self._parents = makers(self.program), dict[int, int]()
        self._maps: dict[int, list[Node]] = defaultdict(list)
        self._layouts: dict[int, Layout] = {}
        self._wanted: dict[int, Layout | None] = {}
        self.ports, self._message_slots = input_ports(compilation), self._slots_of_messages()
        nodes = [node for node in self.program.operations if is_encrypted_tensor(node.results[0])]
        for node in nodes:
            if not _chooses_layout(node):
                for ref in filter(is_encrypted_tensor, node.operands):
                    self._parents[self._group(node.results[0])] = self._group(ref)
        for node in nodes:
            if is_linear(node):
                self._maps[self._group(node.results[0])].append(node)
        self._uses, self._absorbed = use_counts(self.program), set[int]()
        self._users: dict[int, list[Node]] = defaultdict(list)
        for node in nodes:
            for ref in node.operands:
                self._users[ref.index].append(node)
        self._schemes: dict[int, products.Scheme] = {}
        self._masked = self._masked_maps(nodes)
        self._slots = likely_slots(compilation, self.constants)
        self._row_length = convolution.row_length(
            map(self.constants.new_linear_map, filter(is_linear, nodes))
        )
        self._fix_layouts(nodes)

    def copy_input(self, name: str) -> None:
        old, layout = self.program.inputs[name], self.ports[name].layout
        if layout is None:
            return super().copy_input(name)
        vector = self.builder.input(name, TensorType((layout.period,), True))
        self[old] = self._moved(vector, old.type.axes, layout, self._layout(old))

    def rule(self, node: Node) -> Made:
        if not is_encrypted_tensor(result := node.results[0]):
            return None
        if shape := product_shape(node):
            return self._product(node, shape)
        b, x, layout = self.builder, node.operands[0], self._layout(result)
        match node.operation:
            case tensor.linear | tensor.linear_map:
                self.decisions.append(f"{node.label}: {self._layout(x)} to {layout}")
                if layer := self._image_layer(node):
                    return self._by_rows(layer, x, layout)
                return self._mapped(self[x], self._map(node), layout)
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
            case tensor.within if x.index in self._makers and self._users[result.index]:
                # It tightens the forecast. The padding's zeros must lie in the range too.
                low, high = node.attributes["low"], node.attributes["high"]
                return tensor.within(b, self[x], low=min(low, 0.0), high=max(high, 0.0))
            case tensor.reshape | tensor.within | tensor.in_order:
                return self[x]
        raise not_linearized(node)

    def output(self, old: Ref) -> Ref:
        return self._moved(
            self[old], old.type.axes, self._layout(old), self.output_port(old).layout
        )

    def output_port(self, old: Ref) -> Port:
        if not is_encrypted_tensor(old):
            raise TransformError(f"each result must be encrypted, found {old.type.describe()}")
        ends = marked_range(self._makers.get(old.index))
        return Port(old.type.axes, ends, self._as_message(old) or self._layout(old))

    def _slots_of_messages(self) -> int | None:
        goal = Goal.of(self.old)
        config = goal.config or self.program.config
        shapes = [ref.type.axes for ref in self.program.input_refs if ref.type.encrypted]
        full = config and all(shape[-1:] == (config.num_slots,) for shape in shapes)
        return config.num_slots if goal.states or full else None

    def _as_message(self, old: Ref) -> Layout | None:
        return (
            Layout.of_message(old.type.axes, self._message_slots) if self._message_slots else None
        )

    def _fix_layouts(self, nodes: list[Node]) -> None:
        for node in filter(is_linear, nodes):
            if self._row_length and (layer := self._image_layer(node)):
                for ref, shape in (
                    (node.operands[0], layer.shape),
                    (node.results[0], layer.result_shape),
                ):
                    self._layouts.setdefault(
                        self._group(ref), convolution.image_layout(shape, self._row_length)
                    )
        if not self._message_slots:
            self._lay_out_factors(nodes)
        for name, ref in self.program.inputs.items():
            if ref.type.encrypted:
                layout = self._as_message(ref) or self._input_layout(ref, nodes)
                self.ports[name] = replace(self.ports[name], layout=layout)
                self._layouts.setdefault(self._group(ref), layout)
        for ref in (node.results[0] for node in nodes if node.operation is tensor.in_order):
            self._layouts.setdefault(self._group(ref), Layout.in_order(ref.type.size))
        for ref in filter(is_encrypted_tensor, leaves(self.program.outputs)):
            self._wanted.setdefault(self._group(ref), self._as_message(ref))

    def _input_layout(self, old: Ref, nodes: list[Node]) -> Layout:
        """The Client packs an input, so it can lie however the maps that read it like best."""
        group, shape = self._group(old), old.type.axes
        if group in self._layouts:
            return self._layouts[group]
        in_order = Layout.in_order(old.type.size)
        is_table = len(shape) == 2 and shape[0] >= _MANY_ROWS and old.type.size > self._slots
        if not is_table or by_columns(shape).period > 1 << MAX_ENCRYPTED_BITS:
            return in_order
        readers = [n for n in filter(is_linear, nodes) if self._group(n.operands[0]) == group]

        def cost(layout: Layout) -> float:
            maps = ([self._map(node, layout)] for node in readers[:2])
            costs = (
                layout_cost(m, cheapest_layout(m, self._slots), self._slots, None) for m in maps
            )
            return sum(costs) + layout.period / self._slots

        return min(in_order, by_columns(shape), key=cost)

    def _masked_maps(self, nodes: list[Node]) -> set[int]:
        """Find the maps that serve only as one factor of a product, whose other factor masks it."""
        uses, masked = self._uses, set[int]()
        for node in (node for node in nodes if node.operation is tensor.multiply):
            if all(ref not in self.constants for ref in node.operands):
                found = (self._makers.get(r.index) for r in node.operands if uses[r.index] == 1)
                maps = [n for n in found if n and is_linear(n) and n.results[0].type.encrypted]
                broadcast = sorted(maps, key=lambda maker: maker.operands[0].type.size)[:1]
                masked.update(maker.results[0].index for maker in broadcast)
        return masked

    def _group(self, old: Ref) -> int:
        index = old.index
        while (parent := self._parents.get(index, index)) != index:
            self._parents[index] = index = self._parents.get(parent, parent)
        return index

    def _layout(self, old: Ref) -> Layout:
        if (group := self._group(old)) not in self._layouts:
            ready = [n for n in self._maps[group] if self._group(n.operands[0]) in self._layouts]
            if not ready:
                raise TransformError(f"{old.type.describe()} comes from no input and no linear map")
            self._layouts[group] = cheapest_layout(
                [*map(self._map, ready)], self._slots, self._wanted.get(group)
            )
        return self._layouts[group]

    def _map(self, node: Node, source: Layout | None = None) -> Map:
        (result,), x = node.results, node.operands[0]
        logical, masked = self.constants.new_linear_map(node), result.index in self._masked
        return Map(logical, source or self._layout(x), x.type.axes, result.type.axes, masked)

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
        group = self._group(result)
        scheme = self._schemes.get(result.index) or products.cheapest_scheme(
            shape,
            *(self._layout(ref) if ref.type.encrypted else None for ref in node.operands),
            self._layouts.get(group),
            self._slots,
        )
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
        return self._moved(total, result.type.axes, own, self._layouts.setdefault(group, own))

    def _in_cube(self, scheme: products.Scheme, old: Ref, layout: Layout, places: Places) -> Ref:
        if old.type.encrypted:
            x = self._moved(self[old], old.type.axes, self._layout(old), layout)
        else:
            x = self._placed(self[old], old.type.axes, layout)
        if places.shape == scheme.cube.shape and places.period == scheme.cube.period:
            if np.array_equal(places.positions, scheme.cube.positions):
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

    def _lay_out_factors(self, nodes: list[Node]) -> None:
        """Lay out the inputs that reach a product of matrices, directly or permuted."""
        inputs = {self._group(ref): ref for ref in self.program.input_refs if ref.type.encrypted}
        readers = Counter(
            self._group(ref) for node in filter(_chooses_layout, nodes) for ref in node.operands
        )

        def origin(operand: Ref) -> tuple[Ref, Indices] | None:
            """Return an input with no layout yet, and the element of it at each of the operand's."""
            group, order = self._group(operand), np.arange(operand.type.size)
            if group in self._layouts or len(self._maps[group]) > (group not in inputs):
                return None
            if self._maps[group]:
                view = self.constants.new_linear_map(maker := self._maps[group][0])
                if not isinstance(view, Gather) or not np.array_equal(
                    np.sort(view.sources), np.arange(view.width)
                ):
                    return None
                group, order = self._group(maker.operands[0]), view.sources
            return (
                (inputs[group], order) if group in inputs and group not in self._layouts else None
            )

        for node in nodes:
            if not (shape := product_shape(node)):
                continue
            origins = list(map(origin, node.operands))
            for found in filter(None, origins):
                if (
                    readers[self._group(found[0])] > 1
                    and aligned(found[0].type.axes).period <= 1 << MAX_ENCRYPTED_BITS
                ):
                    self._layouts[self._group(found[0])] = aligned(found[0].type.axes)
            origins = list(map(origin, node.operands))
            if not any(origins):
                continue
            is_free = [
                bool(found) or not ref.type.encrypted
                for found, ref in zip(origins, node.operands, strict=True)
            ]
            assumed = (
                None if free else aligned(ref.type.axes)
                for free, ref in zip(is_free, node.operands, strict=True)
            )
            scheme = products.cheapest_scheme(shape, *assumed, None, self._slots)
            if all(is_free):
                self._schemes[node.results[0].index] = scheme
            for ref, found, layout in zip(
                node.operands, origins, scheme.layouts(shape), strict=False
            ):
                if found:
                    self._layouts[self._group(ref)] = layout
                    positions = layout.positions[np.argsort(found[1])]
                    self._layouts[self._group(found[0])] = Layout(layout.period, positions)

    def _moved(self, x: Ref, shape: Axes, source: Layout, target: Layout | None) -> Ref:
        if target is None or source == target:
            return x
        return self._mapped(x, Map(Scale.by(source.size), source, shape, shape), target)

    def _image_layer(self, node: Node) -> Convolution | None:
        linear_map = self.constants.new_linear_map(node) if self._row_length else None
        return linear_map if linear_map and convolution.is_image_layer(linear_map) else None

    def _by_rows(self, layer: Convolution, old: Ref, target: Layout) -> Ref:
        assert self._row_length is not None
        length, source, terms = self._row_length, self._layout(old), []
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


def _chooses_layout(node: Node) -> bool:
    """Tell whether a node's result can lie otherwise than its operands."""
    return is_linear(node) or node.operation is tensor.matmul
