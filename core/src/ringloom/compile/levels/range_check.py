"""The check that no activation's input left its interval.

A high even Chebyshev polynomial stays within 1 inside the interval, and outside it grows at least
as fast as the activation's error. The Program adds one up for each ciphertext of each activation,
and the client refuses a sum beyond the number of its terms.
"""

import math
from collections.abc import Sequence

from ringloom.compile.levels.depths import Depths
from ringloom.ir.interface import CHECK_MARGIN
from ringloom.ops import tensor
from ringloom.ops.noise import TAIL


def doublings(stages: Sequence[Sequence[float]]) -> int:
    """Return k of the polynomial T_(2^k), which is as deep as the activation's first series."""
    return (len(stages[0]) - 1).bit_length()


def check_strain(depths: Depths, rounding: float) -> float:
    """Return the noise of the sum over its margin. Each doubling amplifies noise up to 4 times."""
    gains = (
        depths.parts[step.result] * (4 ** doublings(step.node.attributes["stages"]) / 3) ** 2
        for step in depths.steps
        if step.node.operation is tensor.approximate
    )
    return TAIL * math.sqrt(rounding * sum(gains)) / CHECK_MARGIN
