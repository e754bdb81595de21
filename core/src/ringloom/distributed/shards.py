"""The state behind a Sharding, and `Sharded`, the storage of a value that is spread over shards."""

import itertools
from collections.abc import Callable

import torch

from ringloom.backend.placement import Placer
from ringloom.config import CkksConfig
from ringloom.distributed.parts import Placement, gather_parts, scatter_parts
from ringloom.distributed.transport import Transport
from ringloom.memory_budgets.turns import TurnLock
from ringloom.values.storage import Divided, Resident, Storage
from ringloom.values.streams import wait_until_ready
from ringloom.values.types import CiphertextType, ValueType


class Shards:
    """The state that a Sharding shares with its values and executables.

    - `sharding` is that Sharding.
    - `transport` moves tensors between the shards.
    - `placement(config, value_type)` says which part of such a value each shard holds.
    - `run_lock` is held while a Program runs, so that two threads cannot interleave their
      exchanges of data between the shards.
    - `serial_numbers` numbers the sharded values in the order in which they are made.
    """

    def __init__(
        self,
        sharding: Placer,
        transport: Transport,
        placement: Callable[[CkksConfig, ValueType], Placement],
    ) -> None:
        self.sharding = sharding
        self.transport = transport
        self.placement = placement
        self.run_lock = TurnLock()
        self.serial_numbers = itertools.count()

    def scatter(
        self, config: CkksConfig, value_type: ValueType, storage: Storage | None, source: int
    ) -> "Sharded":
        """Return a sharded copy of the value that the shard `source` has in `storage`.

        The parts share no memory with the original. All ranks must make this call. `storage` is
        used only in the process that has the shard `source`.
        """
        placement = self.placement(config, value_type)
        like = value_type.blank(config)
        data = storage.load() if storage and source in self.transport.devices else None
        parts: dict[int, Storage] = {}
        for shard, part in scatter_parts(self.transport, placement, data, like, source).items():
            if data is not None and _share_memory(part, data):
                part = part.clone(memory_format=torch.contiguous_format)
            parts[shard] = Resident(part)
        if not isinstance(value_type, CiphertextType):
            # Keys and constants must be ready for use on any CUDA stream.
            for stored in parts.values():
                wait_until_ready(stored.device)
        return Sharded(self, placement, like, parts)

    def from_parts(
        self, config: CkksConfig, value_type: ValueType, parts: dict[int, Storage]
    ) -> "Sharded":
        """Return the storage of a value from `parts`, which are on their shards already."""
        return Sharded(self, self.placement(config, value_type), value_type.blank(config), parts)


class Sharded(Divided):
    """The storage of a value whose tensor is divided among shards.

    `parts` has the storage of each part in this process, by shard. `like` has the whole tensor's
    shape and dtype, but no data. `serial_number` identifies the value across ranks. They make
    the same calls in the same order, so they all give the value the same number.
    """

    def __init__(
        self, shards: Shards, placement: Placement, like: torch.Tensor, parts: dict[int, Storage]
    ) -> None:
        self.shards = shards
        self.sharding = shards.sharding
        self.placement = placement
        self.like = like
        self.parts = parts
        self.serial_number = next(shards.serial_numbers)

    @property
    def device(self) -> torch.device:
        return self.shards.transport.home

    def load(self, writable: bool = False) -> torch.Tensor:
        """Gather and return a copy of the whole tensor. All ranks must make this call together."""
        if self.placement.axis is None:
            return next(iter(self.parts.values())).load().clone()
        transport = self.shards.transport
        transport.check_same_call(f"gathering sharded value {self.serial_number}")
        parts = {shard: part.load() for shard, part in self.parts.items()}
        targets = [0] if transport.is_one_process else range(transport.size)
        (whole,) = gather_parts(transport, self.placement, parts, self.like, targets).values()
        return whole


def _share_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
