"""Plans the rotations of a packed linear map on one ring, and estimates its depth and work.

The diagonal method computes a map as a sum of rotations of its operand, each multiplied by one
diagonal of the matrix. A "step" is the amount of one rotation. If the vectors span several
ciphertexts, the matrix is cut into blocks, one for each pair of a source ciphertext (of the
operand) and a target ciphertext (of the result). To need fewer rotations and keys, each step is
split into a sum of a baby step, which rotates the source, and a giant step, which rotates a sum of
products. `key_size` says what that split favours: "fast" for less time, or "small" for fewer keys.

The package `levels` prices these plans, and `ckks/linear_emission.py` carries them out.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ringloom.ops.diagonals import GIANT_STEP_COST, Steps, cheapest_steps
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.diagonal_form import DiagonalForm
from ringloom.ops.linear_maps.folding import RotateAndAdd
from ringloom.values.sparse import Floats

# A map is computed with no depth only if each block is a sum of at most `MAX_ROTATIONS` rotations,
# each times an integer whose magnitude is at most `MAX_FACTOR`.
MAX_ROTATIONS = 64
MAX_FACTOR = 1 << 20
# If a map needs at most this many rotation keys, `MatrixPlan._share_keys` leaves it as it is.
_FEW_KEYS = 12
# The diagonals of a map are not tested for a short period if the map has more multiplications than
# this, and each of its matrix entries has a weight of its own.
_MANY_PRODUCTS = 1 << 20


@dataclass(frozen=True)
class BlockPlan:
    """What the operand's ciphertext `source` contributes to the result's ciphertext `target`.

    - `steps` has the rotation of each diagonal.
    - `period` is the number of slots after which the diagonals repeat.
    - `scalars` has each diagonal's value if every diagonal is constant, and is otherwise None.
    - `before` is an extra rotation of the source, and `after` an extra rotation of the block's
      result. These two are called shifts, and `steps` do not include them.
    """

    target: int
    source: int
    steps: tuple[int, ...]
    period: int
    scalars: tuple[float, ...] | None
    before: int = 0
    after: int = 0

    def stretched_period(self, lanes: int) -> int:
        """Return the diagonals' period when a table's rows run together, `lanes` at a time.

        Each slot is then stretched into `lanes` neighbouring slots, one for each row. A period of 1
        means constant diagonals, which stay constant.
        """
        return self.period * lanes if self.period > 1 else 1

    def split(self, key_size: str) -> Steps:
        """Return a (giant, baby) pair for each step, favouring time ("fast") or keys ("small")."""
        return _split(self.steps, key_size)


class MatrixPlan:
    """The plan of a general linear map: its blocks and their rotations, but not its weights.

    - `targets` is the number of ciphertexts in the result, and `height` the number of slots after
      which each of them repeats.
    - `copies` is the number of partial sums, `height` slots apart, that are added up at the end. It
      exceeds 1 if the result is shorter than the operand within a ciphertext.
    - `span` is the modulus of the steps: two that differ by `span` select the same diagonal.
    """

    def __init__(self, linear_map: LinearMap, slots: int) -> None:
        form = DiagonalForm(linear_map, slots)
        self.height, self.span, self.copies = form.height, form.span, form.copies
        self.targets, self._is_by_row = form.targets, form.is_by_row
        self.blocks: list[BlockPlan] = []
        # The blocks of a row-by-row map all have the same diagonals. So the previous block's
        # diagonals are kept, by the row at which they start in `form.table`.
        diagonals: dict[int, Floats] = {}
        is_aperiodic = linear_map.products > _MANY_PRODUCTS and not linear_map.repeats_weights
        for block in form.blocks:
            # Diagonals of unrelated weights have no short period, so `form.table`, the large array
            # of all the diagonals, is not built to look for one.
            if is_aperiodic:
                self.blocks.append(
                    BlockPlan(block.target, block.source, block.steps, form.length, None)
                )
                continue
            if block.rows.start not in diagonals:
                diagonals = {block.rows.start: form.diagonals(block)}
            rows = diagonals[block.rows.start]
            scalars = tuple(rows[:, 0].tolist()) if rows.shape[1] == 1 else None
            self.blocks.append(
                BlockPlan(block.target, block.source, block.steps, rows.shape[1], scalars)
            )
        self._share_keys()

    def _share_keys(self) -> None:
        """Take a shift out of each block's steps, if the map then needs under half as many keys.

        Blocks often have the same steps but for an offset, such as (0, 1, 2) and (64, 65, 66). Once
        that offset is the block's shift, such blocks share keys. The shifts of one ciphertext are
        applied in a chain, so only the gaps between them need further keys.
        """
        unshifted, count = self.blocks, len(self.rotations("fast"))
        if count <= _FEW_KEYS or len(unshifted) == 1 or self._is_by_row:
            return
        options = [(count / 2, unshifted)]
        for is_before in (True, False):
            self.blocks = [_with_common_shift(block, self.span, is_before) for block in unshifted]
            options.append((len(self.rotations("fast")), self.blocks))
        _, self.blocks = min(options, key=lambda option: option[0])

    def source_shifts(self) -> dict[int, list[int]]:
        """Return the `before` rotations of each source ciphertext, in ascending order from 0."""
        return _sorted_shifts((block.source, block.before) for block in self.blocks)

    def target_shifts(self) -> dict[int, list[int]]:
        """Return the `after` rotations of each target ciphertext, in ascending order from 0."""
        return _sorted_shifts((block.target, block.after) for block in self.blocks)

    @functools.cached_property
    def depth(self) -> int:
        """The depths used: 0 for a sum of rotations times small integers, and otherwise 1."""
        return int(
            not all(b.scalars and are_small_integers(np.array(b.scalars)) for b in self.blocks)
        )

    def origin(self, block: BlockPlan) -> tuple[int, int]:
        """Return the (target, source) of the block whose encoded diagonals `block` uses.

        That is the block itself, except that all blocks of a row-by-row map share those of (0, 0).
        """
        return (0, 0) if self._is_by_row else (block.target, block.source)

    def shortest(self, step: int) -> int:
        """Return the step nearest to 0 that is congruent to `step` modulo `span`."""
        return self.span // 2 - (self.span // 2 - step) % self.span

    def rotations(self, key_size: str) -> set[int]:
        """Estimate the set of steps that need keys.

        Giant steps are applied in a chain, so only the gaps between them need keys.
        """
        steps = {-self.height << k for k in range(self.copies.bit_length() - 1)}
        for own in {block.steps for block in self.blocks}:
            if self.depth:
                giants, babies = zip(*_split(own, key_size), strict=True)
                steps |= {*babies, *np.diff(sorted({0, *giants})).tolist()}
            else:
                steps |= set(map(self.shortest, own))
        for shifts in (*self.source_shifts().values(), *self.target_shifts().values()):
            steps |= set(np.diff(shifts).tolist())
        return steps - {0}

    @property
    def work(self) -> float:
        """The estimated time, in key switches."""
        steps = [block.steps for block in self.blocks]
        shifts = (*self.source_shifts().values(), *self.target_shifts().values())
        own = work_in_key_switches(steps, bool(self.depth), self.copies, self.targets)
        return own + sum(len(chain) - 1 for chain in shifts)


class RotateAndAddPlan:
    """The plan of a map that replaces x by x + roll(x, step) for each step. It uses no depth.

    `steps` are the rotations within a ciphertext, which need keys. `part_steps` are the rotations
    by whole ciphertexts, counted in ciphertexts. Those need only additions.
    """

    depth = 0

    def __init__(self, linear_map: RotateAndAdd, slots: int) -> None:
        self.steps = [step for step in linear_map.steps if abs(step) < slots]
        self.part_steps = [step // slots for step in linear_map.steps if abs(step) >= slots]
        # Each step by whole ciphertexts sums them in pairs, after which only half are needed.
        parts = max(linear_map.size // slots, 1) >> len(self.part_steps)
        self.work = float(parts * len(self.steps))

    def rotations(self, key_size: str) -> set[int]:
        return set(self.steps)


Plan = MatrixPlan | RotateAndAddPlan


def plan_for(linear_map: LinearMap, slots: int) -> Plan:
    if isinstance(linear_map, RotateAndAdd):
        return RotateAndAddPlan(linear_map, slots)
    return MatrixPlan(linear_map, slots)


def _sorted_shifts(pairs: Iterable[tuple[int, int]]) -> dict[int, list[int]]:
    """Group (ciphertext, shift) pairs by ciphertext, and add the shift 0 to each group."""
    found: dict[int, set[int]] = defaultdict(lambda: {0})
    for ciphertext, shift in pairs:
        found[ciphertext].add(shift)
    return {ciphertext: sorted(shifts) for ciphertext, shifts in found.items()}


def _with_common_shift(block: BlockPlan, span: int, is_before: bool) -> BlockPlan:
    """Move a common rotation from a block's steps to its `before` or its `after`.

    The steps lie on a circle of length `span`. The shift is the step that follows the widest gap,
    which leaves the remaining steps as small as possible.
    """
    ordered = np.sort(block.steps)
    shift = int(ordered[np.diff(ordered, prepend=ordered[-1] - span).argmax()]) % span
    steps = tuple((step - shift) % span for step in block.steps)
    if is_before:
        return replace(block, steps=steps, before=shift, after=0)
    return replace(block, steps=steps, before=0, after=shift)


@functools.lru_cache(maxsize=256)
def _split(steps: tuple[int, ...], key_size: str) -> Steps:
    return cheapest_steps(sorted(steps), GIANT_STEP_COST if key_size == "fast" else 1.0)


def are_small_integers(weights: Floats) -> bool:
    """Tell whether a sum of rotations with these weights can be computed without using a depth."""
    whole = (weights == weights.round()) & (np.abs(weights) <= MAX_FACTOR)
    return len(weights) <= MAX_ROTATIONS and bool(whole.all())


def work_in_key_switches(
    steps: list[tuple[int, ...]], has_products: bool, copies: int, targets: int
) -> float:
    """Estimate the time of a map, given the `steps` of each of its blocks.

    `has_products` means that the rotations are multiplied by plaintext diagonals. A block of n
    diagonals then costs 1 + n / 8 + sqrt(n), since it has n plaintext products and about sqrt(n)
    giant steps, and its baby steps are hoisted. A block with no rotation costs 0.25. Without
    `has_products`, each nonzero step is one key switch.

    At the end, each of the result's `targets` ciphertexts adds up its `copies` partial sums, which
    takes log2(copies) rotations.
    """
    if has_products:
        work = sum(1 + len(own) / 8 + math.sqrt(len(own)) if any(own) else 0.25 for own in steps)
    else:
        work = sum(step != 0 for own in steps for step in own)
    return work + math.log2(copies) * targets
