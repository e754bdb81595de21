"""The stages of CoeffToSlot and SlotToCoeff, and the operation that computes their diagonals.

Each transform is a product of log2(slots) butterfly levels (see `fourier.py`). A stage merges
several consecutive levels into one matrix, which costs one depth. A stage of r levels has about
2^(r + 1) diagonals, so fewer stages save depth but take more rotations.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import torch

from ringloom.config import CkksConfig
from ringloom.config.bootstrap_plan import MAX_STAGE_BITS
from ringloom.errors import StateError
from ringloom.ir.operation import operation
from ringloom.ops.bootstrapping import fourier
from ringloom.ops.diagonals import Diagonals, stacked_diagonals
from ringloom.ops.hoisting import Terms
from ringloom.values.types import MessageType


@dataclass(frozen=True)
class Stage:
    """The matrix of the butterfly levels in `range(first_level, end_level)`, for `slots` slots.

    Its offsets and its period are known without computing any diagonal. The flags are:

    - `into_slots`: the stage belongs to CoeffToSlot, and applies the inverse of those levels.
      Otherwise it belongs to SlotToCoeff.
    - `side_by_side`: EvalMod works on `2 * slots` real values, the real parts followed by the
      imaginary parts. The last stage of CoeffToSlot prepares that layout, by multiplying every
      second copy of its result by -i. The first stage of SlotToCoeff recombines the halves.
    - `masked`: the result is zero after the first `slots` slots.
    """

    slots: int
    first_level: int
    end_level: int
    into_slots: bool
    side_by_side: bool = False
    masked: bool = False

    @functools.cached_property
    def offsets(self) -> tuple[int, ...]:
        """The offsets of the stage's diagonals, in increasing order."""
        reach = (1 << self.end_level - self.first_level) - 1
        offsets = [k << self.first_level for k in range(-reach, reach + 1)]
        if self._input_period > self.slots:
            offsets += [k + self.slots for k in offsets]
        return tuple(sorted({fourier.centred(k, self._input_period) for k in offsets}))

    def period(self, config: CkksConfig) -> int:
        """Return the number of slots after which the diagonals repeat."""
        if self.masked:
            return config.num_slots
        if self.side_by_side:
            return 2 * self.slots
        return 1 << self.end_level if self.end_level > self.first_level else 1

    def diagonals(self, ring_slots: int) -> Diagonals:
        """Compute the stage's diagonals, for a ring that has `ring_slots` slots."""
        n, matrix = self.slots, fourier.levels(self.first_level, self.end_level)
        if self.into_slots:
            matrix = fourier.inverse(matrix)
        if self.side_by_side and self.into_slots:
            matrix = fourier.compose({0: np.repeat([1, -1j], n)}, matrix)
        elif self.side_by_side:
            matrix = fourier.compose(matrix, {0: np.repeat([1, 1j], n), n: np.repeat([1j, 1], n)})
        if self.masked:
            matrix = fourier.compose({0: np.arange(ring_slots) < n}, matrix)
        return fourier.on_period(matrix, self._input_period)

    @property
    def _input_period(self) -> int:
        """The number of slots after which the stage's input repeats."""
        return 2 * self.slots if self.side_by_side and not self.into_slots else self.slots


def transform_stages(slots: int, count: int, into_slots: bool) -> list[Stage]:
    """Return CoeffToSlot, if `into_slots`, or else SlotToCoeff, as `count` stages in their order.

    The levels are shared as evenly as possible, and a stage that gets none is the identity. The
    offsets of the highest level wrap around, which halves the number of diagonals in its stage.
    That stage therefore gets at least as many levels as any other.
    """
    levels = slots.bit_length() - 1
    ends = [levels * index // count for index in range(count + 1)]
    stages = [Stage(slots, first, end, into_slots) for first, end in itertools.pairwise(ends)]
    return stages[::-1] if into_slots else stages


@operation("ckks.fourier_diagonals")
def fourier_diagonals(
    config: CkksConfig,
    *,
    slots: int,
    first_level: int,
    end_level: int,
    into_slots: int,
    side_by_side: int,
    masked: int,
    steps: Terms,
) -> MessageType:
    """Return the diagonals of the `Stage` with these fields, as a message `[diagonal, period]`.

    `steps` has a (giant, baby) pair for each of the stage's offsets, and each diagonal is rotated
    back by its giant step, as `ckks.linear_transform` expects. The operation has no operands, so it
    is computed when the Program is linked, and a saved Program does not hold the result.
    """
    if slots.bit_count() != 1 or not 0 < slots << bool(side_by_side) <= config.num_slots:
        raise StateError(
            f"slots must be a power of two from 1 to {config.num_slots >> bool(side_by_side)}, "
            f"found {slots}"
        )
    highest = min(slots.bit_length() - 1, first_level + MAX_STAGE_BITS)
    if not 0 <= first_level <= end_level <= highest:
        raise StateError(
            f"expected a range of at most {MAX_STAGE_BITS} of the {slots.bit_length() - 1} "
            f"butterfly levels of {slots} slots, found first_level={first_level} and "
            f"end_level={end_level}"
        )
    stage = Stage(slots, first_level, end_level, *map(bool, (into_slots, side_by_side, masked)))
    if any(len(pair) != 2 for pair in steps) or tuple(map(sum, steps)) != stage.offsets:
        raise StateError(
            "expected a giant step and a baby step for each of the stage's diagonals, which add up "
            f"to the offsets {stage.offsets!s:.100}; found {steps!s:.100}"
        )
    return MessageType((len(steps), stage.period(config)), True)


def compute_diagonals(config: CkksConfig, steps: Terms, **fields: int) -> torch.Tensor:
    """Compute `ckks.fourier_diagonals` on the host, from its attributes."""
    return _cached_diagonals(Stage(**fields), config.num_slots, steps)  # type: ignore[arg-type]


# The bootstraps of one Program all ask for the same stages, so recent results are cached.
@functools.lru_cache(maxsize=16)
def _cached_diagonals(stage: Stage, ring_slots: int, steps: Terms) -> torch.Tensor:
    return torch.from_numpy(stacked_diagonals(stage.diagonals(ring_slots), steps))
