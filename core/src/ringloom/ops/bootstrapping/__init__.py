"""The CKKS bootstrap, as the single operation `ckks.bootstrap`.

Start with `expansion.py`, which explains the method and emits its steps. The other modules are:

- `operation`: the operation's attributes and type rule.
- `recipe`: the stages, keys and scale factors of one bootstrap.
- `fourier`, `stages`: the matrices of CoeffToSlot and SlotToCoeff.
- `sparse_secret`: ModRaise under a sparse secret, and the keys for it.
- `reduction`: the series and constants of EvalMod, the modular reduction.
- `error_model`: the bootstrap's result in the clear, and its predicted error.

The primes that a bootstrap consumes are chosen in `config/bootstrap_plan.py`.
"""

from ringloom.ops.bootstrapping import operation, sparse_secret, stages  # noqa: F401
