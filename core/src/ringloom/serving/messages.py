"""Builds and validates the bodies of requests and replies, and computes their largest sizes.

Keys and ciphertexts travel in Ringloom's file format, whose record (the file's metadata) has an
entry with the type of each value. A receiver compares that record with the model's Interface before
it unpacks any residue, so a body cannot take more memory than the Interface implies.

A table is an input or result with any number of rows. A model processes it in blocks of rows, and
chooses the block size with the least work (estimated cost) for that number of rows.
"""

import functools
import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ringloom.config import CkksConfig
from ringloom.errors import FormatError, ParameterError, StateError
from ringloom.ir import Interface
from ringloom.ir.ciphertext_types import input_type, result_type
from ringloom.ir.port import Port
from ringloom.ir.structure import leaves
from ringloom.serialization.container import Contents, Reader, reading
from ringloom.serialization.packing import packed_bytes
from ringloom.serialization.records import Record
from ringloom.serialization.sources import Stream
from ringloom.serialization.structures import read_structure, structure_text
from ringloom.serialization.values import contents_of, read_entries, stored_purpose, stored_type
from ringloom.values.purpose import OnMismatch, Purpose, Role
from ringloom.values.sampling import SEED_BYTES
from ringloom.values.slots import Ciphertext
from ringloom.values.types import PolyType, earliest_keys

# By default, a request for a table and its reply may each have this many bytes.
REQUEST_BYTES = 64 << 20
# An upper bound on the bytes that a file's header and parameters take.
_FILE_OVERHEAD = 1 << 14
# An upper bound on the bytes that each value adds to the header and the record.
_ENTRY_OVERHEAD = 1 << 9
_PUBLIC_DTYPE = np.dtype("<f8")

_CiphertextTypes = list[Any]


@dataclass(frozen=True)
class Body:
    """The body of a client's request: the raw bytes `prefix`, followed by an optional file.

    The file's residues are packed only as they are sent. The body's size is known beforehand, so
    the server can process the HTTP headers while the client is still packing.
    """

    prefix: bytes = b""
    file: Contents | None = None

    @classmethod
    def of(cls, value: Any, prefix: bytes = b"") -> "Body":
        """Return a body that holds `prefix` and then `value`, serialized as by `to_bytes`."""
        return cls(prefix, contents_of(value, streaming=True))

    @functools.cached_property
    def size(self) -> int:
        return len(self.prefix) + (self.file.size if self.file else 0)

    def parts(self) -> Iterator[bytes | memoryview]:
        yield self.prefix
        if self.file:
            yield from self.file.parts()


