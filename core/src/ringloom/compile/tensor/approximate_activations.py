"""The pass that replaces activations by polynomials. `fitting.py` computes each polynomial.

A tolerance is the largest error that a polynomial may have, so a looser tolerance is a larger one.
A shorter polynomial is one of lower degree. A polynomial is valid only on its interval, which is a
little wider than the range of its argument.
"""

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

# The tolerances that the search tries are the powers of 2^(1/3).
_STEPS_PER_BIT = 3
# An error message describes at most this many polynomials.
_MOST_SHOWN = 4

Polynomials = tuple[Approximation, ...]


@dataclass(frozen=True)
class ApproximateActivations:
    """Replaces each activation by the shortest polynomial that keeps the results precise enough.

    It needs the ranges that `InferRanges` marks. The goal (the precision asked of `lower`) allows
    some error in the Program's results. Together the polynomials may cause half of that error,
    which leaves the other half for encryption noise. Each polynomial is a Chebyshev series, or for
    a very precise ReLU a composition of several.

    An activation's own tolerance is a common tolerance divided by its gain, which is how strongly
    its error shows in the results. All activations then add about the same error to the results.
    The common tolerance is found by bisection among the powers of 2^(1/3). Those do not depend on
    the goal, so a looser goal never gets a longer polynomial.

    The report has the common `tolerance`, and a decision for each activation with its interval,
    degree, depth and error.
    """

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        nodes = [node for node in compilation.program.operations if is_activation(node)]
        if not nodes:
            return compilation, Report()
        search = _Search(compilation, nodes)
        tolerance = search.run()
        chosen = search.polynomials_for(tolerance)
        decisions = tuple(map(_describe, nodes, chosen))
        return search.substituted(chosen), Report(
            stats={"tolerance": tolerance}, decisions=decisions
        )


