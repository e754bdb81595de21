"""Sharding by batch. Only an operation that mixes the items needs other shards."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ringloom.config import CkksConfig
from ringloom.distributed.parts import EVERYWHERE, Placement
from ringloom.distributed.sharding import Sharding
from ringloom.distributed.splitting import Splitter
from ringloom.ir import Node, Ref
from ringloom.ops import ckks, layout
from ringloom.values.types import SlotsType, ValueType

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
        if split and self._item_by_item(node, split):
            return self._on_parts(node, split[0])
        result = node.results[0].type
        if split and node.operation is ckks.sum_batch:
            (term,), holds = self._on_parts(node, split[0]), self.placement(split[0].type).holds
            wholes = [self.add_up(term, result, [*filter(holds, range(self.sharding.size))])]
        else:
            wholes = [*self.builder.copy(node, [self.whole(ref) for ref in node.operands])]
        return [self._share_of(whole) for whole in wholes]

    def _item_by_item(self, node: Node, split: list[Ref]) -> bool:
        if node.operation is ckks.sum_batch:
            return bool(node.attributes["axis"] % len(split[0].type.batch))
        if node.operation in _MIXING or not node.name.startswith("ckks."):
            return False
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
        part = layout.narrow(
            self.builder, whole, axis=placement.axis, start=run[0], stop=run[-1] + 1
        )
        return self.cast(part, self.part_type(whole.type))
