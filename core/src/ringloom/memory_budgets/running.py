"""One run of a Plan within a Residency's budgets.

A Plan (`planning.py`) is a list of tasks. A task is one kernel call, or one exchange of data
between the shards of a Program that is split over several devices. It names its operands and
results by register, which is an index into the run's list of values.

For each kernel call, the run makes room, loads the operands, allocates the results and starts
prefetches, all under the store's `state_lock`. It then calls the kernel without that lock.

An entry is the evictable storage of one value, and a ledger counts the entries of one kind (keys,
plaintexts or ciphertexts) against their budget. To "borrow" an entry is to hold an alias of its
tensor, which keeps the entry from being evicted.
"""

import bisect
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard, TypeVar

import torch

from ringloom.backend.schedule import PausingRun, with_unit_stride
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

# How long a task that has no room waits for other threads to release their tensors, and how long it
# sleeps between tries.
_PATIENCE_SECONDS = 5.0
_RETRY_SECONDS = 0.005
# How many of the coming uses of keys are searched for a key to prefetch.
_KEY_READS_AHEAD = 64


class _NoRoomError(Exception):
    """A task does not fit a budget.

    If `held_by_other_thread` is true, another thread may hold some of the room, so waiting may
    help.
    """

    def __init__(self, message: str, held_by_other_thread: bool) -> None:
        super().__init__(message)
        self.held_by_other_thread = held_by_other_thread


