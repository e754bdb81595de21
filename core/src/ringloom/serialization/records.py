"""The msgpack record that describes a file's contents, and checked access to its fields."""

import reprlib
from typing import Any, TypeVar

import msgpack

from ringloom.errors import FormatError, ParameterError

T = TypeVar("T")

MAX_ITEMS = 1 << 16  # blobs in a file, and entries in a list or map of its record
MAX_RECORD_BYTES = 1 << 28


class Record:
    """A map from a file, whose fields are checked as they are read."""

    def __init__(self, fields: Any) -> None:
        self._fields = _checked(fields, dict, "an entry of the record")

    def get(self, name: str, kind: type[T]) -> T:
        return _checked(self._fields.get(name), kind, f"the field {name!r}")

    def optional(self, name: str, kind: type[T]) -> T | None:
        return None if self._fields.get(name) is None else self.get(name, kind)

    def records(self, name: str) -> list["Record"]:
        return [Record(item) for item in self.get(name, list)]

    def counts(self, name: str) -> tuple[int, ...]:
        return tuple(_checked(item, int, f"each of {name!r}") for item in self.get(name, list))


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
    if count > MAX_ITEMS:
        raise ParameterError(f"a file holds at most {MAX_ITEMS} {what}, found {count}")


def _checked(value: Any, kind: type[T], name: str) -> T:
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        expected = "a count" if kind is int else f"of type {kind.__name__}"
        raise FormatError(f"{name} must be {expected}, found {reprlib.repr(value)}")
    return value
