"""The `Eval` calls that both libraries have."""

from collections.abc import Callable, Sequence
from typing import Any

from ringloom.circuits import Chebyshev
from ringloom.circuits.approximation import series_depth
from ringloom.circuits.evaluator import as_interval
from ringloom.circuits.slot_sum import doubling_steps
from ringloom.compat.context import Context
from ringloom.compat.levels import State
from ringloom.compat.values import Ciphertext, Plaintext
from ringloom.config.arguments import as_complex, as_complexes, as_integer
from ringloom.errors import ParameterError
from ringloom.values.types import reduced_step

_RELINEARIZATION = "relinearization", "EvalMultKeyGen"


def chebyshev_coefficients(
    func: Callable[[float], float], a: float, b: float, degree: int
) -> list[float]:
    """Interpolate `func` on [a, b]. The first coefficient is doubled, as a series halves it."""
    first, *rest = Chebyshev(func, degree, (a, b)).coefficients.tolist()
    return [2 * first, *rest]


class Arithmetic(Context):
    """Of two operands one is a ciphertext, and the other a ciphertext, plaintext or number.

    An `InPlace` form puts the result in its first ciphertext.
    """

    def EvalAdd(self, x: Any, y: Any) -> Ciphertext:
        return self._binary("EvalAdd", "add", x, y)

    def EvalSub(self, x: Any, y: Any) -> Ciphertext:
        return self._binary("EvalSub", "subtract", x, y)

    def EvalMult(self, x: Any, y: Any) -> Ciphertext:
        return self._binary("EvalMult", "multiply", x, y)

    def EvalSquare(self, ciphertext: Ciphertext) -> Ciphertext:
        return self.EvalMult(ciphertext, ciphertext)

    def EvalNegate(self, ciphertext: Ciphertext) -> Ciphertext:
        x = self._own("EvalNegate", ciphertext, Ciphertext)
        return Ciphertext(self, self._engine.negate(x._value), x._state, x._slots)

    def EvalRotate(self, ciphertext: Ciphertext, index: int) -> Ciphertext:
        """A positive index moves the values to the left, within the ciphertext's slots."""
        x = self._own("EvalRotate", ciphertext, Ciphertext)
        if not as_integer(index, "index") % self._config.num_slots:
            return x.Clone()
        value = self._evaluator(x, self._rotation(index)).rotate(x._value, -index)
        return Ciphertext(self, value, x._state, x._slots)

    def Rescale(self, ciphertext: Ciphertext) -> Ciphertext:
        x = self._own("Rescale", ciphertext, Ciphertext)
        return self._copy(x, self._levels.rescaled(x._state))

    def EvalChebyshevSeries(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex], a: float, b: float
    ) -> Ciphertext:
        """The first coefficient is halved."""
        series, interval = self._coefficients(coefficients), as_interval((a, b))
        series[0] /= 2
        return self._series("EvalChebyshevSeries", ciphertext, series, interval)

    def EvalAddInPlace(self, x: Any, y: Any) -> None:
        _overwrite(self.EvalAdd(x, y), x, y)

    def EvalSubInPlace(self, x: Any, y: Any) -> None:
        _overwrite(self.EvalSub(x, y), x, y)

    def EvalMultInPlace(self, x: Any, y: Any) -> None:
        _overwrite(self.EvalMult(x, y), x, y)

    def EvalSquareInPlace(self, ciphertext: Ciphertext) -> None:
        _overwrite(self.EvalSquare(ciphertext), ciphertext)

    def EvalNegateInPlace(self, ciphertext: Ciphertext) -> None:
        _overwrite(self.EvalNegate(ciphertext), ciphertext)

    def EvalRotateInPlace(self, ciphertext: Ciphertext, index: int) -> None:
        _overwrite(self.EvalRotate(ciphertext, index), ciphertext)

    def EvalChebyshevSeriesInPlace(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex], a: float, b: float
    ) -> None:
        _overwrite(self.EvalChebyshevSeries(ciphertext, coefficients, a, b), ciphertext)

    def RescaleInPlace(self, ciphertext: Ciphertext) -> None:
        x = self._own("Rescale", ciphertext, Ciphertext)
        x._state = self._levels.rescaled(x._state)

    def _binary(self, call: str, method: str, x: Any, y: Any) -> Ciphertext:
        first, other = (x, y) if isinstance(x, Ciphertext) else (y, x)
        first, multiplies = self._own(call, first, Ciphertext), method == "multiply"
        operand: Any
        if isinstance(other, Ciphertext | Plaintext):
            state, slots = self._own(call, other, type(other))._state, other._slots
        else:
            state, slots = State(0, 1), 1
            operand = complex(self._admitted(as_complex(other, f"{call}: the other operand")))
        combine = self._levels.of_product if multiplies else self._levels.of_sum
        state = self._levels.checked(combine(first._state, state), call)
        if isinstance(other, Ciphertext | Plaintext):
            operand = (
                other._value if isinstance(other, Ciphertext) else other._at(first._value.depth)
            )
        needs = [_RELINEARIZATION] * (multiplies and isinstance(other, Ciphertext))
        operands = (first._value, operand) if first is x else (operand, first._value)
        value = getattr(self._evaluator(first, *needs), method)(*operands)
        return Ciphertext(self, value, state, max(first._slots, slots))

    def _coefficients(self, coefficients: Any) -> list[Any]:
        if not (series := as_complexes(coefficients, "coefficients")):
            raise ParameterError("a series needs at least one coefficient")
        return list(self._admitted(list(series)))

    def _series(
        self, call: str, x: Ciphertext, series: list[Any], interval: tuple[float, float] | None
    ) -> Ciphertext:
        x = self._own(call, x, Ciphertext)
        degree = max((k for k, c in enumerate(series) if c), default=0)
        depths = series_depth(degree, interval or (-1, 1))
        state = self._levels.checked(self._levels.after_series(x._state, depths), call)
        evaluator = self._evaluator(x, *[_RELINEARIZATION] * (degree > 1))
        if interval is None:
            return Ciphertext(self, evaluator.polynomial(x._value, series), state, x._slots)
        return Ciphertext(self, evaluator.chebyshev(x._value, series, interval), state, x._slots)

    def _sum(self, call: str, x: Ciphertext, count: int, stride: int, remedy: str) -> Ciphertext:
        x, stride = self._own(call, x, Ciphertext), as_integer(stride, "stride")
        steps = (step * stride for step in doubling_steps(count) if step.bit_count() == 1)
        needs = [(self._rotation(step)[0], remedy) for step in steps]
        value = self._evaluator(x, *needs).sum_slots(x._value, count, stride)
        return Ciphertext(self, value, x._state, x._slots)

    def _rotation(self, index: int) -> tuple[str, str]:
        return (
            f"rotation_{reduced_step(self._config, -index)}",
            f"EvalRotateKeyGen with index {index}",
        )


def _overwrite(result: Ciphertext, *operands: Any) -> None:
    next(x for x in operands if isinstance(x, Ciphertext))._become(result)
