"""Ringloom: CKKS homomorphic encryption for Python and PyTorch."""

import gc
import importlib
from types import ModuleType
from typing import TYPE_CHECKING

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
    "EvaluationKeys",
    "Evaluator",
    "Plaintext",
    "Preset",
    "PublicKey",
    "RelinearizationKey",
    "RotationKey",
    "SecretKey",
    "backend",
    "circuits",
    "compile",
    "distributed",
    "eager",
    "errors",
    "execution",
    "ir",
    "operators",
    "serialization",
]

# These load on first use, to keep `import ringloom` short. None of them defines an operation.
_LAZY = ("compile", "distributed", "execution", "serialization")

if TYPE_CHECKING:
    from ringloom import compile, distributed, execution, serialization
else:  # a type checker that saw `__getattr__` would accept any misspelt name

    def __getattr__(name: str) -> ModuleType:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
