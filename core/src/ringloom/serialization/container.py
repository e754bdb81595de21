"""The one container: safetensors that holds byte blobs, a msgpack record and, last, a SHA-256.

Blobs go straight to and from the file, as copies of all of it would cost more than packing does.
"""

import contextlib
import hashlib
import io
import itertools
import json
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

import msgpack
import numpy as np
from numpy.typing import NDArray

from ringloom.errors import FormatError, ParameterError, StateError

Blob = NDArray[np.uint8]
T = TypeVar("T")

VERSION = 1
MAX_ITEMS = 1 << 16  # blobs in a file, and entries in a list or map of its record
MAX_HEADER_BYTES = 1 << 23
MAX_RECORD_BYTES = 1 << 28
_DIGEST_BYTES = 32
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class Sealed:
    """A whole file, as the buffers to write in turn. The last is the digest."""

    parts: list[Any]
    digest: bytes


class Writer:
    def __init__(self) -> None:
        self._blobs: dict[str, Blob] = {}

    def add(self, blob: Blob) -> str:
        """Return the name under which the record can refer to `blob`."""
        self._blobs[name := f"data.{len(self._blobs)}"] = blob
        return name

    def seal(self, record: dict[str, Any]) -> Sealed:
        packed = msgpack.packb(record, unicode_errors="surrogatepass")
        if len(packed) > MAX_RECORD_BYTES:
            raise ParameterError(
                f"a file's record holds at most 256 MiB, found {len(packed)} bytes"
            )
        blobs = self._blobs | {"record": np.frombuffer(packed, np.uint8)}
        sizes = {name: len(blob) for name, blob in blobs.items()} | {"sha256": _DIGEST_BYTES}
        entries: dict[str, Any] = {"__metadata__": {"ringloom": str(VERSION)}}
        for (name, size), end in zip(
            sizes.items(), itertools.accumulate(sizes.values()), strict=True
        ):
            entries[name] = _entry(end - size, end)
        header = json.dumps(entries, separators=(",", ":")).encode()
        header += b" " * (-len(header) % 8)
        parts: list[Any] = [len(header).to_bytes(8, "little"), header, *blobs.values()]
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        return Sealed([*parts, digest.digest()], digest.digest())


class Record:
    """A map from a file, whose fields are checked as they are read."""

    def __init__(self, fields: Any) -> None:
        self._fields = _checked(fields, dict, "an entry of the header or record")

    def get(self, name: str, kind: type[T]) -> T:
        return _checked(self._fields.get(name), kind, f"the field {name!r}")

    def optional(self, name: str, kind: type[T]) -> T | None:
        return None if self._fields.get(name) is None else self.get(name, kind)

    def records(self, name: str) -> list["Record"]:
        return [Record(item) for item in self.get(name, list)]

    def counts(self, name: str) -> tuple[int, ...]:
        return tuple(_checked(item, int, f"each of {name!r}") for item in self.get(name, list))


class Reader:
    """An open file whose structure, checksum and version have been checked."""

    def __init__(self, file: BinaryIO) -> None:
        entries = _header(file)
        version = entries.pop("__metadata__")["ringloom"]
        self._file, self._start, self.size = file, file.tell(), file.seek(0, io.SEEK_END)
        self._spans = _spans(entries, self.size - self._start)
        self.digest = _verified_digest(file, self.size)
        if version != str(VERSION):
            raise FormatError(
                f"the file has format version {reprlib.repr(version)}, and this Ringloom reads "
                f"up to {VERSION}. Upgrade Ringloom"
            )
        if len(self._spans.get("record", ())) > MAX_RECORD_BYTES:
            raise FormatError("the record is larger than the limit of 256 MiB")
        self.record = Record(_unpacked(self.take("record")()))

    def take(self, name: str, size: int | None = None) -> Callable[[], Blob]:
        """Claim a blob, to read later. Each serves once, so no file stands for a larger one."""
        if name not in self._spans:
            raise FormatError(f"the tensor {reprlib.repr(name)} is missing, or is used twice")
        span = self._spans.pop(name)
        if size not in (None, len(span)):
            raise FormatError(f"the record needs {size} bytes in {name!r}, which has {len(span)}")

        def read() -> Blob:
            self._file.seek(self._start + span.start)
            if len(data := self._file.read(len(span))) != len(span):
                raise FormatError("the file was truncated while it was read")
            return np.frombuffer(data, np.uint8)

        return read


