"""Keeps clients' sessions on disk, where any number of server processes can share them.

A session is one client's evaluation keys and stored inputs. The client names it by a secret random
identifier, and the server keeps only a hash of the identifier, called the digest.

The files are in an artifact store, whose SQLite catalogue maps names to files. A session's keys
have the name `sessions/DIGEST/keys`. A stored input has the name `sessions/DIGEST/inputs/NUMBER`,
where NUMBER is its position among the model's inputs. The modification time of the keys' file
records the session's last use, so running the model never writes to the catalogue.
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
    """A file in the store's `uploads` folder that a request's body is being written to.

    The file has its full size from the start, which reserves its share of the storage limit. The
    receiving process holds a lock on it, so an unlocked file was left by a process that died.
    """

    path: Path
    file: BinaryIO

    def sync(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def discard(self) -> None:
        """Close the file, and delete it unless it has been moved into the store."""
        self.path.unlink(missing_ok=True)
        # Closing flushes the file, which fails again if the disk is full.
        with contextlib.suppress(OSError):
            self.file.close()


def no_such_session() -> ServingError:
    """Return the error, with status 404, for a session that is unknown, expired or deleted."""
    return ServingError(
        "there is no such session: it has expired or was deleted. Upload the keys again",
        HTTPStatus.NOT_FOUND,
    )


class SessionStore:
    """The sessions for one model's Interface, in the folder `root`.

    Servers of other models may use the same folder. The limits on sessions, bytes and uploads then
    apply to all of them together.
    """

    def __init__(self, root: PathLike, interface: Interface, limits: Limits) -> None:
        folder = as_path(root)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.artifacts = FileStore(folder)
        self._interface, self._limits = interface, limits
        self._uploads = folder / "uploads"
        self._uploads.mkdir(exist_ok=True)
        self._input_suffixes = {name: f"inputs/{i}" for i, name in enumerate(interface.inputs)}
        # This caches the path of the keys' file for each digest that this process has looked up.
        self._key_files: dict[str, Path] = {}

    def digest(self, identifier: str) -> str:
        """Return the hash by which the server knows the session that a client calls `identifier`.

        The hash includes the Interface's fingerprint, so an identifier is useless with another
        model.
        """
        return hashlib.sha256(f"{self._interface.fingerprint} {identifier}".encode()).hexdigest()

    def renew_known(self, digest: str) -> bool:
        """Mark a session as just used, without the catalogue, and return whether that worked.

        This works only for an unexpired session that this process has already looked up, and it
        waits for no lock. It notices a session that any process has deleted, because the keys' file
        is then missing. If it returns False, call `renew`.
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
        """Find a session in the catalogue and mark it as just used, or raise `no_such_session`."""
        for path in self.artifacts.files(_artifact_name(digest, _KEYS)).values():
            self._key_files[digest] = path
            if self.renew_known(digest):
                return
        self._key_files.pop(digest, None)
        raise no_such_session()

    def keys_name(self, digest: str) -> str:
        """Return the name under which `artifacts` holds a session's keys."""
        return _artifact_name(digest, _KEYS)

    def stored_inputs(self, digest: str) -> dict[str, ArtifactRef]:
        """Return a reference to each of the session's stored inputs, by the input's name."""
        refs = {ref.name: ref for ref in self.artifacts.files(_artifact_name(digest, ""))}
        names = {
            name: _artifact_name(digest, suffix) for name, suffix in self._input_suffixes.items()
        }
        return {name: refs[artifact] for name, artifact in names.items() if artifact in refs}

    def start_upload(self, size: int, *, is_keys: bool) -> Upload:
        """Create the file for an upload of `size` bytes, unless that would exceed a limit.

        `is_keys` says that the upload starts a session, and so counts toward the limit on sessions.
        """
        limits = self._limits
        with self._locked():
            sessions, uploads = self._remove_expired(), self._remove_abandoned_uploads()
            files = [*uploads, *(path for paths in sessions.values() for path in paths.values())]
            if len(uploads) >= limits.max_uploads:
                raise ServingError(
                    f"the server is receiving {len(uploads)} uploads, which is its limit. Try "
                    "again shortly",
                    HTTPStatus.SERVICE_UNAVAILABLE,
                )
            key_uploads = sum(path.suffix == ".keys" for path in uploads)
            if is_keys and len(sessions) + key_uploads >= limits.max_sessions:
                raise ServingError(
                    f"the server has reached its limit of {limits.max_sessions:,} sessions. Delete "
                    "a session, or wait until one expires",
                    HTTPStatus.INSUFFICIENT_STORAGE,
                )
            if size + sum(map(_file_size, files)) > limits.max_stored_bytes:
                raise ServingError(
                    f"{size:,} more bytes would exceed the server's limit of "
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
        """Move validated keys into the store as a new session, and return its identifier.

        `checksum` is the uploaded file's checksum. The identifier itself is not stored.
        """
        identifier = secrets.token_hex(32)
        upload.sync()
        with self._locked():
            os.utime(upload.path)
            self.artifacts.move_in(self.keys_name(self.digest(identifier)), upload.path, checksum)
        return identifier

    def put_input(self, digest: str, name: str, upload: Upload, checksum: str) -> None:
        """Move a validated upload into the store, as the session's input called `name`."""
        upload.sync()
        with self._locked():
            # This fails if the session was deleted during the upload.
            self.renew(digest)
            self.artifacts.move_in(
                _artifact_name(digest, self._input_suffixes[name]), upload.path, checksum
            )

    def delete(self, digest: str) -> None:
        with self._locked():
            self._forget(self.artifacts.files(_artifact_name(digest, "")))
        self._key_files.pop(digest, None)

    def sweep(self) -> set[str]:
        """Remove expired sessions and abandoned uploads, and return the live sessions' digests."""
        with self._locked():
            self._remove_abandoned_uploads()
            remaining = set(self._remove_expired())
        for digest in self._key_files.copy().keys() - remaining:
            self._key_files.pop(digest, None)
        return remaining

    def _has_expired(self, keys: Path) -> bool:
        """Return whether the keys' file `keys` is missing, or its session has expired."""
        try:
            return time.time() - keys.stat().st_mtime > self._limits.session_seconds
        except FileNotFoundError:
            return True

    def _remove_expired(self) -> dict[str, dict[ArtifactRef, Path]]:
        """Remove the expired sessions, and return the files of each remaining session by digest.

        The caller must hold `_locked`.
        """
        sessions: dict[str, dict[ArtifactRef, Path]] = {}
        live = set()
        for ref, path in self.artifacts.files(_SESSIONS).items():
            digest, _, suffix = ref.name.removeprefix(_SESSIONS).partition("/")
            sessions.setdefault(digest, {})[ref] = path
            if suffix == _KEYS and not self._has_expired(path):
                live.add(digest)
        self._forget(ref for digest in sessions.keys() - live for ref in sessions[digest])
        return {digest: sessions[digest] for digest in live}

    def _remove_abandoned_uploads(self) -> list[Path]:
        """Remove the uploads that no process has locked, and return those still in progress.

        The caller must hold `_locked`, or a new upload could be removed before it is locked.
        """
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
        """Hold the lock that lets one thread of one process change the sessions at a time.

        It is a file lock, which the operating system releases if its process is killed.
        """
        with (self.artifacts.root / "sessions.lock").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _artifact_name(digest: str, suffix: str) -> str:
    return f"{_SESSIONS}{digest}/{suffix}"


def _file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        # The file was an upload that has just been discarded.
        return 0
