"""Dead code elimination."""

from dataclasses import dataclass

from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Rewriter
from ringloom.ir import Compilation, Node, Report
from ringloom.ir.extraction import live_code
from ringloom.ir.structure import leaves
from ringloom.ops import tensor


@dataclass(frozen=True)
class RemoveDeadCode:
    """Removes the operations and materials that no result depends on.

    It works at any stage. All inputs stay, and so does the `tensor.within` that states an input's
    range, even if that input is unused. The report counts the `materials_removed`.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        program = compilation.program
        inputs = {ref.index for ref in program.input_refs}

        def states_an_input_range(node: Node) -> bool:
            return node.operation is tensor.within and node.operands[0].index in inputs

        nodes, needed = live_code(
            program.operations, leaves(program.outputs), states_an_input_range
        )
        live = set(map(id, nodes))
        unused = [s for s, ref in program.materials.items() if ref.index not in needed]
        if unused or len(live) < len(program.operations):
            compilation = Rewriter(compilation).rewrite(lambda n: None if id(n) in live else ())
        return compilation, Report(stats={"materials_removed": len(unused)})
