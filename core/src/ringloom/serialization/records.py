"""Packs and unpacks a file's record, the msgpack map that describes its contents.

A record comes from an untrusted file, so its size is limited and each field's type is checked when
the field is read.
"""

import reprlib
from typing import Any, TypeVar

import msgpack

from ringloom.errors import FormatError, ParameterError

T = TypeVar("T")

# The most items that any list or map in a record may have.
MAX_ITEMS = 1 << 16
# The largest size of a packed record, which is 256 MiB.
MAX_RECORD_BYTES = 1 << 28


class Record:
    """A file's record, or a map nested in it, with type-checked access to its fields.

    A field that is missing or has the wrong type raises `FormatError`. So does a negative integer,
    since all integers that are read this way are sizes, counts or indices.
    """

    def __init__(self, fields: Any) -> None:
        self._fields = _checked(fields, dict, "an entry of the record")

    def get(self, name: str, kind: type[T]) -> T:
        """Return a required field, whose type must be exactly `kind`."""
        return _checked(self._fields.get(name), kind, f"the field {name!r}")

    def optional(self, name: str, kind: type[T]) -> T | None:
        """Return a field of type `kind`, or None if it is missing or nil."""
        return None if self._fields.get(name) is None else self.get(name, kind)

    def records(self, name: str) -> list["Record"]:
        """Return a field that is a list of maps, with each map as a Record."""
        return [Record(item) for item in self.get(name, list)]

    def counts(self, name: str) -> tuple[int, ...]:
        """Return a field that is a list of non-negative integers."""
        return tuple(_checked(item, int, f"each item of {name!r}") for item in self.get(name, list))


def pack_record(fields: dict[str, Any]) -> bytes:
    packed: bytes = msgpack.packb(fields, unicode_errors="surrogatepass")
    if len(packed) > MAX_RECORD_BYTES:
        raise ParameterError(f"a file's record holds at most 256 MiB, found {len(packed)} bytes")
    return packed


def unpack_record(data: memoryview) -> Record:
    limits = {"max_array_len": MAX_ITEMS, "max_map_len": MAX_ITEMS, "max_ext_len": 0}
    try:
        fields = msgpack.unpackb(data, unicode_errors="surrogatepass", **limits)
    except msgpack.StackError:
        raise FormatError("the record is nested too deeply") from None
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise FormatError(f"the record is malformed or too large ({error!r})") from None
    return Record(fields)


def check_count(count: int, what: str) -> None:
    """Refuse to save more items than a reader accepts. `what` is a plural noun for the message."""
    if count > MAX_ITEMS:
        raise ParameterError(f"a file holds at most {MAX_ITEMS} {what}, found {count}")


def _checked(value: Any, kind: type[T], name: str) -> T:
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        expected = "a count (a non-negative integer)" if kind is int else f"of type {kind.__name__}"
        raise FormatError(f"{name} must be {expected}, found {reprlib.repr(value)}")
    return value
