"""The values of one kind that are in memory, and which of them to evict."""

from __future__ import annotations

import math
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from ringloom.memory_budgets.turns import Turns
from ringloom.values.watching import active_watcher

if TYPE_CHECKING:
    from ringloom.memory_budgets.entries import Entry, Memory

NextUse = Callable[["Entry"], float]


class Ledger:
    """Lists the entries that have memory, from the least recently used on.

    The entries are the truth, and the running total is only a cache of their sum. It is unknown
    during each change, so that the next use counts again if that change was interrupted. An entry
    that dies runs no Python code: its weak reference lands in a queue, which the next use empties.

    Except for `entries` and the properties, the methods need a turn of `guard`.
    """

    def __init__(self, name: str, guard: Turns) -> None:
        self.name = name
        self.guard = guard
        self.budget: int | None = None
        self.peak_bytes = self.hits = self.misses = self.writes = 0
        self._sizes: OrderedDict[weakref.ref[Entry], int] = OrderedDict()
        self._dead: deque[weakref.ref[Entry]] = deque()
        self._total: int | None = 0

    def entries(self) -> list[Entry]:
        listed = [reference() for reference in list(self._sizes)]
        return [entry for entry in listed if entry is not None and entry.is_resident]

    @property
    def resident_bytes(self) -> int:
        return sum(entry.nbytes for entry in self.entries())

    @property
    def may_exceed_budget(self) -> bool:
        total, budget = self._total, self.budget
        return budget is not None and (total is None or total > budget)

    def record(self, entry: Entry, memory: Memory | None) -> None:
        """Give an entry its memory, or take it away. It is listed whenever it has any."""
        total, key = self._counted(), weakref.ref(entry)
        self._total = None
        if memory is None:
            entry.memory = None
            total -= self._sizes.pop(key, 0)
        else:
            if key not in self._sizes:
                self._sizes[weakref.ref(entry, self._dead.append)] = entry.nbytes
                total += entry.nbytes
            entry.memory = memory
        self.peak_bytes = max(self.peak_bytes, total)
        self._total = total

    def note_use(self, entry: Entry) -> None:
        """Put an entry that has memory last in line. One that is not listed yet joins."""
        key = weakref.ref(entry)
        if key in self._sizes:
            self._sizes.move_to_end(key)
        else:
            self.record(entry, entry.memory)

    def make_room(self, nbytes: int, next_use: NextUse | None = None, after: float = -1) -> bool:
        """Evict until `nbytes` more fit, and tell whether they do.

        The least recently used entry goes first. With `next_use`, the entry that is needed latest
        goes first, and none goes that is needed at step `after` or before it.
        """
        # A graph that is being captured holds bare pointers to all that it has touched.
        while self.budget is not None and not active_watcher.get():
            if self._counted() + nbytes <= self.budget:
                break
            victim = self._victim(next_use, after)
            if victim is None:
                return self._counted() + nbytes <= self.budget  # as entries may have died since
            victim.evict()
        return True

    def _victim(self, next_use: NextUse | None, after: float) -> Entry | None:
        victim, latest = None, after
        for reference in self._sizes:
            if (entry := reference()) is None:
                continue
            use = next_use(entry) if next_use else math.inf
            if use > latest and entry.is_evictable():
                victim, latest = entry, use
                if use == math.inf:
                    break
        return victim

    def _counted(self) -> int:
        total = self._total
        if total is None:
            total = self._recount()
        elif not self._dead:
            return total
        self._total = None
        while self._dead:
            total -= self._sizes.pop(self._dead.popleft(), 0)
        self._total = total
        return total

    def _recount(self) -> int:
        for reference in list(self._sizes):
            if (entry := reference()) is None or not entry.is_resident:
                del self._sizes[reference]
        total = sum(self._sizes.values())
        self.peak_bytes = max(self.peak_bytes, total)
        return total
