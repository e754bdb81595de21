"""Emits the ciphertext operations of a packed linear map."""

import functools
import math
from collections.abc import Sequence

from ringloom.compile.ckks.replaying import Replay
from ringloom.compile.packing.plans import BlockPlan, MatrixPlan
from ringloom.ir import Builder, Ref
from ringloom.ops import ckks, hoisting
from ringloom.ops.linear_maps.operations import map_diagonals
from ringloom.values.slots import Ciphertext


class LinearEmission:
    """`structure` and the arrays are the map as a Program holds it."""

    def __init__(
        self, builder: Builder, replay: Replay, plan: MatrixPlan, structure: str, key_size: str
    ) -> None:
        self._builder, self._replay, self._evaluator = builder, replay, replay.evaluator
        self._plan, self._structure, self._key_size = plan, structure, key_size

    def applied(self, parts: Sequence[Ciphertext], arrays: Sequence[Ref]) -> list[Ciphertext]:
        evaluator, plan = self._evaluator, self._plan
        totals: dict[int, Ciphertext] = {}
        for block in plan.blocks:
            x = parts[block.source]
            terms = [self._weighted(x, block, arrays)] if plan.depth else self._rotated(x, block)
            terms += [totals[block.target]] if block.target in totals else []
            totals[block.target] = functools.reduce(evaluator.add, terms)
        if plan.copies > 1:
            totals = {
                at: evaluator.sum_slots(x, plan.copies, plan.height) for at, x in totals.items()
            }
        zeros = evaluator.multiply(next(iter(totals.values()), parts[0]), 0)
        return [totals.get(target, zeros) for target in range(plan.targets)]

    def _rotated(self, x: Ciphertext, block: BlockPlan) -> list[Ciphertext]:
        assert block.numbers is not None
        terms = []
        for step, factor in zip(block.steps, block.numbers, strict=True):
            turned = self._evaluator.rotate(x, self._plan.shortest(step)) if step else x
            terms.append(turned if factor == 1 else self._evaluator.multiply(turned, factor))
        return terms

    def _weighted(self, x: Ciphertext, block: BlockPlan, arrays: Sequence[Ref]) -> Ciphertext:
        b, config, replay = self._builder, self._builder.config, self._replay
        ckks.require_depth_left(config, x.type)
        scale = config.scale_at(x.depth + 1)
        weight = scale * math.prod(config.group_at(x.depth)) / x.scale
        if block.steps == (0,) and block.numbers:
            product = ckks.multiply_scalar(b, replay.ref(x), value=block.numbers[0], scale=weight)
            result: Ciphertext = replay.value(ckks.rescale(b, product))
            return result
        steps, (target, source) = block.split(self._key_size), self._plan.origin(block)
        where = {"target": target, "source": source, "steps": steps, "period": block.period}
        message = map_diagonals(b, *arrays, structure=self._structure, **where)
        diagonals = hoisting.encode_diagonals(b, message, depth=x.depth, scale=weight)
        rotations = sorted(hoisting.transform_steps(config, steps))
        keys = [replay.ref(replay.evaluator.keys.rotation(step)) for step in rotations]
        transformed = hoisting.linear_transform(
            b, replay.ref(x), diagonals, *keys, steps=steps, scale=scale
        )
        weighted: Ciphertext = replay.value(transformed)
        return weighted
