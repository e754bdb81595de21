"""How tensors move between shards: the devices of one process, or the ranks of a process group."""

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

DEFAULT_TIMEOUT = 300.0

_HEADER_BYTES = 512  # which most headers fit, so that they take one round


class Transport(ABC):
    """`devices` has the shards that are in this process. All processes make the same calls."""

    def __init__(self, size: int, devices: Mapping[int, torch.device]) -> None:
        self.size, self.devices, self.received_bytes = size, devices, 0
        self.allocators: dict[torch.device, Allocator] = {}  # the backends', which pool memory

    @property
    def home(self) -> torch.device:
        return next(iter(self.devices.values()))

    @property
    def is_one_process(self) -> bool:
        return len(self.devices) == self.size

    @abstractmethod
    def share(self, call: str, facts: Any) -> list[Any]:
        """Return each shard's `facts`, which are of JSON types, if all are in this same call."""

    @abstractmethod
    def send(
        self, data: torch.Tensor | None, like: torch.Tensor, source: int, targets: Sequence[int]
    ) -> dict[int, torch.Tensor]:
        """Return the source's `data` for each target here. It may be `data` itself."""

    def gather(
        self,
        parts: Mapping[int, torch.Tensor],
        likes: Mapping[int, torch.Tensor],
        targets: Sequence[int],
    ) -> dict[int, dict[int, torch.Tensor]]:
        """Return, for each target here, the part of each shard in `likes`, which has its shape."""
        arrived: dict[int, dict[int, torch.Tensor]] = {}
        for source, like in likes.items():
            for target, part in self.send(parts.get(source), like, source, targets).items():
                arrived.setdefault(target, {})[source] = part
        return arrived

    def empty(self, like: torch.Tensor, device: torch.device) -> torch.Tensor:
        allocate = self.allocators.get(device, allocate_with_torch)
        return allocate(tuple(like.shape), like.dtype, device, False)

    @contextlib.contextmanager
    def together(self, call: str) -> Iterator[list[Any]]:
        """Put this rank's facts in the list. Afterwards it has all ranks', or all of them raise."""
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
    def __init__(self, devices: Iterable[Any]) -> None:
        named = [
            torch.device("cuda", x) if type(x) is int and x >= 0 else x
            for x in as_items(devices, "devices")
        ]
        if not named:
            raise ParameterError("expected one or more devices, such as ['cpu', 'cpu'] or [0, 2]")
        super().__init__(len(named), dict(enumerate(map(as_device, named))))

    def share(self, call: str, facts: Any) -> list[Any]:
        return [facts] * self.size

    def send(
        self, data: torch.Tensor | None, like: torch.Tensor, source: int, targets: Sequence[int]
    ) -> dict[int, torch.Tensor]:
        assert data is not None
        _refuse_graph()
        self.received_bytes += data.nbytes * len(set(targets) - {source})
        return {shard: data.to(self.devices[shard]) for shard in targets}


