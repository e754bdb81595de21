"""Replaces each activation by the cheapest polynomial that keeps the results precise enough."""

import functools
import math
from dataclasses import asdict, dataclass

from ringloom.compile.analysis.forecast import approximated_results, forecast
from ringloom.compile.analysis.samples import Findings
from ringloom.compile.analysis.sensitivity import gains_of
from ringloom.compile.general.remove_dead_code import RemoveDeadCode
from ringloom.compile.goal import Goal, extent
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import has_ranges, is_activation, marked_range, producers
from ringloom.compile.rewriting import Replacement, Rewriter, needs_unpacked_tensors
from ringloom.compile.tensor import fitting
from ringloom.errors import TransformError, printable
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ir.port import Range, show_range
from ringloom.ir.structure import leaves
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation

_STEPS_PER_BIT = 3
_MOST_SHOWN = 4  # polynomials in an error

Chosen = tuple[Approximation, ...]


@dataclass(frozen=True)
class ApproximateActivations:
    """The polynomials get half of the allowed error, and noise the other half.

    Each activation's tolerance is one number over its gain, so that all have about the same effect
    on the results. That number comes from a bisection over a grid that does not depend on the
    goal. A looser goal therefore never gets a longer polynomial.
    """

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        nodes = [node for node in compilation.program.operations if is_activation(node)]
        if not nodes:
            return compilation, Report()
        search = _Search(compilation, nodes)
        tolerance = search.run()
        chosen = search.chosen(tolerance)
        decisions = tuple(map(_describe, nodes, chosen))
        return search.replaced(chosen), Report(stats={"tolerance": tolerance}, decisions=decisions)


class _Search:
    def __init__(self, compilation: Compilation, nodes: list[Node]) -> None:
        self._compilation, self._nodes, self._goal = compilation, nodes, Goal.of(compilation)
        self._producers = producers(compilation.program)
        self._fits = [(node.attributes["function"], *self._range(node)) for node in nodes]
        outputs = leaves(compilation.program.outputs)
        self._result_ranges = [marked_range(self._producers.get(ref.index)) for ref in outputs]
        # Gains shorten some polynomials at the price of others, which may then need another depth.
        gains = gains_of(compilation) if nodes[1:] and not self._goal.saves_depth else {}
        self._gains = [gains.get(node.results[0].index, 1.0) for node in nodes]

    def run(self) -> float:
        if not has_ranges(self._compilation):  # so there is no forecast to search by
            return min(self._goal.tolerance(None), 1.0) / 2
        reach = [fitting.error_range(*fit) for fit in self._fits]
        weighted = [
            gain * end for gain, ends in zip(self._gains, reach, strict=True) for end in ends
        ]
        tight = math.floor(_STEPS_PER_BIT * math.log2(min(weighted)))
        loose = math.ceil(_STEPS_PER_BIT * math.log2(max(weighted))) + 1
        shortfall, tightest = functools.cache(self._shortfall), tight
        while loose - tight > 1:
            middle = (tight + loose) // 2
            if shortfall(self.chosen(_tolerance(middle))):
                loose = middle
            else:
                tight = middle
        chosen = self.chosen(_tolerance(tight))
        if tight == tightest and (cause := shortfall(chosen)):
            shown = "; ".join(map(_describe, self._nodes[:_MOST_SHOWN], chosen))
            remedy = "Ask for less, or give the inputs samples or a smaller bound"
            if any(polynomial.function == "relu" for polynomial in chosen):
                remedy += ", or replace a ReLU by SiLU"
            raise TransformError(
                f"{self._goal} needs the polynomials to {cause} ({shown}). {remedy}"
            )
        return _tolerance(tight)

    def chosen(self, tolerance: float) -> Chosen:
        pairs = zip(self._fits, self._gains, strict=True)
        return tuple(fitting.fit(*fit, tolerance / gain) for fit, gain in pairs)

    def replaced(self, chosen: Chosen) -> Compilation:
        new = Rewriter(self._compilation)
        polynomials = {n.results[0].index: p for n, p in zip(self._nodes, chosen, strict=True)}

        def substitute(node: Node) -> Replacement:
            if (polynomial := polynomials.get(node.results[0].index)) is None:
                return None
            b, x = new.builder, new[self._unmarked(node.operands[0])]
            slope = 2 / (polynomial.high - polynomial.low)
            slope = round(slope) if math.isclose(slope, round(slope), rel_tol=2**-48) else slope
            x = tensor.add(b, x, new.constant(-(polynomial.low + polynomial.high) / 2))
            x = tensor.multiply(b, x, new.constant(slope))
            return tensor.approximate(b, x, **asdict(polynomial))

        return RemoveDeadCode()(new.rewrite(substitute))[0]

    def _unmarked(self, ref: Ref) -> Ref:
        """Pass over ranges, so that the mapping to [-1, 1] can join the layer before.

        That of an input stays, as it is the input's bound.
        """
        ref = self._producers[ref.index].operands[0]
        producer = self._producers.get(ref.index)
        if producer and marked_range(producer) and producer.operands[0].index in self._producers:
            return producer.operands[0]
        return ref

    def _shortfall(self, chosen: Chosen) -> str | None:
        """Say what the goal needs that these polynomials do not give, or return None."""
        result, goal = self.replaced(chosen), self._goal
        found = forecast(result)
        for bias, ends in zip(found.biases, self._result_ranges, strict=True):
            if bias > (allowed := goal.tolerance(ends) / 2):
                bits = f"{-math.log2(2 * bias):.1f} bits"
                if ends:
                    bits += (
                        f", or {math.log2(extent(ends)) - math.log2(2 * bias):.1f} relative bits"
                    )
                return (
                    f"add an error of at most {allowed:.2g}, and the best ones add {bias:.2g}, "
                    f"which allows {bits}"
                )
        if found.bias_strain > 1:
            return "stay within each other's intervals, and the best ones leave them"
        if goal.agreement is not None and (labels := Findings.of(result).labels):
            kept = labels.kept_share(approximated_results(result))
            if kept < (needed := labels.needed_share(goal.agreement)):
                return f"keep {needed:.4g} of the labels, and the best ones keep {kept:.4g}"
        return None

    def _range(self, node: Node) -> Range:
        if (ends := marked_range(self._producers.get(node.operands[0].index))) is None:
            raise TransformError(
                f"{node.attributes['function']} at {printable(str(node.source))} needs the range "
                "of its argument. Describe each input with a bound or samples, and keep the pass "
                "InferRanges"
            )
        return ends


def _tolerance(step: int) -> float:
    return float(2.0 ** (step / _STEPS_PER_BIT))


def _describe(node: Node, polynomial: Approximation) -> str:
    degrees = ", ".join(str(len(stage) - 1) for stage in polynomial.stages)
    return (
        f"{polynomial.function} at {printable(str(node.source))} on "
        f"{show_range((polynomial.low, polynomial.high))}"
        f": degree {degrees}, depth {polynomial.depth}, error {polynomial.error:.2g}"
    )
