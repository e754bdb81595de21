"""Values and Programs that are spread over several devices.

A shard is one of a list of devices in this process, or one rank (process) of a torch.distributed
group. Start with `sharding.py`, which has the base class `Sharding`. Its subclasses in
`batches.py`, `rotations.py` and `limbs.py` are the three ways to divide the work. `splitting.py`
derives each shard's Program from the undivided Program, and `linking.py` links and runs the shards'
Programs. `transport.py` moves tensors between shards. `collectives.py` needs no `Sharding`: it
sends undivided values between ranks.
"""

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
