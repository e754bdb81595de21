"""Functions as polynomials, each with its error in exact arithmetic and its depth."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from ringloom.circuits.evaluator import Evaluator, as_interval
from ringloom.config.arguments import as_integer, as_real
from ringloom.errors import ParameterError, StateError
from ringloom.ops.chebyshev import extrema, interpolate
from ringloom.ops.polynomial import MAX_DEGREE
from ringloom.values.slots import Ciphertext
from ringloom.values.sparse import Floats

_GRID = 4096
# Each stage of a sign is also fitted a little beyond 1, where noise could take its input.
_OVERSHOOT = 1.001


def series_depth(degree: int, interval: tuple[float, float]) -> int:
    """Return the depths that the Evaluator uses for a series, with the mapping of its interval."""
    low, high = interval
    return degree.bit_length() + (degree > 1 and not (2 / (high - low)).is_integer())


class Chebyshev:
    """The series that meets `function`, called on one float at a time, at the Chebyshev nodes.

    `error` is the largest on a fine grid. Outside the interval it grows very fast.
    """

    required_keys = ()

    def __init__(
        self, function: Callable[[float], complex], degree: int, interval: Sequence[float] = (-1, 1)
    ) -> None:
        self.interval = as_interval(interval)
        degree = as_integer(degree, "degree", 0, MAX_DEGREE)

        def sampled(points: Any) -> Any:
            xs = np.interp(points, (-1, 1), self.interval).tolist()
            values = np.array([complex(function(x)) for x in xs])
            if not np.isfinite(values).all():
                raise ParameterError(f"the function is not finite all over {self.interval}")
            return values

        series: Any = interpolate(sampled, degree)
        series[np.abs(series) < 1e-15 * np.abs(series).max()] = 0  # half, if it is odd or even
        self.coefficients = series if series.imag.any() else series.real
        grid = extrema(max(_GRID, 8 * degree))
        self.error = float(np.abs(chebyshev.chebval(grid, series) - sampled(grid)).max())
        self.depth = series_depth(len(np.trim_zeros(series[1:], "b")), self.interval)

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        return evaluator.chebyshev(x, self.coefficients.tolist(), self.interval)


class Sign:
    """sign(x) to within `error`, for `gap` <= |x| <= `bound`. Nearer to 0 it passes through 0.

    It composes odd minimax polynomials of degree 15 or less.
    """

    required_keys = ()

    def __init__(self, *, gap: float = 2**-5, error: float = 2**-12, bound: float = 1.0) -> None:
        self._bound, wanted = as_real(bound, "bound"), as_real(error, "error")
        if not (0 < 2**-20 * self._bound <= as_real(gap, "gap") < self._bound and wanted >= 2**-24):
            raise ParameterError(
                f"gap must be from 2^-20 times bound up to bound, and error at least 2^-24; found "
                f"gap {gap}, bound {bound} and error {error}"
            )
        self._stages: list[Floats] = []
        low = float(gap) / self._bound
        while True:
            for degree in (3, 7, 15):
                series, self.error = _odd_minimax(low, degree)
                if self.error <= wanted:
                    self._stages.append(series)
                    depths = ((len(stage) - 1).bit_length() for stage in self._stages)
                    self.depth = sum(depths) + (not (1 / self._bound).is_integer())
                    return
            self._stages.append(series / (1 + self.error))
            low = (1 - self.error) / (1 + self.error) / _OVERSHOOT

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        return self._evaluate(evaluator, x, 1.0, 0.0, self.depth)

    def _evaluate(
        self, evaluator: Evaluator, x: Ciphertext, factor: float, shift: float, depth: int
    ) -> Ciphertext:
        x = evaluator.finish_product("Sign", x)
        if x.depth + depth > evaluator.config.max_depth:
            raise StateError(
                f"this accuracy needs {depth} depths, but the ciphertext is at depth {x.depth} of "
                f"{evaluator.config.max_depth}. Use a deeper chain, or allow more error"
            )
        for number, series in enumerate(self._scaled_stages(factor, shift)):
            reach = 1 if number else self._bound
            x = evaluator.chebyshev(x, series, (-reach, reach))
        return x

    def _scaled_stages(self, factor: float, shift: float) -> tuple[tuple[float, ...], ...]:
        *stages, last = self._stages
        last = np.asarray(chebyshev.chebadd(factor * last, [shift]))
        return tuple(tuple(series.tolist()) for series in (*stages, last))

    def _in_the_clear(self, x: Floats) -> Floats:
        x = x / self._bound
        for series in self._stages:
            x = np.asarray(chebyshev.chebval(x, series))
        return x


class ReLU:
    """max(x, 0) to within `error`, for all |x| <= `bound`, as x (1 + sign(x)) / 2."""

    required_keys = ()

    def __init__(self, *, error: float = 2**-8, bound: float = 1.0) -> None:
        bound, wanted = as_real(bound, "bound"), as_real(error, "error")
        if not 0 < 2**-18 * bound <= wanted:
            raise ParameterError(
                f"error must be at least 2^-18 times bound, found {error}, {bound}"
            )
        x, gap = bound * np.geomspace(2.0**-24, 1, 8 * _GRID), min(16 * wanted, bound / 2)
        while True:
            self._sign = Sign(gap=gap, error=min(2 * wanted / bound, 0.5), bound=bound)
            self.error = float(np.abs(x * (1 - self._sign._in_the_clear(x)) / 2).max())
            if self.error <= wanted:
                break
            gap /= 1.5
        self.depth = self._sign.depth + 1

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        return evaluator.multiply(x, self._sign._evaluate(evaluator, x, 0.5, 0.5, self.depth))

    def step_stages(self, factor: float) -> tuple[tuple[float, ...], ...]:
        """Return the series whose composition is `factor` times the step from 0 to 1."""
        return self._sign._scaled_stages(factor / 2, factor / 2)


def _odd_minimax(low: float, degree: int) -> tuple[Floats, float]:
    """Return the odd Chebyshev series nearest to 1 on [low, 1] and its error, by Remez exchange."""
    grid = np.sqrt(
        np.interp(-np.cos(np.linspace(0, np.pi, _GRID)), (-1, 1), (low**2, _OVERSHOOT**2))
    )
    basis, count = chebyshev.chebvander(grid, degree)[:, 1::2], (degree + 3) // 2
    nodes = np.linspace(0, _GRID - 1, count).astype(int)
    for _ in range(20):
        system = np.column_stack([basis[nodes], (-1.0) ** np.arange(count)])
        odd = np.linalg.lstsq(system, np.ones(count))[0][:-1]
        errors = basis @ odd - 1
        lobes = np.split(np.arange(_GRID), np.flatnonzero(np.diff(np.signbit(errors))) + 1)
        if len(lobes) != count:  # the error is down to rounding
            break
        nodes = np.array([lobe[np.abs(errors[lobe]).argmax()] for lobe in lobes])
    series = np.zeros(degree + 1)
    series[1::2] = odd
    turns = chebyshev.chebroots(chebyshev.chebder(series)).real.clip(low, _OVERSHOOT)
    extremes = chebyshev.chebval(np.append(turns, [low, _OVERSHOOT]), series)
    bottom, top = float(extremes.min()), float(extremes.max())
    return series * 2 / (top + bottom), (top - bottom) / (top + bottom)
