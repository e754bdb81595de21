"""Replaces each activation by the cheapest polynomial that keeps the results precise enough."""

import functools
import math
from dataclasses import asdict, dataclass

import numpy as np

from ringloom.circuits import ReLU
from ringloom.compile.analysis.forecast import SLACK, forecast, has_ranges
from ringloom.compile.goal import Goal
from ringloom.compile.passes.remove_dead_code import RemoveDeadCode
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Made, Rewriter, makers, on_tensors
from ringloom.errors import TransformError, printable
from ringloom.ir import Compilation, Node, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.interface import show_range
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation, activation
from ringloom.values.messages import MAX_MAGNITUDE
from ringloom.values.sparse import Floats

_NODES = 1 << 14
_MOST_DEGREE, _MOST_RELU_DEGREE = 2047, 511
_FINEST_RELU = 2.0**-18  # of its bound
_STEEPEST_SLOPE = 1024


@dataclass(frozen=True)
class ApproximateActivations:
    """Polynomials get half of the allowed error, and all have one tolerance."""

    @on_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        made_by, goal = makers(compilation.program), Goal.of(compilation)
        ranges = {
            node.results[0].index: (node, *_range(node, made_by.get(node.operands[0].index)))
            for node in compilation.program.operations
            if node.operation is tensor.apply and is_encrypted_tensor(node.results[0])
        }
        if not ranges:
            return compilation, Report()
        tolerance = allowed = goal.tolerance / 2
        previous = None
        while True:
            chosen = {
                index: _fit(node.attributes["function"], low, high, tolerance)
                for index, (node, low, high) in ranges.items()
            }
            result = _replaced(compilation, chosen, made_by)
            decisions = tuple(_describe(ranges[index][0], p) for index, p in chosen.items())
            found = forecast(result) if has_ranges(compilation) else None
            excess = max(found.bias / allowed, found.bias_strain) if found else 0
            if excess <= 1:
                return result, Report(stats={"tolerance": tolerance}, decisions=decisions)
            if chosen == previous:
                assert found is not None
                raise TransformError(
                    f"precision_bits={goal.precision_bits:g} needs the polynomials to add an error "
                    f"of at most {allowed:.2g}, and the best ones add {found.bias:.2g} "
                    f"({'; '.join(decisions)}). Ask for fewer bits, give the inputs samples or a "
                    "smaller bound, or replace a ReLU by SiLU"
                )
            previous, reached = chosen, max(p.error for p in chosen.values())
            tolerance = min(tolerance, reached) / min(max(1.1 * excess, 1.5), 2**12)


def _range(node: Node, marker: Node | None) -> tuple[float, float]:
    if marker is None or marker.operation is not tensor.within:
        raise TransformError(
            f"{node.attributes['function']} at {printable(str(node.source))} needs the range of "
            "its argument. Describe each input with a bound or samples, and keep the pass "
            "InferRanges"
        )
    return marker.attributes["low"], marker.attributes["high"]


def _replaced(
    compilation: Compilation, chosen: dict[int, Approximation], made_by: dict[int, Node]
) -> Compilation:
    new = Rewriter(compilation)

    def substitute(node: Node) -> Made:
        if (polynomial := chosen.get(node.results[0].index)) is None:
            return None
        # The marker is passed over, so that the mapping to [-1, 1] can join the layer before.
        b, x = new.builder, new[made_by[node.operands[0].index].operands[0]]
        slope = 2 / (polynomial.high - polynomial.low)
        slope = round(slope) if math.isclose(slope, round(slope), rel_tol=2**-48) else slope
        x = tensor.add(b, x, new.constant(-(polynomial.low + polynomial.high) / 2))
        x = tensor.multiply(b, x, new.constant(slope))
        return tensor.approximate(b, x, **asdict(polynomial))

    return RemoveDeadCode()(new.rewrite(substitute))[0]


def _fit(function: str, low: float, high: float, tolerance: float) -> Approximation:
    """Return the shortest series within `tolerance`, or else the most precise one."""
    centre, half = (low + high) / 2, _widened((high - low) / 2)
    series, errors = _series(function, centre, half)
    most = _MOST_RELU_DEGREE if function == "relu" else _MOST_DEGREE
    degree = int(np.argmax(errors[: most + 1] <= max(tolerance, errors[most])))
    if function == "relu" and errors[degree] > tolerance:
        half = _widened(max(-low, high))
        gate = _gate(max(2.0 ** math.floor(math.log2(tolerance / half)), _FINEST_RELU))
        stages = gate._gate_stages(half)
        return Approximation(function, -half, half, half * gate.error, stages)
    stage = tuple(np.trim_zeros(series[: degree + 1], "b").tolist()) or (0.0,)
    return Approximation(function, centre - half, centre + half, float(errors[degree]), (stage,))


def _widened(half: float) -> float:
    """Add the slack. A narrow interval grows until an integer, which uses no depth, maps it."""
    half = max(half / (1 - SLACK), 1 / _STEEPEST_SLOPE)
    return half if half > 1 else 1 / math.floor(1 / half)


@functools.lru_cache(maxsize=64)
def _series(function: str, centre: float, half: float) -> tuple[Floats, Floats]:
    """Return the Chebyshev coefficients, and the error of stopping after each."""
    values = activation(function)(centre + half * np.cos(np.linspace(0, np.pi, _NODES + 1)))
    if not (peak := np.abs(values).max()) <= MAX_MAGNITUDE:
        raise TransformError(
            f"{function} reaches {peak:.3g} on {show_range((centre - half, centre + half))}, and a "
            "value is at most 2^53. Give the inputs samples or tighter bounds"
        )
    series = np.fft.rfft(np.concatenate([values, values[-2:0:-1]])).real / _NODES
    series[0] /= 2
    series[np.abs(series) <= 2.0**-52 * peak] = 0
    tails = np.abs(series)[::-1].cumsum()[::-1]
    return series, tails[1:] + tails[_NODES // 2] + 2.0**-47 * peak


@functools.cache
def _gate(error: float) -> ReLU:
    return ReLU(error=error)


def _describe(node: Node, polynomial: Approximation) -> str:
    degrees = ", ".join(str(len(stage) - 1) for stage in polynomial.stages)
    return (
        f"{polynomial.function} at {printable(str(node.source))} on "
        f"{show_range((polynomial.low, polynomial.high))}"
        f": degree {degrees}, depth {polynomial.depth}, error {polynomial.error:.2g}"
    )