class Ranks(Transport):
    """After a failure the ranks are out of step, so the group refuses all further calls."""

    def __init__(self, group: Any, timeout: float) -> None:
        if group is None and not (dist.is_available() and dist.is_initialized()):
            raise ParameterError(
                "there is no process group. Start with torchrun and call "
                "torch.distributed.init_process_group, or give a list of devices"
            )
        self._group: Any = dist.group.WORLD if group is None else group
        if not isinstance(self._group, dist.ProcessGroup):
            raise ParameterError(f"expected a process group that has this rank, found {group!r}")
        if not 0.001 <= (seconds := as_real(timeout, "timeout")) <= 1e9:
            raise ParameterError(f"timeout must be a positive number of seconds, found {timeout}")
        self._timeout, self.rank = timedelta(seconds=seconds), self._group.rank()
        # A group that was made with no backend named has NCCL in its configuration all the same.
        self._has_nccl = "cuda:nccl" in dist.get_backend_config(self._group).split(",")
        self._wire = as_device("cuda" if self._has_nccl else "cpu")
        super().__init__(self._group.size(), {self.rank: self._wire})

    def share(self, call: str, facts: Any) -> list[Any]:
        text = json.dumps([call, facts]).encode()
        heads = self._all_gather(len(text).to_bytes(8, "little") + text, _HEADER_BYTES)
        sizes = [int.from_bytes(head[:8], "little") for head in heads]
        whole = 8 + max(sizes) <= _HEADER_BYTES
        texts = [head[8:] for head in heads] if whole else self._all_gather(text, max(sizes))
        calls, shared = zip(
            *(json.loads(x[:n]) for x, n in zip(texts, sizes, strict=True)), strict=True
        )
        if len(set(calls)) > 1:
            listed = ", ".join(f"rank {rank} in {name}" for rank, name in enumerate(calls))
            raise StateError(f"the ranks are in different calls: {listed}")
        return list(shared)

    def send(
        self, data: torch.Tensor | None, like: torch.Tensor, source: int, targets: Sequence[int]
    ) -> dict[int, torch.Tensor]:
        _refuse_graph()
        others, rank = [target for target in targets if target != source], self.rank
        if others and rank in (source, *others):
            if rank == source:
                assert data is not None
                wire = (
                    data
                    if data.is_contiguous() and data.device == self._wire
                    else self.empty(like, self._wire).copy_(data)
                )
            else:
                data = wire = self.empty(like, self._wire)
                self.received_bytes += wire.nbytes
            with self._guard():
                if len(others) == self.size - 1:
                    options = self._options(dist.BroadcastOptions(), rootRank=source)
                    works = [self._group.broadcast([wire], options)]
                elif rank == source:
                    works = [self._group.send([wire], target, 0) for target in others]
                else:
                    works = [self._group.recv([wire], source, 0)]
                for work in works:
                    self._wait(work)
        return {rank: data.to(self.home)} if rank in targets and data is not None else {}

    def gather(
        self,
        parts: Mapping[int, torch.Tensor],
        likes: Mapping[int, torch.Tensor],
        targets: Sequence[int],
    ) -> dict[int, dict[int, torch.Tensor]]:
        """Parts from several ranks, for all of them, take one collective."""
        if len(likes) == 1 or len(targets) < self.size:
            return super().gather(parts, likes, targets)
        _refuse_graph()
        # Each rank must send equally many words, so a smaller part is followed by unused ones.
        largest = max(likes.values(), key=torch.Tensor.numel)
        mine = parts.get(self.rank)
        is_ready = mine is not None and mine.device == self._wire and mine.is_contiguous()
        if mine is not None and is_ready and mine.numel() == largest.numel():
            sent = mine.view(-1)
        else:
            sent = self.empty(largest, self._wire).view(-1)
            used = 0 if mine is None else mine.numel()
            if mine is not None:
                sent[:used].view(mine.shape).copy_(mine)
            sent[used:].zero_()  # The memory may have held something that must not leave.
        found = self.empty(largest.new_empty((self.size, largest.numel())), self._wire)
        with self._guard():
            options = self._options(torch._C._distributed_c10d.AllgatherOptions())
            self._wait(self._group._allgather_base(found.view(-1), sent, options))
        self.received_bytes += sum(x.nbytes for rank, x in likes.items() if rank != self.rank)
        arrived = {rank: found[rank, : x.numel()].view(x.shape) for rank, x in likes.items()}
        return {self.rank: arrived}

    def _wait(self, work: Any) -> None:
        """With a timeout, NCCL's wait would poll on the host. With none, only the stream waits."""
        if self._has_nccl:
            work.wait()
        else:
            work.wait(self._timeout)

    def _all_gather(self, text: bytes, size: int) -> list[bytes]:
        mine = torch.frombuffer(bytearray(text[:size].ljust(size)), dtype=torch.uint8).to(
            self._wire
        )
        found = [torch.empty_like(mine) for _ in range(self.size)]
        with self._guard():
            options = self._options(torch._C._distributed_c10d.AllgatherOptions())
            self._group.allgather([found], [mine], options).wait(self._timeout)
        return [item.cpu().numpy().tobytes() for item in found]

    def _options(self, options: Any, **fields: Any) -> Any:
        for name, value in (fields | {"timeout": self._timeout}).items():
            setattr(options, name, value)
        return options

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        if cause := _failures.get(self._group):
            raise ExecutionError(f"this process group failed earlier, so make a new one: {cause}")
        try:
            yield
        except RuntimeError as error:
            _failures[self._group] = cause = str(error)
            raise ExecutionError(
                f"rank {self.rank} lost another rank, which has died or did not answer within "
                f"{self._timeout.total_seconds():g} s: {cause}"
            ) from error


_failures: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


def _refuse_graph() -> None:
    if watcher := active_watcher.get():
        watcher.on_host_step("exchanges data between shards")
