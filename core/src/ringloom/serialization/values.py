"""Saves and loads parameters, interfaces, plaintexts, ciphertexts, keys and key sets.

A key set is an `EvaluationKeys`. A file can also hold a list, tuple or dict of ciphertexts and
plaintexts, and the field `kind` of its record says what it holds. Each plaintext, ciphertext or key
has an entry in the record's list `values`. The entry gives the value's type, and names the blob
that holds its residues.
"""

import functools
import re
from typing import Any

import numpy as np
import torch

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device, as_integer
from ringloom.errors import FormatError, MaterialError, ParameterError, StateError, advice
from ringloom.ir import Compilation, Interface
from ringloom.ir.interface_checks import MAX_CLIENT_BYTES
from ringloom.ir.structure import leaves
from ringloom.ir.type_text import format_type, parse_type
from ringloom.serialization import polynomials
from ringloom.serialization.atomic import write_atomically
from ringloom.serialization.container import Contents, Reader, Writer, reading
from ringloom.serialization.interfaces import read_interface, write_interface
from ringloom.serialization.paths import PathLike, as_path
from ringloom.serialization.records import Record, check_count
from ringloom.serialization.sources import Origin, Stream
from ringloom.serialization.structures import read_structure, structure_text
from ringloom.values.keys import EvaluationKeys, SecretKey
from ringloom.values.provenance import holds_secret
from ringloom.values.purpose import Purpose, Role
from ringloom.values.slots import SlotsValue
from ringloom.values.storage import Resident
from ringloom.values.types import PolyType, SlotsType, SwitchingKeyType
from ringloom.values.value import Value, check_tensor, wrap

Device = torch.device | str

_IDENTIFIER = re.compile("[0-9a-f]{16}")


def save_value(
    value: Any, path: PathLike, *, allow_secret: bool = False, overwrite: bool = False
) -> None:
    """Save a value to the file `path`, atomically.

    `value` is a `CkksConfig`, an `Interface`, a plaintext, a ciphertext, a key or `EvaluationKeys`.
    It can also be a list, tuple or dict, nested or not, of ciphertexts and plaintexts that have the
    same parameters.

    A secret key is saved only with `allow_secret=True`, in a file that only its owner can read. An
    existing file raises `FileExistsError`, unless `overwrite` is set.
    """
    target, contents = as_path(path), contents_of(value, allow_secret)
    secret = isinstance(value, SecretKey)
    write_atomically(target, contents.write, secret=secret, overwrite=overwrite)


def load_value(
    path: Origin,
    *,
    device: Device = "cpu",
    security_bits: int | None = 128,
    max_client_bytes: int | None = MAX_CLIENT_BYTES,
) -> Any:
    """Return the value in the file `path`, which `save_value` wrote.

    - `device` is where plaintexts, ciphertexts and keys are placed.
    - `security_bits` is the lowest security level that the file's parameters may have. None accepts
      insecure parameters too.
    - `max_client_bytes` applies to an Interface. It limits the memory that a client would need for
      the keys, inputs and results that the Interface describes. None sets no limit.

    A file that is damaged or exceeds a limit raises `FormatError`.
    """
    target_device, limit = as_device(device), as_byte_limit(max_client_bytes)
    with reading(path) as reader:
        return read_value(reader, target_device, security_bits, limit)


def to_bytes(value: Any, *, allow_secret: bool = False) -> bytes:
    """Return the bytes of the file that `save_value` would write for `value`.

    A secret key is converted only with `allow_secret=True`.
    """
    return contents_of(value, allow_secret).to_bytes()


