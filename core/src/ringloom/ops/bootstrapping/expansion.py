"""The steps of a bootstrap, in either order.

Both raise the modulus, which adds the base times small integers to the coefficients, then move
the coefficients into slots, and then remove the integers. The transform to coefficients comes
either before all that, on the few primes below `max_depth`, or after it.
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

# Between the stages of a transform only the recipe knows the amplitude. Any base holds this scale.
_NOMINAL_SCALE = 2.0**18
_MOST_BATCH_AXES = 8  # beyond which one more would leave a key switch no axis for its digits


class Expansion:
    def __init__(self, builder: Builder, recipe: Recipe, keys: Sequence[Ref]) -> None:
        self._b, self._recipe, self._config = builder, recipe, recipe.config
        by_depth = sorted(keys, key=lambda key: -key.type.depth)
        self._keys = {key.type.name: key for key in by_depth}

    def refreshed(self, x: Ref) -> Ref:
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
        """Return the real part of x and, if wanted, its imaginary part."""
        recipe = self._recipe
        gains = recipe.gains_to_base(x.type.scale * bound)
        y = self._transformed(x, recipe.to_coefficients, gains, _NOMINAL_SCALE)
        parts = self._raised_into_slots(y, both_parts)
        return self._on_each(parts, lambda part: self._straightened(part, bound))

    def _coefficients_last(self, x: Ref, bound: float) -> Ref:
        b, recipe = self._b, self._recipe
        gain = recipe.integer_gain(x.type.scale) * round(recipe.bound / bound)
        # The trace averages the copies of the slots, of which a padded message has only one.
        factor = gain * recipe.copies if recipe.is_padded else gain
        y = row_views.cast(b, rns.times(b, x, factor), to=x.type)
        # With slots to spare, the two parts are side by side and go through one reduction.
        result, *imaginary = self._on_each(
            self._raised_into_slots(y, recipe.copies == 1), self._sine
        )
        if imaginary:
            result = ckks.add(b, result, self._times_i(imaginary[0]))
        gains = recipe.gains_from_sine(gain * x.type.scale)
        return self._transformed(result, recipe.to_coefficients, gains, recipe.scale)

    def _in_pairs(self, x: Ref, bound: float) -> Ref:
        """Refresh items 2k and 2k + 1 of the flattened batch as one complex ciphertext."""
        b, items = self._b, self._items(x)
        paired = len(items) // 2 * 2
        first, second = (ckks.stack(b, *items[start:paired:2]) for start in (0, 1))
        turned = self._times_i(second)
        # This is 2 Re(first) + 2i Re(second), so that neither imaginary part reaches the other.
        mirrored = self._conjugate(ckks.subtract(b, first, turned))
        both = ckks.add(b, ckks.add(b, first, turned), mirrored)
        both = row_views.cast(b, both, to=replace(both.type, scale=2 * x.type.scale))
        halves = map(self._items, self._coefficients_first(both, bound, both_parts=True))
        results: list[Ref] = [item for pair in zip(*halves, strict=True) for item in pair]
        for single in items[paired:]:
            results += self._coefficients_first(single, bound, both_parts=False)
        for size in reversed(x.type.batch):
            results = [
                ckks.stack(b, *results[at : at + size]) for at in range(0, len(results), size)
            ]
        return results[0]

    def _on_each(self, parts: list[Ref], reduce: Callable[[Ref], Ref]) -> list[Ref]:
        """Reduce the real and the imaginary part, as one batch where that saves launches."""
        b = self._b
        if len(parts) == 1 or not b.prefers_batches or len(parts[0].type.batch) > _MOST_BATCH_AXES:
            return list(map(reduce, parts))
        both = reduce(ckks.stack(b, *parts))
        return [ckks.take(b, both, index=index) for index in (0, 1)]

    def _items(self, x: Ref) -> list[Ref]:
        if not x.type.batch:
            return [x]
        rows = (ckks.take(self._b, x, index=index) for index in range(x.type.batch[0]))
        return [item for row in rows for item in self._items(row)]

    def _raised_into_slots(self, x: Ref, both_parts: bool) -> list[Ref]:
        """Return the raised coefficients over the base and the integers' range, in slots.

        The first N/2 coefficients are the real part of the transform, and the others its imaginary.
        """
        b, recipe, keys = self._b, self._recipe, self._keys
        y = mod_raise(b, x, keys["encapsulation"], keys["decapsulation"], scale=_NOMINAL_SCALE)
        for steps in recipe.trace:
            for turned in b.emit(key_switching.rotate_many, [y, *self._rotation_keys(steps)]):
                y = ckks.add(b, y, turned)
        gains = recipe.gains_into_slots()
        y = self._transformed(y, recipe.into_slots, gains, recipe.reduction_scale)
        mirrored = self._conjugate(y)
        parts = [ckks.add(b, y, mirrored)]
        if both_parts:
            parts.append(self._times_i(ckks.subtract(b, mirrored, y)))
        return parts

    def _transformed(
        self, x: Ref, transforms: Sequence[Transform], gains: Sequence[float], scale: float
    ) -> Ref:
        b = self._b
        for transform, gain in zip(transforms, gains, strict=True):
            fields = {name: int(value) for name, value in asdict(transform.stage).items()}
            message = fourier_diagonals(b, **fields, steps=transform.steps)
            weight = gain * self._recipe.divisor(transform.depth)
            diagonals = hoisting.encode_diagonals(b, message, depth=transform.depth, scale=weight)
            keys = self._rotation_keys(transform.rotations(self._config))
            x = linear_transform(b, x, diagonals, *keys, steps=transform.steps, scale=scale)
        return x

    def _sine(self, x: Ref) -> Ref:
        """From t over the integers' range to sin(2 pi t)."""
        x = self._series(x, reduction.cosine_series())
        for _ in range(DOUBLE_ANGLES):
            x = polynomial.double_angle(self._b, x, self._keys["relinearization"])
        return x

    def _straightened(self, x: Ref, bound: float) -> Ref:
        """From t over the integers' range to the real value that t holds, at the result's scale."""
        b = self._b
        factor, integer = self._recipe.exponential_factors(bound)
        z = self._series(x, [factor * c for c in reduction.exponential_series()])
        for _ in range(DOUBLE_ANGLES):
            z = self._square(z)
        y = self._square(ckks.add_scalar(b, z, value=-reduction.SHIFT * factor**2**DOUBLE_ANGLES))
        imaginary = ckks.subtract(b, y, self._conjugate(y))
        scalars = rns.constant(self._config, y.type.primes, 0, integer)
        result = rns.multiply_scalars(b, imaginary, scalars=scalars)
        return row_views.cast(b, result, to=replace(y.type, scale=self._recipe.scale))

    def _series(self, x: Ref, coefficients: Sequence[complex]) -> Ref:
        key = self._keys["relinearization"]
        return polynomial.polynomial(self._b, x, key, coefficients=coefficients, chebyshev=1)

    def _square(self, x: Ref) -> Ref:
        key = self._keys["relinearization"]
        return key_switching.multiply_relinearize_rescale(self._b, x, x, key)

    def _conjugate(self, x: Ref) -> Ref:
        return key_switching.conjugate(self._b, x, self._keys["conjugation"])

    def _times_i(self, x: Ref) -> Ref:
        return ckks.multiply_scalar(self._b, x, value=1j, scale=1)

    def _rotation_keys(self, steps: Sequence[int]) -> list[Ref]:
        return [self._keys[f"rotation_{reduced_step(self._config, step)}"] for step in steps]
