"""Sharding by batch. A CKKS operation that treats each item by itself needs no communication."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ringloom.config import CkksConfig
from ringloom.distributed.parts import EVERYWHERE, Placement
from ringloom.distributed.sharding import Sharding
from ringloom.distributed.splitting import Splitter
from ringloom.ir import Node, Ref
from ringloom.ops import ckks, row_views
from ringloom.ops.bootstrapping.operation import bootstrap, recipe_of
from ringloom.values.types import PolyType, SlotsType, ValueType

# The operations that move data between the items of a batch.
_MIXING_OPERATIONS = (ckks.stack, ckks.take, ckks.sum_batch)


class ByBatch(Sharding):
    """A Sharding that divides a batch of ciphertexts among the shards.

    Each shard holds consecutive items along the first batch axis of a ciphertext or plaintext. Keys
    are copied to every shard, so a key switch needs no communication. A value with no batch axis,
    or with one item on the first, is copied too. Use this sharding to raise the throughput on
    batches. The arguments are those of `Sharding`.
    """

    def _placement(self, config: CkksConfig, value_type: ValueType) -> Placement:
        if not isinstance(value_type, SlotsType) or value_type.batch[:1] in ((), (1,)):
            return EVERYWHERE
        count = value_type.batch[0]
        # Shard i starts at item ceil(count * i / size).
        bounds = [-(-count * shard // self.size) for shard in range(self.size + 1)]
        positions = tuple(tuple(range(start, stop)) for start, stop in itertools.pairwise(bounds))
        return Placement(value_type.batch_start, positions)

    def _splitter(self) -> type[Splitter]:
        return _BatchSplitter


class _BatchSplitter(Splitter):
    """Emits an operation on the shard's own items if it can, and else on gathered operands."""

    def part_type(self, value_type: Any) -> Any:
        placement = self.placement(value_type)
        if placement.axis is None:
            return value_type
        axes = list(value_type.axes)
        axes[placement.axis] = len(placement.positions[self.shard])
        return replace(value_type, axes=tuple(axes))

    def emit(self, node: Node) -> Sequence[Ref | None]:
        divided = [ref for ref in node.operands if self.placement(ref.type).axis is not None]
        if divided and node.operation is bootstrap and self._cuts_a_pair(node):
            return [self._on_whole_pairs(node)]
        if divided and self._is_itemwise(node, divided):
            return self._on_parts(node, divided[0])
        result = node.results[0].type
        if divided and node.operation is ckks.sum_batch:
            # Each shard sums its own items, so only the partial sums are exchanged.
            (partial_sum,) = self._on_parts(node, divided[0])
            holders = filter(self.placement(divided[0].type).holds, range(self.shard_count))
            wholes = [self.add_up(partial_sum, result, list(holders))]
        else:
            # Every shard computes the whole result from gathered operands, and keeps its own part.
            wholes = [*self.builder.copy(node, [self.whole(ref) for ref in node.operands])]
        return [self._own_part(whole) for whole in wholes]

    def _cuts_a_pair(self, node: Node) -> bool:
        """Tell whether a boundary between shards separates two items that a bootstrap pairs up.

        A bootstrap of real messages packs items 2k and 2k + 1 of the flattened batch into one
        ciphertext. With another pairing, the result's bits would differ from a single device's.
        """
        x = node.operands[0].type
        starts = [held[0] for held in self.placement(x).positions if held]
        in_pairs = recipe_of(node).plan.messages == "real"
        return in_pairs and any(start * math.prod(x.batch[1:]) % 2 for start in starts)

    def _on_whole_pairs(self, node: Node) -> Ref | None:
        """Emit a bootstrap that cuts no pair, and return this shard's part of its result.

        The shard bootstraps its own items and any neighbour that is needed to start at an even
        index, and to stop at an even index or at the end of the batch.
        """
        x, *keys = [self.whole(ref) for ref in node.operands]
        if not (held := self.placement(x.type).positions[self.shard]):
            return None
        start = held[0] // 2 * 2
        stop = min(held[-1] // 2 * 2 + 2, x.type.batch[0])
        (pairs,) = self.builder.copy(node, [self._items(x, start, stop), *keys])
        return self._items(pairs, held[0] - start, held[-1] + 1 - start)

    def _items(self, x: Ref, start: int, stop: int) -> Ref:
        """Emit a view of the items from `start` up to `stop` on the first batch axis of `x`."""
        part = row_views.narrow(self.builder, x, axis=x.type.batch_start, start=start, stop=stop)
        return self.cast(part, replace(x.type, axes=part.type.axes))

    def _is_itemwise(self, node: Node, divided: list[Ref]) -> bool:
        """Tell whether each shard can compute its part of the results from its own items alone.

        `divided` has the operands that are divided among the shards.
        """
        if node.operation is ckks.sum_batch:
            summed_axis: int = node.attributes["axis"] % len(divided[0].type.batch)
            return summed_axis != 0
        if node.operation in _MIXING_OPERATIONS or not node.name.startswith("ckks."):
            return False
        if any(type(ref.type) is PolyType for ref in (*node.operands, *node.results)):
            # A polynomial that is neither a ciphertext nor a plaintext, such as a rotation's
            # digits, is never divided among the shards.
            return False
        # If an operand has fewer batch axes than the result, broadcasting aligns its divided axis
        # with an axis of the result other than the first.
        return all(len(ref.type.batch) == len(node.results[0].type.batch) for ref in divided)

    def _on_parts(self, node: Node, operand: Ref) -> Sequence[Ref | None]:
        """Emit `node` on this shard's parts of its operands, of which `operand` is a divided one.

        A shard that holds no item of `operand` emits nothing, and gets None for each result.
        """
        if not self.part(operand):
            return [None] * len(node.results)
        return self.builder.copy(node, [*filter(None, map(self.part, node.operands))])

    def _own_part(self, whole: Ref) -> Ref | None:
        """Return this shard's part of the undivided value `whole`, or None if it gets no item."""
        if (placement := self.placement(whole.type)).axis is None:
            return whole
        if not (held := placement.positions[self.shard]):
            return None
        return self._items(whole, held[0], held[-1] + 1)
