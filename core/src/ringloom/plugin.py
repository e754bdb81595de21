"""Everything that a plugin may import. `docs/plugin-contract.md` specifies it."""

from ringloom.backend import Executable
from ringloom.backend.contract import (
    Backend,
    Decline,
    Extension,
    Kernel,
    Request,
    Runner,
    Unavailable,
    hookimpl,
)
from ringloom.config import CkksConfig
from ringloom.config.primes import ntt_root
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.values.types import (
    WORD_BITS,
    CiphertextType,
    Domain,
    IntegerType,
    PlaintextType,
    PolyType,
    SwitchingKeyType,
)

__all__ = [
    "WORD_BITS",
    "Backend",
    "Builder",
    "CiphertextType",
    "CkksConfig",
    "Decline",
    "Domain",
    "Executable",
    "Extension",
    "IntegerType",
    "Kernel",
    "PlaintextType",
    "PolyType",
    "Ref",
    "Request",
    "Runner",
    "StateError",
    "SwitchingKeyType",
    "Unavailable",
    "hookimpl",
    "ntt_root",
    "operation",
]
