"""One run of a Plan under a Residency's budgets."""

import bisect
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard, TypeVar

import torch

from ringloom.backend.schedule import Exchanges, with_unit_stride
from ringloom.errors import ExecutionError
from ringloom.memory_budgets.entries import Entry
from ringloom.memory_budgets.ledger import Ledger
from ringloom.memory_budgets.planning import Plan, Task
from ringloom.memory_budgets.prefetching import is_reading
from ringloom.memory_budgets.store import Store
from ringloom.memory_budgets.tracebacks import release_stray_tensors
from ringloom.progress import with_progress
from ringloom.values.storage import Resident, Storage
from ringloom.values.watching import active_watcher

T = TypeVar("T")

_PATIENCE_SECONDS = 5.0  # for a tensor that another thread holds
_RETRY_SECONDS = 0.005
_KEY_READS_AHEAD = 64


class _NoRoomError(Exception):
    """A step's bytes do not fit. `may_pass` tells whether another thread holds any of the rest."""

    def __init__(self, message: str, may_pass: bool) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class Run:
    """An eager run evicts by last use and may exceed a budget. Any other looks ahead, and may not.

    The caller has a turn of the store's `runs`. The guard is never held across a `yield`, so a run
    may be dropped at any point.
    """

    def __init__(self, plan: Plan, inputs: Sequence[Storage], store: Store, eager: bool) -> None:
        self._plan = plan
        self._store = store
        self._eager = eager
        self._held: list[Any] = [*inputs, *plan.slots[len(inputs) :]]
        self._slot_of = {id(x): slot for slot, x in reversed(list(enumerate(self._held))) if x}
        self._time = 0

    def stepwise(self) -> Exchanges:
        for position, task in enumerate(with_progress(self._plan.tasks, "running")):
            self._time = position
            if node := task.step.exchange:
                # The other shards run meanwhile, so nothing stays borrowed.
                gathered = yield node, [x.clone() for x in self._borrow(self._operands, task)]
                self._with_room(self._receive, task, gathered)
                del gathered
            else:
                task.step.fill(self._borrow(self._operands_and_results, task))
            for slot in task.step.frees:
                if self._held[slot] is not None:
                    del self._slot_of[id(self._held[slot])]
                    self._held[slot] = None
        return [self._held[slot] for slot in self._plan.outputs]

    def _borrow(self, prepare: Callable[..., list[torch.Tensor]], task: Task) -> list[torch.Tensor]:
        """Load what this store does not manage first, as another Residency has its own guard."""
        entries: dict[int, Entry] = {}
        others: dict[int, torch.Tensor] = {}
        for root, _ in task.operands:
            storage = self._held[root]
            if isinstance(storage, Entry) and storage.ledger.guard is self._store.guard:
                entries[id(storage)] = storage
            elif id(storage) not in others:
                others[id(storage)] = storage.load()
        return self._with_room(prepare, task, entries, others)

    def _with_room(self, prepare: Callable[..., T], *arguments: Any) -> T:
        """Call `prepare` under the guard. If it finds no room, get rid of passing holders."""
        deadline = None
        while True:
            try:
                return self._store.guard.take(prepare, *arguments)
            except _NoRoomError as error:
                message, may_pass = str(error), error.may_pass
            if deadline is None:
                release_stray_tensors()
                deadline = time.monotonic() + _PATIENCE_SECONDS
            elif may_pass and time.monotonic() < deadline:
                time.sleep(_RETRY_SECONDS)
            else:
                raise ExecutionError(message)

    def _operands_and_results(
        self, task: Task, entries: dict[int, Entry], others: dict[int, torch.Tensor]
    ) -> list[torch.Tensor]:
        operands = self._operands(task, entries, others)
        if watcher := active_watcher.get():
            watcher.on_call(self._plan, operands)
        results = task.step.allocated(())
        for slot, result in zip(task.step.results, results, strict=True):
            self._keep(slot, result)
        if not self._eager and not watcher:
            self._prefetch(task)
            self._prefetch_a_later_key()
        return [*operands, *results]

    def _operands(
        self, task: Task, entries: dict[int, Entry], others: dict[int, torch.Tensor]
    ) -> list[torch.Tensor]:
        """Borrow what is in memory, make room for the rest and for the results, and load that."""
        tensors, absent = dict(others), []
        for key, entry in entries.items():
            if entry.is_resident:
                tensors[key] = entry.lend()
            else:
                absent.append(entry)
        self._reserve(task, absent)
        if not active_watcher.get():
            for entry in absent[1:]:
                entry.prefetch()  # so that the reads overlap
        for entry in absent:
            tensors[id(entry)] = entry.lend()
        operands = []
        for root, views in task.operands:
            tensor = with_unit_stride(tensors[id(self._held[root])])
            for view in views:
                tensor = view(tensor)
            operands.append(tensor)
        return operands

    def _receive(self, task: Task, gathered: torch.Tensor) -> None:
        self._reserve(task, [])
        self._keep(task.step.results[0], gathered)

    def _reserve(self, task: Task, absent: list[Entry]) -> None:
        """Make room for these entries and for the task's results."""
        wanted: Counter[Ledger] = Counter()
        for entry in absent:
            wanted[entry.ledger] += entry.nbytes
        for slot in task.step.results:
            if kind := self._plan.kinds[slot]:
                wanted[self._store.ledgers[kind]] += self._plan.sizes[slot]
        for ledger, nbytes in wanted.items():
            if self._eager:
                ledger.make_room(nbytes)
            elif not ledger.make_room(nbytes, self._when_needed):
                raise _no_room(task, ledger, nbytes)

    def _keep(self, slot: int, tensor: torch.Tensor) -> None:
        # A graph's results are in memory that it owns and writes again.
        kind = None if active_watcher.get() else self._plan.kinds[slot]
        storage: Storage
        if kind:
            storage = entry = self._store.entry_for(kind, tensor)
            entry.ledger.note_use(entry)
        else:
            storage = Resident(tensor)
        self._held[slot] = storage
        self._slot_of[id(storage)] = slot

    def _prefetch(self, task: Task) -> None:
        for slot in task.soon:
            entry = self._held[slot]
            if self._can_prefetch(entry) and entry.ledger.make_room(
                entry.nbytes, self._when_needed, self._when_needed(entry)
            ):
                entry.prefetch()

    def _prefetch_a_later_key(self) -> None:
        """While nothing else is being read, fill the room of keys that this run has finished with.

        Baby steps use keys several times faster than they can be read. This reads them during the
        giant steps before, one at a time, so that the reading leaves the arithmetic its core.
        """
        if self._store.ledgers["keys"].budget is None or is_reading():
            return
        first = bisect.bisect_left(self._plan.key_reads, (self._time + 1, 0))
        for _, slot in self._plan.key_reads[first : first + _KEY_READS_AHEAD]:
            entry = self._held[slot]
            if self._can_prefetch(entry):
                last_task = len(self._plan.tasks) - 1
                if entry.ledger.make_room(entry.nbytes, self._when_needed, last_task):
                    entry.prefetch()
                return

    def _can_prefetch(self, storage: Storage | None) -> TypeGuard[Entry]:
        if not isinstance(storage, Entry) or storage.ledger.guard is not self._store.guard:
            return False
        return storage.can_prefetch

    def _when_needed(self, entry: Entry) -> float:
        """A constant that this run has finished with is needed again in the next."""
        slot = self._slot_of.get(id(entry), -1)
        uses = self._plan.uses.get(slot, [])
        if (at := bisect.bisect_left(uses, self._time)) < len(uses):
            return uses[at]
        again = uses and self._plan.slots[slot] is entry
        return len(self._plan.tasks) + uses[0] if again else math.inf


def _no_room(task: Task, ledger: Ledger, nbytes: int) -> _NoRoomError:
    this_thread = {threading.get_ident()}
    return _NoRoomError(
        f"{task.step.label} needs {nbytes} more bytes of {ledger.name}, but "
        f"{ledger.resident_bytes} of the budget's {ledger.budget} are in use, pinned or held as "
        "tensors. Unpin or let go of some, or raise the budget",
        any(entry.holding_threads - this_thread for entry in ledger.entries() if not entry.pinned),
    )
