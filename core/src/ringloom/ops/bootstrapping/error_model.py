"""What a bootstrap does to its values: its meaning in the clear, its bias and its noise.

Variances are those of the real part of a slot. They are sums over the roundings of the steps in
`expansion.py`, each divided by the square of the signal's amplitude at that step.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringloom.config.bootstrap_plan import DOUBLE_ANGLES, SLOT_RATIO_BITS, SQUARINGS
from ringloom.ops import noise
from ringloom.ops.bootstrapping import reduction
from ringloom.ops.bootstrapping.recipe import Recipe, Transform
from ringloom.values import encoding
from ringloom.values.messages import Message

# The series is most sensitive to the rounding of T_2 = 2 x^2 - 1 near x = 0, where its slope in T_2
# is a quarter of its frequency squared. T_4 and the higher powers add a tenth.
_SERIES_GAIN = 1.1 * (2 * math.pi * reduction.INTEGER_RANGE / 2**DOUBLE_ANGLES) ** 2 / 4
_COMPUTED_IN_DOUBLES = 2.0**-48  # the error of the series and the diagonals, as a share of the base


@dataclass(frozen=True)
class Error:
    """The largest bias of a slot within the bound, and the deviation of each part of its noise."""

    bias: float
    deviation: float

    @property
    def bound(self) -> float:
        return self.bias + noise.TAIL * self.deviation


def in_the_clear(recipe: Recipe, x: Message, scale: float) -> Message:
    """Return the bootstrap's result without noise, for slots that enter at `scale`."""
    copies = x.reshape(*x.shape[:-1], recipe.copies, recipe.slots)
    wanted = copies.sum(-2) if recipe.is_padded else copies.mean(-2)
    result = np.zeros_like(wanted)
    for bound in recipe.pass_bounds:
        result = result + _one_pass(recipe, wanted - result, scale, bound)
    if recipe.is_padded:
        return encoding.in_slots(recipe.config, result)
    return np.tile(result, recipe.copies)


def error_of(recipe: Recipe, scale: float) -> Error:
    """Return what a bootstrap adds to the error of slots that enter at `scale`."""
    model = _coefficients_first if recipe.plan.messages else _coefficients_last
    bias, variance = model(recipe, scale, recipe.pass_bounds[-1])
    if recipe.second_pass_bits and recipe.copies > 1:
        # The second pass corrects only the part of the first one's noise that repeats.
        variance += model(recipe, scale, recipe.bound)[1] * (
            recipe.copies if recipe.is_padded else 1
        )
    # Moving a value to the last depth rounds it, and the sum over a padded message adds that up.
    moves = len(recipe.pass_bounds) * (recipe.copies if recipe.is_padded else 1)
    variance += moves * noise.rounding_variance(recipe.config.N) / scale**2
    return Error(bias, math.sqrt(variance))


def _one_pass(recipe: Recipe, x: Message, scale: float, bound: float) -> Message:
    if not recipe.plan.messages:
        angle = 2 * math.pi * _amplitude_at_base(recipe, scale, bound) / recipe.base
        return encoding.slots_of(np.sin(angle * encoding.coefficients_of(x)) / angle)
    result = bound * reduction.straightened_sine(x.real / bound) + 0j
    if recipe.plan.messages == "complex":
        result += 1j * bound * reduction.straightened_sine(x.imag / bound)
    return result