def from_bytes(
    data: bytes | bytearray | memoryview,
    *,
    device: Device = "cpu",
    security_bits: int | None = 128,
    max_client_bytes: int | None = MAX_CLIENT_BYTES,
) -> Any:
    """Return the value in `data`, which came from `to_bytes` or from a file of `save_value`.

    The other arguments, and the checks, are those of `load_value`.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ParameterError(f"from_bytes: expected bytes, found {type(data).__name__}")
    return load_value(
        Stream(bytes(data), "from_bytes"),
        device=device,
        security_bits=security_bits,
        max_client_bytes=max_client_bytes,
    )


def as_byte_limit(limit: int | None) -> int | None:
    """Validate the argument `max_client_bytes`, which is a non-negative integer or None."""
    return None if limit is None else as_integer(limit, "max_client_bytes", 0)


def contents_of(value: Any, allow_secret: bool = False, *, streaming: bool = False) -> Contents:
    """Return the file for anything that `save_value` accepts, ready to be written or sent.

    With `streaming`, residues are packed only when the file's bytes are consumed.
    """
    writer = Writer(streaming=streaming)
    if isinstance(value, CkksConfig):
        return writer.finish({"kind": "config", "parameters": value.dumps()})
    if isinstance(value, Interface) and value.config:
        record = {"kind": "interface", "parameters": value.config.dumps()}
        return writer.finish(record | {"interface": write_interface(writer, value)})
    if isinstance(value, SecretKey) and allow_secret is not True:
        raise MaterialError("a secret key is stored only with allow_secret=True")
    items: list[Value[Any]]
    if isinstance(value, EvaluationKeys):
        check_count(len(value), "keys")
        items = list(value)
        record = {"kind": "keys", "parameters": value.config.dumps()}
    elif isinstance(value, Value) and type(value) is not Value:
        items = [value]
        record = {"kind": "value", "parameters": _dumped_parameters(value.config)}
    elif isinstance(value, list | tuple | dict):
        items = _container_members(value)
        record = {"kind": "container", "parameters": _dumped_parameters(items[0].config)}
        record["structure"] = structure_text(value)
    else:
        remedy = ". Use save_compilation" if isinstance(value, Compilation) else ""
        if isinstance(value, Interface):
            remedy = " with no CKKS parameters yet. Lower its model first"
        raise ParameterError(
            "expected a config, interface, plaintext, ciphertext, key or key set, found "
            f"{type(value).__name__}{remedy}"
        )
    return writer.finish(record | {"values": [_write_entry(writer, item) for item in items]})


def read_value(
    reader: Reader, device: torch.device, security_bits: int | None, max_client_bytes: int | None
) -> Any:
    """Return the value in an open file. The other arguments are those of `load_value`."""
    kind = reader.record.get("kind", str)
    if kind == "compilation":
        remedy = advice(python="Use load_compilation", command="Check the order of the files")
        raise FormatError(f"the file holds a 'compilation', not a value. {remedy}")
    if kind == "joint":
        remedy = advice(python="ringloom.multiparty reads it", command="`ringloom joint` reads it")
        raise FormatError(f"the file belongs to a session for joint keys. {remedy}")
    if kind not in ("config", "interface", "value", "keys", "container"):
        raise FormatError(f"the file holds a {kind[:40]!r}, not a value")
    config = CkksConfig.parse(reader.record.get("parameters", dict), security_bits=security_bits)
    if kind == "config":
        return config
    if kind == "interface":
        return read_interface(reader, config, max_client_bytes)
    return read_entries(reader, config, device)


def read_entries(reader: Reader, config: CkksConfig, device: torch.device) -> Any:
    """Return the plaintext, ciphertext, key, key set, list, tuple or dict in an open file.

    The caller must have checked that the record's `kind` is "value", "keys" or "container", and
    that the file's parameters are `config`.
    """
    kind, entries = reader.record.get("kind", str), reader.record.records("values")
    types = [stored_type(config, entry) for entry in entries]
    if kind == "value" and len(entries) != 1:
        raise FormatError(f"expected one value, found {len(entries)}")
    if kind == "keys" and not all(isinstance(t, SwitchingKeyType) for t in types):
        raise FormatError("a key set must hold evaluation keys, and nothing else")
    if kind == "container" and not all(isinstance(t, SlotsType) for t in types):
        raise FormatError("a list, tuple or dict must hold ciphertexts and plaintexts, and no key")
    on_host = (read_entry(reader, config, *pair) for pair in zip(types, entries, strict=True))
    values = [value if device.type == "cpu" else value.to(device) for value in on_host]
    if kind == "container":
        return read_structure(reader.record, values)
    if kind != "keys":
        return values[0]
    keys = EvaluationKeys(values, config=config)
    return keys if device.type == "cpu" else keys.to(device)


def stored_type(config: CkksConfig, entry: Record) -> PolyType:
    """Return the type in a value's entry, which must be that of a plaintext, ciphertext or key."""
    value_type = parse_type(config, entry.get("type", str))
    if not isinstance(value_type, PolyType) or type(value_type) is PolyType:
        raise FormatError(f"expected a plaintext, ciphertext or key, found {value_type.noun}")
    return value_type


