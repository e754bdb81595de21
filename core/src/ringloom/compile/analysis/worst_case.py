"""Interval arithmetic: bounds on values and errors that hold for all inputs in their ranges."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ringloom.compile.analysis.polynomial_gains import argument_gain
from ringloom.ir.port import Port, Range
from ringloom.ops.activations import Approximation, activation
from ringloom.ops.linear_maps.base import LinearMap, Sparse
from ringloom.ops.linear_maps.views import Spread, Sum
from ringloom.ops.noise import TAIL
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes

# A linear map with at most this many multiplications is converted to an explicit sparse matrix.
_SMALL_MAP = 1 << 12


@dataclass(frozen=True)
class Bounds:
    """What is known about a flattened tensor. Each field has an entry for each element.

    - `low` and `high` bound the exact value.
    - `bias` bounds the error from polynomial approximations.
    - `deviation` bounds the standard deviation of the encryption noise.
    - `covariance_bound` is the diagonal of a matrix D for which D minus the noise's covariance
      matrix is positive semidefinite.

    `covariance_bound` is needed because elements may share noise, which then adds up faster than
    independent noise. However the elements are correlated, the noise of sum(w[i] * x[i]) has a
    variance of at most sum(w[i]^2 * covariance_bound[i]).
    """

    low: Floats
    high: Floats
    bias: Floats
    deviation: Floats
    covariance_bound: Floats

    @classmethod
    def exact(cls, low: Floats, high: Floats) -> "Bounds":
        """Return bounds on an exact value, which has no bias and no noise."""
        zero = np.zeros(len(low))
        return cls(low, high, zero, zero, zero)

    @property
    def magnitude(self) -> Floats:
        """A bound on each element's absolute value, errors included."""
        return np.maximum(-self.low, self.high) + self.bias + TAIL * self.deviation

    def amplified(self, gain: Floats | float) -> "Bounds":
        """Return the same range, with the errors multiplied by `gain`."""
        errors = self.bias * gain, self.deviation * gain, self.covariance_bound * gain**2
        return Bounds(self.low, self.high, *errors)


