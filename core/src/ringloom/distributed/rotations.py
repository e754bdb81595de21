"""Sharding by rotation: each rotation key is on one shard, and every other value on all of them."""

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

# The operations in which the i-th result depends on the i-th rotation key and on no other.
_ONE_KEY_PER_RESULT = (key_switching.rotate, key_switching.rotate_many, hoisting.raised_rotate)


class ByRotation(Sharding):
    """A Sharding that divides the rotation keys among the shards.

    Each shard does the rotations whose keys it holds, and sends the results to the others. Every
    other value is copied to every shard, and every other operation is repeated there. Use this
    sharding when the rotation keys do not fit one device. The arguments are those of `Sharding`.
    """

    def _placement(self, config: CkksConfig, value_type: ValueType) -> Placement:
        if not isinstance(value_type, RotationKeyType):
            return EVERYWHERE
        owner = _owner(self.size, value_type.step % config.num_slots)
        return Placement.only_on(owner, self.size, length=2)  # A key has two components.

    def _splitter(self) -> type[Splitter]:
        return _RotationSplitter


class _RotationSplitter(Splitter):
    """Emits each rotation only on the shard that has its key, and then broadcasts the result."""

    @staticmethod
    def can_split(node: Node) -> bool:
        return node.operation not in (linear_transform, sum_transforms, bootstrap)

    def part_type(self, value_type: Any) -> Any:
        return value_type

    def emit(self, node: Node) -> Sequence[Ref | None]:
        keys = [ref for ref in node.operands if isinstance(ref.type, RotationKeyType)]
        owners = [_owner(self.shard_count, k.type.step % self.config.num_slots) for k in keys]
        if keys and node.operation is hoisting.hoisted_sums:
            return self._hoisted_sums(node, owners)
        if node.operation not in _ONE_KEY_PER_RESULT:
            return self.builder.copy(node, [self.whole(ref) for ref in node.operands])
        own_operands = [*filter(None, map(self.part, node.operands))]
        own_results = iter(self.builder.copy(node, own_operands) if self.shard in owners else ())
        return [
            self.broadcast(next(own_results) if owner == self.shard else None, result.type, owner)
            for result, owner in zip(node.results, owners, strict=True)
        ]

    def _hoisted_sums(self, node: Node, owners: list[int]) -> Sequence[Ref]:
        """Emit this shard's terms of a `hoisted_sums`, and add up the partial sums of all shards.

        A term belongs to the shard that holds its key. `owners` has that shard for each of the
        node's keys.
        """
        # The terms that need no rotation have the key index -1, and shard 0 computes them.
        owner_of_key = dict(enumerate(owners)) | {-1: 0}
        keys = [key for key, owner in owner_of_key.items() if owner == self.shard]
        sums = hoisting.partial_sums(self.builder, node, [*map(self.part, node.operands)], keys)
        terms = node.attributes["terms"]
        totals = []
        for number, result in enumerate(node.results):
            contributors = {owner_of_key[key] for sum_number, key in terms if sum_number == number}
            totals.append(self.add_up(sums.get(number), result.type, sorted(contributors)))
        return totals


def _owner(size: int, step: int) -> int:
    """Return which of `size` shards holds the rotation key for `step`, where `step >= 0`.

    The baby steps of a transform are consecutive multiples of a power of two, so `step % size`
    could put all of them on one shard. Write `size` as `odd * power_of_two` instead. The shard is
    chosen by `step % odd`, together with the sum of the digits of `step // odd` in base
    `power_of_two`. That spreads such steps about evenly.
    """
    power_of_two = size & -size
    odd = size // power_of_two
    digit_sum = 0
    rest = step // odd if power_of_two > 1 else 0
    while rest:
        rest, digit = divmod(rest, power_of_two)
        digit_sum += digit
    return step % odd * power_of_two + digit_sum % power_of_two
