"""What one use of a bootstrap consists of: its stages, their keys, and the size of each signal.

Inside a bootstrap, a value's amplitude is the integer that stands for one unit of it. A stage's
gain is the factor by which it changes the amplitude.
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

# For the transform into slots, whose keys are the largest, and for that to coefficients.
_GIANT_STEP_COSTS = {"fast": (GIANT_STEP_COST, GIANT_STEP_COST), "small": (0.3, 1.0)}
# One pass errs by at most about 2^-13 of the bound, so its error times 2^10 is well within it.
SECOND_PASS_BITS = 10
_MAX_SECOND_PASS_BITS = 30
_LEAST_WEIGHT_BITS = 20  # of the first stage toward coefficients, when that comes first


@dataclass(frozen=True)
class Transform:
    """A stage at its depth of the chain, with its split into baby steps and giant steps."""

    stage: Stage
    depth: int
    steps: Steps

    def rotations(self, config: CkksConfig) -> list[int]:
        return sorted(transform_steps(config, self.steps))


@dataclass(frozen=True)
class Recipe:
    """The fields after `config` are the attributes of `ckks.bootstrap`, which describes them."""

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
            raise ParameterError(f"second_pass_bits must be 0 to {_MAX_SECOND_PASS_BITS}")
        if self.second_pass_bits and self.plan.messages and self.copies > 1:
            raise ParameterError("a second pass needs all slots, as each has an error of its own")
        bootstrap_plan.check_bound(self.bound)

    @property
    def attributes(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)[1:]}

    @property
    def plan(self) -> BootstrapPlan:
        return bootstrap_plan.plan_of(self.config)

    @property
    def copies(self) -> int:
        """How often the slots in use fit into the ring."""
        return self.config.num_slots // self.slots

    @property
    def is_padded(self) -> bool:
        return not self.periodic and self.copies > 1

    @property
    def base(self) -> int:
        return math.prod(self.config.q_groups[0])

    @property
    def reduction_scale(self) -> float:
        return self.config.scale_at(self.plan.reduction_start)

    @property
    def pass_bounds(self) -> list[float]:
        """The bound of each pass. The second refreshes the error of the first."""
        return [self.bound, self.bound / 2**self.second_pass_bits][
            : 1 + bool(self.second_pass_bits)
        ]

    @property
    def failure_probability(self) -> float:
        ratio_bits = SLOT_RATIO_BITS if self.plan.messages else COEFFICIENT_RATIO_BITS
        coefficients = self.config.N * len(self.pass_bounds)
        return float(coefficients * reduction.overflow_probability(ratio_bits))

    @property
    def into_slots(self) -> tuple[Transform, ...]:
        return self._schedule.into_slots

    @property
    def to_coefficients(self) -> tuple[Transform, ...]:
        return self._schedule.to_coefficients

    @property
    def trace(self) -> tuple[tuple[int, ...], ...]:
        """The rounds of hoisted rotations whose sums add up all copies of the slots."""
        return self._schedule.trace

    @property
    def required_keys(self) -> tuple[types.SwitchingKeyType, ...]:
        return self._schedule.keys

    def accepts_scale(self, scale: float) -> bool:
        """Tell whether values up to the bound, at this scale, can be brought to the base."""
        if not self.plan.messages:
            return self.integer_gain(scale) >= 1
        first_weight = self.gains_to_base(scale * self.bound)[0] * self.divisor(
            self.config.max_depth
        )
        return first_weight >= 1 << _LEAST_WEIGHT_BITS

    def divisor(self, depth: int) -> int:
        return math.prod(self.config.group_at(depth))

    def gains_into_slots(self) -> list[float]:
        """From the raised coefficients, after the trace, to half of t over the integers' range."""
        raised = self.base * self.copies * math.sqrt(self.slots)
        gain = self.reduction_scale / (2 * reduction.INTEGER_RANGE) / raised
        return shared_evenly(gain, len(self.into_slots))

    def gains_to_base(self, amplitude: float) -> list[float]:
        """For slots to coefficients first: from the amplitude of the bound to 2^-6 of the base.

        The first stage makes the whole change, so that the others are the same for every use. The
        trace will average the copies of the slots, of which a padded message has only one.
        """
        wanted = self.base / 2**SLOT_RATIO_BITS * math.sqrt(self.slots)
        first = wanted / amplitude * (self.copies if self.is_padded else 1)
        return [first] + [1.0] * (len(self.to_coefficients) - 1)

    def integer_gain(self, scale: float) -> int:
        """For the other order: the integer that takes the bound to about 2^-8 of the base."""
        return int(1.05 * self.base / (scale * self.bound) / 2**COEFFICIENT_RATIO_BITS)

    def gains_from_sine(self, amplitude: float) -> list[float]:
        """For that order: from the sine of values with this amplitude, to the result's scale."""
        sine_scale = self.config.scale_at(-len(self.to_coefficients))
        sine = 2 * math.pi * amplitude / self.base * sine_scale / math.sqrt(self.slots)
        return shared_evenly(self.scale / sine, len(self.to_coefficients))

    def exponential_factors(self, bound: float) -> tuple[float, int]:
        """Return the factor of the series and the final integer that give the result its scale.

        The four squarings raise the first to the 16th power, so it stays near 1.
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


def shared_evenly(gain: float, stages: int) -> list[float]:
    """Equal gains keep the weights of every stage large."""
    return [gain ** (1 / stages)] * stages


@dataclass(frozen=True)
class _Schedule:
    into_slots: tuple[Transform, ...]
    to_coefficients: tuple[Transform, ...]
    trace: tuple[tuple[int, ...], ...]
    keys: tuple[types.SwitchingKeyType, ...]


@functools.lru_cache(maxsize=256)
def _schedule(
    config: CkksConfig, plan: BootstrapPlan, slots: int, is_padded: bool, key_size: str
) -> _Schedule:
    """Keys that users have stored depend on these rotations, so they must never change."""
    into = transform_stages(slots, plan.level_budget[0], into_slots=True)
    back = transform_stages(slots, plan.level_budget[1], into_slots=False)
    if not plan.messages and slots < config.num_slots:
        into[-1] = replace(into[-1], side_by_side=True)
        back[0] = replace(back[0], side_by_side=True)
    last = into if plan.messages else back
    last[-1] = replace(last[-1], masked=is_padded)

    def placed(stages: list[Stage], start: int, giant_step_cost: float) -> tuple[Transform, ...]:
        return tuple(
            Transform(stage, depth, cheapest_steps(stage.offsets, giant_step_cost))
            for depth, stage in enumerate(stages, start)
        )

    into_cost, back_cost = _GIANT_STEP_COSTS[key_size]
    into_slots = placed(into, config.min_depth, into_cost)
    to_coefficients = placed(back, config.max_depth if plan.messages else -len(back), back_cost)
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
    rounds = []
    while period < ring_slots:
        terms = min(radix, ring_slots // period)
        rounds.append(tuple(-k * period for k in range(1, terms)))
        period *= terms
    return tuple(rounds)
