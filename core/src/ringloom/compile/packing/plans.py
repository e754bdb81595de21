"""What it takes to apply a packed map on one ring: its rotations, its depth and its work."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ringloom.ops.diagonals import GIANT_STEP_COST, Steps, cheapest_steps
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.diagonal_form import DiagonalForm
from ringloom.values.sparse import Floats

MAX_ROTATIONS = 64  # of a map that is computed by rotations alone, with no depth
MAX_FACTOR = 1 << 20


@dataclass(frozen=True)
class BlockPlan:
    """What ciphertext `source` adds to `target`. `numbers` are the diagonals, if they are such."""

    target: int
    source: int
    steps: tuple[int, ...]
    period: int
    numbers: tuple[float, ...] | None

    def split(self, key_size: str) -> Steps:
        return _split(self.steps, key_size)


class MatrixPlan:
    """It keeps none of the map's entries. The attributes are as in `DiagonalForm`."""

    def __init__(self, linear_map: LinearMap, slots: int) -> None:
        form = DiagonalForm(linear_map, slots)
        self.height, self.span, self.copies = form.height, form.span, form.copies
        self.targets, self._is_by_row = form.targets, form.is_by_row
        self.blocks: list[BlockPlan] = []
        diagonals: dict[int, Floats] = {}  # by their first row, which several blocks may share
        for block in form.blocks:
            if block.rows.start not in diagonals:
                diagonals = {block.rows.start: form.diagonals(block)}
            rows = diagonals[block.rows.start]
            numbers = tuple(rows[:, 0].tolist()) if rows.shape[1] == 1 else None
            self.blocks.append(
                BlockPlan(block.target, block.source, block.steps, rows.shape[1], numbers)
            )

    @functools.cached_property
    def depth(self) -> int:
        """A sum of rotations times small integers needs none."""
        return int(
            not all(b.numbers and are_small_integers(np.array(b.numbers)) for b in self.blocks)
        )

    def origin(self, block: BlockPlan) -> tuple[int, int]:
        """Return the target and the source of the first block that has this one's diagonals."""
        return (0, 0) if self._is_by_row else (block.target, block.source)

    def shortest(self, step: int) -> int:
        """Return the least rotation that does the same to the map's operand."""
        return self.span // 2 - (self.span // 2 - step) % self.span

    def rotations(self, key_size: str) -> set[int]:
        """Estimate the steps that need keys. Evenly spaced giant steps share one."""
        steps = {-self.height << k for k in range(self.copies.bit_length() - 1)}
        for own in {block.steps for block in self.blocks}:
            if self.depth:
                giants, babies = zip(*_split(own, key_size), strict=True)
                steps |= {*babies, *np.diff(sorted({0, *giants})).tolist()}
            else:
                steps |= set(map(self.shortest, own))
        return steps - {0}

    @property
    def work(self) -> float:
        """Estimate the time, in key switches."""
        steps = [block.steps for block in self.blocks]
        return work_in_key_switches(steps, bool(self.depth), self.copies, self.targets)


@functools.lru_cache(maxsize=256)
def _split(steps: tuple[int, ...], key_size: str) -> Steps:
    return cheapest_steps(sorted(steps), GIANT_STEP_COST if key_size == "fast" else 1.0)


def are_small_integers(weights: Floats) -> bool:
    """Tell whether rotations with these weights, one for each, can do without a product."""
    whole = (weights == weights.round()) & (np.abs(weights) <= MAX_FACTOR)
    return len(weights) <= MAX_ROTATIONS and bool(whole.all())


def work_in_key_switches(
    steps: list[tuple[int, ...]], has_products: bool, copies: int, targets: int
) -> float:
    """`steps` has the rotations of each block. With products, they go by baby and giant steps."""
    if has_products:
        work = sum(1 + len(own) / 8 + math.sqrt(len(own)) if any(own) else 0.25 for own in steps)
    else:
        work = sum(step != 0 for own in steps for step in own)
    return work + math.log2(copies) * targets
