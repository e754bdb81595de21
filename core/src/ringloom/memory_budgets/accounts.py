"""The budget and the figures of one kind of value, as users see them."""

import math

from ringloom.config.arguments import as_integer, as_real
from ringloom.memory_budgets.ledger import Ledger


def as_budget(nbytes: float | None, name: str) -> int | None:
    whole = math.floor(as_real(nbytes, name)) if isinstance(nbytes, float) else nbytes
    return None if whole is None else as_integer(whole, name, 0)


class _Figure:
    """An attribute of an Account that its ledger keeps under the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, account: "Account", owner: type | None = None) -> int:
        figure: int = self if account is None else getattr(account._ledger, self._name)
        return figure

    def __set__(self, account: "Account", figure: int) -> None:
        setattr(account._ledger, self._name, figure)


class Account:
    """`budget` is in bytes, or None for no limit. Lowering it evicts at once.

    A hit is a use of a value that is in memory, and a miss brings one back. `writes` counts the
    copies to the lower tier.
    """

    peak_bytes = _Figure()
    hits = _Figure()
    misses = _Figure()
    writes = _Figure()

    def __init__(self, ledger: Ledger, budget: int | None) -> None:
        self.name = ledger.name
        self._ledger = ledger
        self.budget = budget

    @property
    def resident_bytes(self) -> int:
        return self._ledger.resident_bytes

    @property
    def budget(self) -> int | None:
        return self._ledger.budget

    @budget.setter
    def budget(self, nbytes: float | None) -> None:
        self._ledger.guard.take(self._set_budget, as_budget(nbytes, f"the budget for {self.name}"))

    def offload(self) -> None:
        """Evict every value that is neither pinned nor in use."""
        self._ledger.guard.take(self._offload)

    def reset(self) -> None:
        """Start the peak and the counts afresh."""
        self._ledger.guard.take(self._reset)

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.resident_bytes} bytes of {self.budget}, peak {self.peak_bytes}, "
            f"{self.hits} hits, {self.misses} misses, {self.writes} writes>"
        )

    def _set_budget(self, nbytes: int | None) -> None:
        self._ledger.budget = nbytes
        self._ledger.make_room(0)

    def _offload(self) -> None:
        for entry in self._ledger.entries():
            entry.evict()

    def _reset(self) -> None:
        self.peak_bytes = self.resident_bytes
        self.hits = self.misses = self.writes = 0
