"""What a file holds, in words and without its payload."""

import contextlib
import math
from collections.abc import Iterator

from ringloom.config import CkksConfig
from ringloom.errors import FormatError, RingloomError
from ringloom.ir import Interface
from ringloom.ir.interface_checks import key_bytes, tensor_bytes
from ringloom.ir.port import show_range, show_shape
from ringloom.ir.structure import leaves, match_leaves
from ringloom.serialization.compilations import stored_interface, stored_program, stored_symbols
from ringloom.serialization.container import VERSION, Reader, read_record, reading
from ringloom.serialization.interfaces import read_interface
from ringloom.serialization.records import Record
from ringloom.serialization.sources import Origin, opened
from ringloom.serialization.values import stored_key_id, stored_purpose, stored_type
from ringloom.values.types import SlotsType


def describe_file(origin: Origin) -> list[str]:
    """Check the file's checksum and return its description. Insecure parameters are shown."""
    with reading(origin) as reader:
        is_compilation = reader.record.get("kind", str) == "compilation"
        lines = list(_compilation(reader) if is_compilation else _values(reader))
    return [*lines, f"file: {_size(reader.size)}, format {VERSION}, checksum correct"]


def may_hold_keys(origin: Origin) -> bool:
    """Tell whether a file holds a key of any kind, or might but cannot be examined.

    The checksum is not read: a key with one damaged byte is still worth keeping.
    """
    with contextlib.ExitStack() as stack:
        try:
            source = stack.enter_context(opened(origin))
        except FormatError:
            return False  # another program's file, or one whose end is lost
        except PermissionError:
            return True
        try:
            return _lists_keys(read_record(source))
        except RingloomError:
            return True  # a later format, or a damaged record


def _lists_keys(record: Record) -> bool:
    kind = record.get("kind", str)
    if kind == "value":
        config = CkksConfig.parse(record.get("parameters", dict), security_bits=None)
        types = [stored_type(config, entry) for entry in record.records("values")]
        return not all(isinstance(item, SlotsType) for item in types)
    if kind == "compilation":
        return any(entry.optional("key_id", str) for entry in record.records("tensors"))
    if kind == "openfhe":
        return record.get("holds", str) not in ("Ciphertext", "CryptoContext")
    return kind not in ("config", "interface", "container")


def _values(reader: Reader) -> Iterator[str]:
    kind = reader.record.get("kind", str)
    config = CkksConfig.parse(reader.record.get("parameters", dict), security_bits=None)
    if kind == "openfhe":
        yield f"kind: {reader.record.get('holds', str)[:40]!r} of ringloom.compat.openfhe"
        yield from _parameters(config)
        return
    if kind == "joint":
        yield from _joint(reader, config)
        return
    if kind == "interface":
        yield "kind: interface"
        yield from _parameters(config)
        yield from _interface(read_interface(reader, config, None))
        return
    entries = [] if kind == "config" else reader.record.records("values")
    types = [stored_type(config, entry) for entry in entries]
    names = {"config": "parameters", "keys": "key set", "container": "list, tuple or dict"}
    if kind not in names and (kind != "value" or len(types) != 1):
        raise FormatError(f"the file holds an unknown kind, {kind[:40]!r}")
    yield f"kind: {names.get(kind) or types[0].noun.removeprefix('a ')}"
    yield from _parameters(config)
    if entries:
        yield f"in memory: {_size(sum(item.nbytes(config) for item in types))}"
        if key_id := stored_key_id(entries[0]):
            yield f"identifier of the secret key: {key_id}"
        yield "contents:"
        for item, entry in zip(types, entries, strict=True):
            yield f"  {item.describe()}"
            if rows := entry.optional("rows", int):
                yield f"    a table of {rows:,} rows"
            if purpose := stored_purpose(entry):
                yield f"    made as {purpose}"


def _joint(reader: Reader, config: CkksConfig) -> Iterator[str]:
    holds = reader.record.get("holds", str)
    yield f"kind: {holds[:40]!r} of ringloom.multiparty"
    yield from _parameters(config)
    for field in ("session", "sender", "receiver"):
        if text := reader.record.optional(field, str):
            yield f"{field}: {text[:80]!r}"
    if holds == "session":
        yield f"session: {reader.digest.hex()!r}"
        yield from _section("parties", [f"{x!r:.80}" for x in reader.record.get("parties", list)])
        yield from _interface(read_interface(reader, config, None))


def _compilation(reader: Reader) -> Iterator[str]:
    program, bound = stored_program(reader, None), stored_symbols(reader)
    yield "kind: compilation"
    yield from _parameters(program.config)
    yield f"operations: {len(program.operations)}"
    yield f"in memory: {_size(sum(reader.record.counts('storages')))}"
    inputs = [
        f"{path}: {ref.type.describe()}"
        for name, tree in program.inputs.items()
        for path, ref in match_leaves(tree, tree, repr(name))
    ]
    yield from _section("inputs", inputs)
    yield from _section("outputs", [ref.type.describe() for ref in leaves(program.outputs)])
    if interface := stored_interface(reader, program, None):
        yield from _interface(interface)
    described = program.material_descriptions
    yield from _section(
        "included materials", [f"{s!r}: {described.get(s, 'unused')}" for s in bound]
    )
    unresolved = [f"{s!r}: {text}" for s, text in described.items() if s not in bound]
    yield from _section("unresolved materials", unresolved)


def _interface(interface: Interface) -> Iterator[str]:
    yield f"interface: {interface.fingerprint}"
    inputs = [(repr(name), port) for name, port in interface.inputs.items()]
    results = list(match_leaves(interface.outputs, interface.outputs, "result"))
    yield from _section(
        "tensors",
        [
            f"{name}: {'encrypted' if port.layout else 'public'} {show_shape(port.shape)} in "
            f"{show_range(port.range)}"
            for name, port in (*inputs, *results)
        ],
    )
    for name, port in (*inputs, *results):
        if port.columns:
            yield f"columns of {name}: {', '.join(map(repr, port.columns))}"
    if interface.blocks:
        yield f"rows in a block: {' or '.join(map(str, interface.block_rows))}"
    yield f"inputs and results in memory: {_size(tensor_bytes(interface))}"
    yield f"keys needed: {len(interface.required_keys)}, {_size(key_bytes(interface))}"
    if interface.error_bound is not None:
        yield f"error bound: {interface.error_bound:.2g}, with {interface.releases} releases"
    if interface.parties > 1:
        yield f"joint key of {interface.parties} parties"
    if checks := sum(port.checks for _, port in results):
        yield f"range check: {checks} terms"
    if interface.noise_bound is not None:
        yield f"noise bound: {interface.noise_bound:.2g}"


def _parameters(config: CkksConfig) -> Iterator[str]:
    if not config:
        yield "parameters: none yet"
        return
    yield (
        f"parameters: {config.num_slots} slots, scale 2^{config.scale_bits}, depth "
        f"{config.max_depth}, {config.word}, {math.prod(config.moduli).bit_length()} bits of QP, "
        f"fingerprint {config.fingerprint}"
    )
    yield f"security: {config.security_bits}-bit" if config.security_bits else "security: NONE"


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:{'' if lines else ' none'}", *(f"  {line}" for line in lines)]


def _size(nbytes: int) -> str:
    return f"{nbytes:,} bytes"
