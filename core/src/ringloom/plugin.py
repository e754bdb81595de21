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
from ringloom.errors import CaptureError, LinkError, ParameterError, StateError
from ringloom.execution.graphs import CudaGraphProgram, GraphStats
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ir.structure import leaves, map_leaves, match_leaves
from ringloom.values.types import (
    WORD_BITS,
    CiphertextType,
    Domain,
    IntegerType,
    PlaintextType,
    PolyType,
    SwitchingKeyType,
)
from ringloom.values.value import Value
from ringloom.values.watching import Watcher, watching

__all__ = [
    "WORD_BITS",
    "Backend",
    "Builder",
    "CaptureError",
    "CiphertextType",
    "CkksConfig",
    "CudaGraphProgram",
    "Decline",
    "Domain",
    "Executable",
    "Extension",
    "GraphStats",
    "IntegerType",
    "Kernel",
    "LinkError",
    "ParameterError",
    "PlaintextType",
    "PolyType",
    "Ref",
    "Request",
    "Runner",
    "StateError",
    "SwitchingKeyType",
    "Unavailable",
    "Value",
    "Watcher",
    "hookimpl",
    "leaves",
    "map_leaves",
    "match_leaves",
    "ntt_root",
    "operation",
    "watching",
]
