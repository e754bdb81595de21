"""Everything that a plugin may import from Ringloom.

A plugin is a package with an entry point in the group "ringloom". The module that the entry point
names sets `CONTRACT_VERSION`, and has functions marked with `hookimpl`. Each function returns a
list of objects of one of these classes:

- `Backend`, which provides kernels for operations on one type of device.
- `Runner`, which wraps a whole linked `Executable`, for example in a CUDA graph.
- `Extension`, which adds operations and compiler passes.

`docs/plugin-contract.md` specifies the contract, and `docs/writing-a-backend.md` builds a plugin.
"""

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
    native_details,
)
from ringloom.compile import Rewriter
from ringloom.config import CkksConfig
from ringloom.config.primes import ntt_root
from ringloom.errors import CaptureError, LinkError, ParameterError, StateError
from ringloom.execution.graphs import CudaGraphProgram, GraphStats
from ringloom.ir import Builder, Compilation, Node, Ref, Report
from ringloom.ir.operation import operation
from ringloom.ir.structure import leaves, map_leaves, match_leaves
from ringloom.values.types import (
    WORD_BITS,
    CiphertextType,
    ConjugationKeyType,
    Domain,
    IntegerType,
    PlaintextType,
    PolyType,
    RelinearizationKeyType,
    RotationKeyType,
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
    "Compilation",
    "ConjugationKeyType",
    "CudaGraphProgram",
    "Decline",
    "Domain",
    "Executable",
    "Extension",
    "GraphStats",
    "IntegerType",
    "Kernel",
    "LinkError",
    "Node",
    "ParameterError",
    "PlaintextType",
    "PolyType",
    "Ref",
    "RelinearizationKeyType",
    "Report",
    "Request",
    "Rewriter",
    "RotationKeyType",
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
    "native_details",
    "ntt_root",
    "operation",
    "watching",
]
