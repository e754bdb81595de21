"""Opens a file, a pipe or bytes with the safetensors library, and checks the header.

This is the lowest layer of reading. It gives access to the file's byte arrays by name, and leaves
the checksum and the record to `container`.
"""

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

# The key under which the header's metadata holds the format version.
VERSION_KEY = "ringloom"
# The largest header that is accepted, which is 8 MiB.
MAX_HEADER_BYTES = 1 << 23
# A safetensors file starts with 8 bytes for its header's length, and 1 for the header's brace.
_PREFIX_BYTES = 9


@dataclass(frozen=True)
class Stream:
    """A file that arrives without a path, such as on standard input or as the body of a request.

    `name` is what error messages call the data.
    """

    data: bytes | BinaryIO
    name: str

    def __str__(self) -> str:
        return self.name


# Anything that a Ringloom file can be read from.
Origin = PathLike | Stream


@dataclass(frozen=True)
class Source:
    """An open safetensors file whose header is valid, but whose checksum has not been checked.

    - `file` gives the raw bytes, for computing the checksum.
    - `version` is the format version in the header, not yet validated.
    - `sizes` maps each tensor's name to its size in bytes.
    - `read(name)` returns a tensor, and may be called only once for each name.
    """

    file: BinaryIO
    version: object
    sizes: dict[str, int]
    read: Callable[[str], Blob]


def name_of(origin: Origin) -> str:
    """Return the name of a file or Stream, in a form that is safe to print in a message."""
    return printable(str(origin if isinstance(origin, Stream) else as_given_path(origin)))


@contextlib.contextmanager
def opened(origin: Origin) -> Iterator[Source]:
    """Open a file or Stream, check its header, and yield it as a Source.

    A regular file is read lazily, one tensor at a time. Anything else, such as a pipe, is read into
    memory at once.
    """
    if isinstance(origin, Stream):
        yield _source_in_memory(origin.data)
        return
    path = as_given_path(origin)
    while True:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                yield _source_in_memory(file)
                return
            version = _read_version(file)
            with _library_errors():
                tensors = safetensors.safe_open(path, "numpy", backend="pread")
            with tensors:
                # The library opened the path a second time. If a writer replaced the file in
                # between, the two handles refer to different files, so the loop tries again.
                if os.path.samestat(status, path.stat()):
                    yield _source_on_disk(file, version, tensors)
                    return


def _source_on_disk(file: BinaryIO, version: object, tensors: Any) -> Source:
    def read(name: str) -> Blob:
        with _library_errors():
            blob: Blob = tensors.get_tensor(name)
        return blob

    slices = {name: tensors.get_slice(name) for name in tensors.offset_keys()}
    sizes = {name: _blob_size(name, x.get_dtype(), x.get_shape()) for name, x in slices.items()}
    return Source(file, version, sizes, read)


def _source_in_memory(data: bytes | BinaryIO) -> Source:
    if not isinstance(data, bytes):
        data = _read_to_end(data)
    file = io.BytesIO(data)
    version = _read_version(file)
    with _library_errors():
        tensors = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    sizes = {name: _blob_size(name, x["dtype"], x["shape"]) for name, x in tensors.items()}

    def read(name: str) -> Blob:
        return np.frombuffer(tensors.pop(name)["data"], np.uint8)

    return Source(file, version, sizes, read)


def _read_to_end(stream: BinaryIO) -> bytes:
    """Return all of a stream's bytes, but fail early if it does not start as a safetensors file."""
    buffer = io.BytesIO()
    buffer.write(stream.read(_PREFIX_BYTES))
    _header_size(buffer.getvalue())
    shutil.copyfileobj(stream, buffer)
    return buffer.getvalue()


def _header_size(prefix: bytes) -> int:
    """Return the header's length in bytes, from the first `_PREFIX_BYTES` bytes of a file."""
    if not prefix:
        raise FormatError("the file is empty")
    size = int.from_bytes(prefix[:8], "little")
    if prefix[8:] not in (b"{", b"") or not 0 < size <= MAX_HEADER_BYTES:
        raise FormatError(
            "this is no Ringloom file: it lacks a safetensors header of at most 8 MiB"
        )
    return size


def _read_version(file: BinaryIO) -> object:
    """Return the format version from the header's metadata.

    The header is parsed here rather than by the library, which accepts headers of up to 100 MB, and
    whose `deserialize` copies every tensor and returns no metadata.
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


def _blob_size(name: str, dtype: str, shape: list[int]) -> int:
    """Return a tensor's size in bytes, after checking that it is a flat array of bytes."""
    if dtype != "U8" or len(shape) != 1:
        raise FormatError(f"the header is damaged: {reprlib.repr(name)} is no flat U8 tensor")
    return shape[0]


@contextlib.contextmanager
def _library_errors() -> Iterator[None]:
    """Turn an error of the safetensors library into a `FormatError`."""
    try:
        yield
    except safetensors.SafetensorError as error:
        raise FormatError(
            "the file is truncated or damaged: its header is damaged, or does not list the data "
            f"that follows it ({printable(str(error)[:200])})"
        ) from None
