"""Memory budgets for keys, plaintexts and ciphertexts.

Start with `residency.py`, which has the public class. A value under a budget is stored in an Entry
(`entries.py`). The entry can evict its tensor to a lower tier, which is pinned host memory or a
spill file (`tiers.py`), and brings it back when it is used. A Ledger (`ledger.py`) counts the bytes
of one kind of value and chooses what to evict. `budgeted.py` links a Program under the budgets,
with `planning.py`, and `running.py` runs it.

The package must stay consistent if a KeyboardInterrupt arrives between any two bytecodes. That is
the reason for its own lock (`turns.py`) and for the order of many assignments.
`tests/memory_budgets/ordeals.py` checks it.
"""
