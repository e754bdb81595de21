"""The pass that finds the range of each activation's argument and of each result of the Program.

A "pole" is a point where an activation is infinite or its domain ends, such as 0 for a square root.
A range that was measured on samples is widened at each end by a margin, since other inputs can
reach further. The usual margin is `MARGIN` times the range's width.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ringloom.compile.analysis.forecast import as_rows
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
from ringloom.compile.declared import SAMPLES_KEY
from ringloom.compile.goal import Goal, extent
from ringloom.compile.margins import MARGIN, with_margin
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import Constants, has_ranges, is_activation
from ringloom.compile.rewriting import Rewriter, needs_unpacked_tensors
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.port import Range, show_range
from ringloom.ir.structure import leaves, match_leaves
from ringloom.ops import tensor
from ringloom.ops.activations import activation
from ringloom.values.messages import MAX_MAGNITUDE
from ringloom.values.sparse import Floats

# Widening a sampled range divides its distance from a pole by at most this factor.
_MOST_POLE_MARGIN = 2


@dataclass(frozen=True)
class InferRanges:
    """Finds and marks the range of each activation's argument and of each result.

    The marks are `tensor.within` operations, which `ApproximateActivations` and `Pack` read.
    Without samples, a range is the worst case for the inputs' bounds. If every input has samples,
    it is the range that the samples reach plus a margin, but no wider than the worst case. The pass
    then also records which samples give unusually large values, so that the error forecast includes
    them. If `lower` was given `agreement`, the share of predicted classes that must stay the same,
    the pass records the classes that the exact model predicts for the samples too.

    It needs a Program from `Linearize` and `ExpandSoftmax`, and does nothing if an input has
    neither a bound nor samples. The report's `from` is `"samples"` or `"bounds"`, and its decisions
    list the ranges.
    """

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        if Goal.of(compilation).agreement is not None and not samples_of(compilation):
            raise TransformError(
                "agreement is a share of the samples. Describe each input with `samples=`"
            )
        if not has_ranges(compilation):
            return compilation, Report(diagnostics=("an input has no bound, so no range is known",))
        program = compilation.program
        ranges, findings = _find_ranges(compilation)
        results = match_leaves(program.outputs, program.outputs, "result")
        site_names = {_Site(ref.index): path for path, ref in results}
        for node in filter(is_activation, program.operations):
            site_names[_argument_of(node)] = f"the argument of {_label(node)}"
            _check_domain(node, ranges[_argument_of(node)])
        for site, (low, high) in ranges.items():
            if not max(-low, high) <= MAX_MAGNITUDE:
                raise TransformError(
                    f"{site_names[site]} may reach {show_range((low, high))}, but no value may "
                    "exceed 2^53. Give the inputs samples or tighter bounds. An input that is a "
                    "divisor needs a bound of (low, high) that leaves out 0"
                )
        noted = {FINDINGS_KEY: findings} if findings else {}
        new = Rewriter(replace(compilation, workspace=compilation.workspace | noted))

        def marked(old: Ref, site: _Site | None = None) -> Ref:
            low, high = ranges[site or _Site(old.index)]
            return tensor.within(new.builder, new[old], low=low, high=high)

        def mark(node: Node) -> tuple[Ref, ...] | None:
            if not is_activation(node):
                return None
            return new.builder.copy(node, [marked(node.operands[0], _argument_of(node))])

        diagnostics = []
        if compilation.workspace.get(SAMPLES_KEY) and not samples_of(compilation):
            diagnostics.append("some inputs lack samples, so all ranges come from bounds")
        return new.rewrite(mark, marked), Report(
            stats={"from": "samples" if samples_of(compilation) else "bounds"},
            diagnostics=tuple(diagnostics),
            decisions=tuple(f"{site_names[i]}: {show_range(ends)}" for i, ends in ranges.items()),
        )


@dataclass(frozen=True)
class _Site:
    """A use of the value `index` that needs a range.

    The value is the argument of the activation `function`, or with `function=None` a result of the
    Program. The function matters because a widened range must avoid the function's poles.
    """

    index: int
    function: str | None = None


def _argument_of(node: Node) -> _Site:
    return _Site(node.operands[0].index, node.attributes["function"])


def _check_domain(node: Node, ends: Range) -> None:
    """Refuse a range that reaches a pole of the activation, or lies where it is undefined."""
    function = activation(node.attributes["function"])
    if not function.poles or not np.isfinite(ends).all():
        return
    if min(function.room_around(*ends)) == 0 or np.isnan(function(np.array(ends))).any():
        poles = " or ".join(f"{pole:g}" for pole in function.poles)
        raise TransformError(
            f"the argument of {_label(node)} has the range {show_range(ends)}, and no polynomial "
            f"follows this function to or beyond {poles}. Keep the argument away from there: add "
            "a small constant to it, or give the inputs samples or a bound of (low, high)"
        )


def _with_pole_aware_margin(low: float, high: float, function: str | None) -> Range:
    """Widen a sampled range, without letting it approach a pole of `function` too closely.

    With no pole, each end gets the usual margin. Otherwise the distances from the nearest pole are
    widened on a logarithmic scale, by `factor = min((far / near) ** MARGIN, 2)`. Here `near` and
    `far` are the two ends' distances from that pole. `near` is divided by the factor. `far` is
    multiplied by it, or grows by the usual margin if that is more. Neither end's distance from a
    pole beyond it shrinks by more than the factor.
    """
    below, above = activation(function).room_around(low, high) if function else (math.inf,) * 2
    nearest, width = min(below, above), extent((low, high))
    if nearest == math.inf:
        return with_margin(low, high)
    if not nearest > 0:
        return low, high
    factor = min((1 + width / nearest) ** MARGIN, _MOST_POLE_MARGIN)
    outwards = max(MARGIN * width, (nearest + width) * (factor - 1))
    down, up = (min(outwards, room * (1 - 1 / factor)) for room in (below, above))
    return low - down, high + up


def _find_ranges(compilation: Compilation) -> tuple[dict[_Site, Range], Findings | None]:
    """Return the range at each site and, if there are samples, their outliers and class labels."""
    constants, outputs = Constants(compilation), leaves(compilation.program.outputs)
    worst = _observe_ranges(Walk(compilation, WorstCase(), constants), WorstCase())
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
        chunks.append(_observe_ranges(walk, model, measure))
        if wants_labels:
            results.append([as_rows(walk[ref], ref.type.axes) for ref in outputs])
    ranges = {}
    for site, (least, most) in worst.items():
        seen = np.array([chunk[site] for chunk in chunks])
        low, high = _with_pole_aware_margin(float(seen.min()), float(seen.max()), site.function)
        # A worst case that overflowed is NaN. It compares false, so the sampled end is used.
        ranges[site] = (least if least > low else low), (most if most < high else high)
    spaced = spaced_rows(constants, samples)
    outliers = _outliers(list(map(np.concatenate, sizes.values())), spaced)
    labels = Labels.of(list(map(np.concatenate, zip(*results, strict=True)))) if results else None
    findings = Findings(tuple(outliers), labels)
    return {site: (min(ends), max(ends)) for site, ends in ranges.items()}, findings


def _outliers(sizes: list[Floats], spaced: list[int]) -> list[int]:
    """Return the positions of the samples at which some value is unusually large.

    The error forecast runs on an evenly spaced subset of the samples, whose positions are `spaced`,
    and on these outliers. `sizes` has an array for each encrypted value, with the value's largest
    absolute element in each sample. A sample is an outlier if such an array has its maximum there,
    at more than `1 + MARGIN` times its maximum on the subset. The largest such ratio comes first.
    """
    with np.errstate(all="ignore"):
        peaks = [(size.max() / size[spaced].max(), int(size.argmax())) for size in sizes]
    beyond = sorted((peak for peak in peaks if peak[0] > 1 + MARGIN), reverse=True)
    return list(dict.fromkeys(row for _, row in beyond))


def _observe_ranges(
    walk: Walk[Any],
    model: ErrorModel[Any],
    measure: Callable[[Ref, Any], None] = lambda ref, value: None,
) -> dict[_Site, Range]:
    """Step through the Program with `walk`, and return each site's range under `model`.

    `model` is the arithmetic that `walk` uses: worst-case intervals, or the values on samples.
    `measure` is called on each encrypted value, with what `model` computed for it.
    """
    program, ranges = walk.program, {}
    for ref in filter(is_encrypted_tensor, program.input_refs):
        measure(ref, walk[ref])
    for node in walk:
        if is_encrypted_tensor(result := node.results[0]):
            measure(result, walk[result])
        if is_activation(node):
            ranges[_argument_of(node)] = model.range(walk[node.operands[0]])
    return ranges | {_Site(ref.index): model.range(walk[ref]) for ref in leaves(program.outputs)}


def _label(node: Node) -> str:
    """Return the node's label with the function's name in place of `tensor.apply`."""
    return node.label.replace(node.name, node.attributes["function"], 1)
