"""Draws a Program as a graph in Graphviz's DOT language.

Names and source locations come from users, so they appear only inside escaped strings.
"""

from collections.abc import Iterator

from ringloom.ir.graph import Graph
from ringloom.ir.ref import Ref
from ringloom.ir.structure import match_leaves
from ringloom.ir.type_text import format_type

_COLOURS = {"tensor": "lightblue", "ckks": "palegreen", "rns": "orange", "layout": "lightgrey"}
_OTHER_COLOUR = "plum"
# Graphviz interprets backslashes and HTML entities in a label, so both are escaped.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def draw_program(program: Graph) -> str:
    """Return DOT text with a box for each operation, and each value's type on its edges."""
    body = "".join(f"  {line};\n" for line in _statements(program))
    return f"digraph program {{\n{body}}}\n"


def _statements(program: Graph) -> Iterator[str]:
    """Yield the DOT statements for the nodes and edges.

    The ID of a DOT node starts with "v" for an input or material, "n" for an operation, and "r" for
    a result of the Program.
    """
    producers: dict[int, str] = {}  # For each Ref.index, the DOT node that defines that value.

    def edge(ref: Ref, target: str) -> str:
        label = _label(format_type(program.config, ref.type))
        return f"{producers[ref.index]} -> {target} [label={label}]"

    yield "node [style=filled, fillcolor=white]"
    yield "edge [fontsize=9]"
    inputs = [pair for n, tree in program.inputs.items() for pair in match_leaves(tree, tree, n)]
    for shape, sources in (("ellipse", inputs), ("note", list(program.materials.items()))):
        for name, ref in sources:
            producers[ref.index] = f"v{ref.index}"
            yield f"v{ref.index} [shape={shape}, label={_label(name)}]"
    for number, node in enumerate(program.operations):
        colour = _COLOURS.get(node.name.partition(".")[0], _OTHER_COLOUR)
        using = node.implementation and f"using {node.implementation}"
        label = _label(*filter(None, (node.name, using, node.source)))
        yield f"n{number} [shape=box, fillcolor={colour}, label={label}]"
        yield from (edge(ref, f"n{number}") for ref in node.operands)
        producers.update((ref.index, f"n{number}") for ref in node.results)
    results = match_leaves(program.outputs, program.outputs, "result")
    for number, (path, ref) in enumerate(results):
        yield f"r{number} [shape=ellipse, label={_label(path)}]"
        yield edge(ref, f"r{number}")


def _label(*lines: str) -> str:
    """Return a quoted DOT string that shows `lines` literally, with control characters escaped."""
    shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in shown) + '"'