class Run:
    """The state of one run: the storage in each register, and the position of the current task.

    With `eager`, the run is a single call of the Engine. It evicts the least recently used entries,
    and exceeds a budget if it must. Any other run evicts the entries whose next use is farthest
    away, prefetches, and raises an ExecutionError if a task does not fit a budget.

    The caller must hold the store's `run_lock`. The `state_lock` is never held across a `yield`, so
    a paused run may be dropped at any point.
    """

    def __init__(self, plan: Plan, inputs: Sequence[Storage], store: Store, eager: bool) -> None:
        self._plan = plan
        self._store = store
        self._eager = eager
        self._registers: list[Any] = [*inputs, *plan.registers[len(inputs) :]]
        # This maps the id of a storage to the first register that holds it.
        self._register_of = {
            id(x): register for register, x in reversed(list(enumerate(self._registers))) if x
        }
        self._position = 0

    def stepwise(self) -> PausingRun:
        """Run the tasks, as a generator that pauses at each exchange and returns the outputs."""
        for position, task in enumerate(with_progress(self._plan.tasks, "running")):
            self._position = position
            if node := task.step.exchange:
                # Other shards run during the pause and need the room. They get copies of the
                # operands, so that the entries can be evicted.
                gathered = yield node, [x.clone() for x in self._borrow(self._operands, task)]
                self._retry_until_room(self._receive, task, gathered)
                del gathered
            else:
                task.step.fill(self._borrow(self._operands_and_results, task))
            for register in task.step.frees:
                if self._registers[register] is not None:
                    del self._register_of[id(self._registers[register])]
                    self._registers[register] = None
        return [self._registers[register] for register in self._plan.outputs]

    def _borrow(self, prepare: Callable[..., list[torch.Tensor]], task: Task) -> list[torch.Tensor]:
        """Return the tensors from `prepare(task, entries, others)`, called under `state_lock`.

        `entries` has the operands that this store manages, and `others` the tensors of the rest,
        both by the id of their storage. The rest are loaded before the lock is taken, because they
        may belong to another Residency, which has its own lock.
        """
        entries: dict[int, Entry] = {}
        others: dict[int, torch.Tensor] = {}
        for root, _ in task.operands:
            storage = self._registers[root]
            if self._store.manages(storage):
                entries[id(storage)] = storage
            elif id(storage) not in others:
                others[id(storage)] = storage.load()
        return self._retry_until_room(prepare, task, entries, others)

    def _retry_until_room(self, prepare: Callable[..., T], *arguments: Any) -> T:
        """Return `prepare(*arguments)`, called under `state_lock`, and retry if it finds no room.

        The first retry follows a cleanup of tracebacks and garbage. There are further retries, for
        up to `_PATIENCE_SECONDS`, only while another thread may hold some of the room. After the
        last one, this raises an ExecutionError.
        """
        deadline = None
        while True:
            try:
                return self._store.state_lock.run(prepare, *arguments)
            except _NoRoomError as error:
                message, held_by_other_thread = str(error), error.held_by_other_thread
            if deadline is None:
                release_stray_tensors()
                deadline = time.monotonic() + _PATIENCE_SECONDS
            elif held_by_other_thread and time.monotonic() < deadline:
                time.sleep(_RETRY_SECONDS)
            else:
                raise ExecutionError(message)

    def _operands_and_results(
        self, task: Task, entries: dict[int, Entry], others: dict[int, torch.Tensor]
    ) -> list[torch.Tensor]:
        """Return the arguments of the task's kernel: its operands, and then its empty results.

        This also starts to prefetch for later tasks, unless the run is eager or a watcher is
        active. A watcher is active while a CUDA graph is being captured.
        """
        operands = self._operands(task, entries, others)
        if watcher := active_watcher.get():
            watcher.on_call(self._plan, operands)
        results = task.step.allocate_results(())
        for register, result in zip(task.step.results, results, strict=True):
            self._store_result(register, result)
        if not self._eager and not watcher:
            self._prefetch(task)
            self._prefetch_a_later_key()
        return [*operands, *results]

    def _operands(
        self, task: Task, entries: dict[int, Entry], others: dict[int, torch.Tensor]
    ) -> list[torch.Tensor]:
        """Return the task's operand tensors, and make room for its results.

        The entries that are in memory are borrowed first, so that making room for the absent
        ones cannot evict them.
        """
        tensors = dict(others)
        absent = []
        for key, entry in entries.items():
            if entry.is_resident:
                tensors[key] = entry.lend()
            else:
                absent.append(entry)
        self._reserve(task, absent)
        if not active_watcher.get():
            for entry in absent[1:]:
                entry.prefetch()  # These reads overlap with that of the first absent entry.
        for entry in absent:
            tensors[id(entry)] = entry.lend()
        operands = []
        for root, views in task.operands:
            tensor = with_unit_stride(tensors[id(self._registers[root])])
            for view in views:
                tensor = view(tensor)
            operands.append(tensor)
        return operands

    def _receive(self, task: Task, gathered: torch.Tensor) -> None:
        """Store `gathered`, the tensor that an exchange delivered, as the task's result."""
        self._reserve(task, [])
        self._store_result(task.step.results[0], gathered)

    def _reserve(self, task: Task, absent: list[Entry]) -> None:
        """Make room in the budgets for the `absent` entries and for the task's results."""
        wanted: Counter[Ledger] = Counter()
        for entry in absent:
            wanted[entry.ledger] += entry.nbytes
        for register in task.step.results:
            if kind := self._plan.kinds[register]:
                wanted[self._store.ledgers[kind]] += self._plan.sizes[register]
        for ledger, nbytes in wanted.items():
            if self._eager:
                ledger.make_room(nbytes)
            elif not ledger.make_room(nbytes, self._next_use):
                raise _no_room_error(task, ledger, nbytes)

    def _store_result(self, register: int, tensor: torch.Tensor) -> None:
        """Put a new tensor into a register, as an entry if it counts against a budget."""
        # While a CUDA graph is being captured, results get no entry. The graph owns them, and
        # rewrites them at each replay.
        kind = None if active_watcher.get() else self._plan.kinds[register]
        storage: Storage
        if kind:
            storage = entry = self._store.entry_for(kind, tensor)
            entry.ledger.note_use(entry)
        else:
            storage = Resident(tensor)
        self._registers[register] = storage
        self._register_of[id(storage)] = register

    def _prefetch(self, task: Task) -> None:
        """Start to load each entry in `task.to_prefetch`, evicting only entries needed after it."""
        for register in task.to_prefetch:
            entry = self._registers[register]
            if self._can_prefetch(entry):
                needed_at = self._next_use(entry)
                if entry.ledger.make_room(entry.nbytes, self._next_use, after=needed_at):
                    entry.prefetch()

    def _prefetch_a_later_key(self) -> None:
        """Prefetch the next absent key, if that evicts only keys that this run has finished with.

        The baby steps of a linear transform use keys several times faster than they can be read.
        This reads their keys early, during the giant steps of the previous transform. It starts a
        read only when no other is under way, so that reading does not take CPU cores from the
        arithmetic.
        """
        if self._store.ledgers["keys"].budget is None or is_reading():
            return
        first = bisect.bisect_left(self._plan.key_reads, (self._position + 1, 0))
        for _, register in self._plan.key_reads[first : first + _KEY_READS_AHEAD]:
            entry = self._registers[register]
            if self._can_prefetch(entry):
                last_task = len(self._plan.tasks) - 1
                if entry.ledger.make_room(entry.nbytes, self._next_use, after=last_task):
                    entry.prefetch()
                return

    def _can_prefetch(self, storage: Storage | None) -> TypeGuard[Entry]:
        """Tell whether `storage` is an evicted entry of this store that has a saved copy."""
        return self._store.manages(storage) and storage.can_prefetch

    def _next_use(self, entry: object) -> float:
        """Return the position of the next task that reads `entry`, or infinity if there is none.

        A constant of the plan, such as a key or a weight, is needed again by the next run. Once
        this run has finished with it, the result is the position of its first use in the next run,
        counting on from the end of this one.
        """
        register = self._register_of.get(id(entry), -1)
        uses = self._plan.uses.get(register, [])
        upcoming = bisect.bisect_left(uses, self._position)
        if upcoming < len(uses):
            return uses[upcoming]
        if uses and self._plan.registers[register] is entry:
            return len(self._plan.tasks) + uses[0]
        return math.inf


def _no_room_error(task: Task, ledger: Ledger, nbytes: int) -> _NoRoomError:
    this_thread = {threading.get_ident()}
    return _NoRoomError(
        f"{task.step.label} needs {nbytes} more bytes of {ledger.name}, but "
        f"{ledger.resident_bytes} of the budget's {ledger.budget} cannot be evicted, because their "
        "values are in use, are pinned, or have a `.data` tensor that is still held. Unpin or let "
        "go of some values, or raise the budget",
        any(entry.holding_threads - this_thread for entry in ledger.entries() if not entry.pinned),
    )
