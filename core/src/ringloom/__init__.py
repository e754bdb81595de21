"""Ringloom: CKKS homomorphic encryption for Python and PyTorch."""

from ringloom import backend, compile, eager, errors, execution, ir, serialization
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

__all__ = [
    "Ciphertext",
    "CkksConfig",
    "CkksEngine",
    "ConjugationKey",
    "EvaluationKeys",
    "Plaintext",
    "Preset",
    "PublicKey",
    "RelinearizationKey",
    "RotationKey",
    "SecretKey",
    "backend",
    "compile",
    "eager",
    "errors",
    "execution",
    "ir",
    "serialization",
]
