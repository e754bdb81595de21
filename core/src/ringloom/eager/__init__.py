"""The Engine: explicit CKKS arithmetic that runs one call at a time.

Start with `engine.py`, which has the arithmetic. The Engine inherits its other methods from
`key_generation.py` and `encryption.py`, and `key_holder.py` adds `CkksEngine`, which keeps its own
keys. The methods hand operations from `ringloom.ops` to the `Dispatcher` in `dispatch.py`. The
Dispatcher runs each as a Program of one operation or, while a function is being captured, records
it.
"""

from ringloom.eager.engine import Engine

__all__ = ["Engine"]
