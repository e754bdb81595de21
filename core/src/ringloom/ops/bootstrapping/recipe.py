"""The Recipe of one bootstrap: its transforms' stages, its keys, and its scale factors.

`expansion.py` explains the steps and their two orders. "Coefficients first" starts with
SlotToCoeff, and is used if `plan.messages` is set. "Coefficients last" ends with SlotToCoeff. In
names here, `into_slots` is CoeffToSlot, `to_coefficients` is SlotToCoeff, and the base is the
modulus q0 that is left at the end of the chain. The bound is the largest magnitude of a slot.

Inside a bootstrap, the scale in a ciphertext's type is often a placeholder. The true scale is
called the amplitude: the integer that stands for one unit of the value. A stage's gain is the
factor by which it multiplies the amplitude. Gains cost no depth, as they are folded into the scale
at which the stage's diagonals are encoded.
"""

import functools
import math
from dataclasses import dataclass, fields, replace
from typing import Any

from ringloom.config import CkksConfig, bootstrap_plan
from ringloom.config.bootstrap_plan import (
    COEFFICIENT_RATIO_BITS,
    MAX_STAGE_BITS,
    SLOT_RATIO_BITS,
    BootstrapPlan,
)
from ringloom.errors import ParameterError
from ringloom.ops.bootstrapping import reduction
from ringloom.ops.bootstrapping.stages import Stage, transform_stages
from ringloom.ops.diagonals import GIANT_STEP_COST, Steps, cheapest_steps
from ringloom.ops.linear_transform import transform_steps
from ringloom.values import types

# For each `key_size`, the cost of a giant step in CoeffToSlot and in SlotToCoeff, where a baby step
# costs 1. A lower cost gives fewer baby steps and so fewer keys. That saves most in CoeffToSlot,
# whose keys are the largest.
_GIANT_STEP_COSTS = {"fast": (GIANT_STEP_COST, GIANT_STEP_COST), "small": (0.3, 1.0)}
# The usual `second_pass_bits`. The error of one pass is at most about 2^-13 of the bound, so it is
# well within a second bound that is 2^10 times smaller than the first.
SECOND_PASS_BITS = 10
_MAX_SECOND_PASS_BITS = 30  # The largest `second_pass_bits` that a Recipe accepts.
# With coefficients first, the diagonals of SlotToCoeff's first stage must be encoded at a scale of
# at least this many bits.
_LEAST_DIAGONAL_BITS = 20


@dataclass(frozen=True)
class Transform:
    """One stage of CoeffToSlot or SlotToCoeff, scheduled as a linear transform.

    `depth` is the depth of its input, and `steps` has the (giant, baby) pair of each diagonal.
    """

    stage: Stage
    depth: int
    steps: Steps

    def rotations(self, config: CkksConfig) -> list[int]:
        """Return the rotation steps that this transform needs keys for, in increasing order."""
        return sorted(transform_steps(config, self.steps))


