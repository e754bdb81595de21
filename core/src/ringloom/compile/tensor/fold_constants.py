"""Constant folding for tensor operations."""

from dataclasses import dataclass

import torch

from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Replacement, Rewriter, needs_unpacked_tensors
from ringloom.ir import Compilation, Node, Report
from ringloom.ops import tensor


@dataclass(frozen=True)
class FoldConstants:
    """Computes the tensor operations that depend on no input, and stores the results as constants.

    It needs a captured Program, with the weights' tensors in the Compilation's `material_bindings`.
    The report's `folded` is the number of operations that were computed.
    """

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        new = Rewriter(compilation)
        values: dict[int, torch.Tensor] = {}

        def fold(node: Node) -> Replacement:
            known = all(ref.index in values or ref in new.constants for ref in node.operands)
            if not known or node.operation not in tensor.MEANINGS:
                return None
            operands = (
                values[ref.index] if ref.index in values else torch.tensor(new.constants[ref])
                for ref in node.operands
            )
            result = tensor.in_the_clear(node.operation, node.config, **node.attributes)(*operands)
            values[node.results[0].index] = result
            return lambda: new.constant(result)

        return new.rewrite(fold), Report(stats={"folded": len(values)})
