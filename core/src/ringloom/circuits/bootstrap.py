"""Refreshes a ciphertext whose depths are used up."""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from ringloom.circuits import fourier
from ringloom.circuits.evaluator import Evaluator
from ringloom.circuits.linear_transform import Diagonals, LinearTransform, require_config
from ringloom.circuits.slot_sum import SlotSum
from ringloom.config import CkksConfig, bootstrap_plan
from ringloom.config.arguments import as_integer
from ringloom.config.bootstrap_plan import DOUBLE_ANGLES, MAX_STAGE_BITS, MESSAGE_RATIO_BITS
from ringloom.errors import ParameterError, StateError
from ringloom.ops.bootstrap import mod_raise
from ringloom.ops.polynomial import double_angle
from ringloom.values import types
from ringloom.values.slots import Ciphertext

_FAILURE_BITS = 128
# One pass errs by at most about 2^-13 of the bound, so its error times 2^10 is well within it.
_SECOND_PASS_BITS = 10


class Bootstrap:
    """`bootstrap(evaluator, x)` returns x's values at depth 0, if they are within the bound.

    It raises the modulus, which adds the base times small integers to the coefficients; moves the
    coefficients into slots; removes the integers with a sine; and moves the coefficients back.

    With `slots`, it reads that many first slots of a zero-padded message, or with `periodic` a
    message that repeats them. `key_bytes` is the size of `required_keys`.
    """

    def __init__(self, config: Any, *, slots: int | None = None, periodic: bool = False) -> None:
        self.config = config = CkksConfig.parse(config)
        if config.bootstrap is None:
            raise ParameterError(
                f"{config} has no primes for a bootstrap, which needs 15 depths of its own above "
                f"depth 0. Use CkksConfig.for_bootstrap({config.max_depth})"
            )
        self._plan = plan = config.bootstrap
        self.slots = _checked_slots(config, slots, plan.level_budget)
        self._copies = config.num_slots // self.slots
        self._padded = not periodic and self._copies > 1
        self._overflow = _overflow_bound(config.N * plan.iterations)
        self.failure_probability = float(config.N * plan.iterations * _tail(self._overflow))

        into, back = self._transforms()
        self._trace = SlotSum(config, self._copies, self.slots, depth=config.min_depth)
        self._into = [LinearTransform(d, config, config.min_depth + i) for i, d in enumerate(into)]
        self._back = [LinearTransform(d, config, i - len(back)) for i, d in enumerate(back)]
        keys = [
            types.EncapsulationKeyType.of(config),
            types.DecapsulationKeyType.of(config),
            types.ConjugationKeyType.of(config, plan.reduction_start),
            types.RelinearizationKeyType.of(config, plan.reduction_start),
            *self._trace.required_keys,
            *(key for stage in (*self._into, *self._back) for key in stage.required_keys),
        ]
        self.required_keys = types.earliest_keys(keys)
        self.key_bytes = sum(key.nbytes(config) for key in self.required_keys)

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        require_config(self.config, evaluator)
        x, last = evaluator._settled("Bootstrap", x), self.config.max_depth
        if x.depth < last and self._gain(x.scale) < 1:
            x = evaluator._move(x, last, self.config.scale_at(last))
        if self._gain(x.scale) < 1:
            raise StateError(
                f"Bootstrap: at scale {types.show_scale(x.scale)}, values up to {self._plan.bound} "
                "are too close to the base modulus. Use the scale of the last depth"
            )
        zoom_bits = _SECOND_PASS_BITS if self._plan.iterations == 2 else None
        x = evaluator.engine.drop_to_depth(x, last)
        return self._passes(evaluator, x, zoom_bits, self.config.default_scale)

    def __repr__(self) -> str:
        return f"<Bootstrap of {self.slots} slots, {len(self.required_keys)} keys, {self.config}>"

    def _passes(
        self, evaluator: Evaluator, x: Ciphertext, zoom_bits: int | None, scale: float
    ) -> Ciphertext:
        result = self._refresh(evaluator, x, 1, scale)
        if zoom_bits is None:
            return result
        correction = self._refresh(evaluator, evaluator.subtract(x, result), 1 << zoom_bits, scale)
        return evaluator.engine.add_(result, correction)

    def _gain(self, scale: float) -> int:
        """Return the integer that takes the bound to 2^-8 of the base, give or take the drift."""
        room = math.prod(self.config.q_groups[0]) / (scale * self._plan.bound)
        return int(1.05 * room / 2**MESSAGE_RATIO_BITS)

    def _refresh(
        self, evaluator: Evaluator, x: Ciphertext, zoom: int, final_scale: float
    ) -> Ciphertext:
        """One pass, over values that are within the bound over `zoom`."""
        engine, config, keys = evaluator.engine, self.config, evaluator.keys
        base, gain = math.prod(config.q_groups[0]), self._gain(x.scale) * zoom
        scale, root = config.scale_at(self._plan.reduction_start), math.sqrt(self.slots)
        # The trace averages the copies of the slots, of which a padded message has only one.
        y = engine.multiply_scalar(x, gain * self._copies if self._padded else gain, scale=1)
        sparse_keys = [
            keys._find(name, "a bootstrap's keys") for name in ("encapsulation", "decapsulation")
        ]
        y = self._trace(
            evaluator, engine._dispatcher.apply(mod_raise, y, *sparse_keys, scale=scale)
        )
        factor = scale / (2 * base * self._overflow * self._copies * root)
        y = _chain(evaluator, self._into, y, factor, scale)

        mirrored = engine.conjugate(y, keys.conjugation)
        result = self._reduce(evaluator, engine.add(y, mirrored))
        if self._copies == 1:
            imaginary = evaluator.multiply(engine.subtract(y, mirrored), -1j)
            engine.add_(result, evaluator.multiply(self._reduce(evaluator, imaginary), 1j))
        factor = base * root / (2 * math.pi * gain * x.scale)
        return _chain(evaluator, self._back, result, factor, final_scale)

    def _reduce(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        """From t over the overflow bound to sin(2 pi t)."""
        x = evaluator._series(x, _cosine(self._overflow), True)
        for _ in range(DOUBLE_ANGLES):
            x = evaluator._apply(double_angle, x, evaluator.keys.relinearization)
        return x

    def _transforms(self) -> tuple[list[Diagonals], list[Diagonals]]:
        """With slots to spare, real and imaginary parts go through one reduction side by side."""
        n, (depth_into, depth_back) = self.slots, self._plan.level_budget
        into = [fourier.inverse(stage) for stage in reversed(fourier.stages(n, depth_into))]
        back, periods = fourier.stages(n, depth_back), [n] * depth_back
        if self._copies > 1:
            into[-1] = fourier.compose({0: np.repeat([1, -1j], n)}, into[-1])
            rejoin = {0: np.repeat([1, 1j], n), n: np.repeat([1j, 1], n)}
            back[0], periods[0] = fourier.compose(back[0], rejoin), 2 * n
        if self._padded:
            back[-1] = fourier.compose({0: np.arange(self.config.num_slots) < n}, back[-1])
        return [fourier.on_period(d, n) for d in into], list(map(fourier.on_period, back, periods))


def _chain(
    evaluator: Evaluator, stages: list[LinearTransform], x: Ciphertext, factor: float, scale: float
) -> Ciphertext:
    """Share the factor and the change of scale evenly, which keeps each stage's weights large."""
    step = (scale / x.scale) ** (1 / len(stages))
    for left, stage in zip(reversed(range(len(stages))), stages, strict=True):
        x = stage._apply(evaluator, x, scale / step**left, factor ** (1 / len(stages)))
    return x


def _checked_slots(config: CkksConfig, slots: int | None, budget: tuple[int, int]) -> int:
    slots = config.num_slots if slots is None else as_integer(slots, "slots", 1, config.num_slots)
    if slots.bit_count() != 1:
        raise ParameterError(f"slots must be a power of two, found {slots}")
    if min(budget) < (needed := math.ceil(math.log2(slots) / MAX_STAGE_BITS)):
        raise ParameterError(
            f"{slots} slots need a level_budget of at least ({needed}, {needed}), and these "
            f"parameters have {budget}, which serves {1 << MAX_STAGE_BITS * min(budget)} slots"
        )
    return slots


def _tail(bound: int) -> Fraction:
    """Return the probability that a coefficient's integer reaches `bound` in magnitude.

    It is the sum of one uniform term for each nonzero entry of the sparse secret, and one more.
    """
    terms = bootstrap_plan.SPARSE_WEIGHT + 1
    gap = Fraction(terms, 2) - bound + Fraction(1, 1 << MESSAGE_RATIO_BITS - 1)
    parts = ((-1) ** k * math.comb(terms, k) * (gap - k) ** terms for k in range(math.ceil(gap)))
    return 2 * sum(parts, Fraction(0)) / math.factorial(terms)


def _overflow_bound(coefficients: int) -> int:
    bounds = range(1, bootstrap_plan.SPARSE_WEIGHT)
    return next(k for k in bounds if coefficients * _tail(k) < Fraction(1, 1 << _FAILURE_BITS))


@functools.cache
def _cosine(bound: int) -> list[complex]:
    """Return the series that is exact at each possible integer, where all the inputs cluster."""
    integers = np.arange(1 - bound, bound)
    values = np.cos(2 * np.pi * (integers - 0.25) / 2**DOUBLE_ANGLES)
    return list(np.linalg.solve(chebyshev.chebvander(integers / bound, len(integers) - 1), values))
