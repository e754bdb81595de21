"""Where the bootstraps go, for a chain of a given depth.

It is a shortest path through the operations in their order, whose state is the depth of each live
value. That covers residual blocks, branches and unrolled loops alike. Only the most promising
states are kept, so the time is linear in the Program.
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

_STATES_KEPT = 24


@dataclass(frozen=True)
class Refresh:
    """A bootstrap of `value`, which has used `depth` depths, for `step` and all later uses."""

    value: int
    depth: int
    step: Step


@dataclass(frozen=True)
class Placement:
    """`cost` is in the rough units of `cost.rough_key_switch`."""

    max_depth: int
    refreshes: tuple[Refresh, ...]
    cost: float


@dataclass(frozen=True)
class _State:
    """`depths` has the live values that are not at depth 0. `trail` is a linked list."""

    depths: dict[int, int]
    cost: float
    trail: tuple[Refresh, "_Trail"] | None


_Trail = tuple[Refresh, "_Trail"] | None


def place(depths: Depths, max_depth: int) -> Placement:
    """No step may use more than `max_depth` depths by itself."""
    prices = {i: cost.rough_bootstrap(max_depth, parts) for i, parts in depths.parts.items()}
    uses = Counter(index for step in depths.steps for index in step.operands)
    states = [
        _State({i: depth for i, depth in depths.inputs.items() if depth and uses[i]}, 0, None)
    ]

    def promise(state: _State) -> float:
        """A depth that is used up is a share of a bootstrap that is still to come."""
        return state.cost + sum(prices[i] * d for i, d in state.depths.items()) / max_depth

    for step in depths.steps:
        # Before a step that changes no depth, a bootstrap can as well wait until after it.
        may_wait = not step.depth and len(step.operands) == uses[step.operands[0]] == 1
        may_wait &= depths.parts[step.result] <= depths.parts[step.operands[0]]
        uses.subtract(step.operands)
        best: dict[frozenset[tuple[int, int]], _State] = {}
        for state in states:
            for following in _successors(state, step, max_depth, prices, may_wait):
                for index in (*step.operands, step.result):
                    if not uses[index] or not following.depths.get(index):
                        following.depths.pop(index, None)
                key = frozenset(following.depths.items())
                if key not in best or following.cost < best[key].cost:
                    best[key] = following
        states = sorted(best.values(), key=promise)[:_STATES_KEPT]
    cheapest = min(states, key=lambda state: state.cost)
    refreshes, trail = [], cheapest.trail
    while trail:
        refresh, trail = trail
        refreshes.append(refresh)
    return Placement(max_depth, tuple(reversed(refreshes)), cheapest.cost)


def _successors(
    state: _State, step: Step, max_depth: int, prices: Mapping[int, float], may_wait: bool
) -> Iterator[_State]:
    used = [index for index in step.operands if index in state.depths]
    for count in range(1 if may_wait else len(used) + 1):
        for refreshed in itertools.combinations(used, count):
            entry = max(
                (state.depths[index] for index in used if index not in refreshed), default=0
            )
            if entry + step.depth > max_depth:
                continue
            depths, total, trail = dict(state.depths), state.cost, state.trail
            for index in refreshed:
                total += prices[index]
                trail = Refresh(index, depths.pop(index), step), trail
            depths[step.result] = entry + step.depth
            total += step.work * cost.rough_key_switch(max_depth - entry)
            yield _State(depths, total, trail)


def with_bootstraps(
    compilation: Compilation, placement: Placement, magnitudes: Mapping[int, float]
) -> Compilation:
    """Insert `tensor.bootstrap`. Bounds are powers of two, so that uses share their diagonals."""
    new = Rewriter(compilation)
    before: dict[int, set[int]] = {}
    for refresh in placement.refreshes:
        before.setdefault(refresh.step.result, set()).add(refresh.value)

    def insert(node: Node) -> None:
        for ref in {ref.index: ref for ref in node.operands}.values():
            if ref.index in before.get(node.results[0].index, ()):
                bound = bound_for(node, magnitudes[ref.index])
                new[ref] = tensor.bootstrap(new.builder, new[ref], bound=bound)

    return new.rewrite(insert)


def bound_for(consumer: Node, magnitude: float) -> float:
    if consumer.operation is tensor.approximate:
        return 1.0
    return float(2.0 ** math.ceil(math.log2(max(magnitude * (1 + SLACK), 2.0**-20))))


def explain(placement: Placement) -> Iterator[str]:
    for refresh in placement.refreshes:
        step, limit = refresh.step, placement.max_depth
        if refresh.depth + step.depth > limit:
            reason = f"and this step needs {step.depth}"
        else:
            reason = "and the steps that follow need more"
        yield (
            f"bootstrap before {step.node.label}: its operand has used {refresh.depth} of {limit} "
            f"depths, {reason}"
        )
