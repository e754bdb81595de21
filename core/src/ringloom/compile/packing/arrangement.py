"""Decides the layout of each encrypted tensor of a Program.

Tensors that meet element by element form a group, which shares one layout. Some layers fix the
layouts around them at the start. Any other group gets the one that is cheapest for the linear maps
that make it, when it is first asked for.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from ringloom.compile.declared import Declared
from ringloom.compile.goal import Goal
from ringloom.compile.packing import convolution, products
from ringloom.compile.packing.dense import WideLayer
from ringloom.compile.packing.layouts import Map, aligned, by_columns, cheapest_layout, layout_cost
from ringloom.compile.packing.ring import likely_slots
from ringloom.compile.queries import (
    Constants,
    input_ports,
    is_linear,
    producers,
    product_shape,
    use_counts,
)
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Node, Ref
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.slot_layout import Layout
from ringloom.ir.structure import leaves
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS
from ringloom.ops import tensor
from ringloom.ops.linear_maps.layers import Convolution
from ringloom.ops.linear_maps.views import Gather
from ringloom.values.sparse import Indices
from ringloom.values.types import Axes

_MANY_ROWS = 64  # from which a table may be better off column by column


class Arrangement:
    """`ports` has the inputs' layouts. `row_length` is that of images, if they go row by row."""

    def __init__(self, compilation: Compilation, constants: Constants) -> None:
        self._program, self._constants = compilation.program, constants
        self._nodes = [n for n in self._program.operations if is_encrypted_tensor(n.results[0])]
        self._linear = list(filter(is_linear, self._nodes))
        self._parents: dict[int, int] = {}
        for node in self._nodes:
            if not _chooses_layout(node):
                for ref in filter(is_encrypted_tensor, node.operands):
                    self._parents[self._group(node.results[0])] = self._group(ref)
        self._maps: dict[int, list[Node]] = defaultdict(list)
        for node in self._linear:
            self._maps[self._group(node.results[0])].append(node)
        self._layouts: dict[int, Layout] = {}
        self._wanted: dict[int, Layout | None] = {}
        self._schemes: dict[int, products.Scheme] = {}
        self._masked = self._masked_maps()
        self._message_slots = _slots_of_messages(compilation)
        self.slots = likely_slots(compilation, constants)
        self._goal = Goal.of(compilation)
        maps = map(constants.new_linear_map, self._linear)
        self.row_length = convolution.row_length(maps, self._goal)
        self.ports = input_ports(compilation)
        self._fix_layouts()

    def __getitem__(self, ref: Ref) -> Layout:
        if (group := self._group(ref)) not in self._layouts:
            ready = [n for n in self._maps[group] if self._group(n.operands[0]) in self._layouts]
            if not ready:
                raise TransformError(f"{ref.type.describe()} comes from no input and no linear map")
            self._layouts[group] = cheapest_layout(
                [*map(self.map_of, ready)], self.slots, self._wanted.get(group)
            )
        return self._layouts[group]

    def map_of(self, node: Node, source: Layout | None = None) -> Map:
        (result,), x = node.results, node.operands[0]
        logical, masked = self._constants.new_linear_map(node), result.index in self._masked
        shapes = x.type.axes, result.type.axes
        return Map(logical, source or self[x], *shapes, masked, self._goal.saves_depth)

    def scheme_of(self, node: Node, shape: Axes) -> products.Scheme:
        """Choose how a product of matrices is done. Its result stays where it falls, if it may."""
        result = node.results[0]
        scheme = self._schemes.get(result.index)
        if scheme is None:
            left, right = (self[ref] if ref.type.encrypted else None for ref in node.operands)
            chosen = self._layouts.get(self._group(result))
            scheme = products.cheapest_scheme(shape, left, right, chosen, self.slots)
        self._offer(result, scheme.layouts(shape)[-1])
        return scheme

    def as_message(self, ref: Ref) -> Layout | None:
        """Return the layout that `encrypt_message` gives, if the inputs come from there."""
        slots = self._message_slots
        return Layout.of_message(ref.type.axes, slots) if slots else None

    def image_layer(self, node: Node) -> Convolution | None:
        linear_map = self._constants.new_linear_map(node)
        return linear_map if self.row_length and convolution.is_image_layer(linear_map) else None

    def wide_layer(self, node: Node) -> WideLayer | None:
        if self._goal.saves_depth:
            return None
        return WideLayer.of(self._constants.new_linear_map(node), self.slots)

    def _offer(self, ref: Ref, layout: Layout) -> None:
        """Give a layout to the tensor's group, unless that has one."""
        self._layouts.setdefault(self._group(ref), layout)

    def _fix_layouts(self) -> None:
        for node in self._linear:
            (result,), x = node.results, node.operands[0]
            if self.row_length and (layer := self.image_layer(node)):
                self._offer(x, convolution.image_layout(layer.shape, self.row_length))
                self._offer(result, convolution.image_layout(layer.result_shape, self.row_length))
            elif wide := self.wide_layer(node):
                self._offer(*((result, wide.target) if wide.widens else (x, wide.source)))
        if not self._message_slots:
            self._lay_out_factors()
        for name, ref in self._program.inputs.items():
            if ref.type.encrypted:
                layout = self.as_message(ref) or self._input_layout(ref)
                self.ports[name] = replace(self.ports[name], layout=layout)
                self._offer(ref, layout)
        for ref in (node.results[0] for node in self._nodes if node.operation is tensor.in_order):
            self._offer(ref, Layout.in_order(ref.type.size))
        for ref in filter(is_encrypted_tensor, leaves(self._program.outputs)):
            self._wanted.setdefault(self._group(ref), self.as_message(ref))

    def _input_layout(self, ref: Ref) -> Layout:
        """The Client packs an input, so it can lie however the maps that read it like best."""
        group, shape = self._group(ref), ref.type.axes
        if group in self._layouts:
            return self._layouts[group]
        in_order = Layout.in_order(ref.type.size)
        readers = [node for node in self._linear if self._group(node.operands[0]) == group]
        if any(map(self.wide_layer, readers)):
            return aligned(shape)
        is_table = len(shape) == 2 and shape[0] >= _MANY_ROWS and ref.type.size > self.slots
        if not is_table or not _is_allowed(by_columns(shape)):
            return in_order

        def cost(layout: Layout) -> float:
            maps = ([self.map_of(node, layout)] for node in readers[:2])
            costs = (layout_cost(m, cheapest_layout(m, self.slots), self.slots, None) for m in maps)
            return sum(costs) + layout.period / self.slots

        return min(in_order, by_columns(shape), key=cost)

    def _lay_out_factors(self) -> None:
        """Lay out the inputs that reach a product of matrices, directly or permuted."""
        choosers = filter(_chooses_layout, self._nodes)
        readers = Counter(self._group(ref) for node in choosers for ref in node.operands)
        for node in self._nodes:
            if shape := product_shape(node):
                # No scheme suits an input that several maps or products read.
                for source, _ in filter(None, map(self._origin, node.operands)):
                    layout = aligned(source.type.axes)
                    if readers[self._group(source)] > 1 and _is_allowed(layout):
                        self._offer(source, layout)
                self._lay_out_for_product(node, shape)

    def _lay_out_for_product(self, node: Node, shape: Axes) -> None:
        origins = list(map(self._origin, node.operands))
        if not any(origins):
            return
        assumed = [
            None if origin or not ref.type.encrypted else aligned(ref.type.axes)
            for origin, ref in zip(origins, node.operands, strict=True)
        ]
        scheme = products.cheapest_scheme(shape, assumed[0], assumed[1], None, self.slots)
        if assumed == [None, None]:
            self._schemes[node.results[0].index] = scheme
        for ref, origin, layout in zip(node.operands, origins, scheme.layouts(shape), strict=False):
            if origin:
                source, order = origin
                self._layouts[self._group(ref)] = layout
                positions = layout.positions[np.argsort(order)]
                self._layouts[self._group(source)] = Layout(layout.period, positions)

    def _origin(self, operand: Ref) -> tuple[Ref, Indices] | None:
        """Return an input with no layout yet, and the element of it at each of the operand's."""
        inputs = {self._group(ref): ref for ref in self._program.input_refs if ref.type.encrypted}
        group, order = self._group(operand), np.arange(operand.type.size)
        if group in self._layouts or len(self._maps[group]) > (0 if group in inputs else 1):
            return None
        if self._maps[group]:
            (producer,) = self._maps[group]
            view = self._constants.new_linear_map(producer)
            if not isinstance(view, Gather) or not _is_permutation(view):
                return None
            group, order = self._group(producer.operands[0]), view.sources
        return (inputs[group], order) if group in inputs and group not in self._layouts else None

    def _masked_maps(self) -> set[int]:
        """Find the maps that serve only as one factor of a product, whose other factor masks it."""
        uses, producer_of, masked = use_counts(self._program), producers(self._program), set[int]()
        for node in (node for node in self._nodes if node.operation is tensor.multiply):
            if all(ref not in self._constants for ref in node.operands):
                found = (
                    producer_of.get(ref.index) for ref in node.operands if uses[ref.index] == 1
                )
                maps = [n for n in found if n and is_linear(n) and n.results[0].type.encrypted]
                broadcast = sorted(maps, key=lambda producer: producer.operands[0].type.size)[:1]
                masked.update(producer.results[0].index for producer in broadcast)
        return masked

    def _group(self, ref: Ref) -> int:
        index = ref.index
        while (parent := self._parents.get(index, index)) != index:
            self._parents[index] = index = self._parents.get(parent, parent)
        return index


def _slots_of_messages(compilation: Compilation) -> int | None:
    if Declared.of(compilation).tables:
        return None
    goal, program = Goal.of(compilation), compilation.program
    config = goal.config or program.config
    shapes = [ref.type.axes for ref in program.input_refs if ref.type.encrypted]
    full = config and all(shape[-1:] == (config.num_slots,) for shape in shapes)
    return config.num_slots if goal.states or full else None


def _chooses_layout(node: Node) -> bool:
    """Tell whether a node's result can lie otherwise than its operands."""
    return is_linear(node) or node.operation is tensor.matmul


def _is_allowed(layout: Layout) -> bool:
    return layout.period <= 1 << MAX_ENCRYPTED_BITS


def _is_permutation(view: Gather) -> bool:
    return np.array_equal(np.sort(view.sources), np.arange(view.width))
