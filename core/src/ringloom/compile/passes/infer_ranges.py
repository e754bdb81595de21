"""Marks the range of each activation's argument and of each result, with `tensor.within`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ringloom.compile.analysis.forecast import has_ranges, sample_count, samples_of
from ringloom.compile.analysis.sampled import Sampled
from ringloom.compile.analysis.walk import Model, Walk
from ringloom.compile.analysis.worst_case import WorstCase
from ringloom.compile.capture import SAMPLES_KEY
from ringloom.compile.inputs import with_margin
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Rewriter, on_tensors
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.interface import Range, show_range
from ringloom.ir.structure import leaves, match_leaves
from ringloom.ops import tensor
from ringloom.values.messages import MAX_MAGNITUDE


@dataclass(frozen=True)
class InferRanges:
    """With samples, a range is theirs plus a margin, where that is narrower than the worst case."""

    @on_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        if not has_ranges(compilation):
            return compilation, Report(diagnostics=("an input has no bound, so no range is known",))
        program, ranges = compilation.program, _ranges(compilation)
        results = match_leaves(program.outputs, program.outputs, "result")
        labels = {ref.index: path for path, ref in results}
        for node in filter(_is_activation, program.operations):
            labels[node.operands[0].index] = f"the argument of {_label(node)}"
        for index, (low, high) in ranges.items():
            if not max(-low, high) <= MAX_MAGNITUDE:
                raise TransformError(
                    f"{labels[index]} may reach {show_range((low, high))}, and a value is at most "
                    "2^53. Give the inputs samples or tighter bounds, and a divisor a bound of "
                    "(low, high) that leaves out 0"
                )
        new = Rewriter(compilation)

        def marked(old: Ref) -> Ref:
            low, high = ranges[old.index]
            return tensor.within(new.builder, new[old], low=low, high=high)

        def mark(node: Node) -> tuple[Ref, ...] | None:
            return (
                new.builder.copy(node, [marked(node.operands[0])]) if _is_activation(node) else None
            )

        ignored = compilation.workspace.get(SAMPLES_KEY) and not samples_of(compilation)
        return new.rewrite(mark, marked), Report(
            stats={"from": "samples" if samples_of(compilation) else "bounds"},
            diagnostics=("some inputs lack samples, so all ranges come from bounds",)
            * bool(ignored),
            decisions=tuple(f"{labels[i]}: {show_range(ends)}" for i, ends in ranges.items()),
        )


def _ranges(compilation: Compilation) -> dict[int, Range]:
    worst = _observed(compilation, WorstCase())
    if not (samples := samples_of(compilation)):
        return worst
    step, chunks = sample_count(compilation), []
    for start in range(0, len(next(iter(samples.values()))), step):
        chunk = {name: stack[start : start + step] for name, stack in samples.items()}
        chunks.append(_observed(compilation, Sampled(chunk, has_margin=False)))
    ranges = {}
    for index, (least, most) in worst.items():
        seen = np.array([chunk[index] for chunk in chunks])
        low, high = with_margin(float(seen.min()), float(seen.max()))
        # A worst case that overflowed is NaN, which these comparisons pass over.
        ranges[index] = (least if least > low else low), (most if most < high else high)
    return {index: (min(ends), max(ends)) for index, ends in ranges.items()}


def _observed(compilation: Compilation, model: Model[Any]) -> dict[int, Range]:
    walk = Walk(compilation, model)
    ranges = {
        node.operands[0].index: model.range(walk[node.operands[0]])
        for node in walk
        if _is_activation(node)
    }
    return ranges | {
        ref.index: model.range(walk[ref]) for ref in leaves(compilation.program.outputs)
    }


def _is_activation(node: Node) -> bool:
    return node.operation is tensor.apply and is_encrypted_tensor(node.results[0])


def _label(node: Node) -> str:
    return node.label.replace(node.name, node.attributes["function"], 1)
