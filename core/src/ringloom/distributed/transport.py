"""Transports, which move tensors between shards.

`Devices` connects the devices of one process, and `Ranks` the processes of a torch.distributed
group. An argument called `like` is a tensor that gives only a shape and a dtype, and needs no data.
"""

import contextlib
import json
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ringloom.backend.contract import Allocator, allocate_with_torch
from ringloom.config.arguments import as_device, as_items, as_real
from ringloom.errors import ExecutionError, ParameterError, RingloomError, StateError
from ringloom.values.watching import active_watcher

# How many seconds a rank waits for another, unless the caller says otherwise.
DEFAULT_TIMEOUT = 300.0

# The size of each rank's first message in `Ranks.share`: an 8-byte length, and then JSON text. Most
# texts fit, and so need no second collective.
_FIRST_MESSAGE_BYTES = 512


class Transport(ABC):
    """A way for `size` shards to communicate.

    All processes must make the same calls in the same order.

    - `devices` maps the number of each shard in this process to its device.
    - `received_bytes` counts the tensor data that those shards have received from other shards.
    - `allocators` has a backend's pooled allocator for each device, and is filled in by linking.
    """

    def __init__(self, size: int, devices: Mapping[int, torch.device]) -> None:
        self.size = size
        self.devices = devices
        self.received_bytes = 0
        self.allocators: dict[torch.device, Allocator] = {}

    @property
    def home(self) -> torch.device:
        """The device of the first shard in this process."""
        return next(iter(self.devices.values()))

    @property
    def is_one_process(self) -> bool:
        """Whether all the shards are in this process."""
        return len(self.devices) == self.size

    @abstractmethod
    def share(self, call: str, facts: Any) -> list[Any]:
        """Send the JSON data `facts` to all shards, and return a list of each shard's facts.

        `call` names what the caller is doing. If the ranks give different names, they are out of
        step, and all of them raise a StateError.
        """

    @abstractmethod
    def send(
        self, data: torch.Tensor | None, like: torch.Tensor, source: int, targets: Sequence[int]
    ) -> dict[int, torch.Tensor]:
        """Send `data` from the shard `source` to the shards `targets`.

        Return the tensor for each target in this process, by shard. It may be `data` itself. Only
        the source's process needs to give `data`.
        """

    def gather(
        self,
        parts: Mapping[int, torch.Tensor],
        likes: Mapping[int, torch.Tensor],
        targets: Sequence[int],
    ) -> dict[int, dict[int, torch.Tensor]]:
        """Send several shards' parts to each of the shards `targets`.

        `likes` maps each shard that has a part to a tensor with that part's shape and dtype.
        `parts` has the parts of the shards in this process. For each target in this process,
        `result[target][source]` is the part from the shard `source`.
        """
        arrived: dict[int, dict[int, torch.Tensor]] = {}
        for source, like in likes.items():
            for target, part in self.send(parts.get(source), like, source, targets).items():
                arrived.setdefault(target, {})[source] = part
        return arrived

    def check_same_call(self, call: str) -> None:
        """Raise a StateError on all ranks unless each has reached the call with this name."""
        self.share(call, None)

    def empty(self, like: torch.Tensor, device: torch.device) -> torch.Tensor:
        """Return an uninitialised tensor on `device`, from the backend's pool if there is one."""
        allocate = self.allocators.get(device, allocate_with_torch)
        return allocate(tuple(like.shape), like.dtype, device, False)

    @contextlib.contextmanager
    def together(self, call: str) -> Iterator[list[Any]]:
        """Run a `with` block on all ranks, and then share the JSON item that each has appended.

        If the block raises a RingloomError on any rank, every rank raises, so that none is left
        waiting.

        ```python
        with transport.together("link") as facts:
            facts.append(my_facts)
        # Now `facts` has an item for each shard.
        ```
        """
        facts: list[Any] = []
        try:
            yield facts
        except RingloomError as error:
            self.share(call, {"error": str(error)[:2000]})
            raise
        shared = self.share(call, {"facts": facts[0]})
        for shard, found in enumerate(shared):
            if "error" in found:
                raise StateError(f"{call}: rank {shard} failed with: {found['error']}")
        facts[:] = [found["facts"] for found in shared]


