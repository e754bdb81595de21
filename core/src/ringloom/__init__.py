"""Ringloom: CKKS homomorphic encryption for Python and PyTorch."""

from ringloom import (
    backend,
    circuits,
    compile,
    distributed,
    eager,
    errors,
    execution,
    ir,
    serialization,
)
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
    "serialization",
]
