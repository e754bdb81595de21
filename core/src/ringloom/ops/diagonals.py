"""The diagonal form of a matrix, and the split of its offsets into giant steps and baby steps.

Applying a matrix diagonal by diagonal takes one rotation for each. If every offset is written as a
giant step plus a baby step, it takes only one rotation for each distinct step. For example, the
offsets 0 to 15 need the baby steps 1, 2 and 3 and the giant steps 4, 8 and 12.
"""

import math
from collections.abc import Sequence

import numpy as np

from ringloom.values.messages import Message

Diagonals = dict[int, Message]
"""Diagonals by offset. The matrix takes x to the sum over k of `diagonals[k] * roll(x, k)`."""

Steps = tuple[tuple[int, int], ...]
"""A pair (giant step, baby step) for each diagonal. The pair adds up to the diagonal's offset."""

# The cost of a giant step, where a baby step costs 1. A giant step takes about 4.5 times as long.
# It is counted as less because each baby step needs a key of its own, whereas evenly spaced giant
# steps share one key.
GIANT_STEP_COST = 3.5


def cheapest_steps(offsets: Sequence[int], giant_step_cost: float = GIANT_STEP_COST) -> Steps:
    """Return the cheapest split of the `offsets` into (giant, baby) pairs, in the same order.

    A candidate split has a span s, and gives offset k the baby step k mod s. The spans tried are
    the offsets' greatest common divisor times powers of two and, if `giant_step_cost` is below 1,
    three times each of those. Using baby steps alone is a candidate too. A split costs 1 for each
    distinct baby step, and `giant_step_cost` for each distinct giant step.
    """

    def cost(steps: Steps) -> float:
        giants, babies = ({0, *column} for column in zip(*steps, strict=True))
        return len(babies) + giant_step_cost * len(giants)

    stride = math.gcd(*offsets) or 1
    spans = [stride << bit for bit in range((max(map(abs, offsets)) // stride).bit_length() + 1)]
    if giant_step_cost < 1:
        # The best span is then so short that it pays to try some between the powers of two.
        spans += [3 * span for span in spans]
    splits = [tuple((k - k % span, k % span) for k in offsets) for span in spans]
    return min([*splits, tuple((0, k) for k in offsets)], key=cost)


def stacked_diagonals(diagonals: Diagonals, steps: Sequence[Sequence[int]]) -> Message:
    """Return the diagonals as an array `[diagonal, period]`, in the order of `steps`.

    A transform rotates each product by its giant step, so each diagonal is first rotated by the
    opposite step.
    """
    return np.stack([np.roll(diagonals[giant + baby], -giant) for giant, baby in steps])
