"""Measures ranges and errors by running a Program on the user's example inputs."""

import functools
import math
from collections.abc import Mapping

import numpy as np
import torch

from ringloom.compile.margins import with_margin
from ringloom.ir.port import Port, Range
from ringloom.ops import tensor
from ringloom.ops.activations import SLACK, Approximation, activation
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes

# The forecast is 3 a + 6 n, where a is the largest approximation error on the samples, and n the
# largest simulated noise. The factors allow for inputs and noise that the samples did not show.
_BIAS_FACTOR, _NOISE_FACTOR = 3, 6
# The number of intervals in the interpolation table that replaces a polynomial on large arrays.
_TABLE_STEPS = 1 << 16
# When errors are measured, interpolation may err by at most this share of the polynomial's error.
_TABLE_ERROR = 1e-3


class Sampled:
    """An `ErrorModel` whose values are arrays `[version, sample, element]`.

    Each tensor is computed in three versions. Version 0 is exact. Version 1 uses the polynomials in
    place of the activations, and version 2 also has simulated noise. So the bias is version 1 minus
    version 0, and the noise is version 2 minus version 1. Until a tensor has met a polynomial or
    noise, its array may have fewer versions, and each missing version equals the last stored one.

    `samples` has an array `[sample, element]` for each input. With `has_margin`, the method `range`
    widens the samples' range by `with_margin`. With `exact=False`, the only version is the one with
    polynomials, and on large arrays a polynomial is always interpolated in a table of its values.
    """

    def __init__(
        self, samples: Mapping[str, Floats], has_margin: bool = True, exact: bool = True
    ) -> None:
        self._samples, self._has_margin, self._exact = samples, has_margin, exact
        self._dtype = next(iter(samples.values())).dtype
        # This noise is only a simulation and protects no secret, so a fixed seed is safe.
        self._random = np.random.default_rng(0)

    def input(self, name: str, port: Port) -> Floats:
        samples = self._samples[name]
        return (port.layout.spread(samples) if port.layout else samples)[None]

    def constant(self, values: Floats) -> Floats:
        return values.astype(self._dtype, copy=False)[None, None]

    def add(self, x: Floats, y: Floats, sign: int) -> Floats:
        x, y = _same_versions(x, y)
        return x + y if sign > 0 else x - y

    def multiply(self, x: Floats, y: Floats) -> Floats:
        x, y = _same_versions(x, y)
        return x * y

    def linear(self, linear_map: LinearMap, x: Floats) -> Floats:
        rows = torch.from_numpy(np.require(x.reshape(-1, linear_map.width), requirements="W"))
        return linear_map.times_each(rows).numpy().reshape(*x.shape[:2], -1)

    def matmul(self, x: Floats, y: Floats, shape: Axes) -> Floats:
        (batch, rows, inner, columns), (x, y) = shape, _same_versions(x, y)
        left = x.reshape(*x.shape[:2], batch, rows, inner)
        product = left @ y.reshape(*y.shape[:2], batch, inner, columns)
        return product.reshape(*product.shape[:2], -1)

    def lookup(self, table: Floats, ids: Floats) -> Floats:
        rows = tensor.MEANINGS[tensor.lookup](torch.tensor(table), torch.tensor(ids))
        return rows.numpy().astype(self._dtype).reshape(*ids.shape[:2], -1)

    def activate(self, function: str, x: Floats) -> Floats:
        return activation(function).on_tensor(torch.tensor(x)).numpy()

    def approximate(self, polynomial: Approximation, x: Floats) -> Floats:
        if not self._exact:
            return _evaluate(polynomial, x, math.inf)
        tolerance = _TABLE_ERROR * polynomial.error
        inexact = _evaluate(polynomial, _versions(x, 2)[1:], tolerance)
        return np.concatenate([polynomial.exact(x[:1]), inexact])

    def within(self, x: Floats, low: float, high: float) -> Floats:
        return x

    def biased(self, x: Floats, bias: float) -> Floats:
        result = _versions(x, 2).copy()
        result[1:] += bias
        return result

    def noisy(self, x: Floats, variance: float) -> Floats:
        count = len(next(iter(self._samples.values())))
        result = np.empty((3, count, x.shape[2]), x.dtype)
        result[0], result[1] = x[0], x[min(1, len(x) - 1)]
        self._random.standard_normal(dtype=x.dtype, out=result[2])
        result[2] *= math.sqrt(variance)
        result[2] += x[-1]
        return result

    def cleared(self, x: Floats, mask: Floats) -> Floats:
        versions = _versions(x, 2)
        noise = versions - versions[1]
        noise[0] = 0
        return np.where(mask != 0, noise, versions)

    def range(self, x: Floats) -> Range:
        ends = float(x[0].min()), float(x[0].max())
        return with_margin(*ends) if self._has_margin else ends

    def errors(self, x: Floats) -> tuple[float, float]:
        with np.errstate(invalid="ignore"):
            bias, noise = np.abs(np.diff(_versions(x, 3), axis=0)).max(axis=(1, 2))
        return _BIAS_FACTOR * float(bias), _NOISE_FACTOR * float(noise)

    def strains(self, x: Floats, slack: float) -> tuple[float, float]:
        """Return the bias and the noise of a polynomial's argument, each divided by its margin.

        The margin for an element's bias is half of the element's distance to the nearer end of
        [-1, 1], or half of `slack` if that is more. The margin for its noise is the same, but at
        most half of `SLACK`. `slack` is the width that this polynomial leaves free at each end of
        [-1, 1], and `SLACK` is the most that it can be. The largest ratios over all elements are
        multiplied by `_BIAS_FACTOR` and `_NOISE_FACTOR`.
        """
        x = _versions(x, 3)
        with np.errstate(invalid="ignore"):
            room = np.maximum(1 - np.abs(x[0]), slack) / 2
            bias = (np.abs(x[1] - x[0]) / room).max()
            noise = (np.abs(x[2] - x[1]) / np.minimum(room, SLACK / 2)).max()
        return _BIAS_FACTOR * float(bias), _NOISE_FACTOR * float(noise)


