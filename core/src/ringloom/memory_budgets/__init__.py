"""Memory budgets for keys, plaintexts and ciphertexts.

Start with `residency.py`, which has the public class. A value under a budget is stored in an Entry
(`entries.py`). The entry can evict its tensor to a lower tier, which is pinned host memory or a
spill file (`tiers.py`), and brings it back when it is used. A Ledger (`ledger.py`) counts the bytes
of one kind of value (keys, plaintexts or ciphertexts) and chooses what to evict. A Store
(`store.py`) holds a Residency's ledgers and locks. `budgeted.py` links a Program under the budgets,
`planning.py` plans its steps, and `running.py` runs them.

The package must stay consistent if a KeyboardInterrupt arrives between any two bytecodes. That is
why it has its own lock class (`turns.py`), and why the order of many assignments matters.
`tests/memory_budgets/ordeals.py` checks this consistency.
"""
