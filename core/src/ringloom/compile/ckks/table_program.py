"""Joins the Programs for a table's block sizes into one, with one set of keys and weights.

A table's rows run in blocks, and `levels/block_sizes.py` may choose two block sizes. Keeping both
in one Program lets the model be saved, bound and given keys like a model with no table.
"""

from collections.abc import Sequence
from dataclasses import replace

from ringloom.compile.declared import Declared
from ringloom.compile.levels.block_sizes import block_work
from ringloom.compile.levels.depths import Depths
from ringloom.errors import TransformError
from ringloom.ir import Builder, Compilation, Interface, Program
from ringloom.ir.blocks import Block
from ringloom.ir.extraction import copy_nodes
from ringloom.ir.structure import leaves, map_leaves


def join_block_programs(parts: Sequence[Compilation], plans: Sequence[Depths]) -> Compilation:
    """Return one Compilation that holds each of `parts`, with an Interface for whole tables.

    For each block size, `parts` has the Compilation that was emitted for it, and `plans` has its
    planned depths and work. The Interface of each of `parts` still describes a single row, but has
    the ciphertext types of a whole block.
    """
    declared = Declared.of(parts[0])
    if not declared.is_normalized:
        raise TransformError("a model of tables needs the pass NormalizeFeatures before Pack")
    interfaces = [part.interface for part in parts if part.interface]
    blocks = tuple(map(_block, interfaces, plans))
    bindings = {s: data for part in parts for s, data in part.material_bindings.items()}
    return replace(
        parts[0],
        program=_side_by_side([part.program for part in parts]),
        material_bindings=bindings,
        interface=replace(_with_table_ports(interfaces[0], declared), blocks=blocks),
    )


def _block(interface: Interface, plan: Depths) -> Block:
    """Describe one block size for the Interface: its rows, its work and its ciphertext types."""
    inputs = {name: port.type for name, port in interface.inputs.items() if port.type}
    results = leaves(interface.outputs)
    states = tuple(port.type for port in results)
    return Block(plan.lanes, block_work(plan), inputs, states, results[0].checks)


def _with_table_ports(interface: Interface, declared: Declared) -> Interface:
    """Turn the Interface of one row into that of whole tables.

    Each table input and each result gets a first axis of None, which stands for any number of rows.
    """
    inputs = dict(interface.inputs)
    for name, table in declared.tables.items():
        inputs[name] = replace(table, layout=inputs[name].layout, type=inputs[name].type)
    shapes = iter(declared.row_shapes)
    outputs = map_leaves(
        lambda port: declared.named_result(
            replace(port, shape=(None, *next(shapes)), columns=None)
        ),
        interface.outputs,
    )
    return replace(interface, inputs=inputs, outputs=outputs)


def _side_by_side(programs: Sequence[Program]) -> Program:
    """Return a Program whose inputs and result are tuples, with an item for each of `programs`.

    The Programs come from one Compilation, so a name means the same material in each.
    """
    builder = Builder(programs[0].config)
    inputs = {
        name: builder.input(name, tuple(program.inputs[name].type for program in programs))
        for name in programs[0].inputs
    }
    types = {symbol: ref.type for program in programs for symbol, ref in program.materials.items()}
    materials = {symbol: builder.material(symbol, state) for symbol, state in types.items()}
    outputs = []
    for number, program in enumerate(programs):
        new = {ref.index: inputs[name][number] for name, ref in program.inputs.items()}
        new |= {ref.index: materials[symbol] for symbol, ref in program.materials.items()}
        outputs.append(copy_nodes(builder, program.operations, new, program.outputs))
    return builder.finish(tuple(outputs))