def _versions(x: Floats, count: int) -> Floats:
    """Return `x` with at least `count` versions, by repeating its last one."""
    return x if len(x) >= count else x[np.arange(count).clip(max=len(x) - 1)]


def _same_versions(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Give two values equally many versions, unless one has a single version, which broadcasts."""
    return (x, y) if 1 in (len(x), len(y)) else (_versions(x, len(y)), _versions(y, len(x)))


def _evaluate(polynomial: Approximation, x: Floats, tolerance: float) -> Floats:
    """Return the polynomial's values at `x`.

    For speed, the values for a large `x` are interpolated linearly in a table of the polynomial,
    provided that this errs by at most `tolerance`. Arguments near or beyond the ends of [-1, 1] are
    always evaluated directly.
    """
    if x.size <= 2 * _TABLE_STEPS or _table(polynomial)[1] > tolerance:
        # Short pieces keep the arrays of the Chebyshev recurrence in the processor's cache.
        pieces = np.array_split(x.ravel(), x.size // (1 << 13) + 1)
        return np.concatenate([polynomial(piece) for piece in pieces]).reshape(x.shape)
    table, values = torch.from_numpy(_table(polynomial)[0].astype(x.dtype)), torch.tensor(x).ravel()
    positions = (values.nan_to_num().clamp(-1, 1) + 1) * (_TABLE_STEPS / 2)
    below = positions.int().clamp_(max=_TABLE_STEPS - 1)
    ends = table.index_select(0, below), table[1:].index_select(0, below)
    result = torch.lerp(*ends, positions - below).numpy().reshape(x.shape)
    outside = ~(np.abs(x) <= 1 - SLACK / 2)
    result[outside] = polynomial(x[outside].astype(float))
    return result


@functools.lru_cache(maxsize=64)
def _table(polynomial: Approximation) -> tuple[Floats, float]:
    """Return the values at evenly spaced points of [-1, 1], and the interpolation's error bound.

    The bound leaves out the points near the ends, where `_evaluate` does not interpolate.
    """
    table = polynomial(np.linspace(-1, 1, _TABLE_STEPS + 1))
    edge = int(_TABLE_STEPS * SLACK / 4) - 1
    return table, float(np.abs(np.diff(table[edge:-edge], 2)).max() / 4)
