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
from collections.abc import Iterable, Iterator, Mapping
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
class Session:
    """What the store holds for one client. `digest` is the hash of the session's identifier."""

    digest: str
    keys: ArtifactRef
    inputs: Mapping[str, ArtifactRef]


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
    """The sessions of one interface, in a folder that servers of other interfaces may share."""

    def __init__(self, root: PathLike, interface: Interface, limits: Limits) -> None:
        folder = as_path(root)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.artifacts = FileStore(folder)
        self._interface, self._limits = interface, limits
        self._uploads = folder / "uploads"
        self._uploads.mkdir(exist_ok=True)
        self._input_parts = {name: f"inputs/{i}" for i, name in enumerate(interface.inputs)}

    def digest(self, identifier: str) -> str:
        """Hash an identifier together with the interface, so that it serves no other model."""
        return hashlib.sha256(f"{self._interface.fingerprint} {identifier}".encode()).hexdigest()

    def find(self, identifier: str) -> Session:
        """Return the session of a client's identifier, and count this as its last use."""
        return self._renewed(self.digest(identifier))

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

    def create(self, upload: Upload, checksum: str) -> tuple[str, Session]:
        """Keep checked keys as a new session, and return its identifier, which is not stored."""
        identifier = secrets.token_hex(32)
        digest = self.digest(identifier)
        upload.sync()
        with self._locked():
            os.utime(upload.path)
            keys = self.artifacts.move_in(_name(digest, _KEYS), upload.path, checksum)
        return identifier, Session(digest, keys, {})

    def put_input(self, session: Session, name: str, upload: Upload, checksum: str) -> None:
        upload.sync()
        with self._locked():
            self._renewed(session.digest)  # which may have been deleted during the upload
            artifact = _name(session.digest, self._input_parts[name])
            self.artifacts.move_in(artifact, upload.path, checksum)

    def delete(self, session: Session) -> None:
        with self._locked():
            self._forget(self.artifacts.files(_name(session.digest, "")))

    def sweep(self) -> set[str]:
        """Remove expired sessions and what killed uploads left. Return the remaining digests."""
        with self._locked():
            self._without_abandoned()
            return set(self._without_expired())

    def _renewed(self, digest: str) -> Session:
        files = self.artifacts.files(_name(digest, ""))
        refs = {ref.name.removeprefix(_name(digest, "")): ref for ref in files}
        if _KEYS not in refs or self._has_expired(files[refs[_KEYS]]):
            raise no_such_session()
        try:
            os.utime(files[refs[_KEYS]])
        except FileNotFoundError:
            raise no_such_session() from None
        inputs = {name: refs[part] for name, part in self._input_parts.items() if part in refs}
        return Session(digest, refs[_KEYS], inputs)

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
