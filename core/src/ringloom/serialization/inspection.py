"""Describes what a file holds, from its record and without unpacking its keys or ciphertexts.

`describe_file` produces the output of `ringloom inspect`. The `ringloom` commands call
`may_hold_keys` before they overwrite a file.
"""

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
from ringloom.values.types import (
    CiphertextType,
    ConjugationKeyType,
    DecapsulationKeyType,
    EncapsulationKeyType,
    PlaintextType,
    PolyType,
    PublicKeyType,
    RelinearizationKeyType,
    RotationKeyType,
    SecretKeyType,
    SlotsType,
)

# These two tables hold names for the output's line "kind:". The first is indexed by the record's
# field `kind`. The second serves a file with a single value, and is indexed by the value's type.
_RECORD_KIND_NAMES = {"config": "parameters", "keys": "key set", "container": "list, tuple or dict"}
_VALUE_TYPE_NAMES: dict[type[PolyType], str] = {
    PlaintextType: "plaintext",
    CiphertextType: "ciphertext",
    SecretKeyType: "secret key",
    PublicKeyType: "public key",
    RelinearizationKeyType: "relinearization key",
    ConjugationKeyType: "conjugation key",
    RotationKeyType: "rotation key",
    EncapsulationKeyType: "encapsulation key",
    DecapsulationKeyType: "decapsulation key",
}


def describe_file(origin: Origin) -> list[str]:
    """Verify a file's checksum, and return lines of text that describe its contents.

    Unlike the loaders, this accepts insecure parameters, and reports them as such.
    """
    with reading(origin) as reader:
        is_compilation = reader.record.get("kind", str) == "compilation"
        lines = list(_compilation_lines(reader) if is_compilation else _value_lines(reader))
    return [*lines, f"file: {_show_bytes(reader.size)}, format {VERSION}, checksum correct"]


def may_hold_keys(origin: Origin) -> bool:
    """Return whether a file holds a key of any kind, or might hold one but cannot be examined.

    The checksum is not verified, because a key with one damaged byte is still worth protecting.
    A file that cannot be opened as a Ringloom file, such as a truncated one, gives False, unless
    the cause is a missing permission.
    """
    with contextlib.ExitStack() as stack:
        try:
            source = stack.enter_context(opened(origin))
        except FormatError:
            # The file belongs to another program, or is truncated.
            return False
        except PermissionError:
            return True
        try:
            return _lists_keys(read_record(source))
        except RingloomError:
            # The file has a later format version, or a damaged record.
            return True


def _lists_keys(record: Record) -> bool:
    """Return whether a record describes any key. The kind "joint" and unknown kinds give True."""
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


def _value_lines(reader: Reader) -> Iterator[str]:
    """Describe a file of any kind other than a Compilation."""
    kind = reader.record.get("kind", str)
    config = CkksConfig.parse(reader.record.get("parameters", dict), security_bits=None)
    if kind == "openfhe":
        yield f"kind: {reader.record.get('holds', str)[:40]!r} of ringloom.compat.openfhe"
        yield from _parameter_lines(config)
        return
    if kind == "joint":
        yield from _joint_lines(reader, config)
        return
    if kind == "interface":
        yield "kind: interface"
        yield from _parameter_lines(config)
        yield from _interface_lines(read_interface(reader, config, None))
        return
    entries = [] if kind == "config" else reader.record.records("values")
    types = [stored_type(config, entry) for entry in entries]
    if kind in _RECORD_KIND_NAMES:
        yield f"kind: {_RECORD_KIND_NAMES[kind]}"
    elif kind != "value":
        raise FormatError(f"the file holds an unknown kind, {kind[:40]!r}")
    elif len(types) != 1:
        raise FormatError(f"expected one value, found {len(types)}")
    else:
        yield f"kind: {_VALUE_TYPE_NAMES[type(types[0])]}"
    yield from _parameter_lines(config)
    if entries:
        yield f"in memory: {_show_bytes(sum(item.nbytes(config) for item in types))}"
        if key_id := stored_key_id(entries[0]):
            yield f"identifier of the secret key: {key_id}"
        yield "contents:"
        for item, entry in zip(types, entries, strict=True):
            yield f"  {item.describe()}"
            if rows := entry.optional("rows", int):
                yield f"    a table of {rows:,} rows"
            if purpose := stored_purpose(entry):
                yield f"    made as {purpose}"


def _joint_lines(reader: Reader, config: CkksConfig) -> Iterator[str]:
    """Describe a file of `ringloom.multiparty`, such as a message from one party to another."""
    holds = reader.record.get("holds", str)
    yield f"kind: {holds[:40]!r} of ringloom.multiparty"
    yield from _parameter_lines(config)
    for field in ("session", "sender", "receiver"):
        if text := reader.record.optional(field, str):
            yield f"{field}: {text[:80]!r}"
    if holds == "session":
        yield f"session: {reader.digest.hex()!r}"
        yield from _section("parties", [f"{x!r:.80}" for x in reader.record.get("parties", list)])
        yield from _interface_lines(read_interface(reader, config, None))


def _compilation_lines(reader: Reader) -> Iterator[str]:
    program, bound = stored_program(reader, None), stored_symbols(reader)
    yield "kind: compilation"
    yield from _parameter_lines(program.config)
    yield f"operations: {len(program.operations)}"
    yield f"in memory: {_show_bytes(sum(reader.record.counts('storages')))}"
    inputs = [
        f"{path}: {ref.type.describe()}"
        for name, tree in program.inputs.items()
        for path, ref in match_leaves(tree, tree, repr(name))
    ]
    yield from _section("inputs", inputs)
    yield from _section("outputs", [ref.type.describe() for ref in leaves(program.outputs)])
    if interface := stored_interface(reader, program, None):
        yield from _interface_lines(interface)
    described = program.material_descriptions
    yield from _section(
        "included materials", [f"{s!r}: {described.get(s, 'unused')}" for s in bound]
    )
    unresolved = [f"{s!r}: {text}" for s, text in described.items() if s not in bound]
    yield from _section("unresolved materials", unresolved)


def _interface_lines(interface: Interface) -> Iterator[str]:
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
    yield f"inputs and results in memory: {_show_bytes(tensor_bytes(interface))}"
    yield f"keys needed: {len(interface.required_keys)}, {_show_bytes(key_bytes(interface))}"
    if interface.error_bound is not None:
        yield f"error bound: {interface.error_bound:.2g}, with {interface.releases} releases"
    if interface.parties > 1:
        yield f"joint key of {interface.parties} parties"
    if checks := sum(port.checks for _, port in results):
        yield f"range check: {checks} terms"
    if interface.noise_bound is not None:
        yield f"noise bound: {interface.noise_bound:.2g}"


def _parameter_lines(config: CkksConfig) -> Iterator[str]:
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
    """Return a heading with `lines` indented below it, or "title: none" if there are no lines."""
    return [f"{title}:{'' if lines else ' none'}", *(f"  {line}" for line in lines)]


def _show_bytes(nbytes: int) -> str:
    return f"{nbytes:,} bytes"
