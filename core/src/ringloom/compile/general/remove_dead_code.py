"""Leaves out the operations and materials that no result needs."""

from dataclasses import dataclass

from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Rewriter
from ringloom.ir import Compilation, Report
from ringloom.ir.structure import leaves
from ringloom.ops import tensor


@dataclass(frozen=True)
class RemoveDeadCode:
    def __call__(self, compilation: Compilation) -> Outcome:
        program = compilation.program
        inputs = {ref.index for ref in program.input_refs}
        needed, live = {ref.index for ref in leaves(program.outputs)}, set()
        for node in reversed(program.operations):
            is_bound = node.operation is tensor.within and node.operands[0].index in inputs
            if is_bound or any(ref.index in needed for ref in node.results):
                needed.update(ref.index for ref in node.operands)
                live.add(id(node))
        unused = [s for s, ref in program.materials.items() if ref.index not in needed]
        if unused or len(live) < len(program.operations):
            compilation = Rewriter(compilation).rewrite(lambda n: None if id(n) in live else ())
        return compilation, Report(stats={"materials_removed": len(unused)})
