"""Values and Programs on several devices: in one process, or on the ranks of torch.distributed."""

from ringloom.distributed.batches import ByBatch
from ringloom.distributed.collectives import all_reduce, broadcast, gather, scatter
from ringloom.distributed.limbs import ByLimb
from ringloom.distributed.rotations import ByRotation
from ringloom.distributed.sharding import Sharding

__all__ = [
    "ByBatch",
    "ByLimb",
    "ByRotation",
    "Sharding",
    "all_reduce",
    "broadcast",
    "gather",
    "scatter",
]
