"""Writes and checks the safetensors container that every Ringloom file uses.

All tensors in the container are flat byte arrays. They lie in the order of their names:

- `data.0`, `data.1` and so on are the blobs, which hold bulk data such as residues.
- `record` is a msgpack map that says what the file holds, and refers to the blobs by name.
- `sha256` is the checksum of all the bytes before it, and so takes the file's last 32 bytes.

To write a file, add blobs to a `Writer` and call `finish` with the record. To read one, use
`reading`, which yields a `Reader`.
"""

import contextlib
import functools
import hashlib
import io
import json
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ringloom.errors import FormatError, ParameterError, StateError
from ringloom.serialization.records import MAX_RECORD_BYTES, Record, pack_record, unpack_record
from ringloom.serialization.sources import VERSION_KEY, Blob, Origin, Source, name_of, opened

VERSION = 1
_METADATA = {VERSION_KEY: str(VERSION)}
_DIGEST_BYTES = 32
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class DeferredBlob:
    """A blob of `size` bytes that has not been computed yet. Calling `make` computes it."""

    size: int
    make: Callable[[], Blob]


@dataclass(frozen=True)
class Contents:
    """A finished file that has not been written yet, as its tensors by name.

    The tensor `sha256` is a placeholder, since the checksum is computed during writing.
    """

    tensors: dict[str, Blob | DeferredBlob]

    @property
    def size(self) -> int:
        """The size of the file in bytes, which is known without computing any deferred blob."""
        return len(self._header) + sum(tensor.size for tensor in self.tensors.values())

    def to_bytes(self) -> bytes:
        return b"".join(self.parts())

    def parts(self) -> Iterator[bytes | memoryview]:
        """Yield the file's bytes in order: the header, each tensor, and last the checksum.

        These are the bytes that the safetensors library would write. The library is not used
        because it copies all data twice to return bytes, cannot append a checksum as it goes, and
        reports a failed write without an `errno`, which callers need to recognize a full disk.
        """
        digest = hashlib.sha256(self._header)
        yield self._header
        for name in sorted(self.tensors.keys() - {"sha256"}):
            data = _as_array(self.tensors[name]).data
            digest.update(data)
            yield data
        yield digest.digest()

    def write(self, path: Path) -> bytes:
        """Write the file to `path`, and return its checksum. This is neither atomic nor synced."""
        with path.open("wb") as file:
            for part in self.parts():
                file.write(part)
        return bytes(part)  # The last part is the checksum.

    @functools.cached_property
    def _header(self) -> bytes:
        """The safetensors header: a 64-bit length, and then JSON padded to whole 8-byte words."""
        entries: dict[str, Any] = {"__metadata__": _METADATA}
        end = 0
        for name in sorted(self.tensors):
            size = self.tensors[name].size
            entries[name] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
            end += size
        header = json.dumps(entries, separators=(",", ":")).encode()
        header += b" " * (-len(header) % 8)
        return len(header).to_bytes(8, "little") + header


class Writer:
    """Collects the blobs of one file, and then joins them with its record.

    A DeferredBlob is normally computed as soon as it is added. With `streaming`, it is computed
    only when `Contents.parts` reaches it, so that the blobs are never all in memory at once.
    """

    def __init__(self, *, streaming: bool = False) -> None:
        self._blobs: dict[str, Blob | DeferredBlob] = {}
        self._streaming = streaming

    def add(self, blob: Blob | DeferredBlob) -> str:
        """Add a blob to the file, and return the name by which the record must refer to it."""
        name = f"data.{len(self._blobs)}"
        self._blobs[name] = blob if self._streaming else _as_array(blob)
        return name

    def finish(self, record: dict[str, Any]) -> Contents:
        """Return the complete file, with `record` as the description of its contents."""
        last = {
            "record": np.frombuffer(pack_record(record), np.uint8),
            "sha256": np.zeros(_DIGEST_BYTES, np.uint8),
        }
        return Contents(self._blobs | last)


class Reader:
    """An open file whose header, checksum and format version have been checked.

    `record` describes the contents, `digest` is the checksum, and `size` is the file's size in
    bytes.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._unclaimed = source, dict(source.sizes)
        self.digest = _checksum_of(source.file)
        if self.digest != source.file.read(_DIGEST_BYTES):
            raise FormatError("the checksum does not match, so the file is damaged")
        self.size = source.file.tell()
        self.record = read_record(source)
        del self._unclaimed["record"]

    def take(self, name: str, size: int | None = None) -> Callable[[], Blob]:
        """Claim the blob called `name`, and return a function that reads it.

        If `size` is given, the blob must have that many bytes. A blob can be claimed only once, so
        that a small file cannot expand into a large allocation by referring to one blob many times.
        """
        if name not in self._source.sizes:
            raise FormatError(
                f"the tensor {reprlib.repr(name)}, which the record names, is missing"
            )
        if name not in self._unclaimed:
            raise FormatError(f"the tensor {reprlib.repr(name)} is used twice in the file")
        found = self._unclaimed.pop(name)
        if size not in (None, found):
            raise FormatError(f"the record needs {size} bytes in {name!r}, which has {found}")
        return functools.partial(self._source.read, name)


@contextlib.contextmanager
def reading(origin: Origin) -> Iterator[Reader]:
    """Open and check a file, and yield its Reader.

    An error about the file's contents, even one raised inside the `with` block, becomes a
    `FormatError` that starts with the file's name.
    """
    with blaming(name_of(origin)), opened(origin) as source:
        yield Reader(source)


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """Re-raise a FormatError, ParameterError or StateError as a FormatError prefixed by `name`."""
    try:
        yield
    except (FormatError, ParameterError, StateError) as error:
        raise FormatError(f"{name}: {error}") from None


def read_record(source: Source) -> Record:
    """Return the record of a file, whether or not its checksum is correct."""
    if source.version != str(VERSION):
        raise FormatError(
            f"the file has format version {reprlib.repr(source.version)}, and this Ringloom reads "
            f"only version {VERSION}. Upgrade Ringloom"
        )
    if "record" not in source.sizes:
        raise FormatError("the tensor 'record' is missing")
    if source.sizes["record"] > MAX_RECORD_BYTES:
        raise FormatError(
            f"the record is larger than the limit of 256 MiB: it has {source.sizes['record']} bytes"
        )
    return unpack_record(source.read("record").data)


def _as_array(blob: Blob | DeferredBlob) -> Blob:
    """Return a blob as a contiguous array, computing it first if it is deferred."""
    array = blob.make() if isinstance(blob, DeferredBlob) else blob
    return np.ascontiguousarray(array)


def _checksum_of(file: BinaryIO) -> bytes:
    """Return the SHA-256 of all but the file's last 32 bytes, which are the next to be read."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    digest = hashlib.sha256()
    for left in range(size - _DIGEST_BYTES, 0, -_CHUNK_BYTES):
        digest.update(file.read(min(left, _CHUNK_BYTES)))
    return digest.digest()
