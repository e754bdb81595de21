"""The bootstrap, as one operation of the IR.

Start with `operation.py`, which has its type rule. `recipe.py` says what one use consists of,
`expansion.py` emits those steps, and `error_model.py` predicts what they do to the values.
"""

from ringloom.ops.bootstrapping import operation, sparse_secret, stages  # noqa: F401
