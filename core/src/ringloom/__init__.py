"""Ringloom: CKKS homomorphic encryption for Python and PyTorch.

To run a model on encrypted data, compile it with `ringloom.compile`. A `Client` then holds the
secret key, and encrypts and decrypts, while a `Server` computes on the ciphertexts. To write CKKS
arithmetic by hand, use a `CkksEngine` or an `Evaluator`.

Every calculation becomes a Program, which is a list of typed operations. `ringloom.backend` links
it to the kernels of the installed plugins. To read the source, start with `ir/`, which defines
Programs, and then `ops/`, which defines their operations.
"""

import gc
import importlib
import importlib.metadata
from typing import TYPE_CHECKING, Any

# The garbage collector is paused during these imports. They leave little garbage, and one pass of
# the collector over all of torch's objects would take as long as the imports themselves.
_gc_was_enabled = gc.isenabled()
gc.disable()
try:
    from ringloom import backend, circuits, eager, errors, ir, operators
    from ringloom.circuits.evaluator import Evaluator
    from ringloom.client import Client
    from ringloom.config import CkksConfig, Preset
    from ringloom.eager.key_holder import CkksEngine
    from ringloom.encryptor import Encryptor
    from ringloom.values.keys import (
        ConjugationKey,
        EvaluationKeys,
        PublicKey,
        RelinearizationKey,
        RotationKey,
        SecretKey,
    )
    from ringloom.values.slots import Ciphertext, Plaintext
finally:
    if _gc_was_enabled:
        gc.enable()

__all__ = [
    "Ciphertext",
    "CkksConfig",
    "CkksEngine",
    "Client",
    "ConjugationKey",
    "Encryptor",
    "EvaluationKeys",
    "Evaluator",
    "Plaintext",
    "Preset",
    "PublicKey",
    "RelinearizationKey",
    "RotationKey",
    "SecretKey",
    "Server",
    "backend",
    "circuits",
    "compile",
    "connect",
    "distributed",
    "eager",
    "errors",
    "execution",
    "ir",
    "multiparty",
    "operators",
    "serialization",
]

# These modules and names are imported on first use, to keep `import ringloom` fast. None of them
# defines an operation, so every Program can be parsed and linked without them.
_LAZY_MODULES = ("compile", "distributed", "execution", "multiparty", "serialization")
_LAZY_NAMES = {"Server": "server", "connect": "serving.connection"}  # Each name with its module.

if TYPE_CHECKING:
    from ringloom import compile, distributed, execution, multiparty, serialization
    from ringloom.server import Server
    from ringloom.serving.connection import connect

    __version__: str
else:
    # Type checkers must not see `__getattr__`, or they would accept any misspelt name.
    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.metadata.version("ringloom")
        if name in _LAZY_NAMES:
            return getattr(importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_MODULES, *_LAZY_NAMES, "__version__"})
