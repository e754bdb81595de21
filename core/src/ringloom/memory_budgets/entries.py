"""`Entry`, the storage of a value whose tensor can be evicted from memory and brought back."""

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
from ringloom.memory_budgets.prefetching import BackgroundRead, IncomingTensor, Memory
from ringloom.memory_budgets.tiers import SavedCopy, Tier
from ringloom.values.streams import note_use, wait_for_streams, wait_until_ready

# A prefetch of fewer bytes than this is done at once, because a thread would cost more.
_MIN_THREADED_BYTES = 1 << 18


@dataclass
class Place:
    """Where the entries of one device keep their data.

    Their tensors are on `device`, and are evicted to `tier`. `allocate` makes the tensor into which
    a saved copy is read back.
    """

    device: torch.device
    tier: Tier
    allocate: Allocator


class Entry:
    """The storage of one value under a memory budget.

    An entry always has its data in at least one of three forms: a tensor in `memory`, a saved copy
    in the lower tier (a spill file or pinned host memory), or a function `remake` that computes the
    tensor again in about `remake_seconds`.

    The entry lends out only aliases of its tensor, which are other tensor objects on the same
    memory, and it is not evicted while any alias is alive. So a kernel's operands, a `.data` that
    the user holds and the tensors of a CUDA graph all stay in memory, and count against the budget,
    with no bookkeeping. An entry that the user has `pinned` is not evicted either.
    `holding_threads` has the IDs of the threads that got the current tensor outside a Program's
    run, and so may still hold it.

    A new form is complete before a single assignment makes it the entry's, and an old form is
    dropped only after that. An interrupt can therefore lose work, but never data.

    `load` takes the ledger's `state_lock` itself. Once other threads can reach the entry, the
    caller of any other method must hold that lock.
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
        self.holding_threads: set[int] = set()
        self._place = place
        self._dtype = dtype
        self._copy: SavedCopy | None = None
        # The CUDA streams on which the tensor has been used since it came into memory.
        self._streams: set[Any] = set()
        # A prefetch counts as a miss, so the use that follows it must not count as a hit.
        self._prefetched = False
        # The estimated extra time of making the tensor again in place of reading a saved copy,
        # summed over the evictions so far that saved no copy.
        self._extra_remake_seconds = 0.0

    @property
    def device(self) -> torch.device:
        return self._place.device

    @property
    def is_resident(self) -> bool:
        return self.memory is not None

    @property
    def can_prefetch(self) -> bool:
        """Whether the tensor is out of memory and has a saved copy to read back."""
        return self.memory is None and self._copy is not None

    def load(self, writable: bool = False) -> torch.Tensor:
        """Return an alias of the tensor, bringing it back into memory first if necessary.

        With `writable`, the caller may change a ciphertext's tensor, so its saved copy is dropped.
        """
        return self.ledger.state_lock.run(self._lend_to_caller, writable)

    def lend(self) -> torch.Tensor:
        """Return an alias of the tensor, loading it if necessary, and count a hit or a miss."""
        tensor = self._finish_prefetch()
        if tensor is None:
            self.ledger.make_room(self.nbytes)
            tensor = self._bring_back()
        else:
            if not self._prefetched:
                self.ledger.hits += 1
            self.ledger.note_use(self)
        self._prefetched = False
        self.note_stream(tensor)
        return tensor.detach()

    def note_stream(self, tensor: torch.Tensor) -> None:
        """Record that the current CUDA stream uses `tensor`, so that eviction waits for it."""
        if stream := note_use([tensor], self.device):
            self._streams.add(stream)

    def save_copy(self, tensor: torch.Tensor) -> None:
        """Write `tensor` to the lower tier, as this entry's saved copy."""
        wait_for_streams(self._streams, self.device)
        self._copy = self._place.tier.write(tensor)
        self.ledger.writes += 1

    def prefetch(self) -> None:
        """Start to read the saved copy back. The caller must have made room for it in the budget.

        This does nothing unless `can_prefetch`. A failed read is ignored here. The next use of the
        entry then reads again, and reports the error.
        """
        if self.memory is not None or self._copy is None:
            return
        self._prefetched = True
        if self.nbytes < _MIN_THREADED_BYTES:
            with contextlib.suppress(ExecutionError):
                self._bring_back()
        else:
            tensor = self._allocate()
            self.ledger.record(
                self, IncomingTensor(tensor, BackgroundRead(self._copy.reader(tensor)))
            )
            self.ledger.misses += 1

    def is_evictable(self) -> bool:
        """Tell whether the entry is in memory, is not pinned, and has no alias that is alive."""
        if self.memory is None or self.pinned:
            return False
        return isinstance(self.memory, IncomingTensor) or not _has_aliases(self.memory)

    def evict(self) -> None:
        """Free the tensor, unless the entry is pinned or in use.

        A copy is saved first, unless there is one already or remaking the tensor is cheaper. If
        saving fails and the tensor cannot be remade, it stays, and an ExecutionError is raised.
        """
        tensor = self._finish_prefetch()
        if tensor is None or not self.is_evictable():
            return
        if self._copy is None and not self._remaking_is_cheaper():
            try:
                self.save_copy(tensor)
            except ExecutionError:
                if self.remake is None:
                    raise
            else:
                self.remake = None
        self.ledger.record(self, None)
        self.holding_threads.clear()
        self._streams.clear()

    def _lend_to_caller(self, writable: bool) -> torch.Tensor:
        """Do the work of `load`. The caller holds the ledger's `state_lock`."""
        tensor = self.lend()
        self.holding_threads.add(threading.get_ident())
        if writable and self.ledger.name == "ciphertexts":
            # A write would make the saved copy stale. Keys and plaintexts are read-only.
            self._copy = None
        return tensor

    def _finish_prefetch(self) -> torch.Tensor | None:
        """Wait for any prefetch, and return the tensor, or None if the entry is not in memory."""
        memory = self.memory
        if not isinstance(memory, IncomingTensor):
            return memory
        tensor = memory.tensor if memory.read.wait() else None
        self.ledger.record(self, tensor)
        return tensor

    def _remaking_is_cheaper(self) -> bool:
        """Decide, at an eviction, whether to rely on `remake` rather than save a copy.

        A saved copy costs one write, and then one read for each use. A remake needs no write, but
        may be slower than a read. So the tensor is remade until the extra time of all its remakes
        reaches the time of one write. Each call adds the extra time of one remake to that total.
        """
        tier = self._place.tier
        read_seconds = self.nbytes / tier.read_rate
        write_seconds = self.nbytes / tier.write_rate
        self._extra_remake_seconds += max(self.remake_seconds - read_seconds, 0)
        return self.remake is not None and self._extra_remake_seconds < write_seconds

    def _bring_back(self) -> torch.Tensor:
        """Read or remake the tensor, record it in the ledger, and return it."""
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

    This reads a use count that torch does not make public. The public alternative is to lend the
    memory through a new storage object, and to watch that object with a weak reference. That would
    miss any alias from before the Residency took the value over, and a write through such an alias
    would be lost.
    """
    storage = tensor.untyped_storage()
    # Two of the uses are `tensor` and the `storage` object above.
    return torch._C._storage_Use_Count(storage._cdata) > 2
