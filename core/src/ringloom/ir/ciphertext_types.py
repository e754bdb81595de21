"""Looks up the ciphertext types that an Interface expects for its inputs and results.

An input or result of fixed shape has the type in its `Port`. A table has any number of rows, which
are processed in blocks (see `blocks.py`), so its type depends on that number.
"""

from ringloom.errors import ParameterError
from ringloom.ir.blocks import Block
from ringloom.ir.interface import Interface
from ringloom.ir.structure import leaves
from ringloom.values.types import CiphertextType


def block_for(interface: Interface, rows: int) -> Block:
    """Return the Block whose size gives the least total work for a table of `rows` rows."""
    return min(interface.blocks, key=lambda block: block.count(rows) * block.work)


def input_type(interface: Interface, name: str, rows: int | None = None) -> CiphertextType:
    """Return the ciphertext type of the encrypted input `name`. A table needs its `rows`."""
    port = interface.inputs[name]
    if port.type is None:
        raise ParameterError(f"input {name!r} is public, so it takes a tensor, not a ciphertext")
    if not port.is_table:
        return port.type
    if not rows:
        raise ParameterError(f"input {name!r} is a table, and needs at least one row")
    block = block_for(interface, rows)
    return block.table_type(block.inputs[name], rows)


def result_type(
    interface: Interface, number: int, rows: int | None = None
) -> CiphertextType | None:
    """Return the ciphertext type of result `number`, counting the flattened results from 0.

    Return None if that result is not encrypted, or if it is a table and `rows` is missing.
    """
    if not interface.blocks:
        state: CiphertextType | None = leaves(interface.outputs)[number].type
        return state
    if not rows:
        return None
    block = block_for(interface, rows)
    return block.table_type(block.results[number], rows)


def input_tag(interface: Interface, name: str) -> str | None:
    """Return the tag that a ciphertext must have in `Value.packing` to be the input `name`.

    A tag is a hash that identifies a slot layout (see `Port.tag`). In a model of tables it is never
    None, because even an input of fixed shape is repeated for each row of a block.
    """
    port = interface.inputs[name]
    return port.digest() if interface.blocks else port.tag(interface.config.num_slots)
