"""One run of a Plan under a Residency's budgets."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ringloom.backend.schedule import Exchanges, with_unit_stride
from ringloom.errors import ExecutionError
from ringloom.execution.accounts import Account
from ringloom.execution.entries import Entry
from ringloom.execution.planning import Plan, Task
from ringloom.values.storage import Resident, Storage
from ringloom.values.watching import active_watcher

Keep = Callable[[str, torch.Tensor], Entry]


class Run:
    """An eager run evicts by last use and may overshoot. Any other looks ahead, and may not."""

    def __init__(
        self,
        plan: Plan,
        inputs: Sequence[Storage],
        accounts: Mapping[str, Account],
        keep: Keep,
        eager: bool,
    ) -> None:
        self._plan, self._accounts, self._keep = plan, accounts, keep
        self._held: list[Any] = [*inputs, *plan.slots[len(inputs) :]]
        self._slot_of = {id(x): slot for slot, x in reversed(list(enumerate(self._held))) if x}
        self._next_use = None if eager else self._when_needed
        self._time = 0

    def stepwise(self) -> Exchanges:
        for time, task in enumerate(self._plan.tasks):
            self._time = time
            if node := task.step.exchange:
                # The other shards run meanwhile, so nothing stays borrowed.
                gathered = yield node, [x.clone() for x in self._operands(task)]
                self._reserve(Counter(), task)
                self._store(task.step.results[0], gathered)
                del gathered
            else:
                self._compute(task)
            for slot in task.step.frees:
                if self._held[slot] is not None:
                    del self._slot_of[id(self._held[slot])]
                    self._held[slot] = None
        return [self._held[slot] for slot in self._plan.outputs]

    def _compute(self, task: Task) -> None:
        step, operands = task.step, self._operands(task)
        if watcher := active_watcher.get():
            watcher.on_call(self._plan, operands)
        results = step.allocated(())
        for slot, result in zip(step.results, results, strict=True):
            self._store(slot, result)
        if self._next_use and not watcher:
            self._prefetch(task)
        step.fill([*operands, *results])

    def _operands(self, task: Task) -> list[torch.Tensor]:
        """Borrow what is in memory, make room for the rest and for the results, and load that."""
        storages = {id(self._held[root]): self._held[root] for root, _ in task.operands}
        absent = [x for x in storages.values() if isinstance(x, Entry) and not x.is_resident]
        tensors = {key: x.load() for key, x in storages.items() if x not in absent}
        wanted: Counter[Account] = Counter()
        for entry in absent:
            wanted[entry.account] += entry.nbytes
        self._reserve(wanted, task)
        for entry in absent[1:] if not active_watcher.get() else ():
            with entry.account._lock:
                entry.prefetch()  # so that the reads overlap
        tensors |= {id(entry): entry.load() for entry in absent}
        operands = []
        for root, views in task.operands:
            tensor = with_unit_stride(tensors[id(self._held[root])])
            for view in views:
                tensor = view(tensor)
            operands.append(tensor)
        return operands

    def _reserve(self, wanted: Counter[Account], task: Task) -> None:
        for slot in task.step.results:
            if kind := self._plan.kinds[slot]:
                wanted[self._accounts[kind]] += self._plan.sizes[slot]
        for account, nbytes in wanted.items():
            fits = account._make_room(nbytes, self._next_use)
            if not fits and self._next_use and account is self._accounts[account.name]:
                raise ExecutionError(
                    f"{task.step.label} needs {nbytes} more bytes of {account.name}, but "
                    f"{account.resident_bytes} of the budget's {account.budget} are in use, pinned "
                    "or held as tensors. Unpin or let go of some, or raise the budget"
                )

    def _store(self, slot: int, tensor: torch.Tensor) -> None:
        # A graph's results are in memory that it owns and writes again.
        kind = None if active_watcher.get() else self._plan.kinds[slot]
        self._held[slot] = storage = self._keep(kind, tensor) if kind else Resident(tensor)
        self._slot_of[id(storage)] = slot

    def _prefetch(self, task: Task) -> None:
        for entry in (self._held[slot] for slot in task.soon):
            if isinstance(entry, Entry) and entry.can_prefetch:
                with entry.account._lock:
                    if entry.account._make_room(
                        entry.nbytes, self._next_use, self._when_needed(entry)
                    ):
                        entry.prefetch()

    def _when_needed(self, entry: Entry) -> float:
        """A constant that this run has finished with is needed again in the next."""
        slot = self._slot_of.get(id(entry), -1)
        uses = self._plan.uses.get(slot, [])
        if (at := bisect.bisect_left(uses, self._time)) < len(uses):
            return uses[at]
        again = uses and self._plan.slots[slot] is entry
        return len(self._plan.tasks) + uses[0] if again else math.inf
