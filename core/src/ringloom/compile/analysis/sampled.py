"""What happens to the user's samples."""

import math
from collections.abc import Mapping

import numpy as np

from ringloom.compile.frontend.inputs import with_margin
from ringloom.ir.interface import Port, Range
from ringloom.ops.activations import Approximation, activation
from ringloom.values.sparse import Floats, SparseMatrix

# By how much an error may exceed the largest that the samples show.
_BIAS_MARGIN, _NOISE_MARGIN = 3, 6


class Sampled:
    """A value is `[version, sample, element]`: exact, then with polynomials, then with noise too.

    There are only as many versions as the Program has given rise to so far.
    """

    def __init__(self, samples: Mapping[str, Floats], has_margin: bool = True) -> None:
        self._samples, self._has_margin = samples, has_margin
        self._random = np.random.default_rng(0)  # simulated noise, which hides nothing

    def input(self, name: str, port: Port) -> Floats:
        samples = self._samples[name]
        return (port.layout.spread(samples) if port.layout else samples)[None]

    def constant(self, values: Floats) -> Floats:
        return values[None, None]

    def add(self, x: Floats, y: Floats, sign: int) -> Floats:
        x, y = _versions(x, len(y)), _versions(y, len(x))
        return x + y if sign > 0 else x - y

    def multiply(self, x: Floats, y: Floats) -> Floats:
        return _versions(x, len(y)) * _versions(y, len(x))

    def linear(self, matrix: SparseMatrix, x: Floats) -> Floats:
        return matrix.times_each(x.reshape(-1, matrix.width)).reshape(*x.shape[:2], -1)

    def activate(self, function: str, x: Floats) -> Floats:
        return activation(function)(x)

    def approximate(self, polynomial: Approximation, x: Floats) -> Floats:
        # Row by row, so that the recurrence stays in the cache.
        rows = [[polynomial(row) for row in version] for version in _versions(x, 2)[1:]]
        return np.concatenate([polynomial.exact(x[:1]), rows])

    def within(self, x: Floats, low: float, high: float) -> Floats:
        return x

    def noisy(self, x: Floats, variance: float) -> Floats:
        count = len(next(iter(self._samples.values())))
        result = np.broadcast_to(_versions(x, 3), (3, count, x.shape[2])).copy()
        result[2] += math.sqrt(variance) * self._random.standard_normal(result.shape[1:])
        return result

    def range(self, x: Floats) -> Range:
        ends = float(x[0].min()), float(x[0].max())
        return with_margin(*ends) if self._has_margin else ends

    def errors(self, x: Floats) -> tuple[float, float]:
        with np.errstate(invalid="ignore"):
            bias, noise = np.abs(np.diff(_versions(x, 3), axis=0)).max(axis=(1, 2))
        return _BIAS_MARGIN * float(bias), _NOISE_MARGIN * float(noise)


def _versions(x: Floats, count: int) -> Floats:
    return x if len(x) >= count else x[np.arange(count).clip(max=len(x) - 1)]
