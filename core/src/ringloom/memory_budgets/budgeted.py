"""Linking of a Program under a Residency's budgets.

The Store is the Residency's state. An Entry is the storage of one value, which can be evicted.
"""

import functools
from collections.abc import Mapping, Sequence

import torch

from ringloom.backend.linker import Linker
from ringloom.backend.manifest import Manifest
from ringloom.backend.schedule import PausingRun
from ringloom.errors import BudgetError
from ringloom.ir import Program
from ringloom.memory_budgets.entries import Entry
from ringloom.memory_budgets.kinds import kind_of
from ringloom.memory_budgets.planning import BudgetTypes, EvictingPlanner, Plan
from ringloom.memory_budgets.running import Run
from ringloom.memory_budgets.splitting import SplittingSelector
from ringloom.memory_budgets.store import Store
from ringloom.progress import with_progress
from ringloom.values.provenance import stand_in_for
from ringloom.values.storage import Storage


class BudgetedProgram:
    """A Program that is linked to run within the budgets of `store`.

    Its Plan (see `planning.py`) is made for the budgets at link time, and is made again if a budget
    later falls below what one step needs. If no plan fits, a BudgetError is raised. With `eager`,
    the Program is one eager call, which may exceed a budget and so is never refused or replanned.

    `tensors` has the bound tensor of each material, by symbol. `budget_types` is needed only for
    the Program of one shard of a distributed run, as `BudgetTypes` explains.

    - `manifest` has the device, the chosen kernels and the peak memory of the current plan.
    - `bindings` has a placeholder for each of `tensors`: a tensor with no data, which refers to the
      storage that now holds the data.
    - `run_in_turn(work, *arguments)` calls `work` while holding the store's `run_lock`. Eager calls
      share that lock, and any other Program holds it exclusively.
    """

    def __init__(
        self,
        store: Store,
        linker: Linker,
        program: Program,
        tensors: Mapping[str, torch.Tensor],
        eager: bool,
        budget_types: BudgetTypes | None = None,
    ) -> None:
        self._store = store
        self._linker = linker
        self._program = program
        self._eager = eager
        self._budget_types = budget_types or BudgetTypes.of(program)
        # A run with planned evictions needs the whole budget, so only eager calls may run together.
        self.run_in_turn = functools.partial(store.run_lock.run, shared=eager)
        store.allocate_from(linker.memory_backend, linker.device)
        adopted: dict[int, Storage] = {}  # Symbols that share a tensor also share its storage.
        for symbol, data in tensors.items():
            if id(data) not in adopted:
                kind = kind_of(self._budget_types.materials[symbol])
                adopted[id(data)] = store.storage_for_binding(data, kind)
        self._materials = {symbol: adopted[id(data)] for symbol, data in tensors.items()}
        self.bindings = {s: stand_in_for(data, self._materials[s]) for s, data in tensors.items()}
        self._plan, self.manifest = self._make_plan()

    def stepwise(self, inputs: Sequence[Storage]) -> PausingRun:
        """Run the Program, as a generator that pauses at each exchange between shards.

        The caller must drive the generator to its end inside one call of `run_in_turn`.
        """
        if not self._eager and self._shortfalls(self._plan):
            self._plan, self.manifest = self._make_plan()
        results = yield from Run(self._plan, inputs, self._store, self._eager).stepwise()
        self._store.meet_budgets()
        return results

    def _make_plan(self) -> tuple[Plan, Manifest]:
        """Select kernels and plan for the current budgets, and encode weights never encoded yet."""
        linker, ledgers = self._linker, self._store.ledgers
        budgets = {} if self._eager else {kind: x.budget for kind, x in ledgers.items()}
        sizes = {
            self._program.materials[symbol].type: storage.nbytes
            for symbol, storage in self._materials.items()
            if isinstance(storage, Entry)
        }
        selection = SplittingSelector(linker, budgets, sizes).select_kernels(self._program)
        planner = EvictingPlanner(selection, linker, self._store)
        plan = planner.plan_for(self._materials, self._budget_types)
        if not self._eager and (shortfalls := self._shortfalls(plan)):
            error = BudgetError(
                f"link: {'; '.join(shortfalls)}. Raise each budget to what is needed"
            )
            error.least_budgets = plan.least_budgets
            raise error
        encodings = [x for x in plan.registers if isinstance(x, Entry) and x.remake]
        for entry in with_progress(encodings, "encoding"):
            if not entry.remake_seconds:
                # This weight has never been encoded. Encode it now, so that linking reports errors.
                entry.load()
        return plan, Manifest(linker.device, selection.choices, plan.peak_bytes)

    def _shortfalls(self, plan: Plan) -> list[str]:
        """Return a message for each budget that is too small for some step of `plan`."""
        return [
            f"one step needs {plan.least_budgets[kind]} bytes of {kind}, and the budget is {budget}"
            for kind, ledger in self._store.ledgers.items()
            if (budget := ledger.budget) is not None and plan.least_budgets[kind] > budget
        ]
