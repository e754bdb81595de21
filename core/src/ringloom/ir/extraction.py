"""Finds the operations that some values depend on, and copies them to a new Program."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ringloom.ir.graph import Node
from ringloom.ir.program import Builder, Program
from ringloom.ir.ref import Ref
from ringloom.ir.structure import leaves, map_leaves


def live_code(
    nodes: Sequence[Node],
    outputs: Iterable[Ref],
    must_keep: Callable[[Node], bool] = lambda node: False,
) -> tuple[list[Node], set[int]]:
    """Return the nodes that `outputs` depend on, in order, and the indices of the needed Refs.

    The needed Refs are `outputs` and the operands of those nodes. A node for which `must_keep` is
    true is included even if no output depends on it.
    """
    used = {ref.index for ref in outputs}
    live: list[Node] = []
    for node in reversed(nodes):
        if must_keep(node) or any(ref.index in used for ref in node.results):
            used.update(ref.index for ref in node.operands)
            live.append(node)
    return live[::-1], used


def extracted(program: Program, inputs: Mapping[str, Any], outputs: Any) -> Program:
    """Return a Program with only those operations and materials that `outputs` depend on.

    `inputs` maps each argument name of the new Program to Refs of `program`, and `outputs` holds
    Refs of `program` too. Both may use nested containers. A material that is listed in `inputs`
    becomes an input of the new Program.
    """
    nodes, needed = live_code(program.operations, leaves(outputs))
    builder = Builder(program.config)
    new: dict[int, Ref] = {}
    for name, tree in inputs.items():
        declared = builder.input(name, map_leaves(lambda ref: ref.type, tree))
        new.update(zip((ref.index for ref in leaves(tree)), leaves(declared), strict=True))
    for symbol, ref in program.materials.items():
        if ref.index in needed and ref.index not in new:
            new[ref.index] = builder.material(symbol, ref.type)
    return builder.finish(copy_nodes(builder, nodes, new, outputs))


def copy_nodes(builder: Builder, nodes: Iterable[Node], new: dict[int, Ref], outputs: Any) -> Any:
    """Append copies of `nodes` to `builder`, and return the copies of the Refs in `outputs`.

    `new` maps the `Ref.index` of each original value to its Ref in `builder`. The caller must have
    entered the inputs and materials that the nodes read, and this function adds the nodes' results.
    """
    for node in nodes:
        results = builder.copy(node, [new[ref.index] for ref in node.operands])
        new.update(zip((ref.index for ref in node.results), results, strict=True))
    builder.source = None
    return map_leaves(lambda ref: new[ref.index], outputs)
