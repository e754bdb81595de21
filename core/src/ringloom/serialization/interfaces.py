"""Writes an Interface into a file's record, and reads and validates one.

An Interface is what a client must know about a compiled model. It has a port for each input and
result, which gives that tensor's shape, range and slot layout. A model of tables accepts any number
of rows, and processes them in blocks of fixed sizes. Its Interface lists those sizes too. The
state of an encrypted input or result is its ciphertext type.

A client usually gets the Interface from someone else, so reading checks that its parts agree.
"""

import functools
import math
from typing import Any

from ringloom.config import CkksConfig
from ringloom.errors import FormatError
from ringloom.ir import Interface, Program
from ringloom.ir.blocks import Block
from ringloom.ir.interface_checks import check_interface, check_size
from ringloom.ir.port import Port
from ringloom.ir.structure import leaves
from ringloom.ir.type_text import format_type, parse_type
from ringloom.serialization.container import Reader, Writer
from ringloom.serialization.ports import read_port, read_state, write_port
from ringloom.serialization.records import Record
from ringloom.serialization.structures import read_structure, structure_text
from ringloom.values.types import CiphertextType, SwitchingKeyType, TensorType


def write_interface(writer: Writer, interface: Interface) -> dict[str, Any]:
    """Add an Interface's blobs to `writer`, and return the record's field `interface`.

    The CKKS parameters are not included. The caller stores them elsewhere in the record.
    """
    config = interface.config
    entry = functools.partial(write_port, writer, config)
    return {
        "inputs": [{"name": name, **entry(port)} for name, port in interface.inputs.items()],
        "outputs": [entry(port) for port in leaves(interface.outputs)],
        "structure": structure_text(interface.outputs),
        "keys": [{"type": format_type(config, key)} for key in interface.required_keys],
        "error_bound": interface.error_bound,
        "noise_bound": interface.noise_bound,
        "releases": interface.releases,
        "covers_public_key": interface.covers_public_key,
        "blocks": [_block_entry(config, block) for block in interface.blocks] or None,
        "parties": interface.parties if interface.parties > 1 else None,
    }


def read_interface(reader: Reader, config: CkksConfig, max_client_bytes: int | None) -> Interface:
    """Return the validated Interface in an open file, whose parameters are `config`.

    The Interface may require at most `max_client_bytes` of keys, inputs and results, unless that is
    None. Reading takes time and memory in proportion to the file, whatever sizes the file claims.
    """
    record = Record(reader.record.get("interface", dict))
    entries = record.records("inputs")
    inputs = {entry.get("name", str): read_port(reader, config, entry) for entry in entries}
    if len(inputs) < len(entries):
        raise FormatError("the interface has two inputs of one name")
    outputs = [read_port(reader, config, entry) for entry in record.records("outputs")]
    if not all(port.layout for port in outputs):
        raise FormatError("a result of the interface lacks a layout, which every result needs")
    keys = [parse_type(config, entry.get("type", str)) for entry in record.records("keys")]
    evaluation_keys = tuple(key for key in keys if isinstance(key, SwitchingKeyType))
    if len(evaluation_keys) < len(keys):
        raise FormatError("an interface may ask for evaluation keys, and nothing else")
    interface = Interface(
        config,
        inputs,
        read_structure(record, outputs),
        evaluation_keys,
        record.optional("error_bound", float),
        record.optional("noise_bound", float),
        record.get("releases", int),
        bool(record.optional("covers_public_key", bool)),
        _read_blocks(config, record, inputs, outputs),
        record.optional("parties", int) or 1,
    )
    _check_batches(interface)
    check_interface(interface)
    check_size(interface, max_client_bytes)
    return interface


def check_fit(interface: Interface, program: Program) -> None:
    """Raise `FormatError` unless the Interface describes the inputs and results of `program`.

    For a model of tables, each of the Program's inputs, and its result, must be a tuple with one
    item for each block size.
    """
    inputs = [
        state
        for name, port in interface.inputs.items()
        for state in [b.inputs.get(name, _program_type(port)) for b in interface.blocks]
        or [_program_type(port)]
    ]
    results = [state for block in interface.blocks for state in block.results]
    expected = inputs + (results or [_program_type(port) for port in leaves(interface.outputs)])
    found = [ref.type for ref in (*program.input_refs, *leaves(program.outputs))]
    is_fit = list(interface.inputs) == list(program.inputs) and found == expected
    if interface.blocks:
        trees = (*program.inputs.values(), program.outputs)
        is_fit &= all(isinstance(x, tuple) and len(x) == len(interface.blocks) for x in trees)
    if not is_fit:
        raise FormatError("the interface does not describe the Program's inputs and results")


