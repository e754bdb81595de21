"""A folder that stores keys, ciphertexts and other values under names.

Each stored value, called an artifact, is a file with a random name in the subfolder `artifacts`. A
SQLite database, the catalogue, maps each name to its current file and that file's checksum. A
writer finishes the new file before it commits the catalogue's row, so a killed writer leaves the
old value or the new one.
"""

import builtins
import contextlib
import re
import secrets
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ringloom.config.arguments import as_device
from ringloom.errors import FormatError, MaterialError, ParameterError
from ringloom.ir.interface_checks import MAX_CLIENT_BYTES
from ringloom.serialization.atomic import sync_folder, termination_deferred, write_atomically
from ringloom.serialization.container import Reader, blaming
from ringloom.serialization.paths import PathLike, as_path
from ringloom.serialization.sources import opened
from ringloom.serialization.values import Device, as_byte_limit, contents_of, read_value
from ringloom.values.keys import SecretKey

_VERSION = 1  # The version of the catalogue's schema.
_MAX_NAME_LENGTH = 4096
_LOCK_SECONDS = 600  # How long a transaction waits for the catalogue's lock.
# This matches an artifact's file, and the temporary folder in which `atomic` writes one.
_STORE_FILE_NAME = re.compile(r"[0-9a-f]{32}\.safetensors|\.ringloom-[0-9a-f]{16}\.tmp")
# A deleted name keeps its row, with no file, so that its generations are never used again.
_SCHEMA = """CREATE TABLE artifacts (
    name BLOB PRIMARY KEY, generation INTEGER NOT NULL, checksum TEXT, file TEXT
)"""


@dataclass(frozen=True)
class ArtifactRef:
    """A reference to one version of a value in an `ArtifactStore`.

    - `name` is the name under which the value was stored.
    - `generation` counts the values that have been stored under that name, starting at 1.
    - `checksum` is the SHA-256 that the value's file ends with, in hexadecimal.

    Passing the reference to `ArtifactStore.get` loads that very version, or fails if it has been
    replaced or deleted.
    """

    name: str
    generation: int
    checksum: str


