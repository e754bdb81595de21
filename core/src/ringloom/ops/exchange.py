"""What the Programs of several shards do together. Each has the node, if not an operand."""

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir.operation import operation
from ringloom.values.types import ValueType

Positions = tuple[tuple[int, ...], ...]


@operation("exchange.all_gather", communicates=True)
def all_gather(
    config: CkksConfig, *part: ValueType, whole: ValueType, axis: int, positions: Positions
) -> ValueType:
    """The value of which shard i has `positions[i]` along `axis` of the tensor."""
    shape = whole.shape(config)
    found = sorted(position for held in positions for position in held)
    if len(part) > 1 or not 0 <= axis < len(shape) or found != list(range(shape[axis])):
        raise StateError(f"the shards' parts do not make up {whole.describe()}")
    return whole
