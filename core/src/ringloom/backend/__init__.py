"""Linking, which turns a Program and its bound tensors into an Executable that runs on plugins.

`OperationBackend.link` is the entry point, so start with `operation_backend.py`. A link then goes
through these steps, which `linker.py` ties together:

- `bindings.py` checks the tensors that are bound to the Program's materials (its keys and weights).
- `selection.py` asks the backends in `registry.py` for a kernel for each operation.
- `planner.py` computes the constants and decides when each buffer is allocated and freed.
- `schedule.py` holds the resulting list of steps and runs it.
- `executable.py` wraps the schedule with checks of its inputs.

`contract.py` defines what a plugin provides, and `discovery.py` loads the installed plugins.
`placement.py` is the interface through which memory budgets and shardings take over linking.

The package uses these terms:

- A Compilation is a Program together with the tensors that are bound to its materials.
- A backend is a plugin's set of kernels for one type of device. A runner is a plugin's wrapper
  around a whole Executable, such as one that replays it as a CUDA graph.
- A clear, or public, tensor holds ordinary numbers that are neither encoded nor encrypted. It stays
  on the host, which is the CPU.
- A Residency evicts tensors to keep within a memory budget.
- A sharding splits values into shards, over several devices or over processes called ranks. An
  exchange is an operation in which a shard gathers data from the others.
- A storage handle, of the type `Storage`, stands for a tensor that may be evicted or sharded. Its
  `load` returns the tensor.
"""

from ringloom.backend.executable import Executable
from ringloom.backend.manifest import Manifest
from ringloom.backend.operation_backend import OperationBackend

__all__ = ["Executable", "Manifest", "OperationBackend"]
