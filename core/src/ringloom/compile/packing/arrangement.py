"""Decides the slot layout of each encrypted tensor of a Program.

Tensors that are combined element by element must have the same layout, so they form a group. Only a
linear map or a matrix product can change the layout. Inputs, large layers and matrix products fix
some groups' layouts at the start. Any other group gets its layout when it is first asked for: the
one that is cheapest for the linear maps that compute it. A matrix product's layouts come from its
scheme, which says which slot holds each term of the product (see `products.py`).

An input is normally packed by a Client, in whatever layout is chosen here. But an input from
`Engine.encrypt_message` has a fixed layout, in which each vector along the last axis starts a new
ciphertext. The results then use that layout too.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from ringloom.compile.declared import Declared
from ringloom.compile.goal import Goal
from ringloom.compile.packing import convolution, products
from ringloom.compile.packing.dense import WideLayer
from ringloom.compile.packing.layouts import (
    MapToPack,
    aligned,
    by_columns,
    cheapest_layout,
    layout_cost,
)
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

# A column-major layout is considered for a 2D input that has at least this many rows and does not
# fit one ciphertext.
_MANY_ROWS = 64


class Arrangement:
    """The layouts of a Program's tensors. `arrangement[ref]` returns one, choosing it if need be.

    - `ports` describes each input by name, with its layout if it is encrypted.
    - `slots` is the number of slots in a ciphertext that the costs assume.
    - `row_length` is the number of slots for one row of pixels, if convolutions are computed row by
      row, and otherwise None.
    """

    def __init__(self, compilation: Compilation, constants: Constants) -> None:
        self._program, self._constants = compilation.program, constants
        self._nodes = [n for n in self._program.operations if is_encrypted_tensor(n.results[0])]
        self._linear = list(filter(is_linear, self._nodes))
        # The groups are a union-find forest over the values' indices.
        self._parents: dict[int, int] = {}
        for node in self._nodes:
            if not _chooses_layout(node):
                for ref in filter(is_encrypted_tensor, node.operands):
                    self._parents[self._group_of(node.results[0])] = self._group_of(ref)
        # These three are keyed by group. `_maps` has the linear maps that compute the group, and
        # `_layouts` its layout once chosen. For a group with a result of the Program,
        # `_wanted_layouts` has the layout that this result must end in, or None if any will do.
        self._maps: dict[int, list[Node]] = defaultdict(list)
        for node in self._linear:
            self._maps[self._group_of(node.results[0])].append(node)
        self._layouts: dict[int, Layout] = {}
        self._wanted_layouts: dict[int, Layout | None] = {}
        # The schemes that were chosen together with the inputs' layouts, by the product's result.
        self._schemes: dict[int, products.Scheme] = {}
        self._masked_results = self._find_masked_results()
        self._message_slots = _slots_of_messages(compilation)
        self.slots = likely_slots(compilation, constants)
        self._goal = Goal.of(compilation)
        maps = map(constants.new_linear_map, self._linear)
        self.row_length = convolution.row_length(maps, self._goal)
        self.ports = input_ports(compilation)
        self._fix_layouts()

    def __getitem__(self, ref: Ref) -> Layout:
        if (group := self._group_of(ref)) not in self._layouts:
            ready = [n for n in self._maps[group] if self._group_of(n.operands[0]) in self._layouts]
            if not ready:
                raise TransformError(
                    f"cannot choose a slot layout for {ref.type.describe()}, because it is "
                    "computed from no input and no linear map whose operand has a layout"
                )
            self._layouts[group] = cheapest_layout(
                [*map(self.map_of, ready)], self.slots, self._wanted_layouts.get(group)
            )
        return self._layouts[group]

    def map_of(self, node: Node, source: Layout | None = None) -> MapToPack:
        """Describe a linear node for packing. `source` overrides the layout of its operand."""
        (result,), x = node.results, node.operands[0]
        logical, masked = self._constants.new_linear_map(node), result.index in self._masked_results
        shapes = x.type.axes, result.type.axes
        return MapToPack(logical, source or self[x], *shapes, masked, self._goal.saves_depth)

    def scheme_of(self, node: Node, shape: Axes) -> products.Scheme:
        """Return the scheme for a matrix product, whose `shape` is (batch, rows, inner, columns).

        If the result has no layout yet, it gets the one that the scheme leaves it in.
        """
        result = node.results[0]
        scheme = self._schemes.get(result.index)
        if scheme is None:
            left, right = (self[ref] if ref.type.encrypted else None for ref in node.operands)
            chosen = self._layouts.get(self._group_of(result))
            scheme = products.cheapest_scheme(shape, left, right, chosen, self.slots)
        self._set_if_free(result, scheme.layouts(shape)[-1])
        return scheme

    def as_message(self, ref: Ref) -> Layout | None:
        """Return the layout that `encrypt_message` would give the tensor.

        The result is None if the inputs do not use that method's layout, or if the tensor's last
        axis is longer than the slots.
        """
        slots = self._message_slots
        return Layout.of_message(ref.type.axes, slots) if slots else None

    def image_layer(self, node: Node) -> Convolution | None:
        """Return a linear node's convolution if it is computed row by row, and otherwise None."""
        linear_map = self._constants.new_linear_map(node)
        return linear_map if self.row_length and convolution.is_image_layer(linear_map) else None

    def wide_layer(self, node: Node) -> WideLayer | None:
        """Return a linear node's dense layer if it is computed row by row, and otherwise None."""
        if self._goal.saves_depth:
            return None
        return WideLayer.of(self._constants.new_linear_map(node), self.slots)

    def _set_if_free(self, ref: Ref, layout: Layout) -> None:
        """Give the tensor's group this layout, unless it has one already."""
        self._layouts.setdefault(self._group_of(ref), layout)

    def _fix_layouts(self) -> None:
        """Set the layouts that are not left to be chosen on demand, and fill `_wanted_layouts`.

        A group keeps the first layout that it gets. The order is: layers that go row by row, inputs
        of matrix products, other inputs, and tensors that `tensor.in_order` asks to be row-major.
        """
        for node in self._linear:
            (result,), x = node.results, node.operands[0]
            if self.row_length and (layer := self.image_layer(node)):
                self._set_if_free(x, convolution.image_layout(layer.shape, self.row_length))
                self._set_if_free(
                    result, convolution.image_layout(layer.result_shape, self.row_length)
                )
            elif wide := self.wide_layer(node):
                self._set_if_free(*((result, wide.target) if wide.widens else (x, wide.source)))
        if not self._message_slots:
            self._lay_out_product_inputs()
        for name, ref in self._program.inputs.items():
            if ref.type.encrypted:
                layout = self.as_message(ref) or self._input_layout(ref)
                self.ports[name] = replace(self.ports[name], layout=layout)
                self._set_if_free(ref, layout)
        for ref in (node.results[0] for node in self._nodes if node.operation is tensor.in_order):
            self._set_if_free(ref, Layout.in_order(ref.type.size))
        for ref in filter(is_encrypted_tensor, leaves(self._program.outputs)):
            self._wanted_layouts.setdefault(self._group_of(ref), self.as_message(ref))

    def _input_layout(self, ref: Ref) -> Layout:
        """Return the layout for a Client to pack an input in, chosen for the maps that read it."""
        group, shape = self._group_of(ref), ref.type.axes
        if group in self._layouts:
            return self._layouts[group]
        in_order = Layout.in_order(ref.type.size)
        readers = [node for node in self._linear if self._group_of(node.operands[0]) == group]
        if any(map(self.wide_layer, readers)):
            return aligned(shape)
        is_tall = len(shape) == 2 and shape[0] >= _MANY_ROWS and ref.type.size > self.slots
        if not is_tall or not _is_allowed(by_columns(shape)):
            return in_order

        def cost(layout: Layout) -> float:
            maps = ([self.map_of(node, layout)] for node in readers[:2])
            costs = (layout_cost(m, cheapest_layout(m, self.slots), self.slots, None) for m in maps)
            return sum(costs) + layout.period / self.slots

        return min(in_order, by_columns(shape), key=cost)

    def _lay_out_product_inputs(self) -> None:
        """Lay out the Program's inputs that a matrix product reads, as they are or permuted."""
        choosers = filter(_chooses_layout, self._nodes)
        readers = Counter(self._group_of(ref) for node in choosers for ref in node.operands)
        for node in self._nodes:
            if shape := product_shape(node):
                # A layout made for one product may not suit the other products and linear maps that
                # read the same input. So an input with several readers is laid out in row-major
                # order, with each axis padded to a power of two.
                for source, _ in filter(None, map(self._free_input_behind, node.operands)):
                    layout = aligned(source.type.axes)
                    if readers[self._group_of(source)] > 1 and _is_allowed(layout):
                        self._set_if_free(source, layout)
                self._lay_out_for_product(node, shape)

    def _lay_out_for_product(self, node: Node, shape: Axes) -> None:
        """Give the layouts of a product's cheapest scheme to the Program's inputs that it reads.

        An input that already has a layout keeps it.
        """
        origins = list(map(self._free_input_behind, node.operands))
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
                self._layouts[self._group_of(ref)] = layout
                positions = layout.positions[np.argsort(order)]
                self._layouts[self._group_of(source)] = Layout(layout.period, positions)

    def _free_input_behind(self, operand: Ref) -> tuple[Ref, Indices] | None:
        """Return (input, order) for the Program's input whose layout decides that of `operand`.

        The operand must be in the input's group, or in the group of a permutation of the input, and
        neither may have a layout yet. Otherwise the result is None. Element i of the operand
        corresponds to element `order[i]` of the input.
        """
        inputs = {
            self._group_of(ref): ref for ref in self._program.input_refs if ref.type.encrypted
        }
        group, order = self._group_of(operand), np.arange(operand.type.size)
        if group in self._layouts or len(self._maps[group]) > (0 if group in inputs else 1):
            return None
        if self._maps[group]:
            (producer,) = self._maps[group]
            view = self._constants.new_linear_map(producer)
            if not isinstance(view, Gather) or not _is_permutation(view):
                return None
            group, order = self._group_of(producer.operands[0]), view.sources
        return (inputs[group], order) if group in inputs and group not in self._layouts else None

    def _find_masked_results(self) -> set[int]:
        """Return the indices of the linear maps' results whose padding need not be zero.

        Such a result is used only as one factor of an elementwise product with no constant factor.
        The other factor's zeros then clear the padding, as a mask would. If both factors qualify,
        one must still keep its zeros. The map with the smaller operand is then the one returned, as
        it is the likelier to be a broadcast, which may need no depth if it may fill the padding.
        """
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

    def _group_of(self, ref: Ref) -> int:
        """Return the index of the value that represents the tensor's group."""
        index = ref.index
        while (parent := self._parents.get(index, index)) != index:
            self._parents[index] = index = self._parents.get(parent, parent)
        return index


