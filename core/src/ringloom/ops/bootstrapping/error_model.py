"""Predicts what a bootstrap does to its values: its result without noise, and its error.

The error has two parts. The bias is deterministic, and arises mainly because EvalMod is only nearly
linear. The noise comes from rescales, key switches and the rounding of the transforms' diagonals.
These are taken to be independent, so their variances add up. Each variance is divided by the square
of the amplitude at its step. The amplitude is the true scale there: the integer that stands for one
unit of the value.

Every variance is that of the real part of a slot. `expansion.py` explains the steps and their two
orders, the names t = I + m and q0, and the terms pass, bound, gain, trace, copies and padded.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringloom.config import CkksConfig
from ringloom.config.bootstrap_plan import DOUBLE_ANGLES, SLOT_RATIO_BITS, SQUARINGS
from ringloom.ops import noise
from ringloom.ops.bootstrapping import reduction
from ringloom.ops.bootstrapping.recipe import Recipe, Transform
from ringloom.values import encoding
from ringloom.values.messages import Message

# The factor by which EvalMod's series amplifies a rounding error in its terms T_k. The worst case
# is T_2 = 2 x^2 - 1 near x = 0, where the series' derivative with respect to T_2 is a quarter of
# the square of the series' angular frequency. T_4 and the higher terms add another tenth.
_SERIES_GAIN = 1.1 * (2 * math.pi * reduction.INTEGER_RANGE / 2**DOUBLE_ANGLES) ** 2 / 4
# The error in t that comes from computing the series and the diagonals in float64.
_FLOAT64_ERROR = 2.0**-48


@dataclass(frozen=True)
class Error:
    """The error that a bootstrap adds to a slot, in the units of the message.

    `bias` is the largest deterministic error of any input up to `Recipe.bound` in magnitude.
    `deviation` is the standard deviation of the noise, in the real and in the imaginary part alike.
    """

    bias: float
    deviation: float

    @property
    def bound(self) -> float:
        """The error that a slot exceeds only with a probability of about 2^-24."""
        return self.bias + noise.TAIL * self.deviation


def in_the_clear(recipe: Recipe, x: Message, scale: float) -> Message:
    """Return the bootstrap's result, with bias but no noise, for slots x that enter at `scale`."""
    copies = x.reshape(*x.shape[:-1], recipe.copies, recipe.slots)
    wanted = copies.sum(-2) if recipe.is_padded else copies.mean(-2)
    result = np.zeros_like(wanted)
    for bound in recipe.pass_bounds:
        result = result + _one_pass(recipe, wanted - result, scale, bound)
    if recipe.is_padded:
        return encoding.in_slots(recipe.config, result)
    return np.tile(result, recipe.copies)


def error_of(recipe: Recipe, scale: float) -> Error:
    """Return the error that a bootstrap adds to a ciphertext that enters it at `scale`."""
    model = _coefficients_first if recipe.plan.messages else _coefficients_last
    bias, variance = model(recipe, scale, recipe.pass_bounds[-1])
    # For a padded message, the trace adds the noise of every copy of the slots to the values.
    summed_copies = recipe.copies if recipe.is_padded else 1
    if recipe.second_pass_bits and recipe.copies > 1:
        # The second pass corrects only the part of the first one's noise that all copies share.
        _, first_variance = model(recipe, scale, recipe.bound)
        variance += first_variance * summed_copies
    # Each pass may move one ciphertext to the last depth, which adds one rounding.
    moves = len(recipe.pass_bounds) * summed_copies
    variance += moves * noise.rounding_variance(recipe.config.N) / scale**2
    return Error(bias, math.sqrt(variance))


def _one_pass(recipe: Recipe, x: Message, scale: float, bound: float) -> Message:
    """Return the result of one pass on the slots x, without noise."""
    if not recipe.plan.messages:
        angle = 2 * math.pi * _amplitude_at_base(recipe, scale, bound) / recipe.base
        return encoding.slots_of(np.sin(angle * encoding.coefficients_of(x)) / angle)
    result = bound * reduction.straightened_sine(x.real / bound) + 0j
    if recipe.plan.messages == "complex":
        result += 1j * bound * reduction.straightened_sine(x.imag / bound)
    return result


