"""Writes and reads a port, which describes one input or result of a compiled model.

A port has the tensor's shape, its range of values and, if it is encrypted, its slot layout and
ciphertext type. A table is a tensor whose number of rows is not fixed. `docs/file-format.md` lists
the stored fields.
"""

import math
import reprlib
from dataclasses import replace
from typing import Any

import numpy as np

from ringloom.config import CkksConfig
from ringloom.errors import FormatError
from ringloom.ir.features import Columns, ElementRanges
from ringloom.ir.port import Port
from ringloom.ir.slot_layout import MAX_PERIOD, Layout
from ringloom.ir.type_text import check_tensor_shape, format_type, parse_type
from ringloom.serialization.container import Reader, Writer
from ringloom.serialization.records import Record, check_count
from ringloom.values.types import Axes, CiphertextType, TensorType

# The ends of an element's range must be below this magnitude, so that their difference is finite.
_LARGEST_END = 2.0**1000


def write_port(writer: Writer, config: CkksConfig, port: Port) -> dict[str, Any]:
    """Add a port's blobs to `writer`, and return its entry for the record.

    A table is stored as if it had a single row, so the first axis of its shape has length 1.
    """
    fields: dict[str, Any] = {"shape": [1 if size is None else size for size in port.shape]}
    fields |= {"table": True} if port.is_table else {}
    fields |= {"low": float(port.range[0]), "high": float(port.range[1])} if port.range else {}
    fields |= {"type": format_type(config, port.type)} if port.type else {}
    fields |= {"checks": port.checks} if port.checks else {}
    if port.layout:
        fields["period"] = port.layout.period
        if not port.layout.is_in_order:
            fields["positions"] = writer.add(port.layout.positions.astype("<u4").view(np.uint8))
    if port.columns:
        check_count(len(port.columns), "column names")
        fields["columns"] = list(port.columns)
    if ranges := port.ranges:
        ends = writer.add(np.frombuffer(ranges.to_bytes(), np.uint8))
        fields["ranges"] = {"shape": ranges.low.shape, "ends": ends, "advisory": ranges.advisory}
    return fields


def read_port(reader: Reader, config: CkksConfig, entry: Record) -> Port:
    """Return the Port in an entry from `write_port`, after checking each of its fields."""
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
    is_table = bool(entry.optional("table", bool))
    if is_table and shape[:1] != (1,):
        raise FormatError(f"a table is stored with the shape of one row, found {list(shape)}")
    row = shape[1:] if is_table else shape
    port = Port(
        (None, *row) if is_table else shape,
        ends,
        columns=_read_columns(entry, row),
        ranges=_read_ranges(reader, entry, row),
    )
    if period is None:
        return port
    port = replace(port, layout=_read_layout(reader, entry, period, math.prod(shape)))
    if entry.optional("type", str) is None:
        return port
    return replace(port, type=read_state(config, entry), checks=entry.optional("checks", int) or 0)


def read_state(config: CkksConfig, entry: Record) -> CiphertextType:
    """Return the ciphertext type (axes, depth, scale and domain) in the entry's field `type`."""
    state = parse_type(config, entry.get("type", str))
    if not isinstance(state, CiphertextType):
        raise FormatError(
            "the type does not fit an encrypted input or result: expected a ciphertext, found "
            f"{state.describe()}"
        )
    return state


def _read_layout(reader: Reader, entry: Record, period: int, size: int) -> Layout:
    """Return the layout of a tensor of `size` elements in a vector of `period` slots.

    If the entry lists no positions, the elements lie in row-major order.
    """
    layout, is_distinct = Layout(period, range(size)), True
    if (name := entry.optional("positions", str)) is not None:
        layout = Layout(period, reader.take(name, 4 * size)().view("<u4").astype(np.int64))
        is_distinct = len(np.unique(layout.positions)) == size
    if period.bit_count() != 1 or period > MAX_PERIOD:
        raise FormatError(
            f"a layout needs a period that is a power of two up to {MAX_PERIOD}, found {period}"
        )
    if layout.last_position >= period:
        raise FormatError(
            f"a layout needs positions within its period of {period}, found {layout.last_position}"
        )
    if not is_distinct:
        raise FormatError("a layout needs distinct positions, but two elements share a slot")
    return layout


def _read_columns(entry: Record, shape: Axes) -> Columns | None:
    """Return a name for each position on the last axis, or None if the port has no names."""
    if (names := entry.optional("columns", list)) is None:
        return None
    if shape[-1:] != (len(names),) or not all(isinstance(name, str) for name in names):
        raise FormatError(
            "the columns need one name, a string, for each position on the last axis of "
            f"{list(shape)}; found {len(names)} names: {reprlib.repr(names)}"
        )
    return tuple(names)


def _read_ranges(reader: Reader, entry: Record, shape: Axes) -> ElementRanges | None:
    """Return the ranges of the individual elements, or None if the port has no such ranges."""
    if (fields := entry.optional("ranges", dict)) is None:
        return None
    record = Record(fields)
    ranges_shape = record.counts("shape")
    pairs = zip(reversed(ranges_shape), reversed(shape), strict=False)
    if len(ranges_shape) > len(shape) or any(size not in (1, full) for size, full in pairs):
        raise FormatError(f"ranges of shape {list(ranges_shape)} do not broadcast to {list(shape)}")
    blob = reader.take(record.get("ends", str), 16 * math.prod(ranges_shape))()
    ends = blob.view("<f8").astype(float).reshape(2, *ranges_shape)
    if not (np.abs(ends) < _LARGEST_END).all():
        raise FormatError("the range of each element must be finite, with magnitudes below 2^1000")
    if (ends[0] > ends[1]).any():
        raise FormatError("the range of each element must be in order, but one has low > high")
    return ElementRanges(np.asarray(ends[0]), np.asarray(ends[1]), record.get("advisory", bool))
