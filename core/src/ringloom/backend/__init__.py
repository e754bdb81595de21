"""Linking: from a Program and the installed plugins to something that runs."""

from ringloom.backend.executable import Executable
from ringloom.backend.manifest import Manifest
from ringloom.backend.operation_backend import OperationBackend

__all__ = ["Executable", "Manifest", "OperationBackend"]