def stored_key_id(entry: Record) -> str | None:
    """Return the identifier of the secret key that an entry's value belongs to, or None."""
    key_id = entry.optional("key_id", str)
    if key_id is not None and not _IDENTIFIER.fullmatch(key_id):
        raise FormatError(
            f"a key's identifier must be 16 hexadecimal digits, found {key_id[:40]!r}"
        )
    return key_id


def stored_purpose(entry: Record) -> Purpose | None:
    """Return an entry's Purpose, which says which model's input or result it is, or None."""
    if (fields := entry.optional("purpose", dict)) is None:
        return None
    record = Record(fields)
    interface, role = record.get("interface", str), record.get("role", str)
    if not _IDENTIFIER.fullmatch(interface):
        raise FormatError(
            f"a purpose's fingerprint must be 16 hexadecimal digits, found {interface[:40]!r}"
        )
    if role not in tuple(Role):
        raise FormatError(f"a purpose must have the role 'input' or 'result', found {role[:40]!r}")
    return Purpose(interface, Role(role), record.get("name", str))


@functools.lru_cache(maxsize=16)
def _dumped_parameters(config: CkksConfig) -> dict[str, Any]:
    """Return `config.dumps()`, cached because each request and reply of a server stores it."""
    return config.dumps()


def _container_members(container: Any) -> list[Value[Any]]:
    """Return the ciphertexts and plaintexts in a list, tuple or dict, and refuse anything else."""
    items = leaves(container)
    check_count(len(items), "ciphertexts and plaintexts")
    other_types = sorted(
        {type(item).__name__ for item in items if not isinstance(item, SlotsValue)}
    )
    if other_types or not items:
        raise ParameterError(
            "expected a list, tuple or dict of ciphertexts and plaintexts, found "
            f"{', '.join(other_types) or 'nothing'} in it. Save anything else by itself"
        )
    if any(item.config != items[0].config for item in items):
        raise ParameterError("the values of one file must have the same parameters")
    return items


def _write_entry(writer: Writer, value: Value[PolyType]) -> dict[str, Any]:
    """Check one value, add its residues to the file, and return its entry for the record."""
    config, data, noun = value.config, value.data, value.type.noun
    check_tensor(config, value.type, data, f"saving {noun}")
    if not value.type.is_secret:
        refuse_secret(data, noun)
    polynomials.check_range(polynomials.row_maxima(data), value.type, f"saving {noun}", StateError)
    residues = polynomials.write_residues(writer, config, value.type, data, value.seeds)
    entry = {"type": format_type(config, value.type), "key_id": value.key_id, **residues}
    if value.packing:
        entry["packing"] = value.packing
    if value.purpose:
        entry["purpose"] = vars(value.purpose)
    if value.rows:
        entry["rows"] = value.rows
    return entry


def refuse_secret(data: torch.Tensor, name: str) -> None:
    """Raise `MaterialError` if `data`, which is called `name`, shares a secret key's memory."""
    if holds_secret(data):
        raise MaterialError(f"{name} shares its memory with a secret key, so it cannot be saved")


def read_entry(reader: Reader, config: CkksConfig, poly: PolyType, entry: Record) -> Any:
    """Return the plaintext, ciphertext or key of type `poly` in an entry, on the CPU."""
    fill, seeds = polynomials.read_residues(reader, config, poly, entry)
    data = torch.from_numpy(np.empty(poly.shape(config), config.word))
    fill(data)
    polynomials.check_range(polynomials.row_maxima(data), poly, poly.noun, FormatError)
    value = wrap(config, poly, Resident(data), stored_key_id(entry))
    value.seeds, value.packing = seeds, entry.optional("packing", str)
    value.purpose, value.rows = stored_purpose(entry), entry.optional("rows", int)
    return value
