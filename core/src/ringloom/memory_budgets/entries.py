"""The storage of a value that may be evicted."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ringloom.backend.contract import Allocator
from ringloom.errors import ExecutionError
from ringloom.memory_budgets.ledger import Ledger
from ringloom.memory_budgets.prefetching import BackgroundRead
from ringloom.memory_budgets.tiers import Copy, Tier
from ringloom.values.streams import note_use, wait_for_streams, wait_until_ready

_WORTH_A_THREAD = 1 << 18  # bytes


@dataclass
class Place:
    """A device, with the source of its memory and the tier below it."""

    device: torch.device
    tier: Tier
    allocate: Allocator


@dataclass(frozen=True)
class Arrival:
    """A tensor that another thread is filling. It takes up room, but has no valid data yet."""

    tensor: torch.Tensor
    read: BackgroundRead


Memory = torch.Tensor | Arrival


class Entry:
    """A value's tensor, its copy in the lower tier, or a way to make it again; at least one.

    An entry lends out aliases of its tensor, and is not evicted while one lives. So an operation's
    operands, the caller's `.data` and whatever a CUDA graph keeps all stay in place and counted.

    A tensor or a copy is complete before one assignment makes it the entry's, and an old form is
    dropped only after that. An interrupt therefore loses work, but never data.

    `load` takes a turn of the ledger's guard. The caller of any other method must have one.
    """

    def __init__(
        self, ledger: Ledger, place: Place, shape: tuple[int, ...], dtype: torch.dtype
    ) -> None:
        self.ledger = ledger
        self.shape = shape
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.pinned = False
        self.memory: Memory | None = None
        self.remake: Callable[[], torch.Tensor] | None = None
        self.remake_seconds = 0.0
        self.holding_threads: set[int] = set()  # those that got the present tensor outside a run
        self._place = place
        self._dtype = dtype
        self._copy: Copy | None = None
        self._streams: set[Any] = set()  # those of a GPU on which the present tensor was used
        self._prefetched = False  # so that the first use does not count as a hit
        self._time_lost = 0.0

    @property
    def device(self) -> torch.device:
        return self._place.device

    @property
    def is_resident(self) -> bool:
        return self.memory is not None

    @property
    def can_prefetch(self) -> bool:
        return self.memory is None and self._copy is not None

    def load(self, writable: bool = False) -> torch.Tensor:
        return self.ledger.guard.take(self._hand_out, writable)

    def lend(self) -> torch.Tensor:
        """Return an alias of the tensor, which comes back first if need be."""
        tensor = self._arrived()
        if tensor is None:
            self.ledger.make_room(self.nbytes)
            tensor = self._bring_back()
        else:
            self.ledger.hits += not self._prefetched
            self.ledger.note_use(self)
        self._prefetched = False
        self.note_stream(tensor)
        return tensor.detach()

    def note_stream(self, tensor: torch.Tensor) -> None:
        """Work on the tensor may still be queued on the current stream when it is evicted."""
        if stream := note_use([tensor], self.device):
            self._streams.add(stream)

    def write_below(self, tensor: torch.Tensor) -> None:
        wait_for_streams(self._streams, self.device)
        self._copy = self._place.tier.write(tensor)
        self.ledger.writes += 1

    def prefetch(self) -> None:
        """Start to bring the tensor back, into room that the caller has made.

        A prefetch that fails is forgotten. The use that wanted it then reads, and reports.
        """
        if self.memory is not None or self._copy is None:
            return
        self._prefetched = True
        if self.nbytes < _WORTH_A_THREAD:
            with contextlib.suppress(ExecutionError):
                self._bring_back()
        else:
            tensor = self._allocate()
            self.ledger.record(self, Arrival(tensor, BackgroundRead(self._copy.reader(tensor))))
            self.ledger.misses += 1

    def is_evictable(self) -> bool:
        if self.memory is None or self.pinned:
            return False
        return isinstance(self.memory, Arrival) or not _has_aliases(self.memory)

    def evict(self) -> None:
        """Give up the memory, unless the entry is pinned or in use."""
        tensor = self._arrived()
        if tensor is None or not self.is_evictable():
            return
        if self._copy is None and not self._remaking_is_cheaper():
            try:
                self.write_below(tensor)
            except ExecutionError:
                if self.remake is None:
                    raise
            else:
                self.remake = None
        self.ledger.record(self, None)
        self.holding_threads.clear()
        self._streams.clear()

    def _hand_out(self, writable: bool) -> torch.Tensor:
        tensor = self.lend()
        self.holding_threads.add(threading.get_ident())
        if writable and self.ledger.name == "ciphertexts":  # the other kinds are read-only
            self._copy = None
        return tensor

    def _arrived(self) -> torch.Tensor | None:
        """Return the tensor, if there is one once any prefetch has ended."""
        memory = self.memory
        if not isinstance(memory, Arrival):
            return memory
        tensor = memory.tensor if memory.read.wait() else None
        self.ledger.record(self, tensor)
        return tensor

    def _remaking_is_cheaper(self) -> bool:
        """A copy is written once and then read for ever, so remake until that has cost a write."""
        tier = self._place.tier
        self._time_lost += max(self.remake_seconds - self.nbytes / tier.read_rate, 0)
        return self.remake is not None and self._time_lost < self.nbytes / tier.write_rate

    def _bring_back(self) -> torch.Tensor:
        if self._copy is not None:
            tensor = self._allocate()
            self._copy.read(tensor)
        else:
            assert self.remake is not None
            start = time.perf_counter()
            tensor = self.remake().detach()
            wait_until_ready(self.device)
            self.remake_seconds = time.perf_counter() - start
        self.ledger.record(self, tensor)
        self.ledger.misses += 1
        return tensor

    def _allocate(self) -> torch.Tensor:
        return self._place.allocate(self.shape, self._dtype, self.device, False).detach()


def _has_aliases(tensor: torch.Tensor) -> bool:
    """Tell whether any other tensor or array shares this one's memory.

    torch has no public form of this count. Lending through a fresh storage, whose death a weak
    reference shows, would miss every alias from before the Residency took the value over, and a
    write through such an alias would be lost.
    """
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > 2  # the tensor, and `storage` itself
