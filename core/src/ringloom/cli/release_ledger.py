"""The record of a secret key's releases, in a folder beside the key's file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgpack

from ringloom.errors import StateError, printable
from ringloom.ir import Interface
from ringloom.serialization.atomic import filling_with, write_atomically
from ringloom.values.slots import Ciphertext


class ReleaseLedger:
    """Release number n is the file called n, which two processes cannot both create.

    Until a release's outputs have been written, its file holds them. Running the same command
    again then writes the very same numbers, which reveals nothing more. A finished one is empty.
    """

    def __init__(self, folder: Path, interface: Interface, replies: Sequence[Ciphertext]) -> None:
        self._folder, self._allowed = folder, interface.releases
        digest = hashlib.sha256(interface.fingerprint.encode())
        for reply in replies:
            digest.update(reply.data.numpy().tobytes())
        self._subject = digest.digest()
        self._entry: Path | None = None

    def unfinished(self) -> list[bytes] | None:
        """Return the outputs of a release of these replies that was counted but not written."""
        for entry in self._entries():
            if (data := entry.read_bytes()).startswith(self._subject):
                self._entry = entry
                outputs: list[bytes] = msgpack.unpackb(data[len(self._subject) :])
                return outputs
        return None

    def count(self, outputs: list[bytes] | None) -> None:
        """Durably count a release, before its outputs or its refusal are shown."""
        data = b"" if outputs is None else self._subject + msgpack.packb(outputs)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        made = max((int(entry.name) + 1 for entry in self._entries()), default=0)
        for number in range(made, self._allowed):
            try:
                write_atomically(self._folder / str(number), filling_with(data), secret=True)
            except FileExistsError:
                continue
            self._entry = self._folder / str(number)
            return
        raise StateError(
            f"the model allows {self._allowed} releases, and {printable(str(self._folder))} shows "
            "that this key has made them all. Make a new key"
        )

    def finish(self) -> None:
        assert self._entry is not None
        write_atomically(self._entry, filling_with(b""), secret=True, overwrite=True)

    def _entries(self) -> list[Path]:
        return [path for path in self._folder.glob("*") if path.name.isdecimal()]