class WorstCase:
    """An `ErrorModel` whose values are `Bounds`."""

    def input(self, name: str, port: Port) -> Bounds:
        limits: tuple[Floats | float, ...] = port.range or (-np.inf, np.inf)
        if port.ranges and not port.ranges.advisory:
            limits = port.ranges.low, port.ranges.high
        ends = (np.full(port.shape, end, float).ravel() for end in limits)
        return Bounds.exact(*(map(port.layout.spread, ends) if port.layout else ends))

    def constant(self, values: Floats) -> Bounds:
        return Bounds.exact(values, values)

    def add(self, x: Bounds, y: Bounds, sign: int) -> Bounds:
        low, high = (y.low, y.high) if sign > 0 else (-y.high, -y.low)
        return _with_summed_errors(x, y, x.low + low, x.high + high)

    def multiply(self, x: Bounds, y: Bounds) -> Bounds:
        corners = np.stack([x.low * y.low, x.high * y.high, x.low * y.high, x.high * y.low])
        low = corners.min(axis=0)
        # A square is never negative.
        if x is y:
            low = np.maximum(low, 0)
        return _with_summed_errors(
            x.amplified(y.magnitude), y.amplified(x.magnitude), low, corners.max(axis=0)
        )

    def linear(self, linear_map: LinearMap, x: Bounds) -> Bounds:
        matrix = _as_matrix_if_small(linear_map)
        sizes = matrix.map_entries(np.abs)
        centre, radius = matrix.times((x.low + x.high) / 2), sizes.times((x.high - x.low) / 2)
        # For the matrix M and D = diag(x.covariance_bound), the result's covariance is at most
        # C = M D M^T, and `rows` has the square roots of C's diagonal. Gershgorin's theorem, for C
        # scaled to a unit diagonal, makes the new `covariance_bound[i]` the sum over k of
        # rows[i] * |C[i, k]| / rows[k]. The code uses |M| for M, which can only raise that sum.
        rows = np.sqrt(matrix.map_entries(np.square).times(x.covariance_bound))
        shares = sizes.transposed_times(np.divide(1, rows, np.zeros_like(rows), where=rows > 0))
        deviation = np.minimum(rows, sizes.times(x.deviation))
        covariance_bound = rows * sizes.times(x.covariance_bound * shares)
        return Bounds(
            centre - radius, centre + radius, sizes.times(x.bias), deviation, covariance_bound
        )

    def matmul(self, x: Bounds, y: Bounds, shape: Axes) -> Bounds:
        batch, rows, inner, columns = shape
        left = self.linear(Spread((batch, rows, inner, 1), shape), x)
        right = self.linear(Spread((batch, 1, inner, columns), shape), y)
        return self.linear(Sum(shape, (batch, rows, 1, columns)), self.multiply(left, right))

    def lookup(self, table: Floats, ids: Bounds) -> Bounds:
        count = len(ids.low)
        return Bounds.exact(np.tile(table.min(axis=0), count), np.tile(table.max(axis=0), count))

    def activate(self, function: str, x: Bounds) -> Bounds:
        low, high = activation(function).image(x.low, x.high)
        return replace(x, low=low, high=high)

    def approximate(self, polynomial: Approximation, x: Bounds) -> Bounds:
        ends = (polynomial.argument(end.clip(-1, 1)) for end in (x.low, x.high))
        low, high = activation(polynomial.function).image(*ends)
        y = x.amplified(argument_gain(polynomial))
        return replace(y, low=low, high=high, bias=y.bias + polynomial.error)

    def within(self, x: Bounds, low: float, high: float) -> Bounds:
        return replace(
            x, low=np.fmax(x.low, low).clip(max=high), high=np.fmin(x.high, high).clip(low)
        )

    def biased(self, x: Bounds, bias: float) -> Bounds:
        return replace(x, bias=x.bias + bias)

    def noisy(self, x: Bounds, variance: float) -> Bounds:
        deviation = np.sqrt(x.deviation**2 + variance)
        return Bounds(x.low, x.high, x.bias, deviation, x.covariance_bound + variance)

    def cleared(self, x: Bounds, mask: Bounds) -> Bounds:
        low, high, bias = (np.where(mask.low != 0, 0, part) for part in (x.low, x.high, x.bias))
        return replace(x, low=low, high=high, bias=bias)

    def range(self, x: Bounds) -> Range:
        return float(x.low.min()), float(x.high.max())

    def errors(self, x: Bounds) -> tuple[float, float]:
        return float(x.bias.max()), TAIL * float(x.deviation.max())

    def strains(self, x: Bounds, slack: float) -> tuple[float, float]:
        bias, noise = self.errors(x)
        return bias / (slack / 2), noise / (slack / 2)


def _as_matrix_if_small(linear_map: LinearMap) -> LinearMap:
    """Return a small map as a sparse matrix, and a large one unchanged.

    The matrix is faster to apply. It also omits zero weights, which would turn an infinite bound
    into NaN.
    """
    return Sparse.of(linear_map.matrix) if linear_map.products <= _SMALL_MAP else linear_map


def _with_summed_errors(x: Bounds, y: Bounds, low: Floats, high: Floats) -> Bounds:
    """Return the range [low, high] with the errors of `x` and `y` added together.

    However two noises with covariances A and B are correlated, the covariance of their sum is at
    most A / s + B / (1 - s) for any s in (0, 1). Here s = a / (a + b), where a and b are the square
    roots of the largest `covariance_bound` of `x` and of `y`.
    """
    first, second = math.sqrt(x.covariance_bound.max()), math.sqrt(y.covariance_bound.max())
    covariance_bound = x.covariance_bound + y.covariance_bound
    if first and second:
        covariance_bound = (first + second) * (
            x.covariance_bound / first + y.covariance_bound / second
        )
    return Bounds(low, high, x.bias + y.bias, x.deviation + y.deviation, covariance_bound)