@dataclass(frozen=True)
class Recipe:
    """Everything that follows from the parameters and the attributes of one `ckks.bootstrap`.

    The fields after `config` are those attributes, which `operation.bootstrap` describes. Making a
    Recipe validates them.
    """

    config: CkksConfig
    slots: int
    periodic: int
    bound: float
    key_size: str
    second_pass_bits: int
    scale: float

    def __post_init__(self) -> None:
        config, budget = self.config, self.plan.level_budget
        if self.slots.bit_count() != 1 or not 0 < self.slots <= config.num_slots:
            raise ParameterError(
                f"slots must be a power of two from 1 to {config.num_slots}, found {self.slots}"
            )
        if min(budget) < (needed := math.ceil(math.log2(self.slots) / MAX_STAGE_BITS)):
            raise ParameterError(
                f"{self.slots} slots need a level_budget of at least ({needed}, {needed}), and "
                f"these parameters have {budget}, which serves "
                f"{1 << MAX_STAGE_BITS * min(budget)} slots"
            )
        if self.key_size not in tuple(_GIANT_STEP_COSTS):
            raise ParameterError(f"keys must be 'fast' or 'small', found {self.key_size!r}")
        if not 0 <= self.second_pass_bits <= _MAX_SECOND_PASS_BITS:
            raise ParameterError(
                f"second_pass_bits must be 0 to {_MAX_SECOND_PASS_BITS}, found "
                f"{self.second_pass_bits}"
            )
        if self.second_pass_bits and self.plan.messages and self.copies > 1:
            raise ParameterError(
                "a second pass needs all slots, because the first pass leaves a different error in "
                f"each. Use slots={config.num_slots} in place of {self.slots}, or a single pass"
            )
        bootstrap_plan.check_bound(self.bound)

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes with which to emit `ckks.bootstrap` for this recipe."""
        return {item.name: getattr(self, item.name) for item in fields(self)[1:]}

    @property
    def plan(self) -> BootstrapPlan:
        """The parameters' plan for a bootstrap: its depths, and the order of its steps."""
        return bootstrap_plan.plan_of(self.config)

    @property
    def copies(self) -> int:
        """The number of times that the refreshed slots fit into the ring's N/2 slots."""
        return self.config.num_slots // self.slots

    @property
    def is_padded(self) -> bool:
        """Whether the message has zeros after the refreshed slots, rather than copies of them."""
        return not self.periodic and self.copies > 1

    @property
    def base(self) -> int:
        """The base modulus q0, from which ModRaise starts."""
        return math.prod(self.config.q_groups[0])

    @property
    def reduction_scale(self) -> float:
        """The scale of the input of EvalMod."""
        return self.config.scale_at(self.plan.reduction_start)

    @property
    def pass_bounds(self) -> list[float]:
        """The bound on the input of each pass. A second pass takes the first pass's error."""
        if not self.second_pass_bits:
            return [self.bound]
        return [self.bound, self.bound / 2**self.second_pass_bits]

    @property
    def failure_probability(self) -> float:
        """A bound on the chance that ModRaise adds an integer that EvalMod cannot remove.

        It covers every coefficient of every pass.
        """
        ratio_bits = SLOT_RATIO_BITS if self.plan.messages else COEFFICIENT_RATIO_BITS
        coefficients = self.config.N * len(self.pass_bounds)
        return float(coefficients * reduction.overflow_probability(ratio_bits))

    @property
    def into_slots(self) -> tuple[Transform, ...]:
        """The stages of CoeffToSlot, in the order in which they apply."""
        return self._schedule.into_slots

    @property
    def to_coefficients(self) -> tuple[Transform, ...]:
        """The stages of SlotToCoeff, in the order in which they apply."""
        return self._schedule.to_coefficients

    @property
    def trace(self) -> tuple[tuple[int, ...], ...]:
        """The rotation steps of each round of the trace, which adds up all copies of the slots.

        A round adds to the ciphertext its hoisted rotations by those steps. If all slots are
        refreshed, there are no rounds.
        """
        return self._schedule.trace

    @property
    def required_keys(self) -> tuple[types.SwitchingKeyType, ...]:
        """The types of all the keys that are needed, each for the earliest depth that uses it."""
        return self._schedule.keys

    def accepts_scale(self, scale: float) -> bool:
        """Tell whether an input at `scale` can be brought to the amplitude that ModRaise needs.

        It cannot if `scale` times the bound is too large. With coefficients last, `integer_gain`
        would then be 0. With coefficients first, the diagonals of SlotToCoeff's first stage would
        be rounded too coarsely.
        """
        if not self.plan.messages:
            return self.integer_gain(scale) >= 1
        first_gain = self.gains_to_base(scale * self.bound)[0]
        return first_gain * self.divisor(self.config.max_depth) >= 1 << _LEAST_DIAGONAL_BITS

    def divisor(self, depth: int) -> int:
        """Return the product of the primes that a rescale at `depth` divides by."""
        return math.prod(self.config.group_at(depth))

    def gains_into_slots(self) -> list[float]:
        """Return the gain of each stage of CoeffToSlot.

        After ModRaise a coefficient is q0 t, where t is an integer plus the small wanted value. The
        trace multiplies that by `copies`, and the unitary stages by sqrt(`slots`). The gains turn
        the product into t / 2K at the scale of EvalMod, where K is `reduction.INTEGER_RANGE`.
        Adding the conjugate then gives t / K.
        """
        raised = self.base * self.copies * math.sqrt(self.slots)
        gain = self.reduction_scale / (2 * reduction.INTEGER_RANGE) / raised
        return _split_gain(gain, len(self.into_slots))

    def gains_to_base(self, amplitude: float) -> list[float]:
        """With coefficients first, return the gain of each stage of SlotToCoeff.

        `amplitude` is the input's scale times the bound. The gains turn a slot at the bound into a
        coefficient of 2^-6 q0. The first stage makes the whole change, so that all bootstraps can
        share the encoded diagonals of the other stages. A zero-padded message is also multiplied by
        `copies`, because the trace will average its one copy with the zeros.
        """
        wanted = self.base / 2**SLOT_RATIO_BITS * math.sqrt(self.slots)
        first = wanted / amplitude * (self.copies if self.is_padded else 1)
        return [first] + [1.0] * (len(self.to_coefficients) - 1)

    def integer_gain(self, scale: float) -> int:
        """With coefficients last, return the integer that multiplies the input before ModRaise.

        It takes a value at the bound, at `scale`, to about 2^-8 q0.
        """
        return int(1.05 * self.base / (scale * self.bound) / 2**COEFFICIENT_RATIO_BITS)

    def gains_from_sine(self, amplitude: float) -> list[float]:
        """With coefficients last, return the gain of each stage of SlotToCoeff.

        `amplitude` is the input's amplitude at ModRaise. EvalMod leaves about 2 pi m, where m is a
        coefficient divided by q0, and the gains turn that into the message at the result's scale.
        """
        sine_scale = self.config.scale_at(-len(self.to_coefficients))
        sine = 2 * math.pi * amplitude / self.base * sine_scale / math.sqrt(self.slots)
        return _split_gain(self.scale / sine, len(self.to_coefficients))

    def exponential_factors(self, bound: float) -> tuple[float, int]:
        """With coefficients first, return two factors that put the result at exactly `self.scale`.

        The pair is `(factor, integer)`. `factor` multiplies the coefficients of EvalMod's series,
        and the four squarings raise it to the 16th power. `integer` multiplies the final result. It
        is the whole correction rounded down, but at least 1, so that `factor` stays near 1.
        """
        scale = self.config.scale_at(-bootstrap_plan.SQUARINGS)
        for depth in range(-bootstrap_plan.SQUARINGS, 0):
            scale *= scale / self.divisor(depth)
        wanted = self.scale * bound / (2 * reduction.SLOPE * reduction.LARGEST_ANGLE * scale)
        integer = max(math.floor(wanted), 1)
        return (wanted / integer) ** (1 / 2**bootstrap_plan.SQUARINGS), integer

    @property
    def _schedule(self) -> "_Schedule":
        return _schedule(self.config, self.plan, self.slots, self.is_padded, self.key_size)


