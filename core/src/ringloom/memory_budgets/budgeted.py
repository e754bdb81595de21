"""A Program that is linked to a Residency."""

from collections.abc import Mapping, Sequence

import torch

from ringloom.backend.linker import Linker
from ringloom.backend.manifest import Manifest
from ringloom.backend.schedule import Exchanges
from ringloom.errors import BudgetError
from ringloom.ir import Program
from ringloom.memory_budgets.entries import Entry
from ringloom.memory_budgets.planning import EvictingPlanner, Plan, Signature
from ringloom.memory_budgets.running import Run
from ringloom.memory_budgets.splitting import SplittingSelector, kind_of
from ringloom.memory_budgets.store import Store
from ringloom.progress import with_progress
from ringloom.values.provenance import stand_in_for
from ringloom.values.storage import Storage


class Budgeted:
    """A Program with its Plan, which is made again when a budget falls below what a step needs."""

    def __init__(
        self,
        store: Store,
        linker: Linker,
        program: Program,
        tensors: Mapping[str, torch.Tensor],
        eager: bool,
        signature: Signature | None = None,
    ) -> None:
        self._store = store
        self._linker = linker
        self._program = program
        self._eager = eager
        self._signature = signature or Signature.of(program)
        store.allocate_from(linker.allocating, linker.device)
        adopted: dict[int, Storage] = {}
        for symbol, data in tensors.items():
            if id(data) not in adopted:
                adopted[id(data)] = store.binding(data, kind_of(self._signature.materials[symbol]))
        self._materials = {symbol: adopted[id(data)] for symbol, data in tensors.items()}
        self.bindings = {s: stand_in_for(data, self._materials[s]) for s, data in tensors.items()}
        self._plan, self.manifest = self._planned()

    def stepwise(self, inputs: Sequence[Storage]) -> Exchanges:
        """The caller has a turn of the store's `runs` until this ends."""
        if not self._eager and self._shortfalls(self._plan):
            self._plan, self.manifest = self._planned()
        results = yield from Run(self._plan, inputs, self._store, self._eager).stepwise()
        self._store.meet_budgets()
        return results

    def _planned(self) -> tuple[Plan, Manifest]:
        linker, ledgers = self._linker, self._store.ledgers
        budgets = {} if self._eager else {kind: x.budget for kind, x in ledgers.items()}
        sizes = {
            self._program.materials[symbol].type: storage.nbytes
            for symbol, storage in self._materials.items()
            if isinstance(storage, Entry)
        }
        lowered = SplittingSelector(linker, budgets, sizes).lower(self._program)
        planner = EvictingPlanner(lowered, linker, self._store)
        plan = planner.plan_for(self._materials, self._signature)
        if not self._eager and (short := self._shortfalls(plan)):
            error = BudgetError(f"link: {'; '.join(short)}. Raise the budget to that")
            error.least_budgets = plan.least_budgets
            raise error
        encodings = [x for x in plan.slots if isinstance(x, Entry) and x.remake]
        for entry in with_progress(encodings, "encoding"):
            if not entry.remake_seconds:
                entry.load()  # so that a weight which cannot be encoded fails now
        return plan, Manifest(linker.device, lowered.choices, plan.peak_bytes)

    def _shortfalls(self, plan: Plan) -> list[str]:
        return [
            f"one step needs {plan.least_budgets[kind]} bytes of {kind}, and the budget is {budget}"
            for kind, ledger in self._store.ledgers.items()
            if (budget := ledger.budget) is not None and plan.least_budgets[kind] > budget
        ]
