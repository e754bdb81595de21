"""The one container: safetensors that holds byte blobs, a msgpack record and, last, a SHA-256.

The library orders tensors of one dtype by name, which puts `sha256` at the end of the file.
"""

import contextlib
import errno
import functools
import hashlib
import io
import json
import os
import re
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

from ringloom.errors import FormatError, ParameterError, StateError
from ringloom.serialization.records import MAX_RECORD_BYTES, Record, pack_record, unpack_record
from ringloom.serialization.sources import VERSION_KEY, Blob, Origin, Source, name_of, opened

VERSION = 1
_METADATA = {VERSION_KEY: str(VERSION)}
_DIGEST_BYTES = 32
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class DeferredBlob:
    """A blob of a known size, which `make` computes only when it is written."""

    size: int
    make: Callable[[], Blob]


@dataclass(frozen=True)
class Contents:
    """The tensors of a file that is ready to be written. `sha256` is still a placeholder."""

    tensors: dict[str, Blob | DeferredBlob]

    @property
    def size(self) -> int:
        return len(self._header) + sum(tensor.size for tensor in self.tensors.values())

    def to_bytes(self) -> bytes:
        return b"".join(self.parts())

    def parts(self) -> Iterator[bytes | memoryview]:
        """Yield the very bytes that `write` puts in a file, one tensor at a time.

        `safetensors.numpy.save` copies everything twice, and setting the checksum in its result
        would copy it a third time. So this one path lays the library's format out by hand.
        """
        digest = hashlib.sha256(self._header)
        yield self._header
        for name in sorted(self.tensors.keys() - {"sha256"}):
            data = _made(self.tensors[name]).data
            digest.update(data)
            yield data
        yield digest.digest()

    def write(self, path: Path) -> bytes:
        """Write the file, and return its checksum. The library needs room for a file beside it."""
        blobs = {name: _made(tensor) for name, tensor in self.tensors.items()}
        try:
            safetensors.numpy.save_file(blobs, path, _METADATA)
        except safetensors.SafetensorError as error:
            raise _as_os_error(error) from None
        with path.open("r+b") as file:
            digest = _digest(file)
            file.write(digest)
        return digest

    @functools.cached_property
    def _header(self) -> bytes:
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
    """Collects the blobs of one file.

    With `streaming`, a DeferredBlob stays deferred, so that `Contents.parts` holds one at a time.
    """

    def __init__(self, *, streaming: bool = False) -> None:
        self._blobs: dict[str, Blob | DeferredBlob] = {}
        self._streaming = streaming

    def add(self, blob: Blob | DeferredBlob) -> str:
        """Return the name under which the record can refer to `blob`."""
        name = f"data.{len(self._blobs)}"
        self._blobs[name] = blob if self._streaming else _made(blob)
        return name

    def finish(self, record: dict[str, Any]) -> Contents:
        last = {
            "record": np.frombuffer(pack_record(record), np.uint8),
            "sha256": np.zeros(_DIGEST_BYTES, np.uint8),
        }
        return Contents(self._blobs | last)


class Reader:
    """An open file whose structure, checksum and version have been checked."""

    def __init__(self, source: Source) -> None:
        self._source, self._unclaimed = source, dict(source.sizes)
        self.digest = _digest(source.file)
        if self.digest != source.file.read(_DIGEST_BYTES):
            raise FormatError("the checksum does not match, so the file is damaged")
        self.size = source.file.tell()
        self.record = read_record(source)
        del self._unclaimed["record"]

    def take(self, name: str, size: int | None = None) -> Callable[[], Blob]:
        """Claim a blob, to read later. Each serves once, so no file stands for a larger one."""
        if name not in self._unclaimed:
            raise FormatError(f"the tensor {reprlib.repr(name)} is missing, or is used twice")
        found = self._unclaimed.pop(name)
        if size not in (None, found):
            raise FormatError(f"the record needs {size} bytes in {name!r}, which has {found}")
        return functools.partial(self._source.read, name)


@contextlib.contextmanager
def reading(origin: Origin) -> Iterator[Reader]:
    """Open and check a file. Whatever is wrong with it becomes a FormatError that names it."""
    with blaming(name_of(origin)), opened(origin) as source:
        yield Reader(source)


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """Report unusable parameters and values as faults of the file called `name`."""
    try:
        yield
    except (FormatError, ParameterError, StateError) as error:
        raise FormatError(f"{name}: {error}") from None


def read_record(source: Source) -> Record:
    """Return the record of a file, whether or not its checksum is correct."""
    if source.version != str(VERSION):
        raise FormatError(
            f"the file has format version {reprlib.repr(source.version)}, and this Ringloom reads "
            f"up to {VERSION}. Upgrade Ringloom"
        )
    if "record" not in source.sizes:
        raise FormatError("the tensor 'record' is missing")
    if source.sizes["record"] > MAX_RECORD_BYTES:
        raise FormatError("the record is larger than the limit of 256 MiB")
    return unpack_record(source.read("record").data)


def _made(blob: Blob | DeferredBlob) -> Blob:
    array = blob.make() if isinstance(blob, DeferredBlob) else blob
    return np.ascontiguousarray(array)  # the library ignores strides


def _digest(file: BinaryIO) -> bytes:
    """Hash all of a file but its last 32 bytes, and stop in front of those."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    digest = hashlib.sha256()
    for left in range(size - _DIGEST_BYTES, 0, -_CHUNK_BYTES):
        digest.update(file.read(min(left, _CHUNK_BYTES)))
    return digest.digest()


def _as_os_error(error: Exception) -> OSError:
    """Callers tell a full disk by its errno, and the library gives that only within its text."""
    found = re.search(r"\(os error (\d+)\)", str(error))
    if found is None:
        return OSError(errno.EIO, str(error))
    return OSError(int(found[1]), os.strerror(int(found[1])))
