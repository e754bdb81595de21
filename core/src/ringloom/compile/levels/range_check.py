"""Works out the depth, magnitude and noise of the range check that `check_ranges` asks for.

An activation's polynomial is valid only for arguments in [-1, 1], and the check shows whether any
argument left that interval. It evaluates the Chebyshev polynomial T_(2^k) on the same argument.
That is at most 1 in magnitude on [-1, 1], and outside it grows at least as fast as the activation's
error. Computing T_(2^k) takes k doublings, each of which maps y to 2 * y^2 - 1.

The Program evaluates one such "term" for each ciphertext that enters an activation. It returns the
sum of the terms as an extra ciphertext, stacked with its first result. The client refuses the
results if the sum exceeds the number of terms by more than `CHECK_MARGIN`.

A bootstrap loses precision beyond its bound, so its result gets a term too, unless an activation
checks the same value. `ckks/assign_scales.py` emits the check.
"""

import math
from collections.abc import Mapping, Sequence

from ringloom.compile.levels.depths import Depths
from ringloom.ir.interface import CHECK_MARGIN
from ringloom.ops import tensor
from ringloom.ops.noise import TAIL

# The doublings for a bootstrap's term, if the chain is long enough for them.
_BOOTSTRAP_DOUBLINGS = 4
# A sum that overflows the modulus wraps around. With this many spare bits, it is unlikely to wrap
# to a value that passes the check.
_SPARE_BITS = 20


def doublings(stages: Sequence[Sequence[float]]) -> int:
    """Return the doublings for an activation's term: the depth of its first Chebyshev series.

    `stages` has the coefficients of each series that the activation applies in turn.
    """
    return (len(stages[0]) - 1).bit_length()


def bootstrap_doublings(max_depth: int) -> int:
    """Return the doublings for a bootstrap's term, on a chain of `max_depth` depths.

    One depth is kept for dividing the bootstrap's result by its bound, which maps it to [-1, 1].
    """
    return min(_BOOTSTRAP_DOUBLINGS, max_depth - 1)


def unchecked_bootstraps(depths: Depths) -> set[int]:
    """Return the indices of the bootstrap results that are not the argument of an activation."""
    activations = (step for step in depths.steps if step.node.operation is tensor.approximate)
    return {step.result for step in depths.bootstraps} - {step.operands[0] for step in activations}


def with_room_for_the_check(
    magnitudes: Mapping[int, float], depths: Depths, is_chain_given: bool
) -> dict[int, float]:
    """Return a copy of `magnitudes` that also makes room in the modulus for the check's sum.

    Both the check's sum and the first result, which is stacked with it, end at the last depth. So
    the magnitude of the deepest value is raised to cover both. The sum gets `_SPARE_BITS` of extra
    room only if the compiler chooses a chain without bootstraps, as it can then enlarge the base
    modulus. It cannot do so for the caller's chain (`is_chain_given`) or for one with bootstraps.
    """
    checked = unchecked_bootstraps(depths) | {
        step.result for step in depths.steps if step.node.operation is tensor.approximate
    }
    if not checked:
        return dict(magnitudes)
    size = sum(depths.parts[index] for index in checked) + CHECK_MARGIN
    if not is_chain_given and not depths.bootstraps:
        size *= 2**_SPARE_BITS
    deepest = max(magnitudes, key=depths.of_value.__getitem__)
    return {**magnitudes, deepest: max(magnitudes[deepest], magnitudes[depths.outputs[0]], size)}


def check_strain(depths: Depths, rounding: float) -> float:
    """Return a bound on the noise of the check's sum, divided by `CHECK_MARGIN`.

    Above 1, noise alone could fail the check. `rounding` is the variance of one rescale, and each
    doubling amplifies noise up to 4 times, so k doublings leave at most 4^k / 3 times the noise of
    one rescale. Only the activations' terms are counted.
    """
    gains = (
        depths.parts[step.result] * (4 ** doublings(step.node.attributes["stages"]) / 3) ** 2
        for step in depths.steps
        if step.node.operation is tensor.approximate
    )
    return TAIL * math.sqrt(rounding * sum(gains)) / CHECK_MARGIN
