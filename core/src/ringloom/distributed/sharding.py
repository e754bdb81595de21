"""What the ways to spread a Program have in common."""

import copy
import itertools
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ringloom.backend import Executable
from ringloom.backend.placement import RESIDENCY_KEY, SHARDING_KEY, Placer, Remake, placer_in
from ringloom.backend.registry import Registry
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer
from ringloom.distributed.headers import header_of, members, rebuilt
from ringloom.distributed.linking import ShardedCall
from ringloom.distributed.parts import Placement, Sharded, dealt
from ringloom.distributed.splitting import Splitter
from ringloom.distributed.transport import DEFAULT_TIMEOUT, Devices, Ranks, Transport
from ringloom.errors import ParameterError
from ringloom.ir import Compilation, Program
from ringloom.memory_budgets.turns import Turns
from ringloom.values.keys import EvaluationKeys
from ringloom.values.provenance import resolved, storage_of
from ringloom.values.storage import Divided, Resident, Storage
from ringloom.values.streams import wait_until_ready
from ringloom.values.types import CiphertextType, PublicKeyType, SwitchingKeyType, ValueType
from ringloom.values.value import Value


class Sharding(Placer):
    """A way to spread values and Programs over `devices`, or else over the ranks of `group`.

    Give it to `OperationBackend(workspace={"sharding": ...})`. A device may repeat, and an integer
    is a GPU's number. On ranks, all make the same calls, and each waits `timeout` seconds at most.
    """

    workspace_key = SHARDING_KEY

    def __init__(
        self,
        devices: Iterable[Any] | None = None,
        *,
        group: Any = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        if devices is not None and group is not None:
            raise ParameterError("give a list of devices or a process group, not both")
        self._numbers = itertools.count()
        self._turn = Turns()  # as the exchanges of two runs must not mix
        self._transport: Transport = Ranks(group, timeout) if devices is None else Devices(devices)

    @property
    def size(self) -> int:
        return self._transport.size

    @property
    def received_bytes(self) -> int:
        """What the shards in this process have received from other shards so far."""
        return self._transport.received_bytes

    def shard(self, value: Any = None, *, source: int = 0) -> Any:
        """Return a sharded copy of a value or key set. On ranks, it is the source's."""
        transport = self._transport
        with transport.together(f"{self._name}.shard from {source}") as headers:
            source = as_integer(source, "source", 0, transport.size - 1)
            values = members(value) if source in transport.devices else []
            if any(isinstance(x.storage, Divided) for x in values) and not transport.is_one_process:
                raise ParameterError("the value is sharded already")
            headers.append(header_of(value) if source in transport.devices else None)

        def receive(number: int, config: CkksConfig, value_type: ValueType) -> Storage:
            return self._dealt(
                config, value_type, values[number].storage if values else None, source
            )

        return rebuilt(headers[source], receive)

    def gather(self, value: Any) -> Any:
        """Return a whole copy of a value or key set, on every rank or on the first device."""
        copies: list[Any] = [copy.copy(member) for member in members(value)]
        return (
            copies[0] if isinstance(value, Value) else EvaluationKeys(copies, config=value.config)
        )

    def bytes_by_shard(self, value: Any) -> list[int]:
        """Return how much of a value or key set each shard holds, once it is sharded."""
        totals = [0] * self.size
        for item in members(value):
            placement, whole = self._placement(item.config, item.type), item.type.blank(item.config)
            for shard in filter(placement.holds, range(self.size)):
                totals[shard] += placement.part(whole, shard).nbytes
        return totals

    def required_keys(self, program: Program) -> tuple[SwitchingKeyType, ...]:
        """Return the keys of which a shard in this process holds a part."""
        here = self._transport.devices
        keys = program.required_keys
        return tuple(k for k in keys if any(map(self._placement(program.config, k).holds, here)))

    def programs(self, program: Program) -> dict[int, Program]:
        """Return the Program of each shard in this process, with its exchanges made explicit."""
        splitter = self._splitter()
        expanded = splitter.expanded(program)
        return {
            s: splitter(self, program.config, s).split(expanded) for s in self._transport.devices
        }

    def __repr__(self) -> str:
        devices = ", ".join(map(str, self._transport.devices.values()))
        return f"<{self._name}: {self.size} shards, with {devices} here>"

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(self._transport, Devices):
            raise ParameterError(
                "a sharding over ranks belongs to its process, and cannot be copied"
            )
        return type(self), (list(self._transport.devices.values()),)

    @property
    def _name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def _placement(self, config: CkksConfig, value_type: ValueType) -> Placement: ...

    @abstractmethod
    def _splitter(self) -> type[Splitter]: ...

    def link_placed(
        self,
        registry: Registry,
        workspace: Mapping[str, Any],
        compilation: Compilation,
        eager: bool,
    ) -> Executable:
        return ShardedCall(self, registry, workspace, compilation, eager).executable()

    def adopt(self, value: Value[Any], remake: Remake | None = None, seconds: float = 0) -> None:
        """A new key or ciphertext differs from rank to rank, so there only constants are taken."""
        private = (
            value.type.is_secret or isinstance(value.type, PublicKeyType) or type(value) is Value
        )
        if remake or (self._transport.is_one_process and not private):
            self._transport.share(f"sharding {value.type.describe()}", None)
            value.storage = self._dealt(value.config, value.type, value.storage, 0)

    def hold_key(
        self,
        workspace: Mapping[str, Any],
        config: CkksConfig,
        key_type: ValueType,
        key: torch.Tensor,
    ) -> Storage:
        """On ranks, the key is that of rank 0, unless it is sharded already."""
        own = storage_of(key)
        if isinstance(own, Sharded) and own.sharding is self and own.like.shape == key.shape:
            return own
        self._transport.share(f"sharding {key_type.describe()}", None)
        sharded = self._dealt(config, key_type, Resident(resolved(key)), 0)
        if residency := placer_in(workspace, RESIDENCY_KEY):
            for shard, part in sharded.parts.items():
                sharded.parts[shard] = residency.hold_key(workspace, config, key_type, part.load())
        return sharded

    def _dealt(
        self, config: CkksConfig, value_type: ValueType, storage: Storage | None, source: int
    ) -> Sharded:
        placement, whole = self._placement(config, value_type), value_type.blank(config)
        data = storage.load() if storage and source in self._transport.devices else None
        parts: dict[int, Storage] = {
            shard: Resident(
                part.clone(memory_format=torch.contiguous_format) if _shares(part, data) else part
            )
            for shard, part in dealt(self._transport, placement, data, whole, source).items()
        }
        if not isinstance(value_type, CiphertextType):  # Keys and constants serve any stream.
            for part in parts.values():
                wait_until_ready(part.device)
        return Sharded(self, placement, whole, parts)


def _shares(part: torch.Tensor, data: torch.Tensor | None) -> bool:
    return (
        data is not None and part.untyped_storage().data_ptr() == data.untyped_storage().data_ptr()
    )
