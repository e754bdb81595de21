"""The count of a secret key's releases, shared by copies, threads and forked processes."""

import os
import tempfile
import weakref
from typing import Any, Self


class ReleaseCount:
    """Counts in the position of an empty, nameless file.

    A forked process shares that position with its parent, and the system moves it atomically.
    So no lock is needed, and none can be left held by an interrupt or a kill.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False

    @property
    def value(self) -> int:
        return self._file.tell()

    def increment(self) -> int:
        """Count one more release, and return the new count."""
        return self._file.seek(1, os.SEEK_CUR)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
