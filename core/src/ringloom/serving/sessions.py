"""Clients' keys and stored inputs on disk, shared by any number of server processes.

A session is the artifacts whose names start with `sessions/DIGEST/`: `keys`, and `inputs/NUMBER`
for each stored input. The modification time of the keys' file is the session's last use, so a
request writes nothing to the catalogue.
"""

import contextlib
import fcntl
import hashlib
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

from ringloom.ir import Interface
from ringloom.serialization.paths import PathLike, as_path
from ringloom.serialization.store import ArtifactRef, FileStore
from ringloom.serving.limits import Limits
from ringloom.serving.protocol import ServingError

_SESSIONS = "sessions/"
_KEYS = "keys"


@dataclass(frozen=True)
class Upload:
    """A file that is being received. Its size counts as stored, and its process holds its lock."""

    path: Path
    file: BinaryIO

    def sync(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # a full disk fails the last flush too
            self.file.close()


def no_such_session() -> ServingError:
    return ServingError(
        "there is no such session: it has expired or was deleted. Upload the keys again",
        HTTPStatus.NOT_FOUND,
    )


class SessionStore:
    """The sessions of one interface, in a folder that servers of other interfaces may share.

    A session goes by its digest, which is the hash of the identifier that its client has.
    """

    def __init__(self, root: PathLike, interface: Interface, limits: Limits) -> None:
        folder = as_path(root)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.artifacts = FileStore(folder)
        self._interface, self._limits = interface, limits
        self._uploads = folder / "uploads"
        self._uploads.mkdir(exist_ok=True)
        self._input_parts = {name: f"inputs/{i}" for i, name in enumerate(interface.inputs)}
        self._key_files: dict[str, Path] = {}  # of the sessions that this process has seen

    def digest(self, identifier: str) -> str:
        """Hash an identifier together with the interface, so that it serves no other model."""
        return hashlib.sha256(f"{self._interface.fingerprint} {identifier}".encode()).hexdigest()

    def renew_known(self, digest: str) -> bool:
        """Count this as a session's last use, if this process knows it to be alive.

        This reads no catalogue and waits for no lock. A deleted session is known by its missing
        file, whichever process deleted it.
        """
        path = self._key_files.get(digest)
        if path is None or self._has_expired(path):
            return False
        try:
            os.utime(path)
        except FileNotFoundError:
            return False
        return True

    def renew(self, digest: str) -> None:
        """Look a session up in the catalogue, and count this as its last use."""
        for path in self.artifacts.files(_name(digest, _KEYS)).values():
            self._key_files[digest] = path
            if self.renew_known(digest):
                return
        self._key_files.pop(digest, None)
        raise no_such_session()

    def keys_name(self, digest: str) -> str:
        return _name(digest, _KEYS)

    def stored_inputs(self, digest: str) -> dict[str, ArtifactRef]:
        refs = {ref.name: ref for ref in self.artifacts.files(_name(digest, ""))}
        names = {name: _name(digest, part) for name, part in self._input_parts.items()}
        return {name: refs[artifact] for name, artifact in names.items() if artifact in refs}

    def start_upload(self, size: int, *, is_keys: bool) -> Upload:
        """Reserve room for a file, or refuse if that would pass a limit."""
        limits = self._limits
        with self._locked():
            sessions, uploads = self._without_expired(), self._without_abandoned()
            files = [*uploads, *(path for parts in sessions.values() for path in parts.values())]
            if len(uploads) >= limits.max_uploads:
                raise ServingError(
                    f"the server is receiving {len(uploads)} uploads, which is its limit. Try "
                    "again shortly",
                    HTTPStatus.SERVICE_UNAVAILABLE,
                )
            starting = sum(path.suffix == ".keys" for path in uploads)
            if is_keys and len(sessions) + starting >= limits.max_sessions:
                raise ServingError(
                    f"the server has reached its limit of {limits.max_sessions:,} sessions. Delete "
                    "one, or wait until one expires",
                    HTTPStatus.INSUFFICIENT_STORAGE,
                )
            if size + sum(map(_size, files)) > limits.max_stored_bytes:
                raise ServingError(
                    f"{size:,} more bytes would pass the server's limit of "
                    f"{limits.max_stored_bytes:,} stored bytes. Delete a session, or wait until "
                    "one expires",
                    HTTPStatus.INSUFFICIENT_STORAGE,
                )
            path = self._uploads / f"{secrets.token_hex(16)}.{'keys' if is_keys else 'input'}"
            file = path.open("xb")
            fcntl.flock(file, fcntl.LOCK_EX)
            file.truncate(size)
            return Upload(path, file)

    def create(self, upload: Upload, checksum: str) -> str:
        """Keep checked keys as a new session, and return its identifier, which is not stored."""
        identifier = secrets.token_hex(32)
        upload.sync()
        with self._locked():
            os.utime(upload.path)
            self.artifacts.move_in(self.keys_name(self.digest(identifier)), upload.path, checksum)
        return identifier

    def put_input(self, digest: str, name: str, upload: Upload, checksum: str) -> None:
        upload.sync()
        with self._locked():
            self.renew(digest)  # which may have been deleted during the upload
            self.artifacts.move_in(_name(digest, self._input_parts[name]), upload.path, checksum)

    def delete(self, digest: str) -> None:
        with self._locked():
            self._forget(self.artifacts.files(_name(digest, "")))
        self._key_files.pop(digest, None)

    def sweep(self) -> set[str]:
        """Remove expired sessions and what killed uploads left. Return the remaining digests."""
        with self._locked():
            self._without_abandoned()
            remaining = set(self._without_expired())
        for digest in self._key_files.copy().keys() - remaining:
            self._key_files.pop(digest, None)
        return remaining

    def _has_expired(self, keys: Path) -> bool:
        try:
            return time.time() - keys.stat().st_mtime > self._limits.session_seconds
        except FileNotFoundError:
            return True

    def _without_expired(self) -> dict[str, dict[ArtifactRef, Path]]:
        """Remove the expired sessions, and return the files of each of the others."""
        sessions: dict[str, dict[ArtifactRef, Path]] = {}
        live = set()
        for ref, path in self.artifacts.files(_SESSIONS).items():
            digest, _, part = ref.name.removeprefix(_SESSIONS).partition("/")
            sessions.setdefault(digest, {})[ref] = path
            if part == _KEYS and not self._has_expired(path):
                live.add(digest)
        self._forget(ref for digest in sessions.keys() - live for ref in sessions[digest])
        return {digest: sessions[digest] for digest in live}

    def _without_abandoned(self) -> list[Path]:
        """Remove the uploads whose lock nobody holds, and return the others."""
        active = []
        for path in self._uploads.iterdir():
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    active.append(path)
                else:
                    path.unlink()
        return active

    def _forget(self, refs: Iterable[ArtifactRef]) -> None:
        if names := [ref.name for ref in refs]:
            self.artifacts.forget(names)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Exclude other threads and processes. The system releases the lock of a killed one."""
        with (self.artifacts.root / "sessions.lock").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _name(digest: str, part: str) -> str:
    return f"{_SESSIONS}{digest}/{part}"


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # an upload that has just been discarded
        return 0
