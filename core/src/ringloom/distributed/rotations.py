"""Sharding by rotation: each key is on one shard, and every ciphertext is on all of them."""

from collections.abc import Sequence
from typing import Any

from ringloom.config import CkksConfig
from ringloom.distributed.parts import EVERYWHERE, Placement
from ringloom.distributed.sharding import Sharding
from ringloom.distributed.splitting import Splitter
from ringloom.ir import Node, Ref
from ringloom.ops import hoisting, key_switching
from ringloom.ops.bootstrapping.operation import bootstrap
from ringloom.ops.linear_transform import linear_transform, sum_transforms
from ringloom.values.types import RotationKeyType, ValueType

_ONE_KEY_A_RESULT = (key_switching.rotate, key_switching.rotate_many, hoisting.raised_rotate)


class ByRotation(Sharding):
    """Each shard holds some of the rotation keys, and does those rotations of a transform."""

    def _placement(self, config: CkksConfig, value_type: ValueType) -> Placement:
        if not isinstance(value_type, RotationKeyType):
            return EVERYWHERE
        return Placement.only_on(
            _owner(self.size, value_type.step % config.num_slots), self.size, 2
        )

    def _splitter(self) -> type[Splitter]:
        return _RotationSplitter


class _RotationSplitter(Splitter):
    @staticmethod
    def takes(node: Node) -> bool:
        return node.operation not in (linear_transform, sum_transforms, bootstrap)

    def part_type(self, value_type: Any) -> Any:
        return value_type

    def emit(self, node: Node) -> Sequence[Ref | None]:
        keys = [ref for ref in node.operands if isinstance(ref.type, RotationKeyType)]
        owners = [_owner(self.sharding.size, k.type.step % self.config.num_slots) for k in keys]
        if keys and node.operation is hoisting.hoisted_sums:
            return self._sums(node, owners)
        if node.operation not in _ONE_KEY_A_RESULT:
            return self.builder.copy(node, [self.whole(ref) for ref in node.operands])
        present = [*filter(None, map(self.part, node.operands))]
        mine = iter(self.builder.copy(node, present) if self.shard in owners else ())
        return [
            self.broadcast(next(mine) if owner == self.shard else None, result.type, owner)
            for result, owner in zip(node.results, owners, strict=True)
        ]

    def _sums(self, node: Node, owners: list[int]) -> Sequence[Ref]:
        """The terms that need no key, which have key -1, go to shard 0."""
        owner_of = dict(enumerate(owners)) | {-1: 0}
        keys = [key for key, owner in owner_of.items() if owner == self.shard]
        sums = hoisting.partial_sums(self.builder, node, [*map(self.part, node.operands)], keys)
        terms = node.attributes["terms"]
        return [
            self.add_up(
                sums.get(n), result.type, sorted({owner_of[k] for at, k in terms if at == n})
            )
            for n, result in enumerate(node.results)
        ]


def _owner(size: int, step: int) -> int:
    """Baby steps are a run of multiples of a power of two, which this deals about evenly."""
    twos, digits = size & -size, 0
    rest = step // (size // twos) * (twos > 1)
    while rest:
        rest, digits = rest // twos, digits + rest
    return step % (size // twos) * twos + digits % twos
