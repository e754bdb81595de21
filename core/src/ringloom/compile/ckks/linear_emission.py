"""Emits the CKKS operations of a packed linear map, following its plan from `packing/plans.py`.

A vector's "parts" are the ciphertexts that hold it. A "block" here is the piece of the matrix that
takes one part of the operand (the source) to one part of the result (the target). Each block is
computed by the diagonal method: a sum of rotations of the source, each times one diagonal of the
block. So that blocks can share keys, the plan may also rotate a block's source beforehand, or its
result afterwards. Those extra rotations are the "shifts".

`lanes` is the number of a table's rows that share each ciphertext, or 1 without a table. A plan is
made for one row, so each rotation here goes `lanes` times as far as the plan says.
"""

import functools
import itertools
import math
from collections.abc import Sequence

from ringloom.circuits.evaluator import Evaluator
from ringloom.compile.ckks.pass_recorder import PassRecorder
from ringloom.compile.packing.plans import BlockPlan, MatrixPlan, RotateAndAddPlan
from ringloom.ir import Builder, Ref
from ringloom.ops import ckks, hoisting
from ringloom.ops.linear_maps.operations import lane_diagonals, map_diagonals
from ringloom.ops.linear_transform import linear_transform, transform_steps
from ringloom.values.slots import Ciphertext


def emit_rotate_and_add(
    evaluator: Evaluator, plan: RotateAndAddPlan, parts: list[Ciphertext], lanes: int
) -> list[Ciphertext]:
    """Replace the vector x by x + rotate(x, step) for each planned step, and return its parts."""
    for step in plan.part_steps:
        parts = [evaluator.add(x, parts[(at - step) % len(parts)]) for at, x in enumerate(parts)]
    for step in plan.steps:
        parts = [evaluator.add(x, evaluator.rotate(x, step * lanes)) for x in parts]
    return parts


class LinearEmission:
    """Emits one linear map by the diagonal method.

    `structure` is the map's description in JSON, as the Program stores it. `key_size` decides how
    rotations are split into baby steps and giant steps: "fast" for less time, or "small" for fewer
    keys.
    """

    def __init__(
        self,
        builder: Builder,
        recorder: PassRecorder,
        plan: MatrixPlan,
        structure: str,
        key_size: str,
        lanes: int,
    ) -> None:
        self._lanes = lanes
        self._builder, self._recorder, self._evaluator = builder, recorder, recorder.evaluator
        self._plan, self._structure, self._key_size = plan, structure, key_size

    def emit(self, parts: Sequence[Ciphertext], arrays: Sequence[Ref]) -> list[Ciphertext]:
        """Return the parts of the result. `arrays` are the materials with the map's weights."""
        evaluator, plan = self._evaluator, self._plan
        sources = {
            at: self._shift_chain(parts[at], own) for at, own in plan.source_shifts().items()
        }
        sums: dict[tuple[int, int], Ciphertext] = {}
        for block in plan.blocks:
            x, key = sources[block.source][block.before], (block.target, block.after)
            terms = (
                [self._apply_diagonals(x, block, arrays)]
                if plan.depth
                else self._integer_terms(x, block)
            )
            terms += [sums[key]] if key in sums else []
            sums[key] = functools.reduce(evaluator.add, terms)
        totals: dict[int, Ciphertext] = {}
        for target, shifts in plan.target_shifts().items():
            total = sums[target, shifts[-1]]
            # Each sum must be rotated by its shift. As in Horner's rule, start with the largest
            # shift, rotate by the gap to the next smaller one, add that shift's sum, and repeat.
            for shift, previous in itertools.pairwise(reversed(shifts)):
                total = self._rotate(total, shift - previous)
                if (target, previous) in sums:
                    total = evaluator.add(total, sums[target, previous])
            totals[target] = total
        if plan.copies > 1:
            stride = plan.height * self._lanes
            totals = {at: evaluator.sum_slots(x, plan.copies, stride) for at, x in totals.items()}
        zeros = evaluator.multiply(next(iter(totals.values()), parts[0]), 0)
        return [totals.get(target, zeros) for target in range(plan.targets)]

    def _rotate(self, x: Ciphertext, step: int) -> Ciphertext:
        return self._evaluator.rotate(x, step * self._lanes)

    def _shift_chain(self, x: Ciphertext, shifts: list[int]) -> dict[int, Ciphertext]:
        """Return `x` rotated by each of `shifts`, which ascend from 0.

        Each rotation starts from the one before, so only the gaps between the shifts need keys.
        """
        rotated = {0: x}
        for previous, shift in itertools.pairwise(shifts):
            rotated[shift] = self._rotate(rotated[previous], shift - previous)
        return rotated

    def _integer_terms(self, x: Ciphertext, block: BlockPlan) -> list[Ciphertext]:
        """Return each of a block's rotations of `x`, multiplied by its weight.

        Each diagonal must repeat a single integer. A product with an integer needs no rescale, so
        these terms use no depth.
        """
        assert block.scalars is not None
        terms = []
        for step, factor in zip(block.steps, block.scalars, strict=True):
            rotated = self._rotate(x, self._plan.shortest(step)) if step else x
            terms.append(rotated if factor == 1 else self._evaluator.multiply(rotated, factor))
        return terms

    def _apply_diagonals(
        self, x: Ciphertext, block: BlockPlan, arrays: Sequence[Ref]
    ) -> Ciphertext:
        """Apply one block's diagonals to `x`, and rescale."""
        b, config, recorder = self._builder, self._builder.config, self._recorder
        ckks.require_depth_left(config, x.type)
        scale = config.scale_at(x.depth + 1)
        # Weights at this scale leave the rescaled product at exactly `scale`.
        weight_scale = scale * math.prod(config.group_at(x.depth)) / x.scale
        if block.steps == (0,) and block.scalars:
            product = ckks.multiply_scalar(
                b, recorder.ref(x), value=block.scalars[0], scale=weight_scale
            )
            result: Ciphertext = recorder.placeholder(ckks.rescale(b, product))
            return result
        steps, (target, source) = block.split(self._key_size), self._plan.origin(block)
        absolute_steps = tuple((giant + block.after, baby + block.before) for giant, baby in steps)
        where = {
            "target": target,
            "source": source,
            "steps": absolute_steps,
            "period": block.period,
        }
        if (lanes := self._lanes) == 1:
            message = map_diagonals(b, *arrays, structure=self._structure, **where)
        else:
            message = lane_diagonals(b, *arrays, structure=self._structure, **where, lanes=lanes)
            steps = tuple((giant * lanes, baby * lanes) for giant, baby in steps)
        diagonals = hoisting.encode_diagonals(b, message, depth=x.depth, scale=weight_scale)
        rotations = sorted(transform_steps(config, steps))
        keys = [recorder.ref(recorder.evaluator.keys.rotation(step)) for step in rotations]
        transformed = linear_transform(
            b, recorder.ref(x), diagonals, *keys, steps=steps, scale=scale
        )
        weighted: Ciphertext = recorder.placeholder(transformed)
        return weighted
