"""The `Journal`, which keeps a party's state as files that are written once and never changed."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from ringloom.serialization.atomic import filling_with, sync_folder, write_atomically
from ringloom.serialization.container import reading
from ringloom.serialization.sources import Stream


class Journal:
    """A folder of named records. `record` returns one only when it is safely on disk.

    A record is a Ringloom file that only its owner can read. It is written under a temporary name,
    and gets its real name by a hard link, which fails if the name is taken. So among threads, forks
    and restarts the first writer wins, and there is no lock that a killed process could leave held.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, name: str) -> bool:
        return (self.folder / name).exists()

    def record(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Return the record `name`. If there is none yet, first store what `make()` returns.

        If another writer gets there first, that writer's record is returned.
        """
        if name not in self:
            fill = filling_with(make())
            with contextlib.suppress(FileExistsError):
                write_atomically(self.folder / name, fill, secret=True)
        # The folder is synced even if the record existed, because an earlier writer may have been
        # killed between naming the record and syncing.
        sync_folder(self.folder)
        return self.read(name)

    def read(self, name: str) -> bytes:
        """Return the record `name`. If it is damaged, raise a FormatError and leave it as it is."""
        path = self.folder / name
        data = path.read_bytes()
        with reading(Stream(data, str(path))):
            return data
