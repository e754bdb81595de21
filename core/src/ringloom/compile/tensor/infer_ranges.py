"""Marks the range of each activation's argument and of each result, with `tensor.within`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ringloom.compile.analysis.forecast import as_rows, has_ranges
from ringloom.compile.analysis.labels import Labels
from ringloom.compile.analysis.sampled import Sampled
from ringloom.compile.analysis.samples import (
    FINDINGS_KEY,
    Findings,
    in_chunks,
    samples_of,
    spaced_rows,
)
from ringloom.compile.analysis.walk import ErrorModel, Walk
from ringloom.compile.analysis.worst_case import WorstCase
from ringloom.compile.frontend.capture import SAMPLES_KEY
from ringloom.compile.frontend.inputs import MARGIN, with_margin
from ringloom.compile.goal import Goal
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Constants, Rewriter, on_tensors
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.interface import Range, show_range
from ringloom.ir.structure import leaves, match_leaves
from ringloom.ops import tensor
from ringloom.values.messages import MAX_MAGNITUDE
from ringloom.values.sparse import Floats


@dataclass(frozen=True)
class InferRanges:
    """With samples, a range is theirs plus a margin, where that is narrower than the worst case.

    It also notes the outliers among the samples, which the forecast could otherwise pass over,
    and for `agreement` their labels.
    """

    @on_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        if Goal.of(compilation).agreement is not None and not samples_of(compilation):
            raise TransformError(
                "agreement is a share of the samples. Describe each input with `samples=`"
            )
        if not has_ranges(compilation):
            return compilation, Report(diagnostics=("an input has no bound, so no range is known",))
        program, (ranges, findings) = compilation.program, _ranges(compilation)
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
        noted = {FINDINGS_KEY: findings} if findings else {}
        new = Rewriter(replace(compilation, workspace=compilation.workspace | noted))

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


def _ranges(compilation: Compilation) -> tuple[dict[int, Range], Findings | None]:
    constants, outputs = Constants(compilation), leaves(compilation.program.outputs)
    worst = _observed(Walk(compilation, WorstCase(), constants), WorstCase())
    if not (samples := samples_of(compilation)):
        return worst, None
    wants_labels = Goal.of(compilation).agreement is not None
    chunks, results = [], []
    sizes: dict[int, list[Floats]] = {}

    def measure(ref: Ref, value: Floats) -> None:
        sizes.setdefault(ref.index, []).append(np.abs(value[0]).max(axis=1))

    for chunk in in_chunks(constants, samples):
        model = Sampled(chunk, has_margin=False)
        walk = Walk(compilation, model, constants)
        chunks.append(_observed(walk, model, measure))
        if wants_labels:
            results.append([as_rows(walk[ref], ref.type.axes) for ref in outputs])
    ranges = {}
    for index, (least, most) in worst.items():
        seen = np.array([chunk[index] for chunk in chunks])
        low, high = with_margin(float(seen.min()), float(seen.max()))
        # A worst case that overflowed is NaN, which these comparisons pass over.
        ranges[index] = (least if least > low else low), (most if most < high else high)
    spaced = spaced_rows(constants, samples)
    outliers = _outliers(list(map(np.concatenate, sizes.values())), spaced)
    labels = Labels.of(list(map(np.concatenate, zip(*results, strict=True)))) if results else None
    findings = Findings(tuple(outliers), labels)
    return {index: (min(ends), max(ends)) for index, ends in ranges.items()}, findings


def _outliers(sizes: list[Floats], spaced: list[int]) -> list[int]:
    """Return the samples at which a value peaks beyond the spaced samples' margin, worst first.

    `sizes` has, for each encrypted value, its magnitude in each sample.
    """
    with np.errstate(all="ignore"):
        peaks = [(size.max() / size[spaced].max(), int(size.argmax())) for size in sizes]
    beyond = sorted((peak for peak in peaks if peak[0] > 1 + MARGIN), reverse=True)
    return list(dict.fromkeys(row for _, row in beyond))


def _observed(
    walk: Walk[Any],
    model: ErrorModel[Any],
    measure: Callable[[Ref, Any], None] = lambda ref, value: None,
) -> dict[int, Range]:
    """`measure` is shown each encrypted value."""
    program, ranges = walk.program, {}
    for ref in filter(is_encrypted_tensor, program.input_refs):
        measure(ref, walk[ref])
    for node in walk:
        if is_encrypted_tensor(result := node.results[0]):
            measure(result, walk[result])
        if _is_activation(node):
            ranges[node.operands[0].index] = model.range(walk[node.operands[0]])
    return ranges | {ref.index: model.range(walk[ref]) for ref in leaves(program.outputs)}


def _is_activation(node: Node) -> bool:
    return node.operation is tensor.apply and is_encrypted_tensor(node.results[0])


def _label(node: Node) -> str:
    return node.label.replace(node.name, node.attributes["function"], 1)