def _slots_of_messages(compilation: Compilation) -> int | None:
    """Return the slot count if the inputs use the layout of `encrypt_message`, and otherwise None.

    The inputs use that layout in two cases. One is that `fc.compile` was called with ciphertexts
    from `encrypt_message`, whose types are then in `goal.states`. The other is that parameters were
    given, and each encrypted input's last axis is exactly as long as their slot count. A model of
    tables, which are inputs with any number of rows, never uses that layout.
    """
    if Declared.of(compilation).tables:
        return None
    goal, program = Goal.of(compilation), compilation.program
    config = goal.config or program.config
    shapes = [ref.type.axes for ref in program.input_refs if ref.type.encrypted]
    full = config and all(shape[-1:] == (config.num_slots,) for shape in shapes)
    return config.num_slots if goal.states or full else None


def _chooses_layout(node: Node) -> bool:
    """Tell whether a node's result may have another layout than its operands."""
    return is_linear(node) or node.operation is tensor.matmul


def _is_allowed(layout: Layout) -> bool:
    """Tell whether a layout's vector is within the size limit for an encrypted tensor."""
    return layout.period <= 1 << MAX_ENCRYPTED_BITS


def _is_permutation(view: Gather) -> bool:
    return np.array_equal(np.sort(view.sources), np.arange(view.width))
