"""The ciphertexts that an Interface's requests and replies have. A table's depend on its rows."""

from ringloom.errors import ParameterError
from ringloom.ir.blocks import Block
from ringloom.ir.interface import Interface
from ringloom.ir.structure import leaves
from ringloom.values.types import CiphertextType


def block_for(interface: Interface, rows: int) -> Block:
    """Return the kind of block that takes this many rows with the least work."""
    return min(interface.blocks, key=lambda block: block.count(rows) * block.work)


def input_type(interface: Interface, name: str, rows: int | None = None) -> CiphertextType:
    """Return the state of an encrypted input. A table's depends on its number of rows."""
    port = interface.inputs[name]
    if port.type is None or (port.is_table and not rows):
        raise ParameterError(f"input {name!r} is public, or is a table with no rows")
    if not (port.is_table and rows):
        return port.type
    block = block_for(interface, rows)
    return block.table_type(block.inputs[name], rows)


def result_type(
    interface: Interface, number: int, rows: int | None = None
) -> CiphertextType | None:
    """Return the state of a result, by its place among them. Of a table, it needs `rows`."""
    if not interface.blocks:
        state: CiphertextType | None = leaves(interface.outputs)[number].type
        return state
    if not rows:
        return None
    block = block_for(interface, rows)
    return block.table_type(block.results[number], rows)


def input_tag(interface: Interface, name: str) -> str | None:
    """Return the `packing` of an input. Beside a table, any input is spread over the lanes."""
    port = interface.inputs[name]
    return port.digest() if interface.blocks else port.tag(interface.config.num_slots)
