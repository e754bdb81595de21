"""One depth of a bootstrap's transforms, and the operation that computes its diagonals."""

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
    """The butterfly levels from `first_level` up to `end_level`, of the embedding of `slots`.

    A stage leads toward coefficients or, with `into_slots`, back. With `side_by_side`, the real and
    imaginary parts in slots fill one half each of twice the period. With `masked`, the result is
    zero after the first `slots` slots. Its shape is known without computing any diagonal.
    """

    slots: int
    first_level: int
    end_level: int
    into_slots: bool
    side_by_side: bool = False
    masked: bool = False

    @functools.cached_property
    def offsets(self) -> tuple[int, ...]:
        reach = (1 << self.end_level - self.first_level) - 1
        offsets = [k << self.first_level for k in range(-reach, reach + 1)]
        if self._input_period > self.slots:
            offsets += [k + self.slots for k in offsets]
        return tuple(sorted({fourier.centred(k, self._input_period) for k in offsets}))

    def period(self, config: CkksConfig) -> int:
        """Return the length after which the diagonals repeat."""
        if self.masked:
            return config.num_slots
        if self.side_by_side:
            return 2 * self.slots
        return 1 << self.end_level if self.end_level > self.first_level else 1

    def diagonals(self, ring_slots: int) -> Diagonals:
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
        return 2 * self.slots if self.side_by_side and not self.into_slots else self.slots


def transform_stages(slots: int, count: int, into_slots: bool) -> list[Stage]:
    """Return `count` stages, in the order that they apply. Spare ones are the identity.

    The diagonals of the highest level wrap around, which halves their number, so the stage that
    has it gets the most levels.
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
    """The diagonals of the Stage with these fields, for these steps. Linking computes them."""
    if slots.bit_count() != 1 or not 0 < slots << bool(side_by_side) <= config.num_slots:
        raise StateError(f"expected a power of two of slots that fits the ring, found {slots}")
    highest = min(slots.bit_length() - 1, first_level + MAX_STAGE_BITS)
    if not 0 <= first_level <= end_level <= highest:
        raise StateError(f"expected at most {MAX_STAGE_BITS} of the levels that {slots} slots have")
    stage = Stage(slots, first_level, end_level, *map(bool, (into_slots, side_by_side, masked)))
    if any(len(pair) != 2 for pair in steps) or tuple(map(sum, steps)) != stage.offsets:
        raise StateError("expected a giant step and a baby step for each of the stage's diagonals")
    return MessageType((len(steps), stage.period(config)), True)


def compute_diagonals(config: CkksConfig, steps: Terms, **fields: int) -> torch.Tensor:
    """Return the result of `ckks.fourier_diagonals` for its attributes."""
    return _computed(Stage(**fields), config.num_slots, steps)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=16)  # as each bootstrap of a Program asks for the same ones
def _computed(stage: Stage, ring_slots: int, steps: Terms) -> torch.Tensor:
    return torch.from_numpy(stacked_diagonals(stage.diagonals(ring_slots), steps))
