"""Ringloom: CKKS homomorphic encryption for Python and PyTorch."""

import gc
import importlib
from typing import TYPE_CHECKING, Any

# Loading makes little garbage, and a collection's pass over all of torch's objects takes as long
# as the loading itself, so the collector waits.
_collecting = gc.isenabled()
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
    if _collecting:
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

# These load on first use, to keep `import ringloom` short. None of them defines an operation.
_LAZY = ("compile", "distributed", "execution", "multiparty", "serialization")
_LAZY_NAMES = {"Server": "server", "connect": "serving.connection"}

if TYPE_CHECKING:
    from ringloom import compile, distributed, execution, multiparty, serialization
    from ringloom.server import Server
    from ringloom.serving.connection import connect
else:  # a type checker that saw `__getattr__` would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name in _LAZY_NAMES:
            return getattr(importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, *_LAZY_NAMES})
