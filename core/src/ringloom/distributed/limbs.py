"""Sharding by limb. Only a base conversion needs other shards' rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ringloom.backend.selection import run_by_core
from ringloom.config import CkksConfig
from ringloom.distributed.limb_expansions import LimbExpander
from ringloom.distributed.parts import EVERYWHERE, Placement
from ringloom.distributed.sharding import Sharding
from ringloom.distributed.splitting import Splitter
from ringloom.errors import LinkError
from ringloom.ir import Node, Ref
from ringloom.ops import basis, polynomial, rns, row_subsets, row_views
from ringloom.values.types import DiagonalsType, PolyType, ValueType

# These need all rows of their first operand, and only the shard's own rows of the others.
_CONVERSIONS = (rns.convert, basis.extend, basis.divide_out, row_subsets.switch_rows)
_BY_ROW = (
    *rns.PRIMITIVES,
    *_CONVERSIONS,
    basis.sum_products,
    basis.sum_tensor_products,
    polynomial.combine,
    row_subsets.hoisted_rows,
)


class ByLimb(Sharding):
    """Deals the primes round-robin, so each shard has its rows of every ciphertext and key."""

    def _placement(self, config: CkksConfig, value_type: ValueType) -> Placement:
        if not isinstance(value_type, PolyType | DiagonalsType):
            return EVERYWHERE
        owners = [config.moduli.index(prime) % self.size for prime in value_type.primes]
        rows = (tuple(i for i, owner in enumerate(owners) if owner == s) for s in range(self.size))
        return Placement(len(value_type.axes), tuple(rows))

    def _splitter(self) -> type[Splitter]:
        return _LimbSplitter


class _LimbSplitter(Splitter):
    expander = LimbExpander

    @staticmethod
    def takes(node: Node) -> bool:
        return node.operation in _BY_ROW

    def part_type(self, value_type: Any) -> ValueType:
        if not isinstance(value_type, PolyType | DiagonalsType):
            return value_type  # type: ignore[no-any-return]
        plain = value_type.poly if isinstance(value_type, PolyType) else value_type
        return replace(plain, primes=self._mine(value_type, value_type.primes))

    def emit(self, node: Node) -> Sequence[Ref | None]:
        if not (self.takes(node) or run_by_core(node.operation)):
            raise LinkError(
                f"{node.label} cannot be split by limb, as it is assigned to a backend or has no "
                "expansion"
            )
        operands = list(map(self.part, node.operands))
        if node.operation in _CONVERSIONS:
            operands[0] = self.whole(node.operands[0])
        if not self.holds(result := node.results[0].type):
            return [None] * len(node.results)
        if node.operation is row_views.cast:
            return operands
        attributes = {name: self._attribute(result, name, x) for name, x in node.attributes.items()}
        present, assigned = list(filter(None, operands)), node.implementation
        if node.operation is row_views.join and len(present) == 1:
            return present
        return self.builder.emit(node.operation, present, attributes, implementation=assigned)

    def _attribute(self, result: Any, name: str, value: Any) -> Any:
        if name in ("primes", "scalars", "constant", "weights"):  # one for each row, in runs
            rows = len(result.primes)
            runs = (self._mine(result, value[at : at + rows]) for at in range(0, len(value), rows))
            return tuple(item for run in runs for item in run)
        return self.part_type(value) if name == "like" else value

    def _mine(self, value_type: ValueType, by_row: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(by_row[row] for row in self.placement(value_type).positions[self.shard])
