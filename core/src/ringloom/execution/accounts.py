"""The bytes of one kind of value that are in memory, and which of them to evict."""

from __future__ import annotations

import math
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ringloom.config.arguments import as_integer, as_real
from ringloom.values.watching import active_watcher

if TYPE_CHECKING:
    from ringloom.execution.entries import Entry

NextUse = Callable[["Entry"], float]


def as_budget(nbytes: float | None, name: str) -> int | None:
    whole = math.floor(as_real(nbytes, name)) if isinstance(nbytes, float) else nbytes
    return None if whole is None else as_integer(whole, name, 0)


class Account:
    """`budget` is in bytes, or None for no limit. Lowering it evicts at once.

    A hit is a use of a value that is in memory, and a miss brings one back. `writes` counts the
    copies to the lower tier.
    """

    def __init__(self, name: str, budget: int | None, lock: threading.RLock) -> None:
        self.name, self._lock = name, lock
        self.resident_bytes = self.peak_bytes = self.hits = self.misses = self.writes = 0
        self._resident: OrderedDict[int, weakref.ref[Entry]] = OrderedDict()  # oldest use first
        self._budget: int | None = None
        self.budget = budget

    @property
    def budget(self) -> int | None:
        return self._budget

    @budget.setter
    def budget(self, nbytes: float | None) -> None:
        self._budget = as_budget(nbytes, f"the budget for {self.name}")
        self._make_room(0)

    def offload(self) -> None:
        """Evict every value that is neither pinned nor in use."""
        with self._lock:
            for entry in list(self._entries()):
                entry.evict()

    def reset(self) -> None:
        """Start the peak and the counts afresh."""
        with self._lock:
            self.peak_bytes, self.hits, self.misses, self.writes = self.resident_bytes, 0, 0, 0

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.resident_bytes} bytes of {self._budget}, peak {self.peak_bytes}, "
            f"{self.hits} hits, {self.misses} misses, {self.writes} writes>"
        )

    def _make_room(self, nbytes: int, next_use: NextUse | None = None, after: float = -1) -> bool:
        """Evict until `nbytes` more fit, and tell whether they do.

        The least recently used goes first or, with `next_use`, what is needed latest, if `after`.
        """
        with self._lock:
            # A graph that is being captured holds bare pointers to all that it has touched.
            while self._budget is not None and not active_watcher.get():
                if self.resident_bytes + nbytes <= self._budget:
                    break
                if (victim := self._victim(next_use, after)) is None:
                    return False
                victim.evict()
            return True

    def _victim(self, next_use: NextUse | None, after: float) -> Entry | None:
        victim, latest = None, after
        for entry in self._entries():
            use = next_use(entry) if next_use else math.inf
            if use > latest and entry.is_evictable():
                victim, latest = entry, use
                if use == math.inf:
                    break
        return victim

    def _entries(self) -> Iterator[Entry]:
        """The collector may remove an entry at any moment, and then the walk starts again."""
        while True:
            try:
                yield from filter(None, (reference() for reference in self._resident.values()))
                return
            except RuntimeError:
                continue

    def _add(self, entry: Entry) -> None:
        self._resident[id(entry)] = weakref.ref(entry)
        self.resident_bytes += entry.nbytes
        self.peak_bytes = max(self.peak_bytes, self.resident_bytes)

    def _remove(self, entry: Entry) -> None:
        with self._lock:
            if self._resident.pop(id(entry), None):
                self.resident_bytes -= entry.nbytes
