"""Opens a file, a pipe or bytes with the safetensors library, within Ringloom's limits."""

import contextlib
import io
import json
import os
import reprlib
import shutil
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import safetensors
from numpy.typing import NDArray

from ringloom.errors import FormatError, printable
from ringloom.serialization.paths import PathLike, as_given_path

Blob = NDArray[np.uint8]

VERSION_KEY = "ringloom"  # in the header's metadata
MAX_HEADER_BYTES = 1 << 23
_PREFIX_BYTES = 9  # the header's length, and its opening brace


@dataclass(frozen=True)
class Stream:
    """Data that has no path, such as standard input. Errors call it `name`."""

    data: bytes | BinaryIO
    name: str

    def __str__(self) -> str:
        return self.name


Origin = PathLike | Stream


@dataclass(frozen=True)
class Source:
    """An open safetensors file whose header is valid. Its checksum has not been checked.

    `sizes` has the bytes of each tensor, and `read(name)` gives a tensor once. `file` has all the
    bytes, for the checksum.
    """

    file: BinaryIO
    version: object
    sizes: dict[str, int]
    read: Callable[[str], Blob]


def name_of(origin: Origin) -> str:
    return printable(str(origin if isinstance(origin, Stream) else as_given_path(origin)))


@contextlib.contextmanager
def opened(origin: Origin) -> Iterator[Source]:
    """A regular file is read one tensor at a time, and anything else into memory at once."""
    if isinstance(origin, Stream):
        yield _in_memory(origin.data)
        return
    path = as_given_path(origin)
    while True:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                yield _in_memory(file)
                return
            version = _version(file)
            with _library_errors():
                tensors = safetensors.safe_open(path, "numpy", backend="pread")
            with tensors:
                # The library opens the path a second time, and a writer may have replaced it.
                if os.path.samestat(status, path.stat()):
                    yield _on_disk(file, version, tensors)
                    return


def _on_disk(file: BinaryIO, version: object, tensors: Any) -> Source:
    def read(name: str) -> Blob:
        with _library_errors():
            blob: Blob = tensors.get_tensor(name)
        return blob

    slices = {name: tensors.get_slice(name) for name in tensors.offset_keys()}
    sizes = {name: _size(name, x.get_dtype(), x.get_shape()) for name, x in slices.items()}
    return Source(file, version, sizes, read)


def _in_memory(data: bytes | BinaryIO) -> Source:
    if not isinstance(data, bytes):
        data = _drained(data)
    file = io.BytesIO(data)
    version = _version(file)
    with _library_errors():
        tensors = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    sizes = {name: _size(name, x["dtype"], x["shape"]) for name, x in tensors.items()}

    def read(name: str) -> Blob:
        return np.frombuffer(tensors.pop(name)["data"], np.uint8)

    return Source(file, version, sizes, read)


def _drained(stream: BinaryIO) -> bytes:
    """Read a stream to its end, unless its first bytes show that it is of another kind."""
    buffer = io.BytesIO()
    buffer.write(stream.read(_PREFIX_BYTES))
    _header_size(buffer.getvalue())
    shutil.copyfileobj(stream, buffer)
    return buffer.getvalue()


def _header_size(prefix: bytes) -> int:
    if not prefix:
        raise FormatError("the file is empty")
    size = int.from_bytes(prefix[:8], "little")
    if prefix[8:] not in (b"{", b"") or not 0 < size <= MAX_HEADER_BYTES:
        raise FormatError(
            "this is no Ringloom file: it lacks a safetensors header of at most 8 MiB"
        )
    return size


def _version(file: BinaryIO) -> object:
    """Return the format version from the header's metadata.

    The library cannot do this step: it accepts headers of 100 MB, and `deserialize` copies every
    tensor and returns no metadata.
    """
    prefix = file.read(_PREFIX_BYTES)
    size = _header_size(prefix)
    header = prefix[8:] + file.read(size - 1)
    if len(header) < size:
        raise FormatError("the file is truncated within its header")
    try:
        metadata = json.loads(header).get("__metadata__")
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the header is damaged ({error})") from None
    if not isinstance(metadata, dict) or VERSION_KEY not in metadata:
        raise FormatError("this is a safetensors file, but not one of Ringloom's")
    return metadata[VERSION_KEY]


def _size(name: str, dtype: str, shape: list[int]) -> int:
    if dtype != "U8" or len(shape) != 1:
        raise FormatError(f"the header is damaged: {reprlib.repr(name)} is no flat U8 tensor")
    return shape[0]


@contextlib.contextmanager
def _library_errors() -> Iterator[None]:
    try:
        yield
    except safetensors.SafetensorError as error:
        raise FormatError(
            "the file is truncated or damaged: its header is damaged, or does not list the data "
            f"that follows it ({printable(str(error)[:200])})"
        ) from None
