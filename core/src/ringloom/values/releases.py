"""Counts the releases under a secret key, across its copies, threads and forked processes.

A release is a decrypted result with flooding noise added, so that others may see it. The noise is
sized for a fixed number of releases, and `Client.release` refuses to exceed that number.
"""

import os
import tempfile
import weakref
from typing import Any, Self


class ReleaseCount:
    """A counter that is stored as the seek position of an empty, unnamed temporary file.

    A forked process shares that position with its parent, and the operating system moves it
    atomically. So no lock is needed, and none can be left held by an interrupt or a kill.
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
        # A copy with a count of its own would allow more releases than the noise covers.
        return self
