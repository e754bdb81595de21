"""Lays each encrypted tensor out in a vector whose length is a power of two.

Tensors that meet element by element share one layout, and each linear map writes straight into the
layout that its result needs. Padding always holds zeros, so it never takes part in a result.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ringloom.compile.analysis.walk import input_ports, not_linearized
from ringloom.compile.goal import Goal
from ringloom.compile.packing.layouts import Map, cheapest_layout
from ringloom.compile.passes.remove_dead_code import RemoveDeadCode
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Made, Rewriter, makers, on_tensors, use_counts
from ringloom.config.unchosen import UNCHOSEN
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Interface, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.interface import Layout, Port
from ringloom.ir.structure import leaves, map_leaves
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation
from ringloom.values.sparse import SparseMatrix
from ringloom.values.types import TensorType


@dataclass(frozen=True)
class Pack:
    """Where the inputs are as `encrypt_message` makes them, so are the results."""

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
            if node.operation is not tensor.linear:
                for ref in filter(is_encrypted_tensor, node.operands):
                    self._parents[self._group(node.results[0])] = self._group(ref)
        for node in nodes:
            if node.operation is tensor.linear:
                self._maps[self._group(node.results[0])].append(node)
        self._masked = self._masked_maps(nodes)
        self._fix_layouts(nodes)

    def copy_input(self, name: str) -> None:
        old, layout = self.program.inputs[name], self.ports[name].layout
        if layout is None:
            return super().copy_input(name)
        vector = self.builder.input(name, TensorType((layout.period,), True))
        self[old] = self._moved(vector, layout, self._layout(old))

    def rule(self, node: Node) -> Made:
        if not is_encrypted_tensor(result := node.results[0]):
            return None
        b, x, layout = self.builder, node.operands[0], self._layout(result)
        match node.operation:
            case tensor.linear:
                matrix = self._map(node).between_slots(layout)
                self.decisions.append(f"{node.label}: {self._layout(x)} to {layout}")
                return self.linear(self[x], matrix, (layout.period,))
            case tensor.add | tensor.subtract | tensor.multiply:
                return node.operation(b, *(self._operand(node, r, layout) for r in node.operands))
            case tensor.approximate:
                y = tensor.approximate(b, self[x], **node.attributes)
                padding = 1 - layout.spread(np.ones(result.type.size))
                stray = padding * Approximation(**node.attributes)(np.zeros(1))
                return tensor.add(b, y, self.constant(-stray, "padding")) if stray.any() else y
            case tensor.reshape | tensor.within | tensor.in_order:
                return self[x]
        raise not_linearized(node)

    def output(self, old: Ref) -> Ref:
        return self._moved(self[old], self._layout(old), self.output_port(old).layout)

    def output_port(self, old: Ref) -> Port:
        if not is_encrypted_tensor(old):
            raise TransformError(f"each result must be encrypted, found {old.type.describe()}")
        marker = self._makers.get(old.index)
        known = marker and marker.operation is tensor.within
        ends = (marker.attributes["low"], marker.attributes["high"]) if marker and known else None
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
        for name, ref in self.program.inputs.items():
            if ref.type.encrypted:
                layout = self._as_message(ref) or Layout.in_order(ref.type.size)
                self.ports[name] = replace(self.ports[name], layout=layout)
                self._layouts.setdefault(self._group(ref), layout)
        for ref in (node.results[0] for node in nodes if node.operation is tensor.in_order):
            self._layouts.setdefault(self._group(ref), Layout.in_order(ref.type.size))
        for ref in filter(is_encrypted_tensor, leaves(self.program.outputs)):
            self._wanted.setdefault(self._group(ref), self._as_message(ref))

    def _masked_maps(self, nodes: list[Node]) -> set[int]:
        """Find the maps that serve only as one factor of a product, whose other factor masks it."""
        uses, masked = use_counts(self.program), set[int]()
        for node in (node for node in nodes if node.operation is tensor.multiply):
            if all(ref not in self.constants for ref in node.operands):
                found = (self._makers.get(r.index) for r in node.operands if uses[r.index] == 1)
                maps = [
                    n
                    for n in found
                    if n and n.operation is tensor.linear and n.results[0].type.encrypted
                ]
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
                [*map(self._map, ready)], self._wanted.get(group)
            )
        return self._layouts[group]

    def _map(self, node: Node) -> Map:
        (result,), source = node.results, self._layout(node.operands[0])
        masked = result.index in self._masked
        return Map(self.constants.matrix(node), source, result.type.axes, masked)

    def _moved(self, x: Ref, source: Layout, target: Layout | None) -> Ref:
        if target is None or source == target:
            return x
        identity = Map(SparseMatrix.diagonal(len(source.positions)), source, ())
        return self.linear(x, identity.between_slots(target), (target.period,))

    def _operand(self, node: Node, old: Ref, layout: Layout) -> Ref:
        size, period = len(layout.positions), layout.period
        if old in self.constants:
            values = np.broadcast_to(self.constants[old], node.results[0].type.axes).ravel()
            if node.operation is tensor.multiply and (values == values[0]).all():
                return self.constant(values[0])
            return self.elementwise(layout.spread(values), (period,))
        if old.type.size != size:
            raise not_linearized(node)
        if old.type.encrypted:
            return self[old]
        placing = SparseMatrix.of(period, size, layout.positions, np.arange(size), 1)
        return self.linear(self[old], placing, (period,))
