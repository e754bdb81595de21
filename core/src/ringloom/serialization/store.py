"""Values under logical names, with generations and checksums."""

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

_VERSION = 1
_MAX_NAME_LENGTH = 4096
_LOCK_SECONDS = 600
_OUR_FILE = re.compile(r"[0-9a-f]{32}\.safetensors|\.ringloom-[0-9a-f]{16}\.tmp")
_DAMAGED_ENTRY = "the store's catalogue is damaged: an entry names no file of the store"
# A deleted name keeps its row, with no file, so that its generations are never used again.
_SCHEMA = """CREATE TABLE artifacts (
    name BLOB PRIMARY KEY, generation INTEGER NOT NULL, checksum TEXT, file TEXT
)"""


@dataclass(frozen=True)
class ArtifactRef:
    """One generation of a name. `checksum` is its file's SHA-256."""

    name: str
    generation: int
    checksum: str


class ArtifactStore:
    """A folder of values with a SQLite catalogue. Threads and processes may share it.

    Each `put` of a name is a new generation, counted from 1, which replaces the last. What `get`
    loads must meet `security_bits` and `max_client_bytes`, as in `load_value`.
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
            if _version(catalogue) == _VERSION:
                return
        with self._transaction(writing=True) as catalogue:
            if _version(catalogue) == 0:
                if any(_OUR_FILE.fullmatch(path.name) for path in self._files.iterdir()):
                    raise FormatError(f"{self.root} holds artifacts, but its catalogue is lost")
                catalogue.execute(_SCHEMA)
                catalogue.execute(f"PRAGMA user_version = {_VERSION}")
        sync_folder(self.root.parent)

    def put(
        self, name: str, value: Any, *, overwrite: bool = False, allow_secret: bool = False
    ) -> ArtifactRef:
        key, contents = _key(name), contents_of(value, allow_secret)
        file, secret = f"{secrets.token_hex(16)}.safetensors", isinstance(value, SecretKey)
        with contextlib.ExitStack() as until_done:
            with self._transaction(writing=True) as catalogue:
                generation, _, old = _row(catalogue, key)
                if old and not overwrite:
                    raise MaterialError(f"the store already has {name!r}. Pass overwrite=True")
                until_done.enter_context(termination_deferred())  # not while waiting for the lock
                self._sweep(catalogue)
                digest = write_atomically(self._files / file, contents.write, secret=secret)
                ref = ArtifactRef(name, generation + 1, digest.hex())
                row = key, ref.generation, ref.checksum, file
                catalogue.execute("REPLACE INTO artifacts VALUES (?, ?, ?, ?)", row)
            if old:
                (self._files / old).unlink(missing_ok=True)
        return ref

    def get(self, name_or_ref: str | ArtifactRef, *, device: Device = "cpu") -> Any:
        """Load a name's current value. A reference that is no longer current is an error."""
        name = name_or_ref.name if isinstance(name_or_ref, ArtifactRef) else name_or_ref
        place = as_device(device)
        label = f"artifact {name!r}"
        with contextlib.ExitStack() as open_files:
            # The catalogue's lock keeps writers from removing the file until it is open.
            with self._transaction() as catalogue:
                checksum, file = self._current(catalogue, name, name_or_ref)
                with blaming(label):
                    source = open_files.enter_context(opened(self._files / file))
            with blaming(label):
                reader = Reader(source)
                if reader.digest.hex() != checksum:
                    raise FormatError("its file does not have the checksum in the catalogue")
                return read_value(reader, place, self._security_bits, self._max_client_bytes)

    def list(self) -> builtins.list[ArtifactRef]:
        """Return the current reference of every name, in order of name."""
        query = "SELECT name, generation, checksum FROM artifacts WHERE file NOTNULL ORDER BY name"
        with self._transaction() as catalogue:
            rows = catalogue.execute(query).fetchall()
        return [ArtifactRef(key.decode(errors="surrogatepass"), *rest) for key, *rest in rows]

    def delete(self, name: str) -> None:
        with self._transaction(writing=True) as catalogue:
            if not (file := _row(catalogue, _key(name))[2]):
                raise MaterialError(f"the store has no {name!r}")
            update = "UPDATE artifacts SET checksum = NULL, file = NULL WHERE name = ?"
            catalogue.execute(update, [_key(name)])
        (self._files / file).unlink(missing_ok=True)

    def __repr__(self) -> str:
        return f"ArtifactStore({str(self.root)!r})"

    def _current(
        self, catalogue: sqlite3.Connection, name: str, wanted: str | ArtifactRef
    ) -> tuple[str, str]:
        """Return the checksum and the file of a name, if `wanted` is that name or is current."""
        generation, checksum, file = _row(catalogue, _key(name))
        if isinstance(wanted, ArtifactRef) and wanted != ArtifactRef(name, generation, checksum):
            now = f"generation {generation}, {checksum[:8]}" if file else "no such name"
            raise MaterialError(
                f"the reference to generation {wanted.generation} of {name!r} is stale: the store "
                f"has {now}"
            )
        if not file:
            raise MaterialError(f"the store has no {name!r}")
        if not (self._files / file).exists():
            raise FormatError(f"the file of {name!r} is missing from {self._files}")
        return checksum, file

    def _sweep(self, catalogue: sqlite3.Connection) -> None:
        """Remove, once, what killed writers left. Files are written only under this lock."""
        if not self._swept:
            listed = {file for (file,) in catalogue.execute("SELECT file FROM artifacts")}
            for path in self._files.iterdir():
                if _OUR_FILE.fullmatch(path.name) and path.name not in listed:
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink(missing_ok=True)
            self._swept = True

    @contextlib.contextmanager
    def _transaction(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        path = self.root / "catalogue.sqlite"
        try:
            with contextlib.closing(sqlite3.connect(path, _LOCK_SECONDS)) as catalogue, catalogue:
                catalogue.execute("PRAGMA synchronous = EXTRA")
                catalogue.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                if (version := _version(catalogue)) not in (0, _VERSION):
                    raise FormatError(
                        f"{path} has version {version}, not {_VERSION}. Upgrade Ringloom"
                    )
                yield catalogue
        except sqlite3.OperationalError as error:
            raise OSError(f"{path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise FormatError(f"{path} is damaged: {error}") from error


class FileStore(ArtifactStore):
    """An ArtifactStore that also deals in its files, for a server that receives them ready-made."""

    def move_in(self, name: str, path: Path, checksum: str) -> ArtifactRef:
        """Make a file the next generation of `name`, by renaming it.

        The caller has checked and synced the file, which is on the store's file system.
        """
        key, file = _key(name), f"{secrets.token_hex(16)}.safetensors"
        with self._transaction(writing=True) as catalogue:
            generation, _, old = _row(catalogue, key)
            self._sweep(catalogue)
            path.rename(self._files / file)
            sync_folder(self._files)
            row = key, generation + 1, checksum, file
            catalogue.execute("REPLACE INTO artifacts VALUES (?, ?, ?, ?)", row)
        if old:
            (self._files / old).unlink(missing_ok=True)
        return ArtifactRef(name, generation + 1, checksum)

    def files(self, prefix: str) -> dict[ArtifactRef, Path]:
        """Return the current reference and the file of each name that starts with `prefix`."""
        query = "SELECT * FROM artifacts WHERE name >= ? AND name < ? AND file NOTNULL"
        with self._transaction() as catalogue:
            # No byte of UTF-8 is 0xff.
            rows = catalogue.execute(query, [_key(prefix), _key(prefix) + b"\xff"]).fetchall()
        return {
            ArtifactRef(key.decode(errors="surrogatepass"), *rest): self._files / _checked(file)
            for key, *rest, file in rows
        }

    def forget(self, names: Iterable[str]) -> None:
        """Remove names that will never be used again. Unlike `delete`, this leaves no row."""
        keys = [_key(name) for name in names]
        with self._transaction(writing=True) as catalogue:
            files = [_row(catalogue, key)[2] for key in keys]
            catalogue.executemany("DELETE FROM artifacts WHERE name = ?", [[key] for key in keys])
        for file in filter(None, files):
            (self._files / file).unlink(missing_ok=True)


def _key(name: Any) -> bytes:
    if not isinstance(name, str) or len(name) > _MAX_NAME_LENGTH:
        raise ParameterError(
            f"a name is a string of at most {_MAX_NAME_LENGTH} characters, found {name!r:.60}"
        )
    return name.encode(errors="surrogatepass")


def _version(catalogue: sqlite3.Connection) -> int:
    return int(catalogue.execute("PRAGMA user_version").fetchone()[0])


def _row(catalogue: sqlite3.Connection, key: bytes) -> tuple[int, str, str]:
    query = "SELECT generation, checksum, file FROM artifacts WHERE name = ?"
    generation, checksum, file = catalogue.execute(query, [key]).fetchone() or (0, None, None)
    if not isinstance(generation, int):
        raise FormatError(_DAMAGED_ENTRY)
    return generation, checksum or "", "" if file is None else _checked(file)


def _checked(file: Any) -> str:
    if not _OUR_FILE.fullmatch(str(file)):
        raise FormatError(_DAMAGED_ENTRY)
    return str(file)
