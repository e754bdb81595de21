"""The CryptoContext's calls that evaluate polynomials and Chebyshev series."""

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

# Entry k is the highest degree of a series for which OpenFHE reports k levels.
_HIGHEST_DEGREES = (0, 1, 2, 4, 5, 13, 27, 59, 119, 247, 495, 1007, 2031, 4031, 8127, 16255, 32639)


def chebyshev_coefficients(
    func: Callable[[float], float], a: float, b: float, degree: int
) -> list[float]:
    """Return the coefficients of the Chebyshev series that interpolates `func` on [a, b].

    The first coefficient is doubled, because OpenFHE halves it when it evaluates a series.
    """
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
    """Return the levels that OpenFHE reports for a series with the coefficients `vec`.

    With `isNormalized`, the series is on [-1, 1], which saves a level. From degree 5 on, Ringloom
    never takes more levels than this.
    """
    if not (count := len(as_complexes(vec, "the coefficients"))):
        raise ParameterError("a series needs at least one coefficient")
    return bisect.bisect_left(_HIGHEST_DEGREES, count - 1) - bool(isNormalized)


@dataclass(frozen=True)
class SeriesPowers:
    """A ciphertext that has been prepared for several series, by a call such as `EvalPowers`.

    OpenFHE precomputes the ciphertext's powers. This class stores only the ciphertext, as
    `argument`, and the `interval` of a Chebyshev series. `made_by` names the call that prepared the
    ciphertext, so that each `WithPrecomp` call can refuse what was prepared for another.
    """

    made_by: str
    argument: Ciphertext
    interval: tuple[float, float] = (-1, 1)


class Series(Sums):
    """The layer of a CryptoContext that evaluates polynomials.

    Ringloom chooses the algorithm itself, so a call's `Linear` and `PS` (Paterson-Stockmeyer) forms
    are the same as the call without a suffix.
    """

    def EvalPoly(self, ciphertext: Ciphertext, coefficients: Sequence[complex]) -> Ciphertext:
        return self._series("EvalPoly", ciphertext, self._coefficients(coefficients), None)

    def EvalChebyshevSeries(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex], a: float, b: float
    ) -> Ciphertext:
        """Evaluate a Chebyshev series on [a, b]. As in OpenFHE, the first coefficient is halved."""
        series, interval = self._coefficients(coefficients), as_interval((a, b))
        series[0] /= 2
        return self._series("EvalChebyshevSeries", ciphertext, series, interval)

    EvalPolyLinear = EvalPolyPS = EvalPoly
    EvalChebyshevSeriesLinear = EvalChebyshevSeriesPS = EvalChebyshevSeries

    def EvalChebyshevSeriesInPlace(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex], a: float, b: float
    ) -> None:
        result = self.EvalChebyshevSeries(ciphertext, coefficients, a, b)
        ciphertext.overwrite_with(result)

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
        """Return 1/x, by a Chebyshev series of `degree` on [a, b]."""
        if a < 0 < b:
            raise ParameterError(f"EvalDivide: 1/x has a pole within [{a}, {b}]")
        return self.EvalChebyshevFunction(lambda x: 1 / x, ciphertext, a, b, degree)

    def EvalPowers(self, ciphertext: Ciphertext, coefficients: Sequence[complex]) -> SeriesPowers:
        """Prepare a ciphertext for `EvalPolyWithPrecomp`.

        This only keeps a copy. Each polynomial then computes the powers that it needs.
        """
        return SeriesPowers(
            "EvalPowers", self._checked("EvalPowers", ciphertext, Ciphertext).Clone()
        )

    def EvalPolyWithPrecomp(
        self, powers: SeriesPowers, coefficients: Sequence[complex]
    ) -> Ciphertext:
        return self.EvalPoly(self._checked_powers(powers, "EvalPowers").argument, coefficients)

    def EvalChebyPolys(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex], a: float, b: float
    ) -> SeriesPowers:
        """Prepare a ciphertext for `EvalChebyshevSeriesWithPrecomp`. This only keeps a copy."""
        argument = self._checked("EvalChebyPolys", ciphertext, Ciphertext).Clone()
        return SeriesPowers("EvalChebyPolys", argument, as_interval((a, b)))

    def EvalChebyshevSeriesWithPrecomp(
        self, polys: SeriesPowers, coefficients: Sequence[complex]
    ) -> Ciphertext:
        prepared = self._checked_powers(polys, "EvalChebyPolys")
        return self.EvalChebyshevSeries(prepared.argument, coefficients, *prepared.interval)

    def _checked_powers(self, powers: SeriesPowers, made_by: str) -> SeriesPowers:
        if not (isinstance(powers, SeriesPowers) and powers.made_by == made_by):
            raise StateError(f"expected what {made_by} returned, found {powers!r}")
        return powers

    def _coefficients(self, coefficients: Any) -> list[Any]:
        if not (series := as_complexes(coefficients, "coefficients")):
            raise ParameterError("a series needs at least one coefficient")
        return list(self.runtime.as_data_type(list(series)))

    def _series(
        self, call: str, x: Ciphertext, series: list[Any], interval: tuple[float, float] | None
    ) -> Ciphertext:
        """Evaluate a Chebyshev series on `interval` or, if that is None, a power series."""
        x = self._checked(call, x, Ciphertext)
        degree = max((k for k, c in enumerate(series) if c), default=0)
        depths = series_depth(degree, interval or (-1, 1))
        state = self._levels.within_depth(self._levels.after_series(x.level_state, depths), call)
        needed = [RELINEARIZATION] if degree > 1 else []
        evaluator = self._evaluator(x, *needed)
        if interval is None:
            return Ciphertext(self, evaluator.polynomial(x.native, series), state, x.slot_count)
        return Ciphertext(
            self, evaluator.chebyshev(x.native, series, interval), state, x.slot_count
        )
