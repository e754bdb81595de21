"""What it takes to apply a packed map on one ring: its rotations, its depth and its work."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ringloom.ops.diagonals import GIANT_STEP_COST, Steps, cheapest_steps
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.diagonal_form import DiagonalForm
from ringloom.ops.linear_maps.folding import RotateAndAdd
from ringloom.values.sparse import Floats

MAX_ROTATIONS = 64  # of a map that is computed by rotations alone, with no depth
MAX_FACTOR = 1 << 20
_FEW_KEYS = 12
_MANY_WEIGHTS = 1 << 20


@dataclass(frozen=True)
class BlockPlan:
    """What ciphertext `source` adds to `target`. `numbers` are the diagonals, if they are such.

    The source is first rotated by `before`, and the result by `after`. `steps` leave those out.
    """

    target: int
    source: int
    steps: tuple[int, ...]
    period: int
    numbers: tuple[float, ...] | None
    before: int = 0
    after: int = 0

    def stretched_period(self, lanes: int) -> int:
        """Return the period in a block of rows. A diagonal that is one number stays so."""
        return self.period * lanes if self.period > 1 else 1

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
        is_aperiodic = linear_map.products > _MANY_WEIGHTS and not linear_map.repeats_weights
        for block in form.blocks:
            if is_aperiodic:  # so its table is not worth making
                self.blocks.append(
                    BlockPlan(block.target, block.source, block.steps, form.length, None)
                )
                continue
            if block.rows.start not in diagonals:
                diagonals = {block.rows.start: form.diagonals(block)}
            rows = diagonals[block.rows.start]
            numbers = tuple(rows[:, 0].tolist()) if rows.shape[1] == 1 else None
            self.blocks.append(
                BlockPlan(block.target, block.source, block.steps, rows.shape[1], numbers)
            )
        self._share_keys()

    def _share_keys(self) -> None:
        """Blocks may differ by a shift. Rotating from one shift to the next then saves keys."""
        plain, count = self.blocks, len(self.rotations("fast"))
        if count <= _FEW_KEYS or len(plain) == 1 or self._is_by_row:
            return
        options = [(count / 2, plain)]
        for is_before in (True, False):
            self.blocks = [_shifted(block, self.span, is_before) for block in plain]
            options.append((len(self.rotations("fast")), self.blocks))
        _, self.blocks = min(options, key=lambda option: option[0])

    def shifts(self, is_before: bool) -> dict[int, list[int]]:
        """Return in order the shifts of each source, or else of each target. Each starts at 0."""
        found: dict[int, set[int]] = defaultdict(lambda: {0})
        for block in self.blocks:
            if is_before:
                found[block.source].add(block.before)
            else:
                found[block.target].add(block.after)
        return {part: sorted(shifts) for part, shifts in found.items()}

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
        for shifts in (*self.shifts(True).values(), *self.shifts(False).values()):
            steps |= set(np.diff(shifts).tolist())
        return steps - {0}

    @property
    def work(self) -> float:
        """Estimate the time, in key switches."""
        steps = [block.steps for block in self.blocks]
        shifts = (*self.shifts(True).values(), *self.shifts(False).values())
        own = work_in_key_switches(steps, bool(self.depth), self.copies, self.targets)
        return own + sum(len(chain) - 1 for chain in shifts)


class RotateAndAddPlan:
    """A step of whole ciphertexts only adds them. `steps` are the others, which need keys."""

    depth = 0

    def __init__(self, linear_map: RotateAndAdd, slots: int) -> None:
        self.steps = [step for step in linear_map.steps if abs(step) < slots]
        self.part_steps = [step // slots for step in linear_map.steps if abs(step) >= slots]
        parts = max(linear_map.size // slots, 1) >> len(self.part_steps)
        self.work = float(parts * len(self.steps))

    def rotations(self, key_size: str) -> set[int]:
        return set(self.steps)


Plan = MatrixPlan | RotateAndAddPlan


def plan_for(linear_map: LinearMap, slots: int) -> Plan:
    if isinstance(linear_map, RotateAndAdd):
        return RotateAndAddPlan(linear_map, slots)
    return MatrixPlan(linear_map, slots)


def _shifted(block: BlockPlan, span: int, is_before: bool) -> BlockPlan:
    """Take out the step that follows the widest gap, as the steps lie on a circle of `span`."""
    ordered = np.sort(block.steps)
    shift = int(ordered[np.diff(ordered, prepend=ordered[-1] - span).argmax()]) % span
    steps = tuple((step - shift) % span for step in block.steps)
    return replace(block, steps=steps, before=shift * is_before, after=shift * (not is_before))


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