class Devices(Transport):
    """The transport between devices of this process, which copies with `Tensor.to`."""

    def __init__(self, devices: Iterable[Any]) -> None:
        named = [
            torch.device("cuda", x) if type(x) is int and x >= 0 else x
            for x in as_items(devices, "devices")
        ]
        if not named:
            raise ParameterError(
                "expected one or more devices, such as ['cpu', 'cpu'] or [0, 2], found none"
            )
        super().__init__(len(named), dict(enumerate(map(as_device, named))))

    def share(self, call: str, facts: Any) -> list[Any]:
        return [facts] * self.size

    def send(
        self, data: torch.Tensor | None, like: torch.Tensor, source: int, targets: Sequence[int]
    ) -> dict[int, torch.Tensor]:
        assert data is not None
        _refuse_graph_capture()
        self.received_bytes += data.nbytes * len(set(targets) - {source})
        return {shard: data.to(self.devices[shard]) for shard in targets}


class Ranks(Transport):
    """The transport between the ranks of a process group, each of which is one shard.

    A rank's device is the current GPU if the group has NCCL, and otherwise the CPU. After a failed
    collective the ranks are out of step, so every later use of the same group is refused.
    """

    def __init__(self, group: Any, timeout: float) -> None:
        if group is None and not (dist.is_available() and dist.is_initialized()):
            raise ParameterError(
                "there is no process group. Start with torchrun and call "
                "torch.distributed.init_process_group, or give a list of devices"
            )
        if group is None:
            group = dist.group.WORLD
        if not isinstance(group, dist.ProcessGroup):
            raise ParameterError(
                f"expected a process group of which this process is a member, found {group!r}"
            )
        seconds = as_real(timeout, "timeout")
        if not 0.001 <= seconds <= 1e9:
            raise ParameterError(f"timeout must be from 0.001 to 1e9 seconds, found {timeout}")
        # A group joins its worker threads only when it is freed. If a sharding kept the group alive
        # after `destroy_process_group`, such a thread could abort the process as Python exits.
        self._weak_group = weakref.ref(group)
        self._timeout = timedelta(seconds=seconds)
        self.rank: int = group.rank()
        # Unlike `get_backend`, this also finds NCCL in a group that was made with no backend named.
        self._has_nccl = "cuda:nccl" in dist.get_backend_config(group).split(",")
        super().__init__(group.size(), {self.rank: as_device("cuda" if self._has_nccl else "cpu")})

    def share(self, call: str, facts: Any) -> list[Any]:
        text = json.dumps([call, facts]).encode()
        first = self._all_gather(len(text).to_bytes(8, "little") + text, _FIRST_MESSAGE_BYTES)
        sizes = [int.from_bytes(message[:8], "little") for message in first]
        if 8 + max(sizes) <= _FIRST_MESSAGE_BYTES:
            texts = [message[8:] for message in first]
        else:
            texts = self._all_gather(text, max(sizes))
        pairs = [json.loads(padded[:size]) for padded, size in zip(texts, sizes, strict=True)]
        calls, shared = zip(*pairs, strict=True)
        if len(set(calls)) > 1:
            listed = ", ".join(f"rank {rank} in {name}" for rank, name in enumerate(calls))
            raise StateError(
                f"the ranks are in different calls: {listed}. Every rank must make the same calls "
                "in the same order"
            )
        return list(shared)

    def send(
        self, data: torch.Tensor | None, like: torch.Tensor, source: int, targets: Sequence[int]
    ) -> dict[int, torch.Tensor]:
        _refuse_graph_capture()
        rank = self.rank
        others = [target for target in targets if target != source]
        if others and rank in (source, *others):
            if rank == source:
                assert data is not None
                buffer = data
                if not self._can_send_as_is(data):
                    buffer = self.empty(like, self.home).copy_(data)
            else:
                data = buffer = self.empty(like, self.home)
                self.received_bytes += buffer.nbytes
            with self._using_group() as group:
                if len(others) == self.size - 1:
                    options = self._options(dist.BroadcastOptions(), rootRank=source)
                    works = [group.broadcast([buffer], options)]
                elif rank == source:
                    works = [group.send([buffer], target, 0) for target in others]
                else:
                    works = [group.recv([buffer], source, 0)]
                for work in works:
                    self._wait(work)
        return {rank: data.to(self.home)} if rank in targets and data is not None else {}

    def gather(
        self,
        parts: Mapping[int, torch.Tensor],
        likes: Mapping[int, torch.Tensor],
        targets: Sequence[int],
    ) -> dict[int, dict[int, torch.Tensor]]:
        """Gather with one collective, if there are several parts and every rank is a target."""
        if len(likes) == 1 or len(targets) < self.size:
            return super().gather(parts, likes, targets)
        _refuse_graph_capture()
        # All ranks must send equally many elements, so each pads its part to the largest.
        largest = max(likes.values(), key=torch.Tensor.numel)
        mine = parts.get(self.rank)
        if mine is not None and self._can_send_as_is(mine) and mine.numel() == largest.numel():
            sent = mine.view(-1)
        else:
            sent = self.empty(largest, self.home).view(-1)
            used = 0 if mine is None else mine.numel()
            if mine is not None:
                sent[:used].view(mine.shape).copy_(mine)
            sent[used:].zero_()  # Reused memory may hold old data that must not be sent.
        found = self.empty(largest.new_empty((self.size, largest.numel())), self.home)
        with self._using_group() as group:
            options = self._options(torch._C._distributed_c10d.AllgatherOptions())
            self._wait(group._allgather_base(found.view(-1), sent, options))
        self.received_bytes += sum(x.nbytes for rank, x in likes.items() if rank != self.rank)
        arrived = {rank: found[rank, : x.numel()].view(x.shape) for rank, x in likes.items()}
        return {self.rank: arrived}

    def _can_send_as_is(self, tensor: torch.Tensor) -> bool:
        return tensor.is_contiguous() and tensor.device == self.home

    def _wait(self, work: Any) -> None:
        """Wait for a transfer of tensors.

        Under NCCL, `wait` is called with no timeout, so that only the current CUDA stream waits.
        With a timeout, `wait` would block the host and poll.
        """
        if self._has_nccl:
            work.wait()
        else:
            work.wait(self._timeout)

    def _all_gather(self, text: bytes, size: int) -> list[bytes]:
        """Return each rank's `text`, cut or padded to `size` bytes."""
        padded = bytearray(text[:size].ljust(size))
        mine = torch.frombuffer(padded, dtype=torch.uint8).to(self.home)
        found = [torch.empty_like(mine) for _ in range(self.size)]
        with self._using_group() as group:
            options = self._options(torch._C._distributed_c10d.AllgatherOptions())
            group.allgather([found], [mine], options).wait(self._timeout)
        return [item.cpu().numpy().tobytes() for item in found]

    def _options(self, options: Any, **fields: Any) -> Any:
        """Set `fields` and the timeout on one of torch's options objects, and return it."""
        for name, value in (fields | {"timeout": self._timeout}).items():
            setattr(options, name, value)
        return options

    @contextlib.contextmanager
    def _using_group(self) -> Iterator[Any]:
        """Yield the process group for one collective, and report its failure as an ExecutionError.

        A group that has been destroyed, or that failed earlier, is refused.
        """
        group = self._weak_group()
        if group is None or _is_destroyed(group):
            raise ExecutionError(
                "the process group of this sharding has been destroyed. Finish using the "
                "sharding's values and executables before destroy_process_group, or make a "
                "sharding on a new group"
            )
        if cause := _failures.get(group):
            raise ExecutionError(f"this process group failed earlier, so make a new one: {cause}")
        try:
            yield group
        except RuntimeError as error:
            _failures[group] = cause = str(error)
            raise ExecutionError(
                f"rank {self.rank} lost another rank, which has died or did not answer within "
                f"{self._timeout.total_seconds():g} s: {cause}"
            ) from error


# The first error of each process group that has failed. All transports on the group share it.
_failures: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


def _is_destroyed(group: dist.ProcessGroup) -> bool:
    """Tell whether torch has dropped `group` from its registry, as destroying it does."""
    try:
        dist.get_backend(group)
    except ValueError:
        return True
    return False


def _refuse_graph_capture() -> None:
    """Report an exchange to any CUDA graph capture, which cannot record it and so raises."""
    if watcher := active_watcher.get():
        watcher.on_host_step("exchanges data between shards")
