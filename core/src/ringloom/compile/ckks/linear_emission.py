"""Emits the ciphertext operations of a packed linear map."""

import functools
import itertools
import math
from collections.abc import Sequence

from ringloom.circuits.evaluator import Evaluator
from ringloom.compile.ckks.replaying import Replay
from ringloom.compile.packing.plans import BlockPlan, MatrixPlan, RotateAndAddPlan
from ringloom.ir import Builder, Ref
from ringloom.ops import ckks, hoisting
from ringloom.ops.linear_maps.operations import lane_diagonals, map_diagonals
from ringloom.ops.linear_transform import linear_transform, transform_steps
from ringloom.values.slots import Ciphertext


def rotated_and_added(
    evaluator: Evaluator, plan: RotateAndAddPlan, parts: list[Ciphertext], lanes: int
) -> list[Ciphertext]:
    for step in plan.part_steps:
        parts = [evaluator.add(x, parts[(at - step) % len(parts)]) for at, x in enumerate(parts)]
    for step in plan.steps:
        parts = [evaluator.add(x, evaluator.rotate(x, step * lanes)) for x in parts]
    return parts


class LinearEmission:
    """`structure` and the arrays are the map as a Program holds it.

    The plan is for one row, so in a block each rotation goes `lanes` times as far.
    """

    def __init__(
        self,
        builder: Builder,
        replay: Replay,
        plan: MatrixPlan,
        structure: str,
        key_size: str,
        lanes: int,
    ) -> None:
        self._lanes = lanes
        self._builder, self._replay, self._evaluator = builder, replay, replay.evaluator
        self._plan, self._structure, self._key_size = plan, structure, key_size

    def applied(self, parts: Sequence[Ciphertext], arrays: Sequence[Ref]) -> list[Ciphertext]:
        evaluator, plan = self._evaluator, self._plan
        sources = {at: self._shifted(parts[at], own) for at, own in plan.shifts(True).items()}
        sums: dict[tuple[int, int], Ciphertext] = {}
        for block in plan.blocks:
            x, key = sources[block.source][block.before], (block.target, block.after)
            terms = [self._weighted(x, block, arrays)] if plan.depth else self._rotated(x, block)
            terms += [sums[key]] if key in sums else []
            sums[key] = functools.reduce(evaluator.add, terms)
        totals: dict[int, Ciphertext] = {}
        for target, shifts in plan.shifts(False).items():
            total = sums[target, shifts[-1]]
            for shift, previous in itertools.pairwise(reversed(shifts)):  # by Horner's rule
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

    def _shifted(self, x: Ciphertext, shifts: list[int]) -> dict[int, Ciphertext]:
        rotated = {0: x}
        for previous, shift in itertools.pairwise(shifts):
            rotated[shift] = self._rotate(rotated[previous], shift - previous)
        return rotated

    def _rotated(self, x: Ciphertext, block: BlockPlan) -> list[Ciphertext]:
        assert block.numbers is not None
        terms = []
        for step, factor in zip(block.steps, block.numbers, strict=True):
            turned = self._rotate(x, self._plan.shortest(step)) if step else x
            terms.append(turned if factor == 1 else self._evaluator.multiply(turned, factor))
        return terms

    def _weighted(self, x: Ciphertext, block: BlockPlan, arrays: Sequence[Ref]) -> Ciphertext:
        b, config, replay = self._builder, self._builder.config, self._replay
        ckks.require_depth_left(config, x.type)
        scale = config.scale_at(x.depth + 1)
        weight = scale * math.prod(config.group_at(x.depth)) / x.scale
        if block.steps == (0,) and block.numbers:
            product = ckks.multiply_scalar(b, replay.ref(x), value=block.numbers[0], scale=weight)
            result: Ciphertext = replay.placeholder(ckks.rescale(b, product))
            return result
        steps, (target, source) = block.split(self._key_size), self._plan.origin(block)
        whole = tuple((giant + block.after, baby + block.before) for giant, baby in steps)
        where = {"target": target, "source": source, "steps": whole, "period": block.period}
        if (lanes := self._lanes) == 1:
            message = map_diagonals(b, *arrays, structure=self._structure, **where)
        else:
            message = lane_diagonals(b, *arrays, structure=self._structure, **where, lanes=lanes)
            steps = tuple((giant * lanes, baby * lanes) for giant, baby in steps)
        diagonals = hoisting.encode_diagonals(b, message, depth=x.depth, scale=weight)
        rotations = sorted(transform_steps(config, steps))
        keys = [replay.ref(replay.evaluator.keys.rotation(step)) for step in rotations]
        transformed = linear_transform(b, replay.ref(x), diagonals, *keys, steps=steps, scale=scale)
        weighted: Ciphertext = replay.placeholder(transformed)
        return weighted
