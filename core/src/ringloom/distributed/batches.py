"""Sharding by batch. Only an operation that mixes the items needs other shards."""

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

_MIXING = (ckks.stack, ckks.take, ckks.sum_batch)


class ByBatch(Sharding):
    """Gives each shard a run of the first batch axis, and all of every other value."""

    def _placement(self, config: CkksConfig, value_type: ValueType) -> Placement:
        if not isinstance(value_type, SlotsType) or value_type.batch[:1] in ((), (1,)):
            return EVERYWHERE
        ends = [-(-value_type.batch[0] * shard // self.size) for shard in range(self.size + 1)]
        return Placement(value_type.batch_start, tuple(map(tuple, map(range, ends, ends[1:]))))

    def _splitter(self) -> type[Splitter]:
        return _BatchSplitter


class _BatchSplitter(Splitter):
    def part_type(self, value_type: Any) -> Any:
        if (at := (placement := self.placement(value_type)).axis) is None:
            return value_type
        count, axes = len(placement.positions[self.shard]), value_type.axes
        return replace(value_type, axes=(*axes[:at], count, *axes[at + 1 :]))

    def emit(self, node: Node) -> Sequence[Ref | None]:
        split = [ref for ref in node.operands if self.placement(ref.type).axis is not None]
        if split and node.operation is bootstrap and self._cuts_a_pair(node):
            return [self._on_whole_pairs(node)]
        if split and self._item_by_item(node, split):
            return self._on_parts(node, split[0])
        result = node.results[0].type
        if split and node.operation is ckks.sum_batch:
            (term,), holds = self._on_parts(node, split[0]), self.placement(split[0].type).holds
            wholes = [self.add_up(term, result, [*filter(holds, range(self.sharding.size))])]
        else:
            wholes = [*self.builder.copy(node, [self.whole(ref) for ref in node.operands])]
        return [self._share_of(whole) for whole in wholes]

    def _cuts_a_pair(self, node: Node) -> bool:
        """A bootstrap of real messages takes items 2k and 2k + 1 together, and the bits show it."""
        x = node.operands[0].type
        starts = [run[0] for run in self.placement(x).positions if run]
        in_pairs = recipe_of(node).plan.messages == "real"
        return in_pairs and any(start * math.prod(x.batch[1:]) % 2 for start in starts)

    def _on_whole_pairs(self, node: Node) -> Ref | None:
        """Compute this shard's run together with the partners of its first and last items."""
        x, keys = self.whole(node.operands[0]), [self.whole(key) for key in node.operands[1:]]
        if not (run := self.placement(x.type).positions[self.shard]):
            return None
        start, stop = run[0] // 2 * 2, min(run[-1] // 2 * 2 + 2, x.type.batch[0])
        (pairs,) = self.builder.copy(node, [self._items(x, start, stop), *keys])
        return self._items(pairs, run[0] - start, run[-1] + 1 - start)

    def _items(self, x: Ref, start: int, stop: int) -> Ref:
        part = row_views.narrow(self.builder, x, axis=x.type.batch_start, start=start, stop=stop)
        return self.cast(part, replace(x.type, axes=part.type.axes))

    def _item_by_item(self, node: Node, split: list[Ref]) -> bool:
        if node.operation is ckks.sum_batch:
            return bool(node.attributes["axis"] % len(split[0].type.batch))
        if node.operation in _MIXING or not node.name.startswith("ckks."):
            return False
        if any(type(ref.type) is PolyType for ref in (*node.operands, *node.results)):
            return False  # Plain polynomials, such as a rotation's digits, are never split.
        return all(len(ref.type.batch) == len(node.results[0].type.batch) for ref in split)

    def _on_parts(self, node: Node, like: Ref) -> Sequence[Ref | None]:
        if not self.part(like):
            return [None] * len(node.results)
        return self.builder.copy(node, [*filter(None, map(self.part, node.operands))])

    def _share_of(self, whole: Ref) -> Ref | None:
        if (placement := self.placement(whole.type)).axis is None:
            return whole
        if not (run := placement.positions[self.shard]):
            return None
        return self._items(whole, run[0], run[-1] + 1)
