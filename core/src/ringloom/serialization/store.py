"""Values under logical names, with generations and checksums."""

import builtins
import contextlib
import re
import secrets
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ringloom.config.arguments import as_device
from ringloom.errors import FormatError, MaterialError, ParameterError
from ringloom.serialization.atomic import PathLike, as_path, sync_folder, write_atomically
from ringloom.serialization.container import reading
from ringloom.serialization.values import Device, read_value, seal_value
from ringloom.values.keys import SecretKey

_VERSION = 1
_MAX_NAME_LENGTH = 4096
_LOCK_SECONDS = 600
_OUR_FILE = re.compile(r"[0-9a-f]{32}\.safetensors|\.ringloom-[0-9a-f]{16}\.tmp")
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
    loads must meet `security_bits`.
    """

    def __init__(self, root: PathLike, *, security_bits: int | None = 128) -> None:
        self.root = as_path(root)
        self._security_bits = security_bits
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
        key, sealed = _key(name), seal_value(value, allow_secret)
        file, secret = f"{secrets.token_hex(16)}.safetensors", isinstance(value, SecretKey)
        with self._transaction(writing=True) as catalogue:
            generation, _, old = _row(catalogue, key)
            if old and not overwrite:
                raise MaterialError(f"the store already has {name!r}. Pass overwrite=True")
            self._sweep(catalogue)
            write_atomically(self._files / file, sealed.parts, secret=secret, overwrite=False)
            ref = ArtifactRef(name, generation + 1, sealed.digest.hex())
            row = key, ref.generation, ref.checksum, file
            catalogue.execute("REPLACE INTO artifacts VALUES (?, ?, ?, ?)", row)
        if old:
            (self._files / old).unlink(missing_ok=True)
        return ref

    def get(self, name_or_ref: str | ArtifactRef, *, device: Device = "cpu") -> Any:
        """Load a name's current value. A reference that is no longer current is an error."""
        name = name_or_ref.name if isinstance(name_or_ref, ArtifactRef) else name_or_ref
        place = as_device(device)
        with self._transaction() as catalogue:  # whose lock keeps writers from removing the file
            generation, checksum, file = _row(catalogue, _key(name))
            if isinstance(name_or_ref, ArtifactRef) and name_or_ref != ArtifactRef(
                name, generation, checksum
            ):
                now = f"generation {generation}, {checksum[:8]}" if file else "no such name"
                raise MaterialError(
                    f"the reference to generation {name_or_ref.generation} of {name!r} is stale: "
                    f"the store has {now}"
                )
            if not file:
                raise MaterialError(f"the store has no {name!r}")
            try:
                opened = (self._files / file).open("rb")
            except FileNotFoundError:
                raise FormatError(f"the file of {name!r} is missing from {self._files}") from None
        with reading(opened, f"artifact {name!r}") as reader:
            if reader.digest.hex() != checksum:
                raise FormatError("its file does not have the checksum in the catalogue")
            return read_value(reader, place, self._security_bits)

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

    def _sweep(self, catalogue: sqlite3.Connection) -> None:
        """Remove, once, what killed writers left. Files are written only under this lock."""
        if not self._swept:
            listed = {file for (file,) in catalogue.execute("SELECT file FROM artifacts")}
            for path in self._files.iterdir():
                if _OUR_FILE.fullmatch(path.name) and path.name not in listed:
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
    if not isinstance(generation, int) or (file is not None and not _OUR_FILE.fullmatch(str(file))):
        raise FormatError("the store's catalogue is damaged: an entry names no file of the store")
    return generation, checksum or "", file or ""
