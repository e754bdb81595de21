"""Counts on disk how many releases `ringloom decrypt --release` has made with a secret key.

A release is a decryption with flooding noise, whose result may be shown to others. The noise is
sized for a limited number of releases, so their count must outlast the process.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgpack

from ringloom.errors import StateError, printable
from ringloom.ir import Interface
from ringloom.serialization.atomic import filling_with, write_atomically
from ringloom.values.slots import Ciphertext


class ReleaseLedger:
    """Counts one key's releases in `folder`. An instance serves one release, that of `replies`.

    `replies` are the encrypted results of a run. Release number n is recorded as a file called n.
    Creating that file is atomic, so two processes cannot take the same number.

    At first the file holds a hash of the replies, followed by the noisy results. If the command
    fails and is run again, it writes those same results, which reveals nothing new and needs no
    further release. Once the command has written its outputs, the file is emptied.
    """

    def __init__(self, folder: Path, interface: Interface, replies: Sequence[Ciphertext]) -> None:
        self._folder, self._allowed = folder, interface.releases
        digest = hashlib.sha256(interface.fingerprint.encode())
        for reply in replies:
            digest.update(reply.data.numpy().tobytes())
        self._replies_hash = digest.digest()
        self._current_file: Path | None = None

    def unfinished_outputs(self) -> list[bytes] | None:
        """Return the results of an unfinished release of the same replies, or else None."""
        for file in self._release_files():
            if (data := file.read_bytes()).startswith(self._replies_hash):
                self._current_file = file
                outputs: list[bytes] = msgpack.unpackb(data[len(self._replies_hash) :])
                return outputs
        return None

    def record(self, outputs: list[bytes] | None) -> None:
        """Count one release on disk, or raise `StateError` if the model allows no more.

        Call this before any result is shown. `outputs` are the results as .npy bytes, or None if
        the release ended in an error, which must be counted too.
        """
        data = b"" if outputs is None else self._replies_hash + msgpack.packb(outputs)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        made = max((int(file.name) + 1 for file in self._release_files()), default=0)
        for number in range(made, self._allowed):
            try:
                write_atomically(self._folder / str(number), filling_with(data), secret=True)
            except FileExistsError:
                continue
            self._current_file = self._folder / str(number)
            return
        raise StateError(
            f"the model allows {self._allowed} releases, and {printable(str(self._folder))} shows "
            "that this key has made them all. Make a new key"
        )

    def finish(self) -> None:
        """Mark the release as complete, by erasing its results from the ledger."""
        assert self._current_file is not None
        write_atomically(self._current_file, filling_with(b""), secret=True, overwrite=True)

    def _release_files(self) -> list[Path]:
        return [path for path in self._folder.glob("*") if path.name.isdecimal()]
