"""`Store`, the state that a Residency shares with its executables and their runs."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeGuard

import torch

from ringloom.backend.contract import Backend, allocate_with_torch
from ringloom.memory_budgets.entries import Entry, Place
from ringloom.memory_budgets.kinds import KINDS
from ringloom.memory_budgets.ledger import Ledger
from ringloom.memory_budgets.tiers import PinnedHost, SpillFiles
from ringloom.memory_budgets.turns import TurnLock
from ringloom.values.provenance import resolved, storage_of
from ringloom.values.storage import Resident, Storage


class Store:
    """Holds a Residency's ledgers, spill files and locks, and makes its entries.

    An entry is the evictable storage of one value. `ledgers` has a Ledger for each kind of value,
    which counts the entries in memory against that kind's budget. There are two locks:

    - `run_lock` is held for a whole run. Eager calls share it, and an executable holds it
      exclusively.
    - `state_lock` is held for each change to an entry or a ledger, but not while a run's kernels
      compute.

    To avoid deadlock, a thread takes `run_lock` first, then the lock of a Program that is sharded
    over several devices, and `state_lock` last.
    """

    def __init__(self, directory: Path) -> None:
        self.run_lock = TurnLock()
        self.state_lock = TurnLock()
        self.ledgers = {kind: Ledger(kind, self.state_lock) for kind in KINDS}
        self.files = SpillFiles(directory)
        self._places: dict[torch.device, Place] = {}
        self._trims: set[Callable[[], object]] = set()

    def place(self, device: torch.device) -> Place:
        """Return the Place of `device`, which holds its allocator and the tier that it evicts to.

        A CPU evicts to a spill file, and a GPU to pinned host memory.
        """
        if device not in self._places:
            tier = self.files if device.type == "cpu" else PinnedHost()
            self._places.setdefault(device, Place(device, tier, allocate_with_torch))
        return self._places[device]

    def manages(self, storage: Storage | None) -> TypeGuard[Entry]:
        """Tell whether `storage` is an entry of this store, and not of another Residency."""
        return isinstance(storage, Entry) and storage.ledger.state_lock is self.state_lock

    def allocate_from(self, backend: Backend, device: torch.device) -> None:
        """Use the backend's pooled allocator for evicted tensors that are read back to `device`.

        From then on, `trim` also trims that backend's pool.
        """
        self._trims.add(backend.trim)
        self.place(device).allocate = backend.allocate

    def empty_entry(
        self, kind: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> Entry:
        """Return an entry with no data. The caller must call its `save_copy` or set `remake`."""
        return Entry(self.ledgers[kind], self.place(device), shape, dtype)

    def entry_for(self, kind: str, tensor: torch.Tensor) -> Entry:
        """Return an entry on the memory of `tensor`. Its ledger counts it from its first use."""
        entry = self.empty_entry(kind, tuple(tensor.shape), tensor.dtype, tensor.device)
        entry.memory = tensor.detach()
        entry.note_stream(tensor)
        return entry

    def adopt(self, kind: str, tensor: torch.Tensor) -> Entry:
        """Return `entry_for(kind, tensor)`, noting that this thread may still hold `tensor`."""
        entry = self.entry_for(kind, tensor)
        entry.holding_threads.add(threading.get_ident())
        return entry

    def storage_for_binding(self, data: torch.Tensor, kind: str | None) -> Storage:
        """Return the storage that an executable keeps for `data`, the tensor of a material.

        `data` may be a stand-in, which is a tensor that only refers to some value's storage. If
        that storage is an entry, it is returned. An ordinary tensor remains the caller's, so an
        entry that shared its memory could never be evicted. If `kind` has a budget, the executable
        therefore gets its own copy, which starts in the lower tier. A `kind` of None means that the
        value counts against no budget, and it gets no new entry.
        """
        if isinstance(storage := storage_of(data), Entry):
            return storage
        data = resolved(data)
        if kind is None:
            return Resident(data)
        if self.ledgers[kind].budget is None:
            entry = self.adopt(kind, data)
            self.state_lock.run(entry.ledger.note_use, entry)
        else:
            entry = self.empty_entry(kind, tuple(data.shape), data.dtype, data.device)
            self.state_lock.run(entry.save_copy, data)
        return entry

    def meet_budgets(self) -> None:
        """Evict entries until each kind is within its budget, as far as that is possible."""
        for ledger in self.ledgers.values():
            if ledger.may_exceed_budget:
                self.state_lock.run(ledger.make_room, 0)

    def trim(self) -> None:
        """Give pooled memory and the unused end of the spill file back to the system."""
        self.state_lock.run(self.files.trim)
        for trim in list(self._trims):
            trim()