class Messages:
    """Builds and validates the request and reply bodies for one Interface.

    - `encrypted` lists the names of the model's encrypted inputs, in order.
    - `max_rows` is the most rows that a table may have in one request, or None for a model without
      tables. By default it is the largest multiple of the largest block size for which the inputs
      and the results each fit `REQUEST_BYTES`, but at least one block.
    - `max_keys_bytes`, `max_inputs_bytes` and `max_request_bytes` are the largest valid sizes of an
      upload of keys, of a file with all encrypted inputs, and of a request to run the model.
    """

    def __init__(self, interface: Interface, max_rows: int | None = None) -> None:
        self.interface = interface
        self.encrypted = [name for name, port in interface.inputs.items() if port.is_encrypted]
        self._public_ports = {
            n: port for n, port in interface.inputs.items() if not port.is_encrypted
        }
        self._parameters = interface.config.dumps()
        self._key_types = earliest_keys(interface.required_keys)
        self.max_rows = (max_rows or self._default_rows()) if interface.block_rows else None
        self.max_keys_bytes = _max_file_bytes(interface.config, self._key_types)
        self.max_inputs_bytes, self._max_reply_bytes = self._largest_files(self.max_rows)
        self.max_request_bytes = self.max_inputs_bytes + self._public_bytes()

    def reply_bytes(self, rows: int | None = None) -> int:
        """Return the most bytes in a reply to a table of `rows` rows, or with None in any reply."""
        return self._largest_files(rows)[1] if rows else self._max_reply_bytes

    def write_request(self, inputs: Mapping[str, Any]) -> Body:
        """Return the body of a request to run the model on `inputs`, which are given by name.

        The body has the public inputs in order, as little-endian doubles, and then a file of the
        ciphertexts. Encrypted inputs that are stored on the server may be left out.
        """
        public = b"".join(
            inputs[name].astype(_PUBLIC_DTYPE).tobytes() for name in self._public_ports
        )
        ciphertexts = {name: inputs[name] for name in self.encrypted if name in inputs}
        return Body.of(ciphertexts, public) if ciphertexts else Body(public)

    def read_request(self, body: bytes, device: torch.device) -> dict[str, Any]:
        """Return the named inputs in a body from `write_request`, with ciphertexts on `device`."""
        if len(body) < self._public_bytes():
            raise FormatError(
                f"the request must start with {self._public_bytes()} bytes for the public inputs "
                f"{list(self._public_ports)}, and has only {len(body)}"
            )
        inputs: dict[str, Any] = {}
        start = 0
        for name, port in self._public_ports.items():
            numbers = np.frombuffer(body, _PUBLIC_DTYPE, math.prod(port.shape), start)
            inputs[name] = numbers.reshape(port.shape)
            start += numbers.nbytes
        if start < len(body):
            with reading(Stream(body[start:], "the request")) as reader:
                inputs |= self.read_inputs(reader, self.check_inputs(reader), device)
        return inputs

    def check_keys(self, reader: Reader) -> None:
        """Raise `FormatError` unless the file holds exactly the Interface's required keys."""
        entries = self._entries(reader, ("keys",), "a key set")
        if len(entries) != len(self._key_types):
            raise FormatError(
                f"the interface asks for {len(self._key_types)} keys, found {len(entries)}. Make "
                "the keys for this interface"
            )
        found = {stored_type(self.interface.config, entry) for entry in entries}
        if missing := [key for key in self._key_types if key not in found]:
            raise FormatError(
                f"the interface asks for {missing[0].describe()}, which is not among the keys. "
                "Make the keys for this interface"
            )

    def check_inputs(self, reader: Reader) -> list[str]:
        """Check a file's ciphertexts against the Interface, and return which inputs they are.

        The file may hold a dict with any of the encrypted inputs by name. Otherwise it must hold
        all of them in order, as a tuple or a single ciphertext. No residue is unpacked.
        """
        entries = self._entries(reader, ("container", "value"), "ciphertexts")
        tree: Any = entries
        if reader.record.get("kind", str) == "container":
            tree = read_structure(reader.record, entries)
        members = list(tree.values() if isinstance(tree, dict) else leaves(tree))
        names = list(tree) if isinstance(tree, dict) else self.encrypted
        if members != entries or len(names) != len(entries) or set(names) - set(self.encrypted):
            found = reprlib.repr(names) if isinstance(tree, dict) else f"{len(entries)} values"
            raise FormatError(
                f"expected the encrypted inputs {self.encrypted}, found {found}. Each input must "
                "be exactly one ciphertext"
            )
        for name, entry in zip(names, entries, strict=True):
            found_type, rows = stored_type(self.interface.config, entry), _entry_rows(entry)
            self.check_input(name, found_type, rows, stored_purpose(entry))
        return names

    def check_input(
        self, name: str, found: PolyType, rows: int | None, purpose: Purpose | None
    ) -> None:
        """Check that a ciphertext can be used as the input called `name`.

        `found` is the ciphertext's type, and `rows` is its number of rows if it holds a table.
        `purpose` names the input and the Interface that it was encrypted for, if those are known.
        """
        label, port = f"input {name!r}", self.interface.inputs[name]
        expected_purpose = Purpose(self.interface.fingerprint, Role.INPUT, name)
        OnMismatch.REFUSE.check(label, purpose, expected_purpose)
        self.check_rows(label, port, rows)
        if found != (expected := input_type(self.interface, name, rows)):
            raise StateError(
                f"{label} must be {expected.describe()}, found {found.describe()}. Encrypt it "
                "for this interface"
            )

    def check_rows(self, label: str, port: Port, rows: int | None) -> None:
        """Check a ciphertext's number of rows against `port`, which describes an input or result.

        `rows` must be from 1 to `max_rows` if `port` is a table, and None otherwise. Errors start
        with `label`.
        """
        if not port.is_table:
            if rows is not None:
                raise StateError(
                    f"{label} is no table, but the ciphertext holds a table of {rows} rows"
                )
        elif not rows:
            raise StateError(f"{label} is a table, but the ciphertext holds no rows")
        elif self.max_rows is not None and rows > self.max_rows:
            raise ParameterError(
                f"{label} has {rows:,} rows, and one request takes at most {self.max_rows:,}. "
                "Encrypt the table in parts, or start the server with a larger --max-rows"
            )

    def read_inputs(
        self, reader: Reader, names: list[str], device: torch.device
    ) -> dict[str, Ciphertext]:
        """Return a file's ciphertexts by name, on `device`. `names` comes from `check_inputs`."""
        values = leaves(read_entries(reader, self.interface.config, device))
        return dict(zip(names, values, strict=True))

    def read_reply(self, body: bytes, rows: int | None) -> Any:
        """Check a server's reply against the Interface, and return the encrypted results in it.

        `rows` is the number of rows in the request's table, or None if the request has no table or
        uses only stored ones.
        """
        config, ports = self.interface.config, leaves(self.interface.outputs)
        with reading(Stream(body, "the server's reply")) as reader:
            entries = self._entries(reader, ("container", "value"), "ciphertexts")
            if len(entries) != len(ports):
                raise FormatError(
                    f"the model has {len(ports)} results, found {len(entries)} in the reply"
                )
            for number, (port, entry) in enumerate(zip(ports, entries, strict=True)):
                self.check_rows("a result", port, _entry_rows(entry))
                if port.is_table and rows not in (None, _entry_rows(entry)):
                    raise FormatError(
                        f"expected a result of {rows} rows, found {_entry_rows(entry)}"
                    )
                found = stored_type(config, entry)
                if found != result_type(self.interface, number, _entry_rows(entry)):
                    raise FormatError(
                        f"the reply has {found.describe()} as result {number}, but this model "
                        "does not return that type there"
                    )
            return read_entries(reader, config, torch.device("cpu"))

    def _entries(self, reader: Reader, kinds: tuple[str, ...], noun: str) -> list[Record]:
        """Return the record's entry for each value, after checking the file's kind and parameters.

        The kind must be one of `kinds`. `noun` says what was expected, for the error message.
        """
        if (kind := reader.record.get("kind", str)) not in kinds:
            raise FormatError(f"expected {noun}, found a file of the kind {reprlib.repr(kind)}")
        if reader.record.get("parameters", dict) != self._parameters:
            raise FormatError(
                f"the file has other parameters than the interface {self.interface.fingerprint}. "
                "Check that the client and the server have the same version of the same model"
            )
        return reader.record.records("values")

    def _default_rows(self) -> int:
        block = self.interface.block_rows[-1]
        return block * max(REQUEST_BYTES // max(self._largest_files(block)), 1)

    def _public_bytes(self) -> int:
        return _PUBLIC_DTYPE.itemsize * sum(
            math.prod(port.shape) for port in self._public_ports.values()
        )

    def _largest_files(self, max_rows: int | None) -> tuple[int, int]:
        """Return the largest file sizes for one request's encrypted inputs and for its results."""
        config, outputs = self.interface.config, self.interface.outputs
        names, paths = structure_text(dict.fromkeys(self.encrypted)), structure_text(outputs)
        cases = list(self._largest_types(max_rows))
        return (
            max(_max_file_bytes(config, inputs, names) for inputs, _ in cases),
            max(_max_file_bytes(config, results, paths) for _, results in cases),
        )

    def _largest_types(
        self, max_rows: int | None
    ) -> Iterator[tuple[_CiphertextTypes, _CiphertextTypes]]:
        """Yield, for each block size, the input and result types of the largest table that uses it.

        Every block size must be considered, because a table of fewer rows may use another block
        size and so take more bytes. A block size is chosen only if it needs the least work, so the
        blocks of a table never need more work than the best choice for `max_rows` rows. That bounds
        the number of blocks of each size. For a model without tables, the only pair yielded is the
        model's input types and result types.
        """
        interface = self.interface
        ports = {name: interface.inputs[name] for name in self.encrypted}
        if max_rows is None:
            yield [x.type for x in ports.values()], [x.type for x in leaves(interface.outputs)]
            return
        least_work = min(block.count(max_rows) * block.work for block in interface.blocks)
        for block in interface.blocks:
            rows = min(max_rows, least_work // block.work * block.rows) if block.work else max_rows
            inputs = [
                block.table_type(block.inputs[name], rows) if port.is_table else port.type
                for name, port in ports.items()
            ]
            yield inputs, [block.table_type(state, rows) for state in block.results]


def _entry_rows(entry: Record) -> int | None:
    """Return the number of rows that a file's entry records for a table, or else None."""
    return entry.optional("rows", int)


def _max_file_bytes(config: CkksConfig, types: Iterable[PolyType], structure: str = "") -> int:
    """Return an upper bound on the size of a file that holds one value of each of these types.

    The bound holds whether or not the file stores seeds in place of uniform polynomials.
    `structure` is the text that describes the values' nesting, and contains their names. Each name
    is stored twice, in that text and in the value's `Purpose`, at up to 4 bytes a character.
    """
    total = _FILE_OVERHEAD + 8 * len(structure)
    for poly in types:
        count = math.prod(poly.axes)
        total += _ENTRY_OVERHEAD + SEED_BYTES * count + packed_bytes(count * config.N, poly.primes)
    return total
