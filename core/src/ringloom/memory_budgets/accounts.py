"""`Account`, the user's view of the budget and statistics for one kind of value.

The numbers themselves are kept by a Ledger, which also decides what to evict.
"""

import math

from ringloom.config.arguments import as_integer, as_real
from ringloom.memory_budgets.ledger import Ledger


def as_budget(nbytes: float | None, name: str) -> int | None:
    """Return `nbytes` rounded down to an int, or None for no limit. Errors call it `name`."""
    whole = math.floor(as_real(nbytes, name)) if isinstance(nbytes, float) else nbytes
    return None if whole is None else as_integer(whole, name, 0)


class _Statistic:
    """An attribute of an Account that reads and writes its ledger's attribute of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, account: "Account", owner: type | None = None) -> int:
        value: int = self if account is None else getattr(account.ledger, self._name)
        return value

    def __set__(self, account: "Account", value: int) -> None:
        setattr(account.ledger, self._name, value)


class Account:
    """The budget and statistics of a Residency's keys, of its plaintexts or of its ciphertexts.

    - `budget` is the limit in bytes, or None for no limit. Lowering it evicts at once.
    - `resident_bytes` counts the bytes in memory now, and `peak_bytes` is its highest value so far.
    - `hits` counts the uses of a value that was in memory.
    - `misses` counts the times that a value had to be read back or encoded.
    - `writes` counts the copies that were saved to a spill file or to pinned host memory.
    """

    peak_bytes = _Statistic()
    hits = _Statistic()
    misses = _Statistic()
    writes = _Statistic()

    def __init__(self, ledger: Ledger, budget: int | None) -> None:
        self.name = ledger.name
        self.ledger = ledger
        self.budget = budget

    @property
    def resident_bytes(self) -> int:
        return self.ledger.resident_bytes

    @property
    def budget(self) -> int | None:
        return self.ledger.budget

    @budget.setter
    def budget(self, nbytes: float | None) -> None:
        self.ledger.state_lock.run(
            self._set_budget, as_budget(nbytes, f"the budget for {self.name}")
        )

    def offload(self) -> None:
        """Evict every value that is neither pinned nor in use."""
        self.ledger.state_lock.run(self._offload)

    def reset(self) -> None:
        """Set `peak_bytes` to `resident_bytes`, and `hits`, `misses` and `writes` to zero."""
        self.ledger.state_lock.run(self._reset)

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.resident_bytes} bytes of {self.budget}, peak {self.peak_bytes}, "
            f"{self.hits} hits, {self.misses} misses, {self.writes} writes>"
        )

    def _set_budget(self, nbytes: int | None) -> None:
        self.ledger.budget = nbytes
        self.ledger.make_room(0)

    def _offload(self) -> None:
        for entry in self.ledger.entries():
            entry.evict()

    def _reset(self) -> None:
        self.peak_bytes = self.resident_bytes
        self.hits = self.misses = self.writes = 0
