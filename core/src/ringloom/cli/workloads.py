"""The operations that the benchmark times, and how it times them, for any CKKS library.

A library takes part by implementing `Contender`. `Workloads` turns that into one `Job` for each
operation, and `measure` times a job and checks its result.

Inputs are fresh ciphertexts whose slots all hold seeded real numbers, uniform on [-1, 1]. The keys
and plaintexts that an operation uses are made before the timing starts. Every timed call leaves its
inputs unchanged and allocates its result.

The comparison with other libraries loads this file on Python 3.10 without Ringloom, so it may
import no package but NumPy.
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
# A ciphertext, of whichever class the library under test uses.
Ct = Any

# The size of the square matrix in the workload `matvec64`.
DIMENSION = 64


class Contender(ABC):
    """The operations that a CKKS library must provide to be benchmarked.

    A rotation by a positive step moves slots to the left. `lacks` names the workloads that the
    library cannot run with its parameters.
    """

    lacks: tuple[str, ...] = ()

    @abstractmethod
    def encode(self, values: Vector) -> Any:
        """Return a plaintext for `multiply_plaintext`."""

    @abstractmethod
    def encrypt(self, values: Vector) -> Ct:
        """Encode, and encrypt with the public key."""

    @abstractmethod
    def decrypt(self, ct: Ct) -> Vector:
        """Decrypt and decode, and return the real part of each slot."""

    @abstractmethod
    def drop_to_last(self, ct: Ct) -> Ct:
        """Drop primes until the ciphertext is at its last level."""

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
    def rotate_many(self, ct: Ct, steps: Sequence[int]) -> list[Ct]:
        """Rotate one ciphertext by each of `steps`, with hoisting if the library has it."""

    @abstractmethod
    def chebyshev(self, ct: Ct, coefficients: Vector) -> Ct:
        """Evaluate the Chebyshev series with these coefficients on the interval [-1, 1]."""

    @abstractmethod
    def matrix_product(self, matrix: Vector, slots: int) -> Callable[[Ct], Ct]:
        """Return a function that computes `matrix @ v` from a ciphertext.

        The ciphertext holds the vector v repeated over all its `slots` slots.
        """


@dataclass(frozen=True)
class Job:
    """One prepared workload.

    `run()` is the call to time. `read` converts its result to numbers, which should equal
    `expected`.
    """

    run: Callable[[], Any]
    read: Callable[[Any], Vector]
    expected: Vector


class Workloads:
    """Prepares the benchmark's jobs for one library, with ciphertexts of `slots` slots.

    Each public method makes the keys and inputs for the workload of its name, and returns the Job.
    """

    def __init__(self, contender: Contender, slots: int) -> None:
        self._library, self._rng = contender, np.random.default_rng(0)
        self._x, self._y = self._rng.uniform(-1, 1, (2, slots))
        self._encrypted_x = contender.encrypt(self._x)

    def mul(self) -> Job:
        """Multiply two ciphertexts, relinearize and rescale."""
        b = self._library.encrypt(self._y)
        return self._job(lambda: self._library.multiply(self._encrypted_x, b), self._x * self._y)

    def rotate(self) -> Job:
        self._library.set_rotation_keys([1])
        return self._job(lambda: self._library.rotate(self._encrypted_x, 1), np.roll(self._x, -1))

    def hoisted8(self) -> Job:
        """Rotate one ciphertext by each of the steps 1 to 8, in one hoisted call."""
        library, steps = self._library, range(1, 9)
        library.set_rotation_keys(steps)
        return Job(
            lambda: library.rotate_many(self._encrypted_x, steps),
            lambda cts: np.stack([library.decrypt(library.drop_to_last(ct)) for ct in cts]),
            np.stack([np.roll(self._x, -step) for step in steps]),
        )

    def chebyshev31(self) -> Job:
        """Evaluate a Chebyshev series of degree 31."""
        series = self._rng.uniform(-1, 1, 32) / np.arange(1, 33)
        return self._job(
            lambda: self._library.chebyshev(self._encrypted_x, series), chebval(self._x, series)
        )

    def matvec64(self) -> Job:
        """Multiply an encrypted vector by a public 64 by 64 matrix."""
        matrix = self._rng.uniform(-1, 1, (DIMENSION, DIMENSION)) / math.sqrt(DIMENSION)
        v, copies = self._x[:DIMENSION], len(self._x) // DIMENSION
        product = self._library.matrix_product(matrix, len(self._x))
        ct = self._library.encrypt(np.tile(v, copies))
        return self._job(lambda: product(ct), np.tile(matrix @ v, copies))

    def mul_plain(self) -> Job:
        """Multiply a ciphertext by a plaintext, and rescale."""
        plaintext = self._library.encode(self._y)
        return self._job(
            lambda: self._library.multiply_plaintext(self._encrypted_x, plaintext),
            self._x * self._y,
        )

    def encrypt(self) -> Job:
        return self._job(lambda: self._library.encrypt(self._x), self._x)

    def rotation_keygen(self) -> Job:
        """Generate one rotation key. The reported error is that of a rotation with that key."""
        return Job(
            lambda: self._library.set_rotation_keys([1]),
            lambda _: self._library.decrypt(self._library.rotate(self._encrypted_x, 1)),
            np.roll(self._x, -1),
        )

    def add(self) -> Job:
        b = self._library.encrypt(self._y)
        return self._job(lambda: self._library.add(self._encrypted_x, b), self._x + self._y)

    def decrypt(self) -> Job:
        return Job(lambda: self._library.decrypt(self._encrypted_x), np.asarray, self._x)

    def decrypt_dropped(self) -> Job:
        """Drop to the last level and then decrypt, which is how other libraries decrypt fastest."""
        return Job(
            lambda: self._library.decrypt(self._library.drop_to_last(self._encrypted_x)),
            np.asarray,
            self._x,
        )

    def _job(self, run: Callable[[], Ct], expected: Any) -> Job:
        return Job(run, self._library.decrypt, expected)


# The names of the workloads, which are the public methods of `Workloads`.
NAMES = tuple(name for name in vars(Workloads) if not name.startswith("_"))


def measure(job: Job, seconds: float) -> dict[str, float]:
    """Time a job, and return its times in milliseconds, its number of runs and its errors.

    After one warm-up call, the job is repeated until `seconds` have passed, but at least 3 times
    and at most 200. The errors are those of the last result.
    """
    result, times = job.run(), list[float]()
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or (time.perf_counter() < deadline and len(times) < 200):
        # The previous result is freed here, outside the timed region.
        result = None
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