def _coefficients_first(recipe: Recipe, scale: float, bound: float) -> tuple[float, float]:
    """Return the bias and the noise variance of one pass that starts with SlotToCoeff."""
    config, rounding = recipe.config, noise.rounding_variance(recipe.config.N)
    switch = _key_switch_variance(config)
    # The model assumes two real messages in one ciphertext, which have twice the amplitude and
    # twice the mean square of one. Pairing them takes a conjugation.
    gains = recipe.gains_to_base(2 * scale * bound)
    roundings, diagonals = _transform_variances(
        recipe, recipe.to_coefficients, gains, 2 * scale, 2 * bound**2
    )
    roundings += switch / (2 * scale) ** 2
    # The trace averages the noise of all copies of the slots, or for a padded message sums it.
    variance = roundings * (recipe.copies if recipe.is_padded else 1 / recipe.copies) + diagonals

    # EvalMod's noise is first counted in the angle 2 pi t, in units of one key switch's variance.
    # Each of the first three squarings doubles any error that the angle already has.
    factor, integer = recipe.exponential_factors(bound)
    angle_noise = (_SERIES_GAIN * 2**DOUBLE_ANGLES / recipe.reduction_scale) ** 2
    for done in range(SQUARINGS):
        amplitude = factor**2**done * config.scale_at(done - SQUARINGS)
        angle_noise += 2 * (2 ** (DOUBLE_ANGLES - done) / amplitude) ** 2
    t_variance = _variance_before_reduction(recipe) + switch * angle_noise / (2 * math.pi) ** 2
    # A value at the bound has m = 2^-6, so an error in t is multiplied by 2^6 times the bound.
    variance += t_variance * (bound * 2**SLOT_RATIO_BITS) ** 2
    # Taking the imaginary part doubles the last rounding, and adds a key switch.
    variance += (4 * rounding + switch) * (integer / recipe.scale) ** 2

    bias = bound * (reduction.STRAIGHTENED_ERROR + _FLOAT64_ERROR * 2**SLOT_RATIO_BITS)
    return bias * (math.sqrt(2) if recipe.plan.messages == "complex" else 1), variance


def _coefficients_last(recipe: Recipe, scale: float, bound: float) -> tuple[float, float]:
    """Return the bias and the noise variance of one pass that ends with SlotToCoeff."""
    amplitude = _amplitude_at_base(recipe, scale, bound)
    switch = _key_switch_variance(recipe.config)
    # An error in the cosine counts as an error in the angle, divided by the cosine's slope. That
    # slope is least at I = 0, where it is sin(pi / 16).
    angle_gain = _SERIES_GAIN * 2**DOUBLE_ANGLES / math.sin(math.pi / 2 ** (DOUBLE_ANGLES + 1))
    t_variance = _variance_before_reduction(recipe)
    t_variance += switch * (angle_gain / (2 * math.pi * recipe.reduction_scale)) ** 2
    # This factor turns noise in t into noise in a slot, to which every coefficient contributes.
    t_to_slot = math.sqrt(recipe.slots) * recipe.base / amplitude
    gains = recipe.gains_from_sine(amplitude)
    sine_amplitude = recipe.scale / math.prod(gains)
    # The mean square of 2 bound^2 allows for the worst case, in which the whole message is in one
    # coefficient, and so in one block of a stage's slots.
    roundings, diagonals = _transform_variances(
        recipe, recipe.to_coefficients, gains, sine_amplitude, 2 * bound**2
    )
    # For the angle a = 2 pi m of a value at the bound, sin a is less than a by the fraction a^2/6.
    relative_bias = (2 * math.pi * amplitude * bound / recipe.base) ** 2 / 6
    bias = bound * relative_bias + _FLOAT64_ERROR * t_to_slot
    return bias, t_variance * t_to_slot**2 + roundings + diagonals


def _variance_before_reduction(recipe: Recipe) -> float:
    """Return the variance of the noise that ModRaise and CoeffToSlot add to t."""
    config, gains = recipe.config, recipe.gains_into_slots()
    switch = _key_switch_variance(config)
    # A coefficient has 1 / num_slots of a slot's variance. The switch back from the sparse secret
    # counts once, and the factor 2 covers the other key switches, which add less.
    raising = 2 * switch / (config.num_slots * recipe.base**2)
    final_amplitude = recipe.reduction_scale / (2 * reduction.INTEGER_RANGE)
    mean_square = 2 * reduction.INTEGER_VARIANCE
    stages = _transform_variances(
        recipe, recipe.into_slots, gains, final_amplitude / math.prod(gains), mean_square
    )
    conjugation = switch / (2 * final_amplitude) ** 2
    return raising + sum(stages) + conjugation


def _key_switch_variance(config: CkksConfig) -> float:
    """Return the variance that a key switch's rounding and its key's error add, at scale 1."""
    return noise.rounding_variance(config.N) * (1 + noise.key_noise_ratio(config))


def _transform_variances(
    recipe: Recipe,
    transforms: Sequence[Transform],
    gains: Sequence[float],
    amplitude: float,
    mean_square: float,
) -> tuple[float, float]:
    """Return two variances that the stages of CoeffToSlot or SlotToCoeff add to their value.

    The first comes from their key switches and rescales, and the second from rounding their
    diagonals. `amplitude` is that of the input, and `mean_square` is the mean squared magnitude of
    its slots.
    """
    config, rounding = recipe.config, noise.rounding_variance(recipe.config.N)
    roundings = diagonals = 0.0
    for transform, gain in zip(transforms, gains, strict=True):
        roundings += noise.key_noise_ratio(config) * rounding / amplitude**2
        amplitude *= gain
        roundings += rounding / amplitude**2
        terms = len(transform.steps) * transform.stage.period(config)
        diagonals += mean_square * terms / 12 / (gain * recipe.divisor(transform.depth)) ** 2
    return roundings, diagonals


def _amplitude_at_base(recipe: Recipe, scale: float, bound: float) -> float:
    """With coefficients last, return the amplitude at ModRaise in the pass that has `bound`."""
    return recipe.integer_gain(scale) * scale * recipe.bound / bound