def _program_type(port: Port) -> Any:
    """Return the type that a Program must have for the input or result that `port` describes."""
    if port.type:
        return port.type
    if port.layout:
        # The Program has been packed into vectors, but has no CKKS operations yet.
        return TensorType((port.layout.period,), True)
    return TensorType(port.shape, False)


def _block_entry(config: CkksConfig, block: Block) -> dict[str, Any]:
    return {
        "rows": block.rows,
        "work": block.work,
        "checks": block.checks,
        "inputs": [{"type": format_type(config, state)} for state in block.inputs.values()],
        "outputs": [{"type": format_type(config, state)} for state in block.results],
    }


def _read_blocks(
    config: CkksConfig, record: Record, inputs: dict[str, Port], outputs: list[Port]
) -> tuple[Block, ...]:
    """Return a Block for each block size of a model of tables, or nothing for another model."""
    names, blocks = [name for name, port in inputs.items() if port.is_encrypted], []
    for entry in record.records("blocks") if record.optional("blocks", list) else ():
        input_states, result_states = (
            [read_state(config, item) for item in entry.records(side)]
            for side in ("inputs", "outputs")
        )
        rows = entry.get("rows", int)
        if rows.bit_count() != 1 or rows > config.num_slots:
            raise FormatError(
                f"a block's rows must be a power of two up to {config.num_slots}, the slot count; "
                f"found {rows}"
            )
        if (len(input_states), len(result_states)) != (len(names), len(outputs)):
            raise FormatError(
                f"a block needs a state (a ciphertext type) for each of {len(names)} encrypted "
                f"inputs and {len(outputs)} results, found {len(input_states)} and "
                f"{len(result_states)}"
            )
        states = dict(zip(names, input_states, strict=True))
        work, checks = entry.get("work", int), entry.get("checks", int)
        blocks.append(Block(rows, work, states, tuple(result_states), checks))
    return tuple(blocks)


def _check_batches(interface: Interface) -> None:
    """Check that each ciphertext type has a batch of as many ciphertexts as its layout needs."""
    slots, results = interface.config.num_slots, leaves(interface.outputs)
    inputs = [port for port in interface.inputs.values() if port.is_encrypted]
    if not interface.blocks:
        if any(port.is_table for port in (*interface.inputs.values(), *results)):
            raise FormatError("the interface has a table, but no block of rows")
        for port in (*inputs, *results):
            if port.type:
                _check_batch(port, port.type, slots)
        return
    _check_tables(interface)
    for block in interface.blocks:
        states = (*block.inputs.values(), *block.results)
        for port, state in zip((*inputs, *results), states, strict=True):
            if len(state.batch) != 1:
                raise FormatError(
                    f"a block of {block.rows} rows needs ciphertexts with one batch axis, found "
                    f"{state.describe()}"
                )
            if block is interface.blocks[0] and state != port.type:
                raise FormatError(
                    "the first block must repeat the ciphertext type of each input and result, but "
                    f"{state.describe()} differs"
                )
            _check_batch(port, state, slots // block.rows)


def _check_tables(interface: Interface) -> None:
    """Check the conditions that an Interface must meet if it has blocks, and so takes tables."""
    sizes = list(interface.block_rows)
    tables = [port for port in interface.inputs.values() if port.is_table]
    if not tables or not all(port.is_encrypted and port.ranges for port in tables):
        requirement = "one or more input tables, each encrypted and with ranges for its elements"
    elif not all(port.is_table for port in leaves(interface.outputs)):
        requirement = "only tables as results"
    elif sizes != sorted(set(sizes)):
        requirement = f"blocks of rising size, found {sizes}"
    elif len(sizes) > 1 and len(tables) != len(interface.blocks[0].inputs):
        requirement = "a single block size if one of its encrypted inputs is not a table"
    elif interface.releases:
        requirement = f"no releases (results prepared for publication), found {interface.releases}"
    else:
        return
    raise FormatError(f"an interface with blocks needs {requirement}")


def _check_batch(port: Port, state: CiphertextType, slots: int) -> None:
    """Check that `state` has exactly as many ciphertexts as the port's layout needs.

    The layout may use `slots` slots of each ciphertext. A result with a range check (see `Port`)
    has one extra ciphertext, which holds that check.
    """
    assert port.layout is not None
    count = port.layout.ciphertexts(slots) + bool(port.checks)
    if math.prod(state.batch) != count:
        raise FormatError(
            f"a layout over {count} ciphertexts does not fit {state.describe()}, whose batch has "
            f"{math.prod(state.batch)}"
        )
