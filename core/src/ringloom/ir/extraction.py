"""Part of a Program, as a Program of its own."""

from collections.abc import Iterable, Mapping
from typing import Any

from ringloom.ir.builder import Builder
from ringloom.ir.graph import Node, Ref
from ringloom.ir.program import Program
from ringloom.ir.structure import leaves, map_leaves


def extracted(program: Program, inputs: Mapping[str, Any], outputs: Any) -> Program:
    """Return the operations and materials that `outputs` need, given `inputs`.

    Both hold Refs of `program`. A material among `inputs` becomes an input.
    """
    needed = {ref.index for ref in leaves(outputs)}
    nodes: list[Node] = []
    for node in reversed(program.operations):
        if any(ref.index in needed for ref in node.results):
            needed.update(ref.index for ref in node.operands)
            nodes.append(node)
    builder = Builder(program.config)
    new: dict[int, Ref] = {}
    for name, tree in inputs.items():
        declared = builder.input(name, map_leaves(lambda ref: ref.type, tree))
        new.update(zip((ref.index for ref in leaves(tree)), leaves(declared), strict=True))
    for symbol, ref in program.materials.items():
        if ref.index in needed and ref.index not in new:
            new[ref.index] = builder.material(symbol, ref.type)
    return builder.finish(copy_nodes(builder, nodes[::-1], new, outputs))


def copy_nodes(builder: Builder, nodes: Iterable[Node], new: dict[int, Ref], outputs: Any) -> Any:
    """Append `nodes`, and return the copies of `outputs`.

    `new` maps the index of each old value to the builder's value, and gains the nodes' results.
    """
    for node in nodes:
        results = builder.copy(node, [new[ref.index] for ref in node.operands])
        new.update(zip((ref.index for ref in node.results), results, strict=True))
    builder.source = None
    return map_leaves(lambda ref: new[ref.index], outputs)
