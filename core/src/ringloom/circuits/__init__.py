"""Ready-made calculations on ciphertexts, and the `Evaluator` on which they run.

A circuit is an object that is called as `circuit(evaluator, x)` and returns a ciphertext. Its
`required_keys` lists the keys that it needs besides the relinearization key, so that
`Engine.create_evaluation_keys(secret, circuits=[...])` can make them.

Start reading at `evaluator.py`, which manages depths and scales. The public circuits are in
`linear_transform.py`, `slot_sum.py`, `approximation.py` and `bootstrap.py`.
`attached_bootstrap.py`, `lazy_evaluator.py` and `secret_switch.py` serve `ringloom.compat`.
"""

from ringloom.circuits.approximation import Chebyshev, ReLU, Sign
from ringloom.circuits.bootstrap import Bootstrap
from ringloom.circuits.linear_transform import LinearTransform
from ringloom.circuits.slot_sum import SlotSum

__all__ = ["Bootstrap", "Chebyshev", "LinearTransform", "ReLU", "Sign", "SlotSum"]