def _split_gain(gain: float, stages: int) -> list[float]:
    """Split `gain` into equal factors, one for each stage.

    That keeps every stage's encoding scale large, and so the rounding of its diagonals small.
    """
    return [gain ** (1 / stages)] * stages


@dataclass(frozen=True)
class _Schedule:
    """The part of a Recipe that does not depend on its bound or scale, and so can be cached."""

    into_slots: tuple[Transform, ...]
    to_coefficients: tuple[Transform, ...]
    trace: tuple[tuple[int, ...], ...]
    keys: tuple[types.SwitchingKeyType, ...]


@functools.lru_cache(maxsize=256)
def _schedule(
    config: CkksConfig, plan: BootstrapPlan, slots: int, is_padded: bool, key_size: str
) -> _Schedule:
    """Return the stages, the trace and the keys of a bootstrap.

    Users have stored keys for exactly these rotations, so the choice of steps must never change.
    """
    into = transform_stages(slots, plan.level_budget[0], into_slots=True)
    back = transform_stages(slots, plan.level_budget[1], into_slots=False)
    if not plan.messages and slots < config.num_slots:
        into[-1] = replace(into[-1], side_by_side=True)
        back[0] = replace(back[0], side_by_side=True)
    # The last stage of the bootstrap restores the zeros of a padded message.
    last = into if plan.messages else back
    last[-1] = replace(last[-1], masked=is_padded)

    def schedule_stages(
        stages: list[Stage], start: int, giant_step_cost: float
    ) -> tuple[Transform, ...]:
        return tuple(
            Transform(stage, depth, cheapest_steps(stage.offsets, giant_step_cost))
            for depth, stage in enumerate(stages, start)
        )

    into_cost, back_cost = _GIANT_STEP_COSTS[key_size]
    into_slots = schedule_stages(into, config.min_depth, into_cost)
    to_coefficients = schedule_stages(
        back, config.max_depth if plan.messages else -len(back), back_cost
    )
    trace = _trace(slots, config.num_slots, radix=4 if key_size == "fast" else 2)
    keys = [
        types.EncapsulationKeyType.of(config),
        types.DecapsulationKeyType.of(config),
        types.ConjugationKeyType.of(config, plan.reduction_start),
        types.RelinearizationKeyType.of(config, plan.reduction_start),
    ]
    for steps in trace:
        keys += [types.RotationKeyType.of(config, config.min_depth, step) for step in steps]
    for transform in (*into_slots, *to_coefficients):
        rotations = transform.rotations(config)
        keys += [types.RotationKeyType.of(config, transform.depth, step) for step in rotations]
    return _Schedule(into_slots, to_coefficients, trace, types.earliest_keys(keys))


def _trace(period: int, ring_slots: int, radix: int) -> tuple[tuple[int, ...], ...]:
    """Return the steps of each round of a sum over all rotations by multiples of `period`.

    Each round adds up `radix` terms, or fewer in the last round.
    """
    rounds = []
    while period < ring_slots:
        terms = min(radix, ring_slots // period)
        rounds.append(tuple(-k * period for k in range(1, terms)))
        period *= terms
    return tuple(rounds)
