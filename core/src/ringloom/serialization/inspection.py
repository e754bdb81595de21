"""What a file holds, in words and without its payload."""

import math
from collections.abc import Iterator

from ringloom.config import CkksConfig
from ringloom.errors import FormatError
from ringloom.ir import Interface
from ringloom.ir.interface import show_range
from ringloom.ir.structure import leaves, match_leaves
from ringloom.serialization.atomic import PathLike, as_path
from ringloom.serialization.compilations import stored_interface, stored_program, stored_symbols
from ringloom.serialization.container import VERSION, Reader, reading
from ringloom.serialization.interfaces import read_interface
from ringloom.serialization.values import stored_key_id, stored_type


def describe_file(path: PathLike) -> list[str]:
    """Check the file's checksum and return its description. Insecure parameters are shown."""
    source = as_path(path)
    with reading(source.open("rb"), source) as reader:
        is_compilation = reader.record.get("kind", str) == "compilation"
        lines = list(_compilation(reader) if is_compilation else _values(reader))
    return [*lines, f"file: {_size(reader.size)}, format {VERSION}, checksum correct"]


def _values(reader: Reader) -> Iterator[str]:
    kind = reader.record.get("kind", str)
    config = CkksConfig.parse(reader.record.get("parameters", dict), security_bits=None)
    if kind == "openfhe":
        yield f"kind: {reader.record.get('holds', str)[:40]!r} of ringloom.compat.openfhe"
        yield from _parameters(config)
        return
    if kind == "interface":
        yield "kind: interface"
        yield from _parameters(config)
        yield from _interface(read_interface(reader, config))
        return
    entries = [] if kind == "config" else reader.record.records("values")
    types = [stored_type(config, entry) for entry in entries]
    names = {"config": "parameters", "keys": "key set"}
    if kind not in names and (kind != "value" or len(types) != 1):
        raise FormatError(f"the file holds an unknown kind, {kind[:40]!r}")
    yield f"kind: {names.get(kind) or types[0].noun.removeprefix('a ')}"
    yield from _parameters(config)
    if entries:
        yield f"in memory: {_size(sum(item.nbytes(config) for item in types))}"
        if key_id := stored_key_id(entries[0]):
            yield f"identifier of the secret key: {key_id}"
        yield "contents:"
        yield from (f"  {item.describe()}" for item in types)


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
    if interface := stored_interface(reader, program):
        yield from _interface(interface)
    described = program.material_descriptions
    yield from _section(
        "included materials", [f"{s!r}: {described.get(s, 'unused')}" for s in bound]
    )
    unresolved = [f"{s!r}: {text}" for s, text in described.items() if s not in bound]
    yield from _section("unresolved materials", unresolved)


def _interface(interface: Interface) -> Iterator[str]:
    inputs = [(repr(name), port) for name, port in interface.inputs.items()]
    results = match_leaves(interface.outputs, interface.outputs, "result")
    yield from _section(
        "tensors",
        [
            f"{name}: {'encrypted' if port.layout else 'public'} {list(port.shape)} in "
            f"{show_range(port.range)}"
            for name, port in (*inputs, *results)
        ],
    )
    keys = interface.required_keys
    yield f"keys needed: {len(keys)}, {_size(sum(key.nbytes(interface.config) for key in keys))}"
    if interface.error_bound is not None:
        yield f"error bound: {interface.error_bound:.2g}, with {interface.releases} releases"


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
