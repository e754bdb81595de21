"""Sharding by limb. Shards communicate only for a base conversion, which mixes the limbs.

A limb, or row, is a polynomial's residues modulo one prime.
"""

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

# The operations with a base conversion. They need all rows of their first operand, which is
# gathered, and only the shard's own rows of the other operands.
_CONVERSIONS = (rns.convert, basis.extend, basis.divide_out, row_subsets.switch_rows)
# The operations of which a shard can compute its own rows of the result with no further expansion.
_ROW_OPERATIONS = (
    *rns.PRIMITIVES,
    *_CONVERSIONS,
    basis.sum_products,
    basis.sum_tensor_products,
    polynomial.combine,
    row_subsets.hoisted_rows,
)


class ByLimb(Sharding):
    """A Sharding that divides the RNS limbs of every value and key among the shards.

    With n shards, each holds the limbs of every n-th prime, so their loads stay even as rescales
    drop primes. Key switches and rescales need communication. Use this sharding when a single
    calculation does not fit one device. The arguments are those of `Sharding`.
    """

    def _placement(self, config: CkksConfig, value_type: ValueType) -> Placement:
        if not isinstance(value_type, PolyType | DiagonalsType):
            return EVERYWHERE
        owners = [config.moduli.index(prime) % self.size for prime in value_type.primes]
        rows_by_shard = tuple(
            tuple(row for row, owner in enumerate(owners) if owner == shard)
            for shard in range(self.size)
        )
        return Placement(len(value_type.axes), rows_by_shard)

    def _splitter(self) -> type[Splitter]:
        return _LimbSplitter


class _LimbSplitter(Splitter):
    """Emits each operation on the shard's own rows.

    In the shard's Program, the part of a ciphertext, plaintext or key has a `PolyType`, which gives
    its primes but no depth or scale.
    """

    expander = LimbExpander

    @staticmethod
    def can_split(node: Node) -> bool:
        return node.operation in _ROW_OPERATIONS

    def part_type(self, value_type: Any) -> ValueType:
        if not isinstance(value_type, PolyType | DiagonalsType):
            return value_type  # type: ignore[no-any-return]
        rows_type = value_type.poly if isinstance(value_type, PolyType) else value_type
        return replace(rows_type, primes=self._own_rows(value_type, value_type.primes))

    def emit(self, node: Node) -> Sequence[Ref | None]:
        if not (self.can_split(node) or run_by_core(node.operation)):
            raise _unsplittable_error(node)
        operands = list(map(self.part, node.operands))
        if node.operation in _CONVERSIONS:
            operands[0] = self.whole(node.operands[0])
        result = node.results[0].type
        if not self.holds(result):
            return [None] * len(node.results)
        if node.operation is row_views.cast:
            return operands
        attributes = {
            name: self._own_attribute(result, name, x) for name, x in node.attributes.items()
        }
        own_operands = list(filter(None, operands))
        if node.operation is row_views.join and len(own_operands) == 1:
            return own_operands
        return self.builder.emit(
            node.operation, own_operands, attributes, implementation=node.implementation
        )

    def _own_attribute(self, result: Any, name: str, value: Any) -> Any:
        """Return a node's attribute `name`, restricted to this shard's rows of `result`."""
        if name in ("primes", "scalars", "constant", "weights"):
            # These attributes have one item for each row, or several such lists end to end.
            rows = len(result.primes)
            runs = (
                self._own_rows(result, value[at : at + rows]) for at in range(0, len(value), rows)
            )
            return tuple(item for run in runs for item in run)
        return self.part_type(value) if name == "like" else value

    def _own_rows(self, value_type: ValueType, by_row: Sequence[Any]) -> tuple[Any, ...]:
        """Return this shard's items of `by_row`, which has an item for each row of `value_type`."""
        return tuple(by_row[row] for row in self.placement(value_type).positions[self.shard])


def _unsplittable_error(node: Node) -> LinkError:
    if node.operation.expansion is None:
        return LinkError(
            f"{node.label} cannot be split by limb, because it has no expansion into operations "
            "on rows. Give the operation an expansion, or use another sharding"
        )
    return LinkError(
        f"{node.label} cannot be split by limb, because it is assigned whole to the backend "
        f"{node.implementation!r}. Remove the assignment, or use another sharding"
    )
