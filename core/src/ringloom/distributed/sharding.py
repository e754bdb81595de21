"""`Sharding`, the public base class of the ways to spread values and Programs over devices.

A subclass supplies two things: which part of a value each shard holds, and the Splitter that
derives a shard's Program from the whole one.
"""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ringloom.backend import Executable
from ringloom.backend.placement import RESIDENCY_KEY, SHARDING_KEY, Placer, Remake, placer_in
from ringloom.backend.registry import Registry
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer
from ringloom.distributed.headers import from_header, header_of, sendable_values
from ringloom.distributed.linking import ShardedCall
from ringloom.distributed.parts import Placement
from ringloom.distributed.shards import Sharded, Shards
from ringloom.distributed.splitting import Splitter
from ringloom.distributed.transport import DEFAULT_TIMEOUT, Devices, Ranks, Transport
from ringloom.errors import ParameterError
from ringloom.ir import Compilation, Program
from ringloom.values.keys import EvaluationKeys
from ringloom.values.provenance import resolved, storage_of
from ringloom.values.storage import Divided, Resident, Storage
from ringloom.values.types import PublicKeyType, SwitchingKeyType, ValueType
from ringloom.values.value import Value


class Sharding(Placer):
    """A way to spread values and Programs over several devices, which are called shards.

    Use one of the subclasses `ByBatch`, `ByRotation` and `ByLimb`, and give it to a backend, as in
    `OperationBackend(workspace={"sharding": ByLimb([0, 1])})`. Engines and Executables with that
    backend then compute on all the shards, with the same bits as on one device.

    - `devices` lists the shards' devices in this process. A device may repeat, and an integer is a
      GPU's number.
    - `group` is a torch.distributed process group, whose ranks are the shards if `devices` is not
      given. It defaults to the group of all ranks. All ranks must make the same calls in the same
      order. The sharding does not keep the group alive, and cannot communicate once the group is
      destroyed.
    - `timeout` is how many seconds a rank waits for another before it raises an ExecutionError.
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
        self._transport: Transport = Ranks(group, timeout) if devices is None else Devices(devices)
        self._shards = Shards(self, self._transport, self._placement)

    @property
    def size(self) -> int:
        """The number of shards, in all processes together."""
        return self._transport.size

    @property
    def received_bytes(self) -> int:
        """The bytes that the shards in this process have received from other shards so far."""
        return self._transport.received_bytes

    def shard(self, value: Any = None, *, source: int = 0) -> Any:
        """Return a copy of a value or key set that is spread over the shards.

        If the shards are ranks, every rank must make the call, and only the `value` of the rank
        `source` is used. A secret key is refused.
        """
        transport = self._transport
        with transport.together(f"{self._name}.shard from {source}") as headers:
            source = as_integer(source, "source", 0, transport.size - 1)
            values = sendable_values(value) if source in transport.devices else []
            if any(isinstance(x.storage, Divided) for x in values) and not transport.is_one_process:
                raise ParameterError(
                    "the value is sharded already. Make it whole first, with its sharding's gather"
                )
            headers.append(header_of(value) if source in transport.devices else None)

        def receive(number: int, config: CkksConfig, value_type: ValueType) -> Storage:
            storage = values[number].storage if values else None
            return self._shards.scatter(config, value_type, storage, source)

        return from_header(headers[source], receive)

    def gather(self, value: Any) -> Any:
        """Return a whole, unsharded copy of a value or key set.

        In one process, a sharded value is gathered on the first device. If the shards are ranks,
        every rank must make the call, and each gets a copy.
        """
        # Copying a value loads its storage, and loading a sharded storage gathers it.
        copies: list[Any] = [copy.copy(member) for member in sendable_values(value)]
        if isinstance(value, Value):
            return copies[0]
        return EvaluationKeys(copies, config=value.config)

    def bytes_by_shard(self, value: Any) -> list[int]:
        """Return a list of how many bytes of a value or key set each shard holds.

        For a value that is not sharded yet, these are the bytes that `shard` would put there.
        """
        totals = [0] * self.size
        for item in sendable_values(value):
            placement = self._placement(item.config, item.type)
            whole = item.type.blank(item.config)
            for shard in filter(placement.holds, range(self.size)):
                totals[shard] += placement.part(whole, shard).nbytes
        return totals

    def required_keys(self, program: Program) -> tuple[SwitchingKeyType, ...]:
        """Return the items of `program.required_keys` that this process's shards need."""
        here = self._transport.devices
        keys = program.required_keys
        return tuple(k for k in keys if any(map(self._placement(program.config, k).holds, here)))

    def programs(self, program: Program) -> dict[int, Program]:
        """Return the Program that each shard in this process would run, by the shard's number.

        They are for inspection. Their communication appears as `exchange.all_gather` operations.
        """
        splitter = self._splitter()
        expanded = splitter.expanded(program)
        return {
            shard: splitter(self._shards, program.config, shard).split(expanded)
            for shard in self._transport.devices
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
    def _placement(self, config: CkksConfig, value_type: ValueType) -> Placement:
        """Return which part of a value of this type each shard holds."""

    @abstractmethod
    def _splitter(self) -> type[Splitter]:
        """Return the class that derives a shard's Program from the whole one."""

    def link_placed(
        self,
        registry: Registry,
        workspace: Mapping[str, Any],
        compilation: Compilation,
        eager: bool,
    ) -> Executable:
        call = ShardedCall(self._shards, self._splitter(), registry, workspace, compilation, eager)
        return call.executable()

    def adopt(self, value: Value[Any], remake: Remake | None = None, seconds: float = 0) -> None:
        """Replace the storage of a new value by sharded storage, if its kind allows that.

        An encoded constant, for which the caller gives `remake`, is always sharded. Evaluation keys
        and ciphertexts are sharded only if all the shards are in this process: they are random, and
        so would differ from rank to rank. Secrets and public keys are never sharded.
        """
        # An instance of `Value` itself is a temporary, such as the integers that decoding reads.
        stays_whole = (
            value.type.is_secret or isinstance(value.type, PublicKeyType) or type(value) is Value
        )
        if remake or (self._transport.is_one_process and not stays_whole):
            self._transport.check_same_call(f"sharding {value.type.describe()}")
            value.storage = self._shards.scatter(value.config, value.type, value.storage, source=0)

    def hold_key(
        self,
        workspace: Mapping[str, Any],
        config: CkksConfig,
        key_type: ValueType,
        key: torch.Tensor,
    ) -> Storage:
        """Return sharded storage for a key that a Server passes as an input to each run.

        If this sharding holds the key already, with the same shape, that storage is returned.
        Otherwise the key is sent out from shard 0, and the workspace's Residency, if there is one,
        manages the parts.
        """
        own = storage_of(key)
        if isinstance(own, Sharded) and own.sharding is self and own.like.shape == key.shape:
            return own
        self._transport.check_same_call(f"sharding {key_type.describe()}")
        sharded = self._shards.scatter(config, key_type, Resident(resolved(key)), source=0)
        if residency := placer_in(workspace, RESIDENCY_KEY):
            for shard, part in sharded.parts.items():
                sharded.parts[shard] = residency.hold_key(workspace, config, key_type, part.load())
        return sharded
