"""The check that no activation's or bootstrap's input left its interval.

A high even Chebyshev polynomial stays within 1 inside the interval, and outside it grows at least
as fast as the activation's error. The Program adds one up for each ciphertext of each activation,
and the client refuses a sum beyond the number of its terms. A bootstrap loses precision beyond its
bound, so it gets a term too, unless an activation checks the same value.
"""

import math
from collections.abc import Mapping, Sequence

from ringloom.compile.levels.depths import Depths
from ringloom.ir.interface import CHECK_MARGIN
from ringloom.ops import tensor
from ringloom.ops.noise import TAIL

_BOOTSTRAP_DOUBLINGS = 4
# A sum that overflows wraps around. This many spare bits make it unlikely to land where it passes.
_SPARE_BITS = 20


def doublings(stages: Sequence[Sequence[float]]) -> int:
    """Return k of the polynomial T_(2^k), which is as deep as the activation's first series."""
    return (len(stages[0]) - 1).bit_length()


def bootstrap_doublings(max_depth: int) -> int:
    """Return k for the result of a bootstrap. Dividing it by its bound takes one more depth."""
    return min(_BOOTSTRAP_DOUBLINGS, max_depth - 1)


def unchecked_bootstraps(depths: Depths) -> set[int]:
    """Return the results of the bootstraps that no activation takes."""
    activations = (step for step in depths.steps if step.node.operation is tensor.approximate)
    return {step.result for step in depths.bootstraps} - {step.operands[0] for step in activations}


def with_room_for_the_check(
    magnitudes: Mapping[int, float], depths: Depths, is_chain_given: bool
) -> dict[int, float]:
    """Raise the deepest value's magnitude to that of the sum, and of the result that joins it.

    A chain that is given, or that is made for bootstraps, has only the spare bits that it has.
    """
    checked = unchecked_bootstraps(depths) | {
        step.result for step in depths.steps if step.node.operation is tensor.approximate
    }
    if not checked:
        return dict(magnitudes)
    size = sum(depths.parts[index] for index in checked) + CHECK_MARGIN
    if not is_chain_given and not depths.bootstraps:
        size *= 2**_SPARE_BITS
    deepest = max(magnitudes, key=depths.of.__getitem__)
    return {**magnitudes, deepest: max(magnitudes[deepest], magnitudes[depths.outputs[0]], size)}


def check_strain(depths: Depths, rounding: float) -> float:
    """Return the noise of the sum over its margin. Each doubling amplifies noise up to 4 times."""
    gains = (
        depths.parts[step.result] * (4 ** doublings(step.node.attributes["stages"]) / 3) ** 2
        for step in depths.steps
        if step.node.operation is tensor.approximate
    )
    return TAIL * math.sqrt(rounding * sum(gains)) / CHECK_MARGIN
