"""The benchmark's workloads and its method, for any CKKS library.

The comparison with other libraries loads this file on Python 3.10, so it imports only NumPy.

Inputs are seeded, real and uniform on [-1, 1], in all slots of a fresh ciphertext. Keys and
plaintexts are made beforehand. Every call leaves its inputs alone and allocates its result.
"""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebval
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Ct = Any  # a library's ciphertext

DIMENSION = 64


class Contender(ABC):
    """What the workloads need of a library. Rotations go left."""

    lacks: tuple[str, ...] = ()

    @abstractmethod
    def encode(self, values: Vector) -> Any: ...
    @abstractmethod
    def encrypt(self, values: Vector) -> Ct:
        """Encode, and encrypt with the public key."""

    @abstractmethod
    def decrypt(self, ct: Ct) -> Vector: ...
    @abstractmethod
    def drop_to_last(self, ct: Ct) -> Ct: ...
    @abstractmethod
    def add(self, a: Ct, b: Ct) -> Ct: ...
    @abstractmethod
    def multiply_plaintext(self, a: Ct, b: Any) -> Ct:
        """Multiply and rescale."""

    @abstractmethod
    def multiply(self, a: Ct, b: Ct) -> Ct:
        """Multiply, relinearize and rescale."""

    @abstractmethod
    def set_rotation_keys(self, steps: Sequence[int]) -> None:
        """Throw away all rotation keys, and make those for `steps`."""

    @abstractmethod
    def rotate(self, ct: Ct, step: int) -> Ct: ...
    @abstractmethod
    def rotate_many(self, ct: Ct, steps: Sequence[int]) -> list[Ct]: ...
    @abstractmethod
    def chebyshev(self, ct: Ct, coefficients: Vector) -> Ct: ...
    @abstractmethod
    def matrix_product(self, matrix: Vector, slots: int) -> Callable[[Ct], Ct]:
        """Return `matrix @ v`, for a ciphertext that has v repeated in all its slots."""


@dataclass(frozen=True)
class Job:
    """`read` turns what `run` returns into numbers, which should be `expected`."""

    run: Callable[[], Any]
    read: Callable[[Any], Vector]
    expected: Vector


class Workloads:
    """Each public method prepares the workload of its name."""

    def __init__(self, contender: Contender, slots: int) -> None:
        self._it, self._rng = contender, np.random.default_rng(0)
        self._x, self._y = self._rng.uniform(-1, 1, (2, slots))
        self._a = contender.encrypt(self._x)

    def mul(self) -> Job:
        b = self._it.encrypt(self._y)
        return self._job(lambda: self._it.multiply(self._a, b), self._x * self._y)

    def rotate(self) -> Job:
        self._it.set_rotation_keys([1])
        return self._job(lambda: self._it.rotate(self._a, 1), np.roll(self._x, -1))

    def hoisted8(self) -> Job:
        it, steps = self._it, range(1, 9)
        it.set_rotation_keys(steps)
        return Job(
            lambda: it.rotate_many(self._a, steps),
            lambda cts: np.stack([it.decrypt(it.drop_to_last(ct)) for ct in cts]),
            np.stack([np.roll(self._x, -step) for step in steps]),
        )

    def chebyshev31(self) -> Job:
        series = self._rng.uniform(-1, 1, 32) / np.arange(1, 33)
        return self._job(lambda: self._it.chebyshev(self._a, series), chebval(self._x, series))

    def matvec64(self) -> Job:
        matrix = self._rng.uniform(-1, 1, (DIMENSION, DIMENSION)) / math.sqrt(DIMENSION)
        v, copies = self._x[:DIMENSION], len(self._x) // DIMENSION
        product, ct = (
            self._it.matrix_product(matrix, len(self._x)),
            self._it.encrypt(np.tile(v, copies)),
        )
        return self._job(lambda: product(ct), np.tile(matrix @ v, copies))

    def mul_plain(self) -> Job:
        plaintext = self._it.encode(self._y)
        return self._job(lambda: self._it.multiply_plaintext(self._a, plaintext), self._x * self._y)

    def encrypt(self) -> Job:
        return self._job(lambda: self._it.encrypt(self._x), self._x)

    def rotation_keygen(self) -> Job:
        """The error is that of a rotation with the key."""
        return Job(
            lambda: self._it.set_rotation_keys([1]),
            lambda _: self._it.decrypt(self._it.rotate(self._a, 1)),
            np.roll(self._x, -1),
        )

    def add(self) -> Job:
        b = self._it.encrypt(self._y)
        return self._job(lambda: self._it.add(self._a, b), self._x + self._y)

    def decrypt(self) -> Job:
        return Job(lambda: self._it.decrypt(self._a), np.asarray, self._x)

    def decrypt_dropped(self) -> Job:
        """Drop to the last depth first, which is a peer's fastest way to decrypt."""
        return Job(lambda: self._it.decrypt(self._it.drop_to_last(self._a)), np.asarray, self._x)

    def _job(self, run: Callable[[], Ct], expected: Any) -> Job:
        return Job(run, self._it.decrypt, expected)


NAMES = tuple(name for name in vars(Workloads) if not name.startswith("_"))


def measure(job: Job, seconds: float) -> dict[str, float]:
    """Warm up once, then time at least 3 calls, and up to 200 while `seconds` last."""
    result, times = job.run(), list[float]()
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or (time.perf_counter() < deadline and len(times) < 200):
        result = None  # freed outside the timed region
        start = time.perf_counter()
        result = job.run()
        times.append(1e3 * (time.perf_counter() - start))
    errors = np.abs(job.read(result) - job.expected)
    return {
        "median_ms": statistics.median(times),
        "min_ms": min(times),
        "max_ms": max(times),
        "runs": len(times),
        "max_abs_error": float(errors.max()),
        "mean_abs_error": float(errors.mean()),
    }