class ArtifactStore:
    """A folder that stores values under names. Threads and processes may share it.

    It holds anything that `save_value` can save. A name is any string of up to 4,096 characters.
    Each `put` under a name makes a new generation, counted from 1, which replaces the previous one.

    `root` is the folder, which is created if it is missing. `security_bits` and `max_client_bytes`
    limit what `get` accepts, as in `load_value`.
    """

    def __init__(
        self,
        root: PathLike,
        *,
        security_bits: int | None = 128,
        max_client_bytes: int | None = MAX_CLIENT_BYTES,
    ) -> None:
        self.root = as_path(root)
        self._security_bits = security_bits
        self._max_client_bytes = as_byte_limit(max_client_bytes)
        self._files = self.root / "artifacts"
        self._swept = False
        self._files.mkdir(parents=True, exist_ok=True)
        with self._transaction() as catalogue:
            if _catalogue_version(catalogue) == _VERSION:
                return
        with self._transaction(writing=True) as catalogue:
            if _catalogue_version(catalogue) == 0:
                if any(_STORE_FILE_NAME.fullmatch(path.name) for path in self._files.iterdir()):
                    raise FormatError(f"{self.root} holds artifacts, but its catalogue is lost")
                catalogue.execute(_SCHEMA)
                catalogue.execute(f"PRAGMA user_version = {_VERSION}")
        sync_folder(self.root.parent)

    def put(
        self, name: str, value: Any, *, overwrite: bool = False, allow_secret: bool = False
    ) -> ArtifactRef:
        """Store `value` under `name`, atomically, and return a reference to the new generation.

        A name that already has a value raises `MaterialError`, unless `overwrite` is set. A secret
        key is stored only with `allow_secret=True`, in a file that only its owner can read.
        """
        key, contents = _encode_name(name), contents_of(value, allow_secret)
        file, secret = f"{secrets.token_hex(16)}.safetensors", isinstance(value, SecretKey)
        with contextlib.ExitStack() as until_done:
            with self._transaction(writing=True) as catalogue:
                generation, _, old_file = _look_up(catalogue, key)
                if old_file and not overwrite:
                    raise MaterialError(f"the store already has {name!r}. Pass overwrite=True")
                # Signals are delayed only from here on, so Ctrl-C can interrupt a wait for the
                # lock.
                until_done.enter_context(termination_deferred())
                self._remove_leftovers(catalogue)
                digest = write_atomically(self._files / file, contents.write, secret=secret)
                ref = ArtifactRef(name, generation + 1, digest.hex())
                row = key, ref.generation, ref.checksum, file
                catalogue.execute("REPLACE INTO artifacts VALUES (?, ?, ?, ?)", row)
            if old_file:
                (self._files / old_file).unlink(missing_ok=True)
        return ref

    def get(self, name_or_ref: str | ArtifactRef, *, device: Device = "cpu") -> Any:
        """Load the current value of a name onto `device`, and return it.

        `name_or_ref` is a name or an `ArtifactRef`. An unknown name raises `MaterialError`, and so
        does a reference whose generation has been replaced or deleted. A damaged file raises
        `FormatError`.
        """
        name = name_or_ref.name if isinstance(name_or_ref, ArtifactRef) else name_or_ref
        target_device = as_device(device)
        label = f"artifact {name!r}"
        with contextlib.ExitStack() as open_files:
            # The transaction's read lock keeps writers from removing the file until it is open.
            with self._transaction() as catalogue:
                checksum, file = self._current(catalogue, name, name_or_ref)
                with blaming(label):
                    source = open_files.enter_context(opened(self._files / file))
            with blaming(label):
                reader = Reader(source)
                if reader.digest.hex() != checksum:
                    raise FormatError("its file does not have the checksum in the catalogue")
                return read_value(
                    reader, target_device, self._security_bits, self._max_client_bytes
                )

    def list(self) -> builtins.list[ArtifactRef]:
        """Return a reference to the current generation of every stored value, sorted by name."""
        query = "SELECT name, generation, checksum FROM artifacts WHERE file NOTNULL ORDER BY name"
        with self._transaction() as catalogue:
            rows = catalogue.execute(query).fetchall()
        return [ArtifactRef(key.decode(errors="surrogatepass"), *rest) for key, *rest in rows]

    def delete(self, name: str) -> None:
        """Remove the value stored under `name`, or raise `MaterialError` if there is none.

        If the name is used again, its generations continue from the last one, so an old reference
        never matches a new value.
        """
        with self._transaction(writing=True) as catalogue:
            if not (file := _look_up(catalogue, _encode_name(name))[2]):
                raise MaterialError(f"the store has no {name!r}")
            update = "UPDATE artifacts SET checksum = NULL, file = NULL WHERE name = ?"
            catalogue.execute(update, [_encode_name(name)])
        (self._files / file).unlink(missing_ok=True)

    def __repr__(self) -> str:
        return f"ArtifactStore({str(self.root)!r})"

    def _current(
        self, catalogue: sqlite3.Connection, name: str, wanted: str | ArtifactRef
    ) -> tuple[str, str]:
        """Return the checksum and the file name of the value under `name`.

        `wanted` is the argument of `get`. If it is a reference, it must match the current
        generation.
        """
        generation, checksum, file = _look_up(catalogue, _encode_name(name))
        if isinstance(wanted, ArtifactRef) and wanted != ArtifactRef(name, generation, checksum):
            now = f"generation {generation}, checksum {checksum[:8]}" if file else "no such name"
            raise MaterialError(
                f"the reference to generation {wanted.generation} of {name!r} is stale: the store "
                f"has {now}"
            )
        if not file:
            raise MaterialError(f"the store has no {name!r}")
        if not (self._files / file).exists():
            raise FormatError(f"the file of {name!r} is missing from {self._files}")
        return checksum, file

    def _remove_leftovers(self, catalogue: sqlite3.Connection) -> None:
        """Remove the files that killed writers left behind. Each object does this only once.

        The caller must hold the catalogue's write lock. Files are written only under that lock, so
        a file that the catalogue does not list cannot belong to a running writer.
        """
        if not self._swept:
            listed = {file for (file,) in catalogue.execute("SELECT file FROM artifacts")}
            for path in self._files.iterdir():
                if _STORE_FILE_NAME.fullmatch(path.name) and path.name not in listed:
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink(missing_ok=True)
            self._swept = True

    @contextlib.contextmanager
    def _transaction(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield a connection to the catalogue, in a transaction that commits when the block ends.

        With `writing`, the transaction takes the write lock at once, which excludes other writers.
        """
        path = self.root / "catalogue.sqlite"
        try:
            with contextlib.closing(sqlite3.connect(path, _LOCK_SECONDS)) as catalogue, catalogue:
                catalogue.execute("PRAGMA synchronous = EXTRA")
                catalogue.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                if (version := _catalogue_version(catalogue)) not in (0, _VERSION):
                    raise FormatError(
                        f"{path} has version {version}, not {_VERSION}. Upgrade Ringloom"
                    )
                yield catalogue
        except sqlite3.OperationalError as error:
            raise OSError(f"{path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise FormatError(f"{path} is damaged: {error}") from error


class FileStore(ArtifactStore):
    """An ArtifactStore that also gives direct access to its files.

    The HTTP server uses it to keep uploaded files as they are, without serializing them again.
    """

    def move_in(self, name: str, path: Path, checksum: str) -> ArtifactRef:
        """Move the file at `path` into the store, as the next generation of `name`.

        The caller must have validated the file's contents and flushed them to disk. The file must
        be on the store's file system, and `checksum` is its checksum in hexadecimal.
        """
        key, file = _encode_name(name), f"{secrets.token_hex(16)}.safetensors"
        with self._transaction(writing=True) as catalogue:
            generation, _, old_file = _look_up(catalogue, key)
            self._remove_leftovers(catalogue)
            path.rename(self._files / file)
            sync_folder(self._files)
            row = key, generation + 1, checksum, file
            catalogue.execute("REPLACE INTO artifacts VALUES (?, ?, ?, ?)", row)
        if old_file:
            (self._files / old_file).unlink(missing_ok=True)
        return ArtifactRef(name, generation + 1, checksum)

    def files(self, prefix: str) -> dict[ArtifactRef, Path]:
        """Return the file of each value whose name starts with `prefix`, keyed by its reference."""
        query = "SELECT * FROM artifacts WHERE name >= ? AND name < ? AND file NOTNULL"
        with self._transaction() as catalogue:
            # UTF-8 never contains the byte 0xff, so this range has all names with the prefix.
            rows = catalogue.execute(
                query, [_encode_name(prefix), _encode_name(prefix) + b"\xff"]
            ).fetchall()
        return {
            ArtifactRef(key.decode(errors="surrogatepass"), *rest): self._files
            / _checked_file_name(file)
            for key, *rest, file in rows
        }

    def forget(self, names: Iterable[str]) -> None:
        """Remove the values of names that will never be used again.

        Unlike `delete`, this also removes their rows from the catalogue. If such a name were used
        again, its generations would restart at 1.
        """
        keys = [_encode_name(name) for name in names]
        with self._transaction(writing=True) as catalogue:
            files = [_look_up(catalogue, key)[2] for key in keys]
            catalogue.executemany("DELETE FROM artifacts WHERE name = ?", [[key] for key in keys])
        for file in filter(None, files):
            (self._files / file).unlink(missing_ok=True)


def _encode_name(name: Any) -> bytes:
    """Validate a name, and return it as the bytes that the catalogue uses as its primary key."""
    if not isinstance(name, str) or len(name) > _MAX_NAME_LENGTH:
        raise ParameterError(
            f"a name is a string of at most {_MAX_NAME_LENGTH} characters, found {name!r:.60}"
        )
    return name.encode(errors="surrogatepass")


def _catalogue_version(catalogue: sqlite3.Connection) -> int:
    return int(catalogue.execute("PRAGMA user_version").fetchone()[0])


def _look_up(catalogue: sqlite3.Connection, key: bytes) -> tuple[int, str, str]:
    """Return the generation, the checksum and the file name in the catalogue for an encoded name.

    The two strings are empty if the name has no value. The generation is 0 if it has no row either.
    """
    query = "SELECT generation, checksum, file FROM artifacts WHERE name = ?"
    generation, checksum, file = catalogue.execute(query, [key]).fetchone() or (0, None, None)
    if not isinstance(generation, int):
        raise FormatError(
            f"the store's catalogue is damaged: the generation {generation!r:.60} is not an integer"
        )
    return generation, checksum or "", "" if file is None else _checked_file_name(file)


def _checked_file_name(file: Any) -> str:
    """Validate a file name from the catalogue, so that it cannot point outside the store."""
    if not _STORE_FILE_NAME.fullmatch(str(file)):
        raise FormatError(
            f"the store's catalogue is damaged: {file!r:.60} is not the name of an artifact's file"
        )
    return str(file)
