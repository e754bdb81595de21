"""An Interface, as an entry of a file's record."""

import math
from typing import Any

import numpy as np

from ringloom.config import CkksConfig
from ringloom.errors import FormatError
from ringloom.ir import Interface, Program
from ringloom.ir.interface import MAX_PERIOD, Layout, Port
from ringloom.ir.interface_checks import check_interface, check_size
from ringloom.ir.structure import leaves
from ringloom.ir.type_text import check_tensor_shape, format_type, parse_type
from ringloom.serialization.container import Reader, Writer
from ringloom.serialization.records import Record
from ringloom.serialization.structures import read_structure, structure_text
from ringloom.values.types import CiphertextType, SwitchingKeyType, TensorType


def write_interface(writer: Writer, interface: Interface) -> dict[str, Any]:
    """The entry leaves the parameters to the record that holds it."""
    config = interface.config

    def entry(port: Port) -> dict[str, Any]:
        fields: dict[str, Any] = {"shape": list(port.shape)}
        fields |= {"low": float(port.range[0]), "high": float(port.range[1])} if port.range else {}
        fields |= {"type": format_type(config, port.type)} if port.type else {}
        fields |= {"checks": port.checks} if port.checks else {}
        if port.layout:
            fields["period"] = port.layout.period
            if not port.layout.is_in_order:
                fields["positions"] = writer.add(port.layout.positions.astype("<u4").view(np.uint8))
        return fields

    return {
        "inputs": [{"name": name, **entry(port)} for name, port in interface.inputs.items()],
        "outputs": [entry(port) for port in leaves(interface.outputs)],
        "structure": structure_text(interface.outputs),
        "keys": [{"type": format_type(config, key)} for key in interface.required_keys],
        "error_bound": interface.error_bound,
        "noise_bound": interface.noise_bound,
        "releases": interface.releases,
        "covers_public_key": interface.covers_public_key,
    }


def read_interface(reader: Reader, config: CkksConfig, max_client_bytes: int | None) -> Interface:
    """Read and check an Interface, in time and memory that grow only with the file."""
    record = Record(reader.record.get("interface", dict))
    entries = record.records("inputs")
    inputs = {entry.get("name", str): _port(reader, config, entry) for entry in entries}
    if len(inputs) < len(entries):
        raise FormatError("the interface has two inputs of one name")
    outputs = [_port(reader, config, entry) for entry in record.records("outputs")]
    if not all(port.layout for port in outputs):
        raise FormatError("a result of the interface lacks a layout")
    keys = [parse_type(config, entry.get("type", str)) for entry in record.records("keys")]
    wanted = tuple(key for key in keys if isinstance(key, SwitchingKeyType))
    if len(wanted) < len(keys):
        raise FormatError("an interface may ask for evaluation keys, and nothing else")
    interface = Interface(
        config,
        inputs,
        read_structure(record, outputs),
        wanted,
        record.optional("error_bound", float),
        record.optional("noise_bound", float),
        record.get("releases", int),
        bool(record.optional("covers_public_key", bool)),
    )
    check_interface(interface)
    check_size(interface, max_client_bytes)
    return interface


def check_fit(interface: Interface, program: Program) -> None:
    ports = [*interface.inputs.values(), *leaves(interface.outputs)]
    refs = [*program.input_refs, *leaves(program.outputs)]
    if (
        list(interface.inputs) != list(program.inputs)
        or len(ports) != len(refs)
        or any(_type_of(port) != ref.type for port, ref in zip(ports, refs, strict=True))
    ):
        raise FormatError("the interface does not describe the Program's inputs and results")


def _type_of(port: Port) -> Any:
    vector = port.layout and TensorType((port.layout.period,), True)
    return port.type or vector or TensorType(port.shape, False)


def _port(reader: Reader, config: CkksConfig, entry: Record) -> Port:
    shape, period = entry.counts("shape"), entry.optional("period", int)
    try:
        check_tensor_shape(TensorType(shape, period is not None))
    except ValueError as error:
        raise FormatError(str(error)) from None
    ends = None
    if entry.optional("low", float) is not None:
        ends = entry.get("low", float), entry.get("high", float)
        if not -math.inf < ends[0] <= ends[1] < math.inf:
            raise FormatError(f"a range must be finite and in order, found {ends}")
    if period is None:
        return Port(shape, ends)
    size = math.prod(shape)
    layout, distinct = Layout(period, range(size)), True
    if (name := entry.optional("positions", str)) is not None:
        layout = Layout(period, reader.take(name, 4 * size)().view("<u4").astype(np.int64))
        distinct = len(np.unique(layout.positions)) == size
    if period.bit_count() != 1 or not layout.last_position < period <= MAX_PERIOD or not distinct:
        raise FormatError(
            "a layout needs distinct positions, within a period that is a power of two"
        )
    if (text := entry.optional("type", str)) is None:
        return Port(shape, ends, layout)
    state = parse_type(config, text)
    checks = entry.optional("checks", int) or 0
    count = layout.ciphertexts(config.num_slots) + bool(checks)
    if not isinstance(state, CiphertextType) or math.prod(state.batch) != count:
        raise FormatError(f"a layout over {count} ciphertexts does not fit {state.describe()}")
    return Port(shape, ends, layout, state, checks)
