"""Parameters, interfaces, plaintexts, ciphertexts, keys and key sets, as files and as bytes."""

import io
import re
from typing import Any

import numpy as np
import torch

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device
from ringloom.errors import FormatError, MaterialError, ParameterError, StateError
from ringloom.ir import Compilation, Interface
from ringloom.ir.type_text import format_type, parse_type
from ringloom.serialization import polynomials
from ringloom.serialization.atomic import PathLike, as_path, write_atomically
from ringloom.serialization.container import Reader, Record, Sealed, Writer, check_count, reading
from ringloom.serialization.interfaces import read_interface, write_interface
from ringloom.values.keys import EvaluationKeys, SecretKey
from ringloom.values.provenance import holds_secret
from ringloom.values.storage import Resident
from ringloom.values.types import PolyType, SwitchingKeyType
from ringloom.values.value import Value, check_tensor, wrap

Device = torch.device | str


def save_value(
    value: Any, path: PathLike, *, allow_secret: bool = False, overwrite: bool = False
) -> None:
    """Save a config, interface, plaintext, ciphertext, key or key set, atomically.

    A secret key needs `allow_secret=True`, and its file is readable only by its owner.
    """
    target, sealed = as_path(path), seal_value(value, allow_secret)
    write_atomically(target, sealed.parts, secret=isinstance(value, SecretKey), overwrite=overwrite)


def load_value(path: PathLike, *, device: Device = "cpu", security_bits: int | None = 128) -> Any:
    """Load what `save_value` wrote. Its parameters must meet `security_bits`."""
    source, place = as_path(path), as_device(device)
    with reading(source.open("rb"), source) as reader:
        return read_value(reader, place, security_bits)


def to_bytes(value: Any, *, allow_secret: bool = False) -> bytes:
    """Return the bytes of the file that `save_value` would write."""
    return b"".join(seal_value(value, allow_secret).parts)


def from_bytes(
    data: bytes | bytearray | memoryview, *, device: Device = "cpu", security_bits: int | None = 128
) -> Any:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ParameterError(f"from_bytes: expected bytes, found {type(data).__name__}")
    place = as_device(device)
    with reading(io.BytesIO(bytes(data)), "from_bytes") as reader:
        return read_value(reader, place, security_bits)


def seal_value(value: Any, allow_secret: bool) -> Sealed:
    writer = Writer()
    if isinstance(value, CkksConfig):
        return writer.seal({"kind": "config", "parameters": value.dumps()})
    if isinstance(value, Interface) and value.config:
        record = {"kind": "interface", "parameters": value.config.dumps()}
        return writer.seal(record | {"interface": write_interface(writer, value)})
    if isinstance(value, SecretKey) and allow_secret is not True:
        raise MaterialError("a secret key is stored only with allow_secret=True")
    items: list[Value[Any]]
    if isinstance(value, EvaluationKeys):
        check_count(len(value), "keys")
        kind, items = "keys", list(value)
    elif isinstance(value, Value) and type(value) is not Value:
        kind, items = "value", [value]
    else:
        remedy = ". Use save_compilation" if isinstance(value, Compilation) else ""
        raise ParameterError(
            "expected a config, interface, plaintext, ciphertext, key or key set, found "
            f"{type(value).__name__}{remedy}"
        )
    entries = [_write_entry(writer, item) for item in items]
    return writer.seal({"kind": kind, "parameters": value.config.dumps(), "values": entries})


def read_value(reader: Reader, device: torch.device, security_bits: int | None) -> Any:
    kind = reader.record.get("kind", str)
    if kind not in ("config", "interface", "value", "keys"):
        remedy = ". Use load_compilation" if kind == "compilation" else ""
        raise FormatError(f"the file holds a {kind[:40]!r}, not a value{remedy}")
    config = CkksConfig.parse(reader.record.get("parameters", dict), security_bits=security_bits)
    if kind == "config":
        return config
    if kind == "interface":
        return read_interface(reader, config)
    entries = reader.record.records("values")
    types = [stored_type(config, entry) for entry in entries]
    if kind == "value" and len(entries) != 1:
        raise FormatError(f"expected one value, found {len(entries)}")
    if kind == "keys" and not all(isinstance(t, SwitchingKeyType) for t in types):
        raise FormatError("a key set holds evaluation keys, and nothing else")
    values = [
        _read_entry(reader, config, *pair).to(device) for pair in zip(types, entries, strict=True)
    ]
    return EvaluationKeys(values, config=config) if kind == "keys" else values[0]


def stored_type(config: CkksConfig, entry: Record) -> PolyType:
    value_type = parse_type(config, entry.get("type", str))
    if not isinstance(value_type, PolyType) or type(value_type) is PolyType:
        raise FormatError(f"expected a plaintext, ciphertext or key, found {value_type.noun}")
    return value_type


def stored_key_id(entry: Record) -> str | None:
    key_id = entry.optional("key_id", str)
    if key_id is not None and not re.fullmatch("[0-9a-f]{16}", key_id):
        raise FormatError("a key's identifier is 16 hexadecimal digits")
    return key_id


def _write_entry(writer: Writer, value: Value[PolyType]) -> dict[str, Any]:
    config, data, noun = value.config, value.data, value.type.noun
    check_tensor(config, value.type, data, f"saving {noun}")
    if not value.type.is_secret:
        refuse_secret(data, noun)
    polynomials.check_range(polynomials.row_maxima(data), value.type, f"saving {noun}", StateError)
    residues = polynomials.write_residues(writer, config, value.type, data, value.seeds)
    packing = {"packing": value.packing} if value.packing else {}
    return {"type": format_type(config, value.type), "key_id": value.key_id, **residues, **packing}


def refuse_secret(data: torch.Tensor, name: str) -> None:
    if holds_secret(data):
        raise MaterialError(f"{name} shares its memory with a secret key, so it cannot be saved")


def _read_entry(reader: Reader, config: CkksConfig, poly: PolyType, entry: Record) -> Any:
    fill, seeds = polynomials.read_residues(reader, config, poly, entry)
    data = torch.from_numpy(np.empty(poly.shape(config), config.word))
    fill(data)
    polynomials.check_range(polynomials.row_maxima(data), poly, poly.noun, FormatError)
    value = wrap(config, poly, Resident(data), stored_key_id(entry))
    value.seeds, value.packing = seeds, entry.optional("packing", str)
    return value
