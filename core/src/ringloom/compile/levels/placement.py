"""Decides where the bootstraps go, for a modulus chain with a given number of depths.

The search is a shortest path through the operations in their order. A state is the depth of each
live value, and before each operation any of its operands may be bootstrapped. This covers residual
blocks, branches and unrolled loops with no special cases. Only the most promising states are kept
after each operation (a beam search), so the time is linear in the Program's length, and the result
need not be optimal.

A value is live if a later operation uses it. A "step" is a `Step`, which is one operation. Costs
are in the units of `cost.rough_key_switch`. A bootstrap's "bound" is the largest magnitude that it
accepts.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ringloom.compile.levels import cost
from ringloom.compile.levels.depths import Depths, Step
from ringloom.compile.rewriting import Rewriter
from ringloom.ir import Compilation, Node
from ringloom.ops import tensor
from ringloom.ops.activations import SLACK

# The width of the beam: the most states that are kept after each operation.
_STATES_KEPT = 24


@dataclass(frozen=True)
class PlacedBootstrap:
    """A bootstrap of the value with index `value`, just before the operation `step`.

    `depth` is the value's depth before the bootstrap. `step` and all later operations use the
    bootstrapped value.
    """

    value: int
    depth: int
    step: Step


@dataclass(frozen=True)
class Placement:
    """The bootstraps for a chain of `max_depth` depths.

    `cost` is the rough cost of running the whole Program, including these bootstraps.
    """

    max_depth: int
    bootstraps: tuple[PlacedBootstrap, ...]
    cost: float


@dataclass(frozen=True)
class _State:
    """One path of the search, up to some operation.

    `depths` has the depth of each live value that is not at depth 0. `history` has the path's
    bootstraps as a linked list, latest first, so that paths can share their beginnings. `cost` is
    that of the path's operations and bootstraps so far.
    """

    depths: dict[int, int]
    cost: float
    history: tuple[PlacedBootstrap, "_History"] | None


_History = tuple[PlacedBootstrap, "_History"] | None


def place(depths: Depths, max_depth: int) -> Placement:
    """Return the cheapest placement found for a chain of `max_depth` depths.

    The caller must ensure that no single operation uses more than `max_depth` depths.
    """
    prices = {i: cost.rough_bootstrap(max_depth, parts) for i, parts in depths.parts.items()}
    uses = Counter(index for step in depths.steps for index in step.operands)
    states = [
        _State({i: depth for i, depth in depths.inputs.items() if depth and uses[i]}, 0, None)
    ]

    def estimated_total(state: _State) -> float:
        """Return the cost so far, plus a share of the bootstraps that live values will need.

        A value at depth d is charged d / `max_depth` of the cost of bootstrapping it.
        """
        return state.cost + sum(prices[i] * d for i, d in state.depths.items()) / max_depth

    for step in depths.steps:
        # Suppose that a step uses no depth, is the last user of its only operand, and gives no more
        # ciphertexts than it takes. A bootstrap after the step is then as good as one before it, so
        # the bootstrap may wait, and none is tried before this step.
        may_wait = not step.depth and len(step.operands) == uses[step.operands[0]] == 1
        may_wait &= depths.parts[step.result] <= depths.parts[step.operands[0]]
        uses.subtract(step.operands)
        best: dict[frozenset[tuple[int, int]], _State] = {}
        for state in states:
            for successor in _successors(state, step, max_depth, prices, may_wait):
                for index in (*step.operands, step.result):
                    if not uses[index] or not successor.depths.get(index):
                        successor.depths.pop(index, None)
                key = frozenset(successor.depths.items())
                if key not in best or successor.cost < best[key].cost:
                    best[key] = successor
        states = sorted(best.values(), key=estimated_total)[:_STATES_KEPT]
    cheapest = min(states, key=lambda state: state.cost)
    bootstraps, history = [], cheapest.history
    while history:
        bootstrap, history = history
        bootstraps.append(bootstrap)
    return Placement(max_depth, tuple(reversed(bootstraps)), cheapest.cost)


def _successors(
    state: _State, step: Step, max_depth: int, prices: Mapping[int, float], may_wait: bool
) -> Iterator[_State]:
    """Yield the state after `step` for each subset of its operands that could be bootstrapped.

    A subset that leaves too few depths for the step is skipped. `may_wait` means that a bootstrap
    after the step is as good, so nothing is bootstrapped here. `prices` has the cost of
    bootstrapping each value.
    """
    # An operand at depth 0 would gain nothing from a bootstrap, and is not in `state.depths`.
    eligible = [index for index in step.operands if index in state.depths]
    for count in range(1 if may_wait else len(eligible) + 1):
        for bootstrapped in itertools.combinations(eligible, count):
            entry = max(
                (state.depths[index] for index in eligible if index not in bootstrapped), default=0
            )
            if entry + step.depth > max_depth:
                continue
            depths, total, history = dict(state.depths), state.cost, state.history
            for index in bootstrapped:
                total += prices[index]
                history = PlacedBootstrap(index, depths.pop(index), step), history
            depths[step.result] = entry + step.depth
            total += step.work * cost.rough_key_switch(max_depth - entry)
            yield _State(depths, total, history)


def with_bootstraps(
    compilation: Compilation, placement: Placement, magnitudes: Mapping[int, float]
) -> Compilation:
    """Return the Compilation with a `tensor.bootstrap` for each bootstrap of `placement`.

    `magnitudes` has the largest absolute element of each value, which sets the bootstrap's bound.
    """
    new = Rewriter(compilation)
    before: dict[int, set[int]] = {}
    for bootstrap in placement.bootstraps:
        before.setdefault(bootstrap.step.result, set()).add(bootstrap.value)

    def insert(node: Node) -> None:
        for ref in {ref.index: ref for ref in node.operands}.values():
            if ref.index in before.get(node.results[0].index, ()):
                bound = bound_for(node, magnitudes[ref.index])
                new[ref] = tensor.bootstrap(new.builder, new[ref], bound=bound)

    return new.rewrite(insert)


def bound_for(consumer: Node, magnitude: float) -> float:
    """Return the bound for bootstrapping an operand of `consumer` that has this `magnitude`.

    If `consumer` is an activation's polynomial, the operand is in [-1, 1], so the bound is 1.
    Otherwise `magnitude` is widened by the share `SLACK` to allow for errors, and rounded up to a
    power of two, at least 2^-20. Rounding makes more bounds equal, and bootstraps with equal bounds
    share the encoded diagonals of their linear transforms.
    """
    if consumer.operation is tensor.approximate:
        return 1.0
    return float(2.0 ** math.ceil(math.log2(max(magnitude * (1 + SLACK), 2.0**-20))))


def explain(placement: Placement) -> Iterator[str]:
    """Yield a line for the report on where each bootstrap is, and why."""
    for bootstrap in placement.bootstraps:
        step, limit = bootstrap.step, placement.max_depth
        if bootstrap.depth + step.depth > limit:
            reason = f"and this step needs {step.depth}"
        else:
            reason = "and the steps that follow need more"
        yield (
            f"bootstrap before {step.node.label}: its operand has used {bootstrap.depth} of "
            f"{limit} depths, {reason}"
        )
