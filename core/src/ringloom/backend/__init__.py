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
"""

from ringloom.backend.executable import Executable
from ringloom.backend.manifest import Manifest
from ringloom.backend.operation_backend import OperationBackend

__all__ = ["Executable", "Manifest", "OperationBackend"]
