"""The `Evaluator`: arithmetic that aligns depths and scales, relinearizes and rescales."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringloom.circuits.doubling import as_count_and_stride, sum_by_doubling
from ringloom.config.arguments import as_complexes, as_items, as_real
from ringloom.eager import Engine
from ringloom.errors import MaterialError, ParameterError, StateError
from ringloom.ops import ckks, polynomial
from ringloom.values.keys import EvaluationKeys
from ringloom.values.messages import as_message
from ringloom.values.slots import Ciphertext, Plaintext
from ringloom.values.types import MessageType, reduced_step, same_scale
from ringloom.values.value import Value, check_kind


class Evaluator:
    """Arithmetic on ciphertexts that manages depths and scales for the caller.

    `engine` does the work, and `keys` are the evaluation keys for the same parameters. Both are
    kept as attributes, and their parameters as `config`. An Evaluator needs no secret key. Its
    results are new ciphertexts that are relinearized and rescaled.

    If two operands are at different depths, the one at the earlier depth moves to the other's, and
    arrives at exactly the scale that the operation needs. Messages and numbers are encoded at that
    scale. Each depth has a standard scale, `config.scale_at(depth)`. If the operands have the
    standard scales of their depths, so does the result.

    ```python
    evaluator = fh.Evaluator(engine, keys)
    y = evaluator.add(evaluator.square(x), x)  # x moves to the depth of its square.
    ```
    """

    def __init__(self, engine: Engine, keys: EvaluationKeys) -> None:
        if not isinstance(engine, Engine) or not isinstance(keys, EvaluationKeys):
            raise ParameterError(
                f"expected an Engine and EvaluationKeys, found {type(engine).__name__} and "
                f"{type(keys).__name__}"
            )
        if keys.config != engine.config:
            raise MaterialError(f"the keys have {keys.config}, but the Engine has {engine.config}")
        self.engine = engine
        """The Engine that does the arithmetic."""

        self.keys = keys
        """The evaluation keys that products and rotations use."""

        self.config = engine.config
        """The parameters of the Engine and the keys."""

        self._apply = engine.dispatcher.apply

    def add(self, x: Any, y: Any) -> Ciphertext:
        """Return `x + y`, slot by slot.

        One operand must be a ciphertext. The other may be a ciphertext, plaintext, message or
        number. A sum uses no depth, unless its operands are at one depth with scales of which
        neither is a multiple of the other.
        """
        x, y = self._operands("add", x, y)
        if isinstance(y, complex):
            return self.engine.add_scalar(x, y)
        if not isinstance(y, Ciphertext | Plaintext):
            y = self.engine.encode(y, depth=x.depth, scale=x.scale, device=x.device)
        x, y = self._aligned_for_sum(x, y)
        if isinstance(y, Ciphertext):
            return self.engine.add(x, y)
        return self.engine.add_plaintext(x, y)

    def subtract(self, x: Any, y: Any) -> Ciphertext:
        """Return `x - y`, slot by slot. The operands are as for `add`."""
        first, second = self._operands("subtract", x, y)
        if isinstance(second, Ciphertext):
            return self.engine.subtract(*self._aligned_for_sum(first, second))
        if not isinstance(x, Ciphertext):
            return self.add(self.negate(first), second)
        if isinstance(second, Value):
            return self.negate(self.add(self.negate(first), second))
        return self.add(first, -second)

    def multiply(self, x: Any, y: Any) -> Ciphertext:
        """Return `x * y`, slot by slot. The operands are as for `add`.

        A product uses one depth, or none if a factor is a number with integer real and imaginary
        parts, such as 3, 2.0 or 1j. A product of two ciphertexts needs the relinearization key.
        """
        x, y = self._operands("multiply", x, y)
        if isinstance(y, complex) and y.real.is_integer() and y.imag.is_integer():
            return self.engine.multiply_scalar(x, y, scale=1)
        if isinstance(y, complex):
            product = self.engine.multiply_scalar(x, y, scale=self._factor_scale(x))
            return self.engine.rescale_to_next_depth(product)
        if not isinstance(y, Ciphertext | Plaintext):
            y = self.engine.encode(y, depth=x.depth, scale=self._factor_scale(x), device=x.device)
        x, y = self._aligned_for_product(x, y)
        if isinstance(y, Ciphertext):
            return self.engine.multiply_relinearize_rescale(x, y, self.keys.relinearization)
        return self.engine.rescale_to_next_depth(self.engine.multiply_plaintext(x, y))

    def negate(self, x: Ciphertext) -> Ciphertext:
        """Return `-x`, slot by slot. This uses no depth."""
        return self.engine.negate(self.finish_product("negate", x))

    def square(self, x: Ciphertext) -> Ciphertext:
        """Return `x * x`, slot by slot. This uses one depth and the relinearization key."""
        x = self.finish_product("square", x)
        return self.multiply(x, x)

    def rotate(self, x: Ciphertext, step: int) -> Ciphertext:
        """Return `x` with slot i moved to slot i + `step`, wrapping around as `torch.roll` does.

        This uses no depth. It needs the rotation key for `step`, unless that is a multiple of the
        number of slots.
        """
        x = self.finish_product("rotate", x)
        if reduced_step(self.config, step) == 0:
            return self.engine.drop_to_depth(x, x.depth)
        return self.engine.rotate_with_key(x, self.keys.rotation(step))

    def conjugate(self, x: Ciphertext) -> Ciphertext:
        """Return the complex conjugate of each slot. This needs the conjugation key."""
        return self.engine.conjugate(self.finish_product("conjugate", x), self.keys.conjugation)

    def sum_slots(self, x: Ciphertext, count: int, stride: int = 1) -> Ciphertext:
        """Return a ciphertext whose slot i is `x[i] + x[i + stride] + ...`, with `count` terms.

        The indices wrap around, and the sum uses no depth. It needs the rotation keys for the steps
        `-stride * 2**k`, for each `2**k` below `count`. `circuits.SlotSum` declares those keys,
        and further ones that make the sum faster.
        """
        count, stride = as_count_and_stride(self.config, count, stride)
        copy = self.rotate(x, 0)
        return sum_by_doubling(self.engine, self.keys, copy, count, stride)

    def polynomial(self, x: Ciphertext, coefficients: Sequence[complex]) -> Ciphertext:
        """Return the sum of `coefficients[k] * x**k`, slot by slot.

        This uses ceil(log2(degree + 1)) depths and, from degree 2 on, the relinearization key. It
        uses one more depth if the scale of `x` is too far from the standard scale for that degree.
        """
        x, series = self.finish_product("polynomial", x), _coefficients(coefficients)
        return self._series(x, series, chebyshev=False)

    def chebyshev(
        self, x: Ciphertext, coefficients: Sequence[complex], interval: Sequence[float] = (-1, 1)
    ) -> Ciphertext:
        """Return the Chebyshev series with these coefficients on `interval`, slot by slot.

        The result is `numpy.polynomial.Chebyshev(coefficients, interval)(x)`. Every slot must lie
        in the interval, because a series grows very fast outside it.

        This uses the depths of `polynomial`. From degree 2 on, mapping the interval onto [-1, 1]
        takes one more, unless `2 / (high - low)` is an integer for its ends `low` and `high`.
        """
        x, series = self.finish_product("chebyshev", x), _coefficients(coefficients)
        low, high = as_interval(interval)
        slope, shift = 2 / (high - low), (low + high) / (low - high)
        if (low, high) == (-1, 1) or len(series) == 1:
            return self._series(x, series, chebyshev=True)
        if len(series) == 2:
            # A line can absorb the map onto [-1, 1] in its coefficients, which saves a depth.
            line = [series[0] + series[1] * shift, series[1] * slope]
            return self._series(x, line, chebyshev=False)
        return self._series(self.add(self.multiply(x, slope), shift), series, chebyshev=True)

    def __repr__(self) -> str:
        return f"<Evaluator for {self.config} with {len(self.keys)} keys>"

    def _series(self, x: Ciphertext, series: list[complex], chebyshev: bool) -> Ciphertext:
        """Evaluate a series in powers of `x`, or in Chebyshev polynomials on [-1, 1].

        If the scale of x is b bits off its depth's standard scale, that of x^k is k b bits off. If
        `polynomial.near_own_scale` finds that too far, x first moves to the next depth, at the
        standard scale.
        """
        keys = [self.keys.relinearization] if len(series) > 2 else []
        if keys and not polynomial.near_own_scale(self.config, x.type, len(series) - 1):
            x = self._moved_to_next_depth(x)
        attributes = {"coefficients": series, "chebyshev": int(chebyshev)}
        result: Ciphertext = self._apply(polynomial.polynomial, x, *keys, **attributes)
        return result

    def _operands(self, name: str, x: Any, y: Any) -> tuple[Any, Any]:
        """Check the operands of the operation `name`, and return them with a ciphertext first.

        The second is returned as a Ringloom value, an array or a Python `complex`.
        """
        if not isinstance(x, Ciphertext):
            x, y = y, x
        x = self.finish_product(name, x)
        if isinstance(y, Value) and isinstance(y.type, MessageType):
            # During capture, y stands for a public input of the Program and has no data yet.
            return x, y
        if isinstance(y, Value):
            check_kind(self.engine.config, name, y, Ciphertext, Plaintext)
            return x, self.finish_product(name, y) if isinstance(y, Ciphertext) else y
        message = as_message(self.config, y)
        return x, message if message.ndim else complex(message)

    def finish_product(self, name: str, x: Ciphertext) -> Ciphertext:
        """Return `x` relinearized and rescaled, if it is a product that still needs those steps.

        Any other ciphertext is returned as it is. `name` is the operation to name in an error.
        """
        check_kind(self.engine.config, name, x, Ciphertext)
        if x.type.components == 3:
            x = self._relinearized(x)
        # An unrescaled product is recognised by its scale, which is so large that a further factor
        # would have to be encoded at a scale below SCALE_SLACK.
        while 0 <= x.depth < self.config.max_depth and self._factor_scale(x) < ckks.SCALE_SLACK:
            x = self.engine.rescale_to_next_depth(x)
        return x

    def _relinearized(self, x: Ciphertext) -> Ciphertext:
        return self.engine.relinearize(x, self.keys.relinearization)

    def _factor_scale(self, x: Ciphertext | Plaintext) -> float:
        """Return the scale at which to encode a factor for `x`.

        It is chosen so that the product, once it is rescaled, has the standard scale of the next
        depth.
        """
        try:
            ckks.require_depth_left(self.config, x.type)
        except StateError as error:
            raise StateError(f"multiply: {error}") from None
        return (
            self.config.scale_at(x.depth + 1) * math.prod(self.config.group_at(x.depth)) / x.scale
        )

    def _aligned_for_product(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Return both operands at one depth.

        The one at the earlier depth moves, and gets the `_factor_scale` for the other operand.
        """
        if x.depth < y.depth:
            return self._move(x, y.depth, self._factor_scale(y)), y
        if y.depth < x.depth:
            return x, self._move(y, x.depth, self._factor_scale(x))
        return x, y

    def _aligned_for_sum(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Return both operands at one depth and one scale.

        If only their scales differ and neither is a multiple of the other, this costs a depth.
        """
        if x.depth < y.depth:
            return self._move(x, y.depth, y.scale), y
        if y.depth < x.depth:
            return x, self._move(y, x.depth, x.scale)
        if same_scale(x.scale, y.scale):
            return x, y
        scale = max(x.scale, y.scale)
        if (scale / min(x.scale, y.scale)).is_integer():
            return self._move(x, x.depth, scale), self._move(y, y.depth, scale)
        return self._moved_to_next_depth(x), self._moved_to_next_depth(y)

    def _moved_to_next_depth(self, x: Any) -> Any:
        # At the last depth, `_move` is left to raise the error that explains the problem.
        depth = min(x.depth + 1, self.config.max_depth)
        return self._move(x, x.depth + 1, self.config.scale_at(depth))

    def _move(self, x: Any, depth: int, scale: float) -> Any:
        """Return a ciphertext or plaintext with the values of `x`, at this depth and scale."""
        if (x.depth, x.scale) == (depth, scale):
            return x
        return self._apply(ckks.move, x, depth=depth, scale=scale)


def as_interval(interval: Sequence[float]) -> tuple[float, float]:
    """Return `interval` as `(low, high)`, after checking that its ends are real and in order."""
    ends = [as_real(end, "an end of the interval") for end in as_items(interval, "interval")]
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ParameterError(f"an interval is (low, high) with low < high, found {ends}")
    return ends[0], ends[1]


def _coefficients(coefficients: Any) -> list[complex]:
    """Return the coefficients as complex numbers, without the zeros at the high end."""
    if isinstance(coefficients, np.polynomial.Polynomial | np.polynomial.Chebyshev):
        raise ParameterError(
            "expected a list of coefficients, found a NumPy series. Pass its `.coef`, and mind "
            "that those coefficients apply after its domain is mapped onto its window"
        )
    series = list(as_complexes(coefficients, "coefficients"))
    if not series:
        raise ParameterError("a polynomial needs at least one coefficient")
    while len(series) > 1 and not series[-1]:
        series.pop()
    return series
