"""Arithmetic that aligns depths and scales, relinearizes and rescales by itself."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringloom.circuits.slot_sum import SlotSum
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
    """Holds evaluation keys and no secret. Results have two components and are rescaled.

    There is one rule: of two operands, the one at the earlier depth moves to the other's, arriving
    at exactly the scale that the operation needs. Messages and numbers are encoded there.
    """

    def __init__(self, engine: Engine, keys: EvaluationKeys) -> None:
        if not isinstance(engine, Engine) or not isinstance(keys, EvaluationKeys):
            raise ParameterError(
                f"expected an Engine and EvaluationKeys, found {type(engine).__name__} and "
                f"{type(keys).__name__}"
            )
        if keys.config != engine.config:
            raise MaterialError(f"the keys have {keys.config}, but the Engine has {engine.config}")
        self.engine, self.keys, self.config = engine, keys, engine.config
        self._apply = engine.dispatcher.apply

    def add(self, x: Any, y: Any) -> Ciphertext:
        """Either operand may be a ciphertext, plaintext, message or number."""
        x, y = self._operands("add", x, y)
        if isinstance(y, complex):
            return self.engine.add_scalar(x, y)
        if not isinstance(y, Ciphertext | Plaintext):
            y = self.engine.encode(y, depth=x.depth, scale=x.scale, device=x.device)
        x, y = self._for_sum(x, y)
        return (
            self.engine.add(x, y) if isinstance(y, Ciphertext) else self.engine.add_plaintext(x, y)
        )

    def subtract(self, x: Any, y: Any) -> Ciphertext:
        first, second = self._operands("subtract", x, y)
        if isinstance(second, Ciphertext):
            return self.engine.subtract(*self._for_sum(first, second))
        if not isinstance(x, Ciphertext):
            return self.add(self.negate(first), second)
        if isinstance(second, Value):
            return self.negate(self.add(self.negate(first), second))
        return self.add(first, -second)

    def multiply(self, x: Any, y: Any) -> Ciphertext:
        """Uses one depth, except that an integer factor uses none."""
        x, y = self._operands("multiply", x, y)
        if isinstance(y, complex) and y.real.is_integer() and y.imag.is_integer():
            return self.engine.multiply_scalar(x, y, scale=1)
        if isinstance(y, complex):
            product = self.engine.multiply_scalar(x, y, scale=self._partner_scale(x))
            return self.engine.rescale_to_next_depth(product)
        if not isinstance(y, Ciphertext | Plaintext):
            y = self.engine.encode(y, depth=x.depth, scale=self._partner_scale(x), device=x.device)
        x, y = self._for_product(x, y)
        if isinstance(y, Ciphertext):
            return self.engine.multiply_relinearize_rescale(x, y, self.keys.relinearization)
        return self.engine.rescale_to_next_depth(self.engine.multiply_plaintext(x, y))

    def negate(self, x: Ciphertext) -> Ciphertext:
        return self.engine.negate(self.finish_product("negate", x))

    def square(self, x: Ciphertext) -> Ciphertext:
        x = self.finish_product("square", x)
        return self.multiply(x, x)

    def rotate(self, x: Ciphertext, step: int) -> Ciphertext:
        """Rotate the slots as `torch.roll(slots, step)`. A whole turn needs no key."""
        x = self.finish_product("rotate", x)
        if reduced_step(self.config, step) == 0:
            return self.engine.drop_to_depth(x, x.depth)
        return self.engine.rotate_with_key(x, self.keys.rotation(step))

    def conjugate(self, x: Ciphertext) -> Ciphertext:
        return self.engine.conjugate(self.finish_product("conjugate", x), self.keys.conjugation)

    def sum_slots(self, x: Ciphertext, count: int, stride: int = 1) -> Ciphertext:
        """Slot i gets x[i] + x[i + stride] + ..., `count` terms in all, wrapping around.

        `circuits.SlotSum` declares the keys. Those for steps -stride * 2^k are enough.
        """
        return SlotSum(self.config, count, stride)(self, x)

    def polynomial(self, x: Ciphertext, coefficients: Sequence[complex]) -> Ciphertext:
        """Return the sum of `coefficients[k] * x**k`, in ceil(log2(degree + 1)) depths."""
        return self._series(
            self.finish_product("polynomial", x), _coefficients(coefficients), False
        )

    def chebyshev(
        self, x: Ciphertext, coefficients: Sequence[complex], interval: Sequence[float] = (-1, 1)
    ) -> Ciphertext:
        """Return `numpy.polynomial.Chebyshev(coefficients, interval)(x)`, for x in the interval.

        Mapping the interval takes one more depth, unless 2 over its length is an integer.
        """
        x, series = self.finish_product("chebyshev", x), _coefficients(coefficients)
        low, high = as_interval(interval)
        slope, shift = 2 / (high - low), (low + high) / (low - high)
        if (low, high) == (-1, 1) or len(series) == 1:
            return self._series(x, series, True)
        if len(series) == 2:
            return self._series(x, [series[0] + series[1] * shift, series[1] * slope], False)
        return self._series(self.add(self.multiply(x, slope), shift), series, True)

    def __repr__(self) -> str:
        return f"<Evaluator for {self.config} with {len(self.keys)} keys>"

    def _series(self, x: Ciphertext, series: list[complex], chebyshev: bool) -> Ciphertext:
        keys = [self.keys.relinearization] if len(series) > 2 else []
        if keys and not polynomial.near_own_scale(self.config, x.type, len(series) - 1):
            x = self._one_depth_on(x)
        attributes = {"coefficients": series, "chebyshev": int(chebyshev)}
        result: Ciphertext = self._apply(polynomial.polynomial, x, *keys, **attributes)
        return result

    def _operands(self, name: str, x: Any, y: Any) -> tuple[Any, Any]:
        """Return a ciphertext, and the other operand as a value, an array or a complex."""
        if not isinstance(x, Ciphertext):
            x, y = y, x
        x = self.finish_product(name, x)
        if isinstance(y, Value) and isinstance(y.type, MessageType):  # a Program's input
            return x, y
        if isinstance(y, Value):
            check_kind(self.engine.config, name, y, Ciphertext, Plaintext)
            return x, self.finish_product(name, y) if isinstance(y, Ciphertext) else y
        message = as_message(self.config, y)
        return x, message if message.ndim else complex(message)

    def finish_product(self, name: str, x: Ciphertext) -> Ciphertext:
        """Finish a product that came from the Engine."""
        check_kind(self.engine.config, name, x, Ciphertext)
        if x.type.components == 3:
            x = self._relinearized(x)
        while 0 <= x.depth < self.config.max_depth and self._partner_scale(x) < ckks.SCALE_SLACK:
            x = self.engine.rescale_to_next_depth(x)
        return x

    def _relinearized(self, x: Ciphertext) -> Ciphertext:
        return self.engine.relinearize(x, self.keys.relinearization)

    def _partner_scale(self, x: Ciphertext | Plaintext) -> float:
        """Return the scale of a factor whose product with x rescales to the next depth's scale."""
        try:
            ckks.require_depth_left(self.config, x.type)
        except StateError as error:
            raise StateError(f"multiply: {error}") from None
        return (
            self.config.scale_at(x.depth + 1) * math.prod(self.config.group_at(x.depth)) / x.scale
        )

    def _for_product(self, x: Any, y: Any) -> tuple[Any, Any]:
        if x.depth < y.depth:
            return self._move(x, y.depth, self._partner_scale(y)), y
        if y.depth < x.depth:
            return x, self._move(y, x.depth, self._partner_scale(x))
        return x, y

    def _for_sum(self, x: Any, y: Any) -> tuple[Any, Any]:
        if x.depth < y.depth:
            return self._move(x, y.depth, y.scale), y
        if y.depth < x.depth:
            return x, self._move(y, x.depth, x.scale)
        if same_scale(x.scale, y.scale):
            return x, y
        scale = max(x.scale, y.scale)
        if (scale / min(x.scale, y.scale)).is_integer():
            return self._move(x, x.depth, scale), self._move(y, y.depth, scale)
        return self._one_depth_on(x), self._one_depth_on(y)

    def _one_depth_on(self, x: Any) -> Any:
        depth = min(x.depth + 1, self.config.max_depth)
        return self._move(x, x.depth + 1, self.config.scale_at(depth))

    def _move(self, x: Any, depth: int, scale: float) -> Any:
        if (x.depth, x.scale) == (depth, scale):
            return x
        return self._apply(ckks.move, x, depth=depth, scale=scale)


def as_interval(interval: Sequence[float]) -> tuple[float, float]:
    ends = [as_real(end, "an end of the interval") for end in as_items(interval, "interval")]
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ParameterError(f"an interval is (low, high) with low < high, found {ends}")
    return ends[0], ends[1]


def _coefficients(coefficients: Any) -> list[complex]:
    if isinstance(coefficients, np.polynomial.Polynomial | np.polynomial.Chebyshev):
        raise ParameterError("give the series' `.coef`, and mind its domain")
    series = list(as_complexes(coefficients, "coefficients"))
    if not series:
        raise ParameterError("a polynomial needs at least one coefficient")
    while series[1:] and not series[-1]:
        series.pop()
    return series
