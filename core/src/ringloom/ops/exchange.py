"""The one operation by which shards communicate.

A shard is one of the devices or processes over which a Program is split. Each runs a Program of its
own, and each exchange appears as a node in the Program of every shard.
"""

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir.operation import operation
from ringloom.values.types import ValueType

Positions = tuple[tuple[int, ...], ...]


@operation("exchange.all_gather", communicates=True)
def all_gather(
    config: CkksConfig, *part: ValueType, whole: ValueType, axis: int, positions: Positions
) -> ValueType:
    """Return, on every shard, the value of type `whole` that the shards' parts make up.

    Shard i contributes the positions `positions[i]` along the tensor's axis `axis`. `part` is this
    shard's contribution. A shard with no positions still runs the operation, with no operand.
    """
    shape = whole.shape(config)
    found = sorted(position for held in positions for position in held)
    if len(part) > 1 or not 0 <= axis < len(shape) or found != list(range(shape[axis])):
        raise StateError(
            f"the shards' parts do not make up {whole.describe()}. Expected at most one operand, "
            f"and positions that cover one axis of shape {list(shape)} exactly once; found "
            f"{len(part)} operands, axis {axis} and positions {positions!s:.100}"
        )
    return whole
