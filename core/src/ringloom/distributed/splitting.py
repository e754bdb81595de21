"""The pass that turns one Program into that of a shard, with explicit exchanges."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ringloom.backend.host import runs_on_host
from ringloom.compile.general.remove_dead_code import RemoveDeadCode
from ringloom.compile.rewriting import Rewriter
from ringloom.config import CkksConfig
from ringloom.distributed.parts import Placement
from ringloom.errors import LinkError
from ringloom.ir import Builder, Compilation, Node, Program, Ref
from ringloom.ir.expander import SelectiveExpander
from ringloom.ir.structure import leaves
from ringloom.ops import exchange, rns
from ringloom.values.types import ValueType

if TYPE_CHECKING:
    from ringloom.distributed.sharding import Sharding


class Splitter(ABC):
    """A shard's Program takes and returns, by number, its parts of the whole one's values.

    Encoding stays outside, so that all shards have parts of the very same plaintext.
    """

    expander = SelectiveExpander

    def __init__(self, sharding: Sharding, config: CkksConfig, shard: int) -> None:
        self.sharding, self.config, self.shard = sharding, config, shard
        self.builder = Builder(config)
        self._parts: dict[int, Ref | None] = {}
        self._wholes: dict[int, Ref] = {}

    @classmethod
    def expanded(cls, program: Program) -> Program:
        """Expand until `takes` holds for every node. Inputs and materials keep their names."""
        builder = cls.expander(program.config, cls.takes)
        result = Rewriter(Compilation(program), builder).rewrite(lambda node: None)
        return RemoveDeadCode()(result)[0].program

    @staticmethod
    def takes(node: Node) -> bool:
        return True

    def split(self, program: Program) -> Program:
        b = self.builder
        varying, constant = sources_of(program)
        self._parts |= dict.fromkeys(ref.index for ref in (*varying, *constant))
        here = {ref.index: self.part_type(ref.type) for ref in varying if self.holds(ref.type)}
        self._parts |= b.input("parts", here)
        for ref in (ref for ref in constant if self.holds(ref.type)):
            self._parts[ref.index] = b.material(str(ref.index), self.part_type(ref.type))
        for node in program.operations:
            if node.operation.communicates or any(ref.type.is_secret for ref in node.operands):
                raise LinkError(f"{node.label} is not sharded: it has a secret, or is so already")
            if not runs_on_host(node.operation):
                b.source = node.source
                self._parts.update(
                    zip((r.index for r in node.results), self.emit(node), strict=True)
                )
        outputs = enumerate(self.part(ref) for ref in leaves(program.outputs))
        return b.finish({number: part for number, part in outputs if part})

    @abstractmethod
    def part_type(self, value_type: Any) -> ValueType: ...

    @abstractmethod
    def emit(self, node: Node) -> Sequence[Ref | None]:
        """Emit this shard's share of a node, and return its part of each result, if it has one."""

    def placement(self, value_type: ValueType) -> Placement:
        return self.sharding._placement(self.config, value_type)

    def holds(self, value_type: ValueType) -> bool:
        return self.placement(value_type).holds(self.shard)

    def part(self, ref: Ref) -> Ref | None:
        return self._parts[ref.index]

    def whole(self, ref: Ref) -> Ref:
        """Gather a value on all shards, once."""
        if ref.index not in self._wholes:
            self._wholes[ref.index] = self.gather(
                self.part(ref), ref.type, self.placement(ref.type)
            )
        return self._wholes[ref.index]

    def gather(self, part: Ref | None, whole: ValueType, placement: Placement) -> Ref:
        if part and (placement.axis is None or self.sharding.size == 1):
            return self.cast(part, whole)
        where = {"axis": placement.axis, "positions": placement.positions}
        return exchange.all_gather(self.builder, *filter(None, [part]), whole=whole, **where)

    def broadcast(self, value: Ref | None, whole: ValueType, source: int) -> Ref:
        placement = Placement.only_on(source, self.sharding.size, whole.shape(self.config)[0])
        return self.gather(value if source == self.shard else None, whole, placement)

    def add_up(self, term: Ref | None, whole: ValueType, sources: Sequence[int]) -> Ref:
        terms = (self.broadcast(term, whole, source) for source in sources)
        return self.cast(functools.reduce(functools.partial(rns.add, self.builder), terms), whole)

    def cast(self, x: Ref, to: ValueType) -> Ref:
        return x if x.type == to else self.builder.emit("layout.cast", [x], {"to": to})[0]


def sources_of(program: Program) -> tuple[list[Ref], list[Ref]]:
    """Return what the shards are given at each run, and what they are given once."""
    varying = {ref.index: ref for ref in program.input_refs}
    constant = {ref.index: ref for ref in program.materials.values()}
    for node in program.operations:
        if runs_on_host(node.operation):
            kind = varying if any(ref.index in varying for ref in node.operands) else constant
            kind[node.results[0].index] = node.results[0]
    first, second = (
        [r for r in kind.values() if not r.type.on_host] for kind in (varying, constant)
    )
    return first, second
