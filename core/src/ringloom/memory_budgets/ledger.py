"""`Ledger`, which counts the bytes of one kind of value in memory and chooses what to evict.

It works on entries. An entry is the storage of one value, which can give up its tensor and get it
back later.
"""

import math
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Protocol

from ringloom.memory_budgets.prefetching import Memory
from ringloom.memory_budgets.turns import TurnLock
from ringloom.values.watching import active_watcher


class Evictable(Protocol):
    """What a Ledger needs of an entry. `Entry` implements this, and describes the members."""

    nbytes: int
    memory: Memory | None
    pinned: bool
    holding_threads: set[int]

    @property
    def is_resident(self) -> bool: ...

    def is_evictable(self) -> bool: ...

    def evict(self) -> None: ...


# A function that returns the index of the run's next step that needs an entry, or infinity if none.
NextUse = Callable[[Evictable], float]


class Ledger:
    """The entries of one kind that are in memory, with their budget and statistics.

    `name` is the kind: "keys", "plaintexts" or "ciphertexts". `Account` describes the statistics.

    `_sizes` lists the entries in memory, and `_total` caches the sum of their bytes. `_total` is
    None during each change, so that after an interrupted change the entries are added up again. The
    ledger refers to entries weakly, and an entry's death runs no Python code: its weak reference is
    appended to `_dead`. The next use of the total subtracts the entries in `_dead`.

    The caller of any method but `entries` must hold `state_lock`. The properties need no lock.
    """

    def __init__(self, name: str, state_lock: TurnLock) -> None:
        self.name = name
        self.state_lock = state_lock
        self.budget: int | None = None
        self.peak_bytes = self.hits = self.misses = self.writes = 0
        # The bytes of each listed entry, from the least to the most recently used.
        self._sizes: OrderedDict[weakref.ref[Evictable], int] = OrderedDict()
        self._dead: deque[weakref.ref[Evictable]] = deque()
        self._total: int | None = 0

    def entries(self) -> list[Evictable]:
        """Return the entries that are in memory, from the least to the most recently used."""
        listed = [reference() for reference in list(self._sizes)]
        return [entry for entry in listed if entry is not None and entry.is_resident]

    @property
    def resident_bytes(self) -> int:
        return sum(entry.nbytes for entry in self.entries())

    @property
    def may_exceed_budget(self) -> bool:
        """Whether the entries might exceed the budget. This is quick, but can be a false alarm."""
        total, budget = self._total, self.budget
        return budget is not None and (total is None or total > budget)

    def record(self, entry: Evictable, memory: Memory | None) -> None:
        """Set `entry.memory` to `memory`, and list the entry, or unlist it if `memory` is None.

        This also updates the total and the peak. The statements are ordered so that an interrupt
        cannot leave the entry with new memory that is not listed.
        """
        total, key = self._current_total(), weakref.ref(entry)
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

    def note_use(self, entry: Evictable) -> None:
        """Mark an entry in memory as the most recently used, and list it if it is new."""
        key = weakref.ref(entry)
        if key in self._sizes:
            self._sizes.move_to_end(key)
        else:
            self.record(entry, entry.memory)

    def make_room(self, nbytes: int, next_use: NextUse | None = None, after: float = -1) -> bool:
        """Evict entries until `nbytes` more fit the budget, and tell whether that succeeded.

        By default the least recently used entry goes first. With `next_use`, the entry whose next
        use is farthest away goes first, and an entry that is needed at step `after` or earlier is
        never evicted. While a CUDA graph is being captured, this evicts nothing and returns True.
        """
        # `active_watcher` is set during such a capture. Eviction would be unsafe then, because the
        # graph holds raw pointers to every tensor that it has touched.
        while self.budget is not None and not active_watcher.get():
            if self._current_total() + nbytes <= self.budget:
                break
            victim = self._choose_victim(next_use, after)
            if victim is None:
                # The total is read again, because entries may have died during the search.
                return self._current_total() + nbytes <= self.budget
            victim.evict()
        return True

    def _choose_victim(self, next_use: NextUse | None, after: float) -> Evictable | None:
        """Return the entry that `make_room` should evict next, or None if none may go."""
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

    def _current_total(self) -> int:
        """Return the bytes in memory, after subtracting the entries that have died."""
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
        """Add up the entries again, and repair the list, after a change was interrupted."""
        for reference in list(self._sizes):
            if (entry := reference()) is None or not entry.is_resident:
                del self._sizes[reference]
        total = sum(self._sizes.values())
        self.peak_bytes = max(self.peak_bytes, total)
        return total
