"""Circuits that approximate a function by polynomials: `Chebyshev`, `Sign` and `ReLU`.

Each has an `error`, which is the largest error of its polynomials in exact arithmetic, before CKKS
adds noise. Each also has a `depth`, which is the number of rescales that it uses.
"""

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

# A fit is made, or its error is measured, on a grid of at least this many points.
_GRID = 4096
# The polynomials that approximate sign(x) are fitted up to this x, as noise can take x beyond 1.
_OVERSHOOT = 1.001


def series_depth(degree: int, interval: tuple[float, float]) -> int:
    """Return the number of rescales that `Evaluator.chebyshev` uses for a series of this degree.

    The count includes the map from `interval` onto [-1, 1].
    """
    low, high = interval
    mapping_takes_a_depth = degree > 1 and not (2 / (high - low)).is_integer()
    return degree.bit_length() + int(mapping_takes_a_depth)


class Chebyshev:
    """A circuit that approximates `function` on `interval` by a Chebyshev series of `degree`.

    The series interpolates the function at the Chebyshev nodes. `function` is called with one float
    at a time, and may return a real or a complex number. Every slot of the input must lie in
    `interval`, because the error grows very fast outside it.

    - `coefficients` are the series' coefficients, lowest first, as NumPy orders them.
    - `error` is the largest difference from the function on a fine grid, without CKKS noise.
    - `depth` is the number of rescales that the circuit uses.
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
                raise ParameterError(f"the function is not finite at some point of {self.interval}")
            return values

        series: Any = interpolate(sampled, degree)
        # Half the coefficients of an odd or even function are only rounding errors. As exact
        # zeros they cost no work.
        series[np.abs(series) < 1e-15 * np.abs(series).max()] = 0
        self.coefficients = series if series.imag.any() else series.real
        grid = extrema(max(_GRID, 8 * degree))
        self.error = float(np.abs(chebyshev.chebval(grid, series) - sampled(grid)).max())
        self.depth = series_depth(len(np.trim_zeros(series[1:], "b")), self.interval)

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        """Return the series evaluated on each slot of `x`."""
        return evaluator.chebyshev(x, self.coefficients.tolist(), self.interval)


class Sign:
    """A circuit that approximates sign(x) by a composition of polynomials.

    The result is within `error` of -1 or 1 wherever the magnitude of x is from `gap` to `bound`.
    Within the gap it passes smoothly through 0, and beyond the bound it is meaningless. The
    polynomials are odd minimax fits of degree 15 or less, and a smaller gap or error needs more of
    them. `gap` must be below `bound` and at least 2^-20 times `bound`. `error` must be at least
    2^-24.

    The attribute `error` is the error that the polynomials achieve, without CKKS noise, and `depth`
    is the number of rescales that they use.
    """

    required_keys = ()

    def __init__(self, *, gap: float = 2**-5, error: float = 2**-12, bound: float = 1.0) -> None:
        self._sign = _CompositeSign(gap, error, bound)
        self.error, self.depth = self._sign.error, self._sign.depth

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        """Return the approximate sign of each slot of `x`."""
        return self._sign.evaluate(evaluator, x, factor=1.0, shift=0.0, needed_depth=self.depth)


class ReLU:
    """A circuit that approximates max(x, 0), as x (1 + sign(x)) / 2.

    The result is within `error` of max(x, 0) wherever the magnitude of x is at most `bound`, and is
    meaningless beyond that. `error` must be at least 2^-18 times `bound`.

    The attribute `error` is the error that the polynomials achieve, without CKKS noise, and `depth`
    is the number of rescales that they use.
    """

    required_keys = ()

    def __init__(self, *, error: float = 2**-8, bound: float = 1.0) -> None:
        bound, wanted = as_real(bound, "bound"), as_real(error, "error")
        if not 0 < 2**-18 * bound <= wanted:
            raise ParameterError(
                f"error must be at least 2^-18 times bound, which must be positive; found error "
                f"{error} and bound {bound}"
            )
        x = bound * np.geomspace(2.0**-24, 1, 8 * _GRID)
        # The sign may be wrong near 0, where the product with x makes its error small. The search
        # starts from a wide gap, which is cheap, and narrows it until the ReLU is within `error`.
        gap = min(16 * wanted, bound / 2)
        while True:
            self._sign = _CompositeSign(gap=gap, error=min(2 * wanted / bound, 0.5), bound=bound)
            self.error = float(np.abs(x * (1 - self._sign.in_the_clear(x)) / 2).max())
            if self.error <= wanted:
                break
            gap /= 1.5
        self.depth = self._sign.depth + 1

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        """Return the approximate max(x, 0) of each slot of `x`."""
        step = self._sign.evaluate(evaluator, x, factor=0.5, shift=0.5, needed_depth=self.depth)
        return evaluator.multiply(x, step)

    def step_stages(self, factor: float) -> tuple[tuple[float, ...], ...]:
        """Return the Chebyshev series that compose to `factor * (1 + sign(x)) / 2`, in order.

        Each series is on [-1, 1], so the first one takes x divided by the bound. The compiler uses
        these series to emit a ReLU into a Program.
        """
        return self._sign.scaled_stages(factor / 2, factor / 2)


class _CompositeSign:
    """The composition of odd minimax polynomials with which `Sign` and `ReLU` approximate sign(x).

    The input is divided by `bound`, so its positive values lie from `gap / bound` to 1. Each
    polynomial, or stage, maps that interval into a narrower one near 1. Every stage but the last
    has degree 15. The last has the lowest of the degrees 3, 7 and 15 that brings the result within
    `error` of 1. The arguments, and the attributes `error` and `depth`, are as in `Sign`.
    """

    def __init__(self, gap: float, error: float, bound: float) -> None:
        self._bound, wanted = as_real(bound, "bound"), as_real(error, "error")
        if not 0 < 2**-20 * self._bound <= as_real(gap, "gap") < self._bound:
            raise ParameterError(
                f"gap must be positive, below bound and at least 2^-20 times bound; found gap "
                f"{gap} and bound {bound}"
            )
        if not wanted >= 2**-24:
            raise ParameterError(f"error must be at least 2^-24, found {error}")
        self._stages: list[Floats] = []
        low = float(gap) / self._bound
        while True:
            for degree in (3, 7, 15):
                series, self.error = _odd_minimax(low, degree)
                if self.error <= wanted:
                    self._stages.append(series)
                    depths = ((len(stage) - 1).bit_length() for stage in self._stages)
                    mapping_depth = 0 if (1 / self._bound).is_integer() else 1
                    self.depth = sum(depths) + mapping_depth
                    return
            # Another stage will follow, so this one is scaled to have a maximum of 1.
            self._stages.append(series / (1 + self.error))
            low = (1 - self.error) / (1 + self.error) / _OVERSHOOT

    def evaluate(
        self, evaluator: Evaluator, x: Ciphertext, *, factor: float, shift: float, needed_depth: int
    ) -> Ciphertext:
        """Return `factor * sign(x) + shift`.

        `needed_depth` is the depth of the caller's whole circuit. If `x` has fewer depths left, a
        StateError is raised before any polynomial is evaluated.
        """
        x = evaluator.finish_product("Sign", x)
        if x.depth + needed_depth > evaluator.config.max_depth:
            raise StateError(
                f"this accuracy needs {needed_depth} depths, but the ciphertext is at depth "
                f"{x.depth} of {evaluator.config.max_depth}. Use a deeper chain, or allow more "
                "error"
            )
        for number, series in enumerate(self.scaled_stages(factor, shift)):
            input_bound = self._bound if number == 0 else 1
            x = evaluator.chebyshev(x, series, (-input_bound, input_bound))
        return x

    def scaled_stages(self, factor: float, shift: float) -> tuple[tuple[float, ...], ...]:
        """Return the Chebyshev coefficients of each stage of `factor * sign(x) + shift`."""
        *stages, last = self._stages
        last = np.asarray(chebyshev.chebadd(factor * last, [shift]))
        return tuple(tuple(series.tolist()) for series in (*stages, last))

    def in_the_clear(self, x: Floats) -> Floats:
        """Evaluate the stages on numbers that are not encrypted."""
        x = x / self._bound
        for series in self._stages:
            x = np.asarray(chebyshev.chebval(x, series))
        return x


def _odd_minimax(low: float, degree: int) -> tuple[Floats, float]:
    """Return the odd Chebyshev series of `degree` that is nearest to 1, and its largest error.

    The fit is on the interval from `low` to `_OVERSHOOT`, by the Remez exchange algorithm.
    """
    grid = np.sqrt(
        np.interp(-np.cos(np.linspace(0, np.pi, _GRID)), (-1, 1), (low**2, _OVERSHOOT**2))
    )
    basis, count = chebyshev.chebvander(grid, degree)[:, 1::2], (degree + 3) // 2
    nodes = np.linspace(0, _GRID - 1, count).astype(int)
    for _ in range(20):
        system = np.column_stack([basis[nodes], (-1.0) ** np.arange(count)])
        odd = np.linalg.lstsq(system, np.ones(count))[0][:-1]
        errors = basis @ odd - 1
        # A lobe is a run of grid points on which the error has one sign.
        lobes = np.split(np.arange(_GRID), np.flatnonzero(np.diff(np.signbit(errors))) + 1)
        if len(lobes) != count:
            # The signs do not alternate as they should, because only rounding errors are left.
            break
        nodes = np.array([lobe[np.abs(errors[lobe]).argmax()] for lobe in lobes])
    series = np.zeros(degree + 1)
    series[1::2] = odd
    turning_points = chebyshev.chebroots(chebyshev.chebder(series)).real.clip(low, _OVERSHOOT)
    extremes = chebyshev.chebval(np.append(turning_points, [low, _OVERSHOOT]), series)
    bottom, top = float(extremes.min()), float(extremes.max())
    return series * 2 / (top + bottom), (top - bottom) / (top + bottom)