def _coefficients_first(recipe: Recipe, scale: float, bound: float) -> tuple[float, float]:
    config, rounding = recipe.config, noise.rounding_variance(recipe.config.N)
    switch = rounding * (1 + noise.key_share(config))
    # Two real messages in one ciphertext have twice the amplitude and twice the energy of one.
    gains = recipe.gains_to_base(2 * scale * bound)
    roundings, weights = _of_transform(
        recipe, recipe.to_coefficients, gains, 2 * scale, 2 * bound**2
    )
    roundings += switch / (2 * scale) ** 2
    # The trace averages the noise of all copies, and for a padded message adds it up.
    variance = roundings * (recipe.copies if recipe.is_padded else 1 / recipe.copies) + weights

    # From here on, noise is a share of the base, of which the bound is 2^-6.
    factor, integer = recipe.exponential_factors(bound)
    of_angle = (_SERIES_GAIN * 2**DOUBLE_ANGLES / recipe.reduction_scale) ** 2
    for done in range(SQUARINGS):
        amplitude = factor**2**done * config.scale_at(done - SQUARINGS)
        of_angle += 2 * (2 ** (DOUBLE_ANGLES - done) / amplitude) ** 2
    of_base = _into_slots(recipe) + switch * of_angle / (2 * math.pi) ** 2
    variance += of_base * (bound * 2**SLOT_RATIO_BITS) ** 2
    # Taking the imaginary part doubles the last rounding, and adds a key switch.
    variance += (4 * rounding + switch) * (integer / recipe.scale) ** 2

    bias = bound * (reduction.STRAIGHTENED_ERROR + _COMPUTED_IN_DOUBLES * 2**SLOT_RATIO_BITS)
    return bias * (math.sqrt(2) if recipe.plan.messages == "complex" else 1), variance


def _coefficients_last(recipe: Recipe, scale: float, bound: float) -> tuple[float, float]:
    config, amplitude = recipe.config, _amplitude_at_base(recipe, scale, bound)
    switch = noise.rounding_variance(config.N) * (1 + noise.key_share(config))
    # A cosine is flattest at I = 0, where the double angles must undo a slope of sin(pi / 16).
    of_angle = _SERIES_GAIN * 2**DOUBLE_ANGLES / math.sin(math.pi / 2 ** (DOUBLE_ANGLES + 1))
    of_base = (
        _into_slots(recipe) + switch * (of_angle / (2 * math.pi * recipe.reduction_scale)) ** 2
    )
    # Every coefficient adds its noise to every slot.
    spread = math.sqrt(recipe.slots) * recipe.base / amplitude
    gains = recipe.gains_from_sine(amplitude)
    start = recipe.scale / math.prod(gains)
    # All the energy can be in one coefficient, and so in one block of a stage's slots.
    roundings, weights = _of_transform(recipe, recipe.to_coefficients, gains, start, 2 * bound**2)
    cubic = (2 * math.pi * amplitude * bound / recipe.base) ** 2 / 6
    bias = bound * cubic + _COMPUTED_IN_DOUBLES * spread
    return bias, of_base * spread**2 + roundings + weights


def _into_slots(recipe: Recipe) -> float:
    """Return the variance of t, as a share of the base, when it reaches the reduction."""
    config, gains = recipe.config, recipe.gains_into_slots()
    switch = noise.rounding_variance(config.N) * (1 + noise.key_share(config))
    # In one coefficient: the switch back from the sparse secret, and less for all the others.
    raising = 2 * switch / (config.num_slots * recipe.base**2)
    final = recipe.reduction_scale / (2 * reduction.INTEGER_RANGE)
    energy = 2 * reduction.INTEGER_VARIANCE
    stages = _of_transform(recipe, recipe.into_slots, gains, final / math.prod(gains), energy)
    return raising + sum(stages) + switch / (2 * final) ** 2


def _of_transform(
    recipe: Recipe,
    transforms: Sequence[Transform],
    gains: Sequence[float],
    amplitude: float,
    energy: float,
) -> tuple[float, float]:
    """Return the variances from rescaling and from rounding the weights.

    `amplitude` is the input's, and `energy` the mean square of its slots.
    """
    config, rounding = recipe.config, noise.rounding_variance(recipe.config.N)
    roundings = weights = 0.0
    for transform, gain in zip(transforms, gains, strict=True):
        roundings += noise.key_share(config) * rounding / amplitude**2
        amplitude *= gain
        roundings += rounding / amplitude**2
        terms = len(transform.steps) * transform.stage.period(config)
        weights += energy * terms / 12 / (gain * recipe.divisor(transform.depth)) ** 2
    return roundings, weights


def _amplitude_at_base(recipe: Recipe, scale: float, bound: float) -> float:
    return recipe.integer_gain(scale) * scale * recipe.bound / bound