@contextlib.contextmanager
def reading(file: BinaryIO, name: object) -> Iterator[Reader]:
    """Check and then close `file`. Whatever is wrong with it becomes a FormatError with `name`."""
    try:
        with file:
            yield Reader(file)
    except (FormatError, ParameterError, StateError) as error:
        raise FormatError(f"{name}: {error}") from None


def check_count(count: int, what: str) -> None:
    if count > MAX_ITEMS:
        raise ParameterError(f"a file holds at most {MAX_ITEMS} {what}, found {count}")


def _entry(start: int, end: int) -> dict[str, Any]:
    return {"dtype": "U8", "shape": [end - start], "data_offsets": [start, end]}


def _header(file: BinaryIO) -> dict[str, Any]:
    """Read only the header, so that a large file of another kind is refused at once."""
    start = file.read(9)
    if not start:
        raise FormatError("the file is empty")
    size = int.from_bytes(start[:8], "little")
    if start[8:] not in (b"{", b"") or not 0 < size <= MAX_HEADER_BYTES:
        raise FormatError(
            "this is no Ringloom file: it lacks a safetensors header of at most 8 MiB"
        )
    header = start[8:] + file.read(size - 1)
    if len(header) < size:
        raise FormatError("the file is truncated within its header")
    try:
        entries: dict[str, Any] = json.loads(header)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the header is damaged ({error})") from None
    metadata = entries.get("__metadata__")
    if not isinstance(metadata, dict) or "ringloom" not in metadata:
        raise FormatError("this is a safetensors file, but not one of Ringloom's")
    return entries


def _spans(entries: dict[str, Any], available: int) -> dict[str, range]:
    """As safetensors demands, the tensors must cover the data with no gap and no overlap."""
    spans, end = {}, 0
    for name, entry in entries.items():
        offsets = Record(entry).counts("data_offsets")
        if len(offsets) != 2 or offsets[0] > offsets[1] or entry != _entry(*offsets):
            raise FormatError(f"the header is damaged at the tensor {reprlib.repr(name)}")
        spans[name] = range(*offsets)
    for span in sorted(spans.values(), key=lambda span: (span.start, span.stop)):
        if span.start != end:
            raise FormatError("the header is damaged: its tensors overlap or leave a gap")
        end = span.stop
    if end != available or end < _DIGEST_BYTES:
        raise FormatError(
            f"the file is truncated or damaged: it has {available} bytes of data, and not the "
            f"{reprlib.repr(end)} that its header lists"
        )
    return spans


def _verified_digest(file: BinaryIO, size: int) -> bytes:
    file.seek(0)
    digest = hashlib.sha256()
    for left in range(size - _DIGEST_BYTES, 0, -_CHUNK_BYTES):
        digest.update(file.read(min(left, _CHUNK_BYTES)))
    if digest.digest() != file.read(_DIGEST_BYTES):
        raise FormatError("the checksum does not match, so the file is damaged")
    return digest.digest()


def _unpacked(blob: Blob) -> Any:
    limits = {"max_array_len": MAX_ITEMS, "max_map_len": MAX_ITEMS, "max_ext_len": 0}
    try:
        return msgpack.unpackb(blob.data, unicode_errors="surrogatepass", **limits)
    except msgpack.StackError:
        raise FormatError("the record is nested too deeply") from None
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise FormatError(f"the record is malformed or too large ({error!r})") from None


def _checked(value: Any, kind: type[T], name: str) -> T:
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        expected = "a count" if kind is int else f"of type {kind.__name__}"
        raise FormatError(f"{name} must be {expected}, found {reprlib.repr(value)}")
    return value
