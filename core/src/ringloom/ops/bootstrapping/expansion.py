"""Expands `ckks.bootstrap` into simpler operations.

A bootstrap has four steps. Below, q0 is the base modulus, which is all that is left at the end of
the chain.

- ModRaise reads a ciphertext modulo q0 as one modulo the whole chain. Each coefficient of its
  plaintext becomes q0 t, where t = I + m for a small unknown integer I and the wanted value m,
  which is far below 1. See `sparse_secret.py`.
- CoeffToSlot, named `into_slots` in the code, moves those t into the slots. It is a homomorphic FFT
  in a few stages of one depth each. See `fourier.py` and `stages.py`.
- EvalMod, the modular reduction, removes I from each slot. See `reduction.py`.
- SlotToCoeff, named `to_coefficients`, is the inverse of CoeffToSlot.

The parameters decide between two orders, which are named for where SlotToCoeff comes:

- Coefficients first, if `config.bootstrap.messages` is "real" or "complex": SlotToCoeff, ModRaise,
  CoeffToSlot, EvalMod. SlotToCoeff is cheap here, as it runs on the few primes that are left at
  `max_depth`. Each m is the real or imaginary part of one slot, so a real message needs only one
  EvalMod.
- Coefficients last, otherwise: ModRaise, CoeffToSlot, EvalMod, SlotToCoeff. This is the classic
  order, in which each m is a coefficient of the input's plaintext.

A bootstrap of n slots, where n is below N/2, works in a subring. The ring's slots are then blocks
of n, called the copies. The message either repeats in every copy, or is padded: it fills the first
copy, and the others are zero. After ModRaise the bootstrap takes the trace, a sum of rotations that
adds up all the copies, and then uses smaller transforms.

A pass is one run of the four steps, and its bound is the largest magnitude that a slot may have. An
optional second pass, with a smaller bound, bootstraps the difference between the input and the
first result. The refreshed difference is then added to the first result.

A gain is a factor by which a step multiplies the true scale of its value. `recipe.py` computes the
gains.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from ringloom.config.bootstrap_plan import DOUBLE_ANGLES
from ringloom.ir import Builder, Ref
from ringloom.ops import ckks, hoisting, key_switching, polynomial, rns, row_views
from ringloom.ops.bootstrapping import reduction
from ringloom.ops.bootstrapping.recipe import Recipe, Transform
from ringloom.ops.bootstrapping.sparse_secret import mod_raise
from ringloom.ops.bootstrapping.stages import fourier_diagonals
from ringloom.ops.linear_transform import linear_transform
from ringloom.values.types import reduced_step

# A placeholder for the scale in the types of intermediate ciphertexts, whose true scale only the
# Recipe tracks. It is small enough to fit any base modulus.
_NOMINAL_SCALE = 2.0**18
# `_reduce_each` does not stack ciphertexts that have more batch axes than this. Stacking adds an
# axis, a key switch adds another for its digits, and a value has a limited number of axes.
_MOST_BATCH_AXES = 8


class Expansion:
    """Emits the steps of one bootstrap into a Builder. Call `refreshed` to do so.

    In its methods, `bound` is the largest magnitude of a slot in the current pass, and K is
    `reduction.INTEGER_RANGE`.
    """

    def __init__(self, builder: Builder, recipe: Recipe, keys: Sequence[Ref]) -> None:
        self._b, self._recipe, self._config = builder, recipe, recipe.config
        # Of several keys with one name, the one for the earliest depth comes last and is kept.
        by_depth = sorted(keys, key=lambda key: -key.type.depth)
        self._keys = {key.type.name: key for key in by_depth}

    def refreshed(self, x: Ref) -> Ref:
        """Emit the whole bootstrap of x, with all its passes, and return the result at depth 0."""
        b, recipe, last = self._b, self._recipe, self._config.max_depth
        if recipe.accepts_scale(x.type.scale):
            x = ckks.drop(b, x, depth=last)
        else:
            x = ckks.move(b, x, depth=last, scale=self._config.scale_at(last))
        result = self._one_pass(x, recipe.bound)
        for bound in recipe.pass_bounds[1:]:
            error = ckks.subtract(b, x, ckks.move(b, result, depth=last, scale=x.type.scale))
            result = ckks.add(b, result, self._one_pass(error, bound))
        return result

    def _one_pass(self, x: Ref, bound: float) -> Ref:
        """Emit one pass on x, which is at `max_depth`, in the order that the parameters are for."""
        messages = self._recipe.plan.messages
        if messages is None:
            return self._coefficients_last(x, bound)
        if messages == "complex":
            real, imaginary = self._coefficients_first(x, bound, both_parts=True)
            return ckks.add(self._b, real, self._times_i(imaginary))
        if math.prod(x.type.batch) == 1:
            return self._coefficients_first(x, bound, both_parts=False)[0]
        return self._in_pairs(x, bound)

    def _coefficients_first(self, x: Ref, bound: float, both_parts: bool) -> list[Ref]:
        """Emit a pass that starts with SlotToCoeff.

        The list holds the refreshed real part of x and, with `both_parts`, its imaginary part too.
        """
        recipe = self._recipe
        gains = recipe.gains_to_base(x.type.scale * bound)
        y = self._apply_stages(x, recipe.to_coefficients, gains, _NOMINAL_SCALE)
        parts = self._raise_into_slots(y, both_parts)
        return self._reduce_each(parts, lambda part: self._straightened_sine(part, bound))

    def _coefficients_last(self, x: Ref, bound: float) -> Ref:
        """Emit a pass that ends with SlotToCoeff."""
        b, recipe = self._b, self._recipe
        gain = recipe.integer_gain(x.type.scale) * round(recipe.bound / bound)
        # The trace and CoeffToSlot together average the copies of the slots. A zero-padded message
        # fills only one copy, so it is multiplied by their number.
        factor = gain * recipe.copies if recipe.is_padded else gain
        y = row_views.cast(b, rns.times(b, x, factor), to=x.type)
        # With more than one copy, CoeffToSlot has room to put the real and imaginary parts side by
        # side in one ciphertext, so that one EvalMod serves both.
        parts = self._raise_into_slots(y, both_parts=recipe.copies == 1)
        result, *imaginary = self._reduce_each(parts, self._sine)
        if imaginary:
            result = ckks.add(b, result, self._times_i(imaginary[0]))
        gains = recipe.gains_from_sine(gain * x.type.scale)
        return self._apply_stages(result, recipe.to_coefficients, gains, recipe.scale)

    def _in_pairs(self, x: Ref, bound: float) -> Ref:
        """Emit a pass on a batch of real messages, two at a time.

        Items 2k and 2k + 1 of the flattened batch become the real and the imaginary part of one
        ciphertext, and so share their transforms. An item that is left over gets a pass of its own.
        """
        b, items = self._b, self._items(x)
        paired = len(items) // 2 * 2
        first, second = (ckks.stack(b, *items[start:paired:2]) for start in (0, 1))
        i_second = self._times_i(second)
        # `both` is 2 Re(first) + 2i Re(second), so that no item's imaginary part leaks into its
        # partner. Declaring twice the scale then removes the factor 2.
        conjugated = self._conjugate(ckks.subtract(b, first, i_second))
        both = ckks.add(b, ckks.add(b, first, i_second), conjugated)
        both = row_views.cast(b, both, to=replace(both.type, scale=2 * x.type.scale))
        halves = map(self._items, self._coefficients_first(both, bound, both_parts=True))
        results: list[Ref] = [item for pair in zip(*halves, strict=True) for item in pair]
        for single in items[paired:]:
            results += self._coefficients_first(single, bound, both_parts=False)
        # Stacking from the innermost axis outward restores the batch shape.
        for size in reversed(x.type.batch):
            results = [
                ckks.stack(b, *results[at : at + size]) for at in range(0, len(results), size)
            ]
        return results[0]

    def _reduce_each(self, parts: list[Ref], reduce: Callable[[Ref], Ref]) -> list[Ref]:
        """Apply `reduce`, which emits an EvalMod, to each of one or two ciphertexts.

        If the Builder has `prefers_batches` set, two are reduced as one batch, which saves kernel
        launches.
        """
        b = self._b
        if len(parts) == 1 or not b.prefers_batches or len(parts[0].type.batch) > _MOST_BATCH_AXES:
            return list(map(reduce, parts))
        both = reduce(ckks.stack(b, *parts))
        return [ckks.take(b, both, index=index) for index in (0, 1)]

    def _items(self, x: Ref) -> list[Ref]:
        """Emit the single ciphertexts of the batch x, in row-major order."""
        if not x.type.batch:
            return [x]
        rows = (ckks.take(self._b, x, index=index) for index in range(x.type.batch[0]))
        return [item for row in rows for item in self._items(row)]

    def _raise_into_slots(self, x: Ref, both_parts: bool) -> list[Ref]:
        """Emit ModRaise, the trace and CoeffToSlot, and return ciphertexts with t / K in each slot.

        CoeffToSlot gives the first half of the coefficients as the slots' real parts, and the
        second half as their imaginary parts. The list holds the real parts and, with `both_parts`,
        the imaginary parts, each as a ciphertext of real values.
        """
        b, recipe, keys = self._b, self._recipe, self._keys
        y = mod_raise(b, x, keys["encapsulation"], keys["decapsulation"], scale=_NOMINAL_SCALE)
        for steps in recipe.trace:
            for rotated in b.emit(key_switching.rotate_many, [y, *self._rotation_keys(steps)]):
                y = ckks.add(b, y, rotated)
        gains = recipe.gains_into_slots()
        y = self._apply_stages(y, recipe.into_slots, gains, recipe.reduction_scale)
        conjugated = self._conjugate(y)
        parts = [ckks.add(b, y, conjugated)]
        if both_parts:
            parts.append(self._times_i(ckks.subtract(b, conjugated, y)))
        return parts

    def _apply_stages(
        self, x: Ref, transforms: Sequence[Transform], gains: Sequence[float], scale: float
    ) -> Ref:
        """Emit the stages of CoeffToSlot or SlotToCoeff, each multiplied by its factor in `gains`.

        The result of every stage is declared to be at `scale`.
        """
        b = self._b
        for transform, gain in zip(transforms, gains, strict=True):
            fields = {name: int(value) for name, value in asdict(transform.stage).items()}
            message = fourier_diagonals(b, **fields, steps=transform.steps)
            # `divisor` is what the stage's rescale divides by, so only the gain remains.
            encoding_scale = gain * self._recipe.divisor(transform.depth)
            diagonals = hoisting.encode_diagonals(
                b, message, depth=transform.depth, scale=encoding_scale
            )
            keys = self._rotation_keys(transform.rotations(self._config))
            x = linear_transform(b, x, diagonals, *keys, steps=transform.steps, scale=scale)
        return x

    def _sine(self, x: Ref) -> Ref:
        """Emit the EvalMod for coefficients last, which takes t / K to sin(2 pi t)."""
        x = self._series(x, reduction.cosine_series())
        for _ in range(DOUBLE_ANGLES):
            x = polynomial.double_angle(self._b, x, self._keys["relinearization"])
        return x

    def _straightened_sine(self, x: Ref, bound: float) -> Ref:
        """Emit the EvalMod for coefficients first, which takes t / K to the refreshed real value.

        It computes z = exp(2 pi i t) by a series and squarings, and then the imaginary part of
        -(z - `reduction.SHIFT`)^2. That is the straightened sine of `reduction.py`, which is nearly
        proportional to m. The two factors from `Recipe.exponential_factors` bring the result to
        exactly the recipe's scale.
        """
        b = self._b
        factor, integer = self._recipe.exponential_factors(bound)
        z = self._series(x, [factor * c for c in reduction.exponential_series()])
        for _ in range(DOUBLE_ANGLES):
            z = self._square(z)
        y = self._square(ckks.add_scalar(b, z, value=-reduction.SHIFT * factor**2**DOUBLE_ANGLES))
        # This difference is 2i Im(y). Multiplying it by i `integer` gives -2 `integer` Im(y).
        imaginary = ckks.subtract(b, y, self._conjugate(y))
        scalars = rns.constant(self._config, y.type.primes, 0, integer)
        result = rns.multiply_scalars(b, imaginary, scalars=scalars)
        return row_views.cast(b, result, to=replace(y.type, scale=self._recipe.scale))

    def _series(self, x: Ref, coefficients: Sequence[complex]) -> Ref:
        """Emit the Chebyshev series in x that has these coefficients."""
        key = self._keys["relinearization"]
        return polynomial.polynomial(self._b, x, key, coefficients=coefficients, chebyshev=1)

    def _square(self, x: Ref) -> Ref:
        key = self._keys["relinearization"]
        return key_switching.multiply_relinearize_rescale(self._b, x, x, key)

    def _conjugate(self, x: Ref) -> Ref:
        return key_switching.conjugate(self._b, x, self._keys["conjugation"])

    def _times_i(self, x: Ref) -> Ref:
        """Emit x times the imaginary unit, which is exact and uses no depth."""
        return ckks.multiply_scalar(self._b, x, value=1j, scale=1)

    def _rotation_keys(self, steps: Sequence[int]) -> list[Ref]:
        return [self._keys[f"rotation_{reduced_step(self._config, step)}"] for step in steps]
