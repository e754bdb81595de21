"""A Program that is linked to a Residency."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import torch

from ringloom.backend.linker import Linker
from ringloom.backend.manifest import Manifest
from ringloom.backend.schedule import Exchanges
from ringloom.errors import BudgetError
from ringloom.execution.entries import Entry
from ringloom.execution.planning import EvictingPlanner, Plan, Signature
from ringloom.execution.running import Run
from ringloom.execution.splitting import SplittingSelector, kind_of
from ringloom.ir import Program
from ringloom.values.provenance import resolved, storage_of
from ringloom.values.storage import Resident, Storage
from ringloom.values.types import ValueType

if TYPE_CHECKING:
    from ringloom.execution.residency import Residency


class Budgeted:
    """It is planned again when a budget falls below what its steps need."""

    def __init__(
        self,
        residency: Residency,
        linker: Linker,
        program: Program,
        tensors: Mapping[str, torch.Tensor],
        eager: bool,
        signature: Signature | None = None,
    ) -> None:
        self._signature = signature or Signature.of(program)
        self._residency, self._linker, self._program, self._eager = (
            residency,
            linker,
            program,
            eager,
        )
        residency._learn(linker)
        adopted: dict[int, Storage] = {}
        for symbol, data in tensors.items():
            if id(data) not in adopted:
                adopted[id(data)] = self._adopted(data, kind_of(self._signature.materials[symbol]))
        self._materials = {symbol: adopted[id(data)] for symbol, data in tensors.items()}
        self._plan, self.manifest = self._planned()

    def stepwise(self, inputs: Sequence[Storage]) -> Exchanges:
        residency = self._residency
        # Two runs that look ahead could leave each other no room, so they take turns.
        with contextlib.nullcontext() if self._eager else residency._turn:
            if not self._eager and self._shortfalls(self._plan):
                self._plan, self.manifest = self._planned()
            plan = self._plan
            run = Run(plan, inputs, residency._accounts, residency._keep, self._eager)
            results = yield from run.stepwise()
        for account in residency._accounts.values():
            account._make_room(0)
        return results

    def _adopted(self, data: torch.Tensor, kind: str | None) -> Storage:
        """The caller keeps a plain tensor, so under a budget the executable needs its own copy."""
        storage = storage_of(data)
        if isinstance(storage, Entry):
            return storage
        if kind is None:
            return Resident(resolved(data))
        if self._residency._accounts[kind].budget is None:
            return self._residency._keep(kind, resolved(data))
        data = resolved(data)
        return self._residency._entry(kind, tuple(data.shape), data.dtype, data.device).hold_below(
            data
        )

    def _planned(self) -> tuple[Plan, Manifest]:
        linker, accounts = self._linker, self._residency._accounts
        budgets = {} if self._eager else {kind: x.budget for kind, x in accounts.items()}
        sizes = {
            self._program.materials[symbol].type: storage.nbytes
            for symbol, storage in self._materials.items()
            if isinstance(storage, Entry)
        }
        lowered = SplittingSelector(linker, budgets, sizes).lower(self._program)
        plan = EvictingPlanner(lowered, linker, self._unmade).plan_for(
            self._materials, self._signature
        )
        if not self._eager and (short := self._shortfalls(plan)):
            error = BudgetError(f"link: {'; '.join(short)}. Raise the budget to that")
            error.least_budgets = plan.least_budgets
            raise error
        for storage in plan.slots:
            if isinstance(storage, Entry) and storage.remake and not storage.remake_seconds:
                storage.load()  # so that a weight which cannot be encoded fails now
        return plan, Manifest(linker.device, lowered.choices, plan.peak_bytes)

    def _unmade(self, value_type: ValueType, remake: Callable[[], torch.Tensor]) -> Entry:
        config = self._linker.config
        shape, dtype = value_type.shape(config), value_type.dtype(config)
        entry = self._residency._entry("plaintexts", shape, dtype, self._linker.device)
        entry.remake = remake
        return entry

    def _shortfalls(self, plan: Plan) -> list[str]:
        return [
            f"one step needs {plan.least_budgets[kind]} bytes of {kind}, and the budget is {budget}"
            for kind, account in self._residency._accounts.items()
            if (budget := account.budget) is not None and plan.least_budgets[kind] > budget
        ]