class _Search:
    """The search for the loosest common tolerance at which the activations meet the goal."""

    def __init__(self, compilation: Compilation, nodes: list[Node]) -> None:
        self._compilation, self._nodes, self._goal = compilation, nodes, Goal.of(compilation)
        self._producers = producers(compilation.program)
        # Each target is a function's name, and the low and high ends of its argument's range.
        self._targets = [(node.attributes["function"], *self._range(node)) for node in nodes]
        outputs = leaves(compilation.program.outputs)
        self._result_ranges = [marked_range(self._producers.get(ref.index)) for ref in outputs]
        # Unequal gains shorten some polynomials, but lengthen others, and a longer one may need
        # another depth. So every gain is 1 if depth must be saved, or if there is one activation.
        gains = gains_of(compilation) if nodes[1:] and not self._goal.saves_depth else {}
        self._gains = [gains.get(node.results[0].index, 1.0) for node in nodes]

    def run(self) -> float:
        """Return the loosest tolerance that meets the goal, or raise if the tightest does not."""
        # If an input's range is unknown, the results' error cannot be forecast, so nothing is
        # searched. Take half of the absolute error that the goal allows, and at most 1/2.
        if not has_ranges(self._compilation):
            return min(self._goal.tolerance(None), 1.0) / 2
        error_ranges = [fitting.error_range(*target) for target in self._targets]
        weighted = [
            gain * end for gain, ends in zip(self._gains, error_ranges, strict=True) for end in ends
        ]
        # `tight` and `loose` are exponents for `_tolerance`. At `tight`, each polynomial is as
        # precise as it can be. At `loose`, each is a constant.
        tight = math.floor(_STEPS_PER_BIT * math.log2(min(weighted)))
        loose = math.ceil(_STEPS_PER_BIT * math.log2(max(weighted))) + 1
        unmet_goal, tightest = functools.cache(self._unmet_goal), tight
        while loose - tight > 1:
            middle = (tight + loose) // 2
            if unmet_goal(self.polynomials_for(_tolerance(middle))):
                loose = middle
            else:
                tight = middle
        chosen = self.polynomials_for(_tolerance(tight))
        if tight == tightest and (cause := unmet_goal(chosen)):
            shown = "; ".join(map(_describe, self._nodes[:_MOST_SHOWN], chosen))
            remedy = "Ask for less precision, or give the inputs samples or a smaller bound"
            if any(polynomial.function == "relu" for polynomial in chosen):
                remedy += ", or replace a ReLU by SiLU"
            raise TransformError(
                f"{self._goal} needs the polynomials to {cause} ({shown}). {remedy}"
            )
        return _tolerance(tight)

    def polynomials_for(self, tolerance: float) -> Polynomials:
        """Return a polynomial for each activation, at this common tolerance."""
        pairs = zip(self._targets, self._gains, strict=True)
        return tuple(fitting.fit(*target, tolerance / gain) for target, gain in pairs)

    def substituted(self, chosen: Polynomials) -> Compilation:
        """Return the Compilation with each activation replaced by its polynomial in `chosen`.

        The argument is first mapped from the polynomial's interval to [-1, 1].
        """
        new = Rewriter(self._compilation)
        polynomials = {n.results[0].index: p for n, p in zip(self._nodes, chosen, strict=True)}

        def substitute(node: Node) -> Replacement:
            if (polynomial := polynomials.get(node.results[0].index)) is None:
                return None
            b, x = new.builder, new[self._without_range_marks(node.operands[0])]
            slope = 2 / (polynomial.high - polynomial.low)
            # A product by an exact integer uses no depth, so undo any rounding error in the slope.
            slope = round(slope) if math.isclose(slope, round(slope), rel_tol=2**-48) else slope
            x = tensor.add(b, x, new.constant(-(polynomial.low + polynomial.high) / 2))
            x = tensor.multiply(b, x, new.constant(slope))
            return tensor.approximate(b, x, **asdict(polynomial))

        return RemoveDeadCode()(new.rewrite(substitute))[0]

    def _without_range_marks(self, ref: Ref) -> Ref:
        """Return an activation's argument `ref` as it was before its range was marked.

        `FoldLinearMaps` cannot fold across a mark, so skipping the marks lets the map to [-1, 1]
        fold into the preceding layer. The mark from `InferRanges` is always skipped. If the value
        already had a mark, such as one from `ExpandSoftmax`, that is skipped too. But a mark
        directly on an input is kept, because it is the record of that input's bound.
        """
        ref = self._producers[ref.index].operands[0]
        producer = self._producers.get(ref.index)
        if producer and marked_range(producer) and producer.operands[0].index in self._producers:
            return producer.operands[0]
        return ref

    def _unmet_goal(self, chosen: Polynomials) -> str | None:
        """Return None if the polynomials meet the goal, and otherwise a phrase that says why not.

        The phrase completes the sentence "The goal needs the polynomials to ...".
        """
        result, goal = self.substituted(chosen), self._goal
        found = forecast(result)
        # A bias is the error that the polynomials cause in one result of the Program.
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
        # Above 1, earlier polynomials' errors exceed the room between a range and its interval.
        if found.bias_strain > 1:
            return (
                "keep each later activation's argument inside its interval, and the errors of the "
                "best ones can push an argument outside"
            )
        if goal.agreement is not None and (labels := Findings.of(result).labels):
            kept = labels.kept_share(approximated_results(result))
            if kept < (needed := labels.needed_share(goal.agreement)):
                return f"keep {needed:.4g} of the labels, and the best ones keep {kept:.4g}"
        return None

    def _range(self, node: Node) -> Range:
        """Return the range of an activation's argument, as `InferRanges` marked it."""
        if (ends := marked_range(self._producers.get(node.operands[0].index))) is None:
            raise TransformError(
                f"{node.attributes['function']} at {printable(str(node.source))} needs the range "
                "of its argument. Describe each input with a bound or samples, and keep the pass "
                "InferRanges"
            )
        return ends


def _tolerance(step: int) -> float:
    """Return the tolerance 2^(step / 3), which is one of those that the search tries."""
    return float(2.0 ** (step / _STEPS_PER_BIT))


def _describe(node: Node, polynomial: Approximation) -> str:
    degrees = ", ".join(str(len(stage) - 1) for stage in polynomial.stages)
    return (
        f"{polynomial.function} at {printable(str(node.source))} on "
        f"{show_range((polynomial.low, polynomial.high))}"
        f": degree {degrees}, depth {polynomial.depth}, error {polynomial.error:.2g}"
    )
