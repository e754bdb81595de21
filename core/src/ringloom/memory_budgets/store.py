"""The state behind a Residency, which its executables and their runs share."""

import threading
from collections.abc import Callable
from pathlib import Path

import torch

from ringloom.backend.contract import Backend, allocate_with_torch
from ringloom.memory_budgets.entries import Entry, Place
from ringloom.memory_budgets.ledger import Ledger
from ringloom.memory_budgets.splitting import KINDS
from ringloom.memory_budgets.tiers import PinnedHost, SpillFiles
from ringloom.memory_budgets.turns import Turns
from ringloom.values.provenance import resolved, storage_of
from ringloom.values.storage import Resident, Storage


class Store:
    """Has a ledger for each kind of value, and a place for each device.

    A whole run has a turn of `runs`: a shared one for an eager call, and one of its own for an
    executable. Each change to an entry or a ledger has a turn of `guard`, and no kernel of a run
    does. A thread takes `runs` first, then a sharding's turn, and `guard` last.
    """

    def __init__(self, directory: Path) -> None:
        self.runs = Turns()
        self.guard = Turns()
        self.ledgers = {kind: Ledger(kind, self.guard) for kind in KINDS}
        self.files = SpillFiles(directory)
        self._places: dict[torch.device, Place] = {}
        self._trims: set[Callable[[], object]] = set()

    def place(self, device: torch.device) -> Place:
        if device not in self._places:
            tier = self.files if device.type == "cpu" else PinnedHost()
            self._places.setdefault(device, Place(device, tier, allocate_with_torch))
        return self._places[device]

    def allocate_from(self, backend: Backend, device: torch.device) -> None:
        """Bring values back into the backend's own memory, which is pooled."""
        self._trims.add(backend.trim)
        self.place(device).allocate = backend.allocate

    def empty_entry(
        self, kind: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> Entry:
        """Return an entry to which the caller must give a copy or a way to make its tensor."""
        return Entry(self.ledgers[kind], self.place(device), shape, dtype)

    def entry_for(self, kind: str, tensor: torch.Tensor) -> Entry:
        """Return an entry that shares a tensor's memory. It is counted from its first use on."""
        entry = self.empty_entry(kind, tuple(tensor.shape), tensor.dtype, tensor.device)
        entry.memory = tensor.detach()
        entry.note_stream(tensor)
        return entry

    def adopt(self, kind: str, tensor: torch.Tensor) -> Entry:
        """As `entry_for`, for a tensor that the calling thread may go on holding."""
        entry = self.entry_for(kind, tensor)
        entry.holding_threads.add(threading.get_ident())
        return entry

    def binding(self, data: torch.Tensor, kind: str | None) -> Storage:
        """Return an executable's storage for a bound tensor.

        The caller keeps a plain tensor, so under a budget the executable needs its own copy.
        """
        if isinstance(storage := storage_of(data), Entry):
            return storage
        data = resolved(data)
        if kind is None:
            return Resident(data)
        if self.ledgers[kind].budget is None:
            entry = self.adopt(kind, data)
            self.guard.take(entry.ledger.note_use, entry)
        else:
            entry = self.empty_entry(kind, tuple(data.shape), data.dtype, data.device)
            self.guard.take(entry.write_below, data)
        return entry

    def meet_budgets(self) -> None:
        """Evict what exceeds a budget."""
        for ledger in self.ledgers.values():
            if ledger.may_exceed_budget:
                self.guard.take(ledger.make_room, 0)

    def trim(self) -> None:
        self.guard.take(self.files.trim)
        for trim in list(self._trims):
            trim()
