"""A matrix as its diagonals, and their split into baby steps and giant steps."""

import math
from collections.abc import Sequence

import numpy as np

from ringloom.values.messages import Message

Diagonals = dict[int, Message]
"""The matrix x -> the sum over k of `diagonals[k] * roll(x, k)`."""

Steps = tuple[tuple[int, int], ...]
"""The giant step and the baby step of each diagonal. Their sum is its offset."""

# What a giant step counts for, in baby steps. It takes the time of about four and a half. Each baby
# step needs a key of its own, whereas evenly spaced giant steps share one.
GIANT_STEP_COST = 3.5


def cheapest_steps(offsets: Sequence[int], giant_step_cost: float = GIANT_STEP_COST) -> Steps:
    """Split each offset, for the span of baby steps that costs least."""

    def cost(steps: Steps) -> float:
        giants, babies = ({0, *column} for column in zip(*steps, strict=True))
        return len(babies) + giant_step_cost * len(giants)

    stride = math.gcd(*offsets) or 1
    spans = [stride << bit for bit in range((max(map(abs, offsets)) // stride).bit_length() + 1)]
    if giant_step_cost < 1:  # spans are then so short that those between powers of two matter
        spans += [3 * span for span in spans]
    splits = [tuple((k - k % span, k % span) for k in offsets) for span in spans]
    return min([*splits, tuple((0, k) for k in offsets)], key=cost)


def stacked_diagonals(diagonals: Diagonals, steps: Sequence[Sequence[int]]) -> Message:
    """Return `[diagonal, period]`, with each rotated back by the giant step that follows it."""
    return np.stack([np.roll(diagonals[giant + baby], -giant) for giant, baby in steps])
