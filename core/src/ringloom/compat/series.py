"""Polynomials and Chebyshev series of a ciphertext."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringloom.circuits import Chebyshev
from ringloom.circuits.approximation import series_depth
from ringloom.circuits.evaluator import as_interval
from ringloom.compat.arithmetic import RELINEARIZATION
from ringloom.compat.sums import Sums
from ringloom.compat.values import Ciphertext
from ringloom.config.arguments import as_complexes, as_items, as_real
from ringloom.errors import ParameterError, StateError

# The highest degree that OpenFHE evaluates in 0, 1, 2, ... levels.
_HIGHEST_DEGREES = (0, 1, 2, 4, 5, 13, 27, 59, 119, 247, 495, 1007, 2031, 4031, 8127, 16255, 32639)


def chebyshev_coefficients(
    func: Callable[[float], float], a: float, b: float, degree: int
) -> list[float]:
    """Interpolate `func` on [a, b]. The first coefficient is doubled, as a series halves it."""
    first, *rest = Chebyshev(func, degree, (a, b)).coefficients.tolist()
    return [2 * first, *rest]


def chebyshev_in_the_clear(
    func: Callable[[float], float], ptxt: Sequence[float], a: float, b: float, degree: int
) -> list[float]:
    """Return what `EvalChebyshevFunction` computes, for numbers that are not encrypted."""
    series = np.polynomial.Chebyshev(Chebyshev(func, degree, (a, b)).coefficients, (a, b))
    points = [as_real(point, "each of ptxt") for point in as_items(ptxt, "ptxt")]
    return list(map(float, series(np.array(points))))


def openfhe_series_depth(vec: Sequence[complex], isNormalized: bool = False) -> int:
    """Return the levels that OpenFHE takes for a series. Ringloom never takes more."""
    if not (count := len(as_complexes(vec, "the coefficients"))):
        raise ParameterError("a series needs at least one coefficient")
    return bisect.bisect_left(_HIGHEST_DEGREES, count - 1) - bool(isNormalized)


@dataclass(frozen=True)
class SeriesPowers:
    """The argument of several series. `made_by` is the call that prepared it."""

    made_by: str
    argument: Ciphertext
    interval: tuple[float, float] = (-1, 1)


class Series(Sums):
    """Ringloom chooses how to evaluate, so a `Linear` or `PS` form equals the plain one."""

    def EvalPoly(self, ciphertext: Ciphertext, coefficients: Sequence[complex]) -> Ciphertext:
        return self._series("EvalPoly", ciphertext, self._coefficients(coefficients), None)

    def EvalChebyshevSeries(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex], a: float, b: float
    ) -> Ciphertext:
        """The first coefficient is halved."""
        series, interval = self._coefficients(coefficients), as_interval((a, b))
        series[0] /= 2
        return self._series("EvalChebyshevSeries", ciphertext, series, interval)

    EvalPolyLinear = EvalPolyPS = EvalPoly
    EvalChebyshevSeriesLinear = EvalChebyshevSeriesPS = EvalChebyshevSeries

    def EvalChebyshevSeriesInPlace(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex], a: float, b: float
    ) -> None:
        result = self.EvalChebyshevSeries(ciphertext, coefficients, a, b)
        ciphertext._become(result)

    def EvalChebyshevFunction(
        self,
        func: Callable[[float], float],
        ciphertext: Ciphertext,
        a: float,
        b: float,
        degree: int,
    ) -> Ciphertext:
        series = chebyshev_coefficients(func, a, b, degree)
        return self.EvalChebyshevSeries(ciphertext, series, a, b)

    def EvalLogistic(self, ciphertext: Ciphertext, a: float, b: float, degree: int) -> Ciphertext:
        return self.EvalChebyshevFunction(
            lambda x: (1 + math.tanh(x / 2)) / 2, ciphertext, a, b, degree
        )

    def EvalSin(self, ciphertext: Ciphertext, a: float, b: float, degree: int) -> Ciphertext:
        return self.EvalChebyshevFunction(math.sin, ciphertext, a, b, degree)

    def EvalCos(self, ciphertext: Ciphertext, a: float, b: float, degree: int) -> Ciphertext:
        return self.EvalChebyshevFunction(math.cos, ciphertext, a, b, degree)

    def EvalDivide(self, ciphertext: Ciphertext, a: float, b: float, degree: int) -> Ciphertext:
        """The reciprocal."""
        if a < 0 < b:
            raise ParameterError(f"EvalDivide: 1/x has a pole within [{a}, {b}]")
        return self.EvalChebyshevFunction(lambda x: 1 / x, ciphertext, a, b, degree)

    def EvalPowers(self, ciphertext: Ciphertext, coefficients: Sequence[complex]) -> SeriesPowers:
        """Keep the argument. Each series then computes the powers that it needs."""
        return SeriesPowers("EvalPowers", self._own("EvalPowers", ciphertext, Ciphertext).Clone())

    def EvalPolyWithPrecomp(
        self, powers: SeriesPowers, coefficients: Sequence[complex]
    ) -> Ciphertext:
        return self.EvalPoly(self._prepared(powers, "EvalPowers").argument, coefficients)

    def EvalChebyPolys(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex], a: float, b: float
    ) -> SeriesPowers:
        """As `EvalPowers`, for Chebyshev series on [a, b]."""
        argument = self._own("EvalChebyPolys", ciphertext, Ciphertext).Clone()
        return SeriesPowers("EvalChebyPolys", argument, as_interval((a, b)))

    def EvalChebyshevSeriesWithPrecomp(
        self, polys: SeriesPowers, coefficients: Sequence[complex]
    ) -> Ciphertext:
        prepared = self._prepared(polys, "EvalChebyPolys")
        return self.EvalChebyshevSeries(prepared.argument, coefficients, *prepared.interval)

    def _prepared(self, powers: SeriesPowers, made_by: str) -> SeriesPowers:
        if not (isinstance(powers, SeriesPowers) and powers.made_by == made_by):
            raise StateError(f"expected what {made_by} returned, found {powers!r}")
        return powers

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
        evaluator = self._evaluator(x, *([RELINEARIZATION] if degree > 1 else []))
        if interval is None:
            return Ciphertext(self, evaluator.polynomial(x._value, series), state, x._slots)
        return Ciphertext(self, evaluator.chebyshev(x._value, series, interval), state, x._slots)
