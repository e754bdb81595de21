"""Derivation of one shard's Program from the whole Program.

A shard's "part" of a value is the slice of its tensor that the shard holds. Where a shard needs
more than its own part, its Program has an exchange: an `exchange.all_gather` operation, which all
shards run together.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ringloom.backend.host import runs_on_host
from ringloom.compile.general.remove_dead_code import RemoveDeadCode
from ringloom.compile.rewriting import Rewriter
from ringloom.config import CkksConfig
from ringloom.distributed.parts import Placement
from ringloom.distributed.shards import Shards
from ringloom.errors import LinkError
from ringloom.ir import Builder, Compilation, Node, Program, Ref
from ringloom.ir.expander import SelectiveExpander
from ringloom.ir.structure import leaves
from ringloom.ops import exchange, rns
from ringloom.values.types import ValueType


class Splitter(ABC):
    """Builds the Program of the shard numbered `shard`. Each kind of sharding has a subclass.

    Call `expanded` on the whole Program, and then `split` on the result. The shard's Program refers
    to that expanded whole Program by numbers:

    - Its one input, "parts", is a dict from a `Ref.index` in the whole Program to the shard's part.
    - The symbol of each of its materials is such an index, as a string.
    - Its output is a dict from a position among the whole Program's flattened outputs to the
      shard's part.

    The shard's Program leaves out encoding, and the operations on clear tensors. Those are done
    before the shards run, and each plaintext is encoded only once, so that all shards get parts of
    exactly the same one.
    """

    expander = SelectiveExpander

    def __init__(self, shards: Shards, config: CkksConfig, shard: int) -> None:
        self._shards = shards
        self.shard_count = shards.transport.size
        self.config = config
        self.shard = shard
        self.builder = Builder(config)
        # The keys of these two dicts are the indices of Refs in the whole Program.
        self._parts: dict[int, Ref | None] = {}
        self._wholes: dict[int, Ref] = {}

    @classmethod
    def expanded(cls, program: Program) -> Program:
        """Return `program` with its operations expanded until `can_split` accepts them.

        Inputs and materials keep their names. Primitives, and nodes assigned to a backend, are
        never expanded.
        """
        builder = cls.expander(program.config, cls.can_split)
        result = Rewriter(Compilation(program), builder).rewrite(lambda node: None)
        return RemoveDeadCode()(result)[0].program

    @staticmethod
    def can_split(node: Node) -> bool:
        """Tell whether `emit` can handle `node` as it stands, so that it need not be expanded."""
        return True

    def split(self, program: Program) -> Program:
        """Return this shard's Program, given the result of `expanded`. Call this once."""
        b = self.builder
        run_refs, link_refs = fed_values(program)
        self._parts |= dict.fromkeys(ref.index for ref in (*run_refs, *link_refs))
        input_types = {
            ref.index: self.part_type(ref.type) for ref in run_refs if self.holds(ref.type)
        }
        self._parts |= b.input("parts", input_types)
        for ref in (ref for ref in link_refs if self.holds(ref.type)):
            self._parts[ref.index] = b.material(str(ref.index), self.part_type(ref.type))
        for node in program.operations:
            _check_can_shard(node)
            if not runs_on_host(node.operation):
                b.source = node.source
                for result, part in zip(node.results, self.emit(node), strict=True):
                    self._parts[result.index] = part
        outputs = enumerate(self.part(ref) for ref in leaves(program.outputs))
        return b.finish({number: part for number, part in outputs if part})

    @abstractmethod
    def part_type(self, value_type: Any) -> ValueType:
        """Return the type of this shard's part of a value of `value_type`."""

    @abstractmethod
    def emit(self, node: Node) -> Sequence[Ref | None]:
        """Emit this shard's work for `node`, and return the shard's part of each result.

        The list has None for a result of which the shard holds no part.
        """

    def placement(self, value_type: ValueType) -> Placement:
        return self._shards.placement(self.config, value_type)

    def holds(self, value_type: ValueType) -> bool:
        """Tell whether this shard holds any part of a value of this type."""
        return self.placement(value_type).holds(self.shard)

    def part(self, ref: Ref) -> Ref | None:
        """Return this shard's part of the whole Program's `ref`, or None if it holds none."""
        return self._parts[ref.index]

    def whole(self, ref: Ref) -> Ref:
        """Return the undivided value of the whole Program's `ref`, gathering it on first use."""
        if ref.index not in self._wholes:
            self._wholes[ref.index] = self.gather(
                self.part(ref), ref.type, self.placement(ref.type)
            )
        return self._wholes[ref.index]

    def gather(self, part: Ref | None, whole: ValueType, placement: Placement) -> Ref:
        """Join the shards' parts into a value of type `whole`, with an exchange if needed.

        `part` is this shard's part, or None if it has none. `placement` says how the value is
        divided.
        """
        if part and (placement.axis is None or self.shard_count == 1):
            return self.cast(part, whole)
        operands = [part] if part else []
        return exchange.all_gather(
            self.builder, *operands, whole=whole, axis=placement.axis, positions=placement.positions
        )

    def broadcast(self, value: Ref | None, whole: ValueType, source: int) -> Ref:
        """Give every shard the `value`, of type `whole`, that the shard `source` has."""
        placement = Placement.only_on(source, self.shard_count, whole.shape(self.config)[0])
        return self.gather(value if source == self.shard else None, whole, placement)

    def add_up(self, term: Ref | None, whole: ValueType, sources: Sequence[int]) -> Ref:
        """Emit the sum of the `term` of each shard in `sources`. Every shard gets the sum."""
        terms = (self.broadcast(term, whole, source) for source in sources)
        return self.cast(functools.reduce(functools.partial(rns.add, self.builder), terms), whole)

    def cast(self, x: Ref, to: ValueType) -> Ref:
        """Return `x` reinterpreted as the type `to`, with no copy."""
        return x if x.type == to else self.builder.emit("layout.cast", [x], {"to": to})[0]


def fed_values(program: Program) -> tuple[list[Ref], list[Ref]]:
    """Return the values that must be distributed to the shards: at each run, and once at link time.

    The first list has the inputs, and the encoded values that depend on them. The second has the
    materials and the other encoded values. Clear tensors are in neither, because the shards never
    see them.
    """
    run_refs = {ref.index: ref for ref in program.input_refs}
    link_refs = {ref.index: ref for ref in program.materials.values()}
    for node in program.operations:
        if runs_on_host(node.operation):
            refs = run_refs if any(ref.index in run_refs for ref in node.operands) else link_refs
            refs[node.results[0].index] = node.results[0]
    return (
        [ref for ref in run_refs.values() if not ref.type.on_host],
        [ref for ref in link_refs.values() if not ref.type.on_host],
    )


def _check_can_shard(node: Node) -> None:
    if node.operation.communicates:
        raise LinkError(
            f"{node.label} exchanges data between shards, so this is already the Program of one "
            "shard. Give the sharding the whole Program instead"
        )
    if any(ref.type.is_secret for ref in node.operands):
        raise LinkError(
            f"{node.label} has a secret operand, and secrets are never sent to shards. Link this "
            "Program with a backend that has no sharding"
        )
