"""The randomness of a session, which is all derived from seeds.

The uniform polynomials in the keys, called the common polynomials, are derived from the session's
identifier, so every party finds the same ones. A party's secret and noise are derived from its own
seed, which the operating system supplied, and from a label that says what they are for. Making a
share again therefore gives the same share. Two shares with different noise would let others average
the noise away.
"""

import hmac
import itertools
import math

import numpy as np
import torch

from ringloom.config import CkksConfig
from ringloom.multiparty.ring import Polynomial, Ring, component_type
from ringloom.ops import rlwe
from ringloom.values.keys import SecretKey
from ringloom.values.sampling import Sampler
from ringloom.values.storage import Resident
from ringloom.values.types import Axes, IntegerType, PolyType
from ringloom.values.value import Value

# Flooding noise, the large noise in a decryption share, is drawn as digits in this base. See
# `PartySecrets.flooding_digits`.
FLOODING_RADIX = 256
# The standard deviation of each digit but the highest. It is wide enough to fill the gaps between
# the multiples of the radix that the next digit contributes.
_DIGIT_DEVIATION = 2 * FLOODING_RADIX


class DerivedSampler(Sampler):
    """A Sampler whose draws are determined by `seed` and `label`.

    A Sampler expands each draw from a new AES key. Here, the key of draw number i is the
    HMAC-SHA-256, under `seed`, of the text `f"{label} {i}"`.
    """

    def __init__(self, config: CkksConfig, seed: bytes, label: str) -> None:
        super().__init__(config)
        self._keys = (
            hmac.digest(seed, f"{label} {number}".encode(), "sha256")
            for number in itertools.count()
        )

    def fresh_bytes(self) -> bytes:
        return next(self._keys)


def common_polynomial(config: CkksConfig, session: str, name: str, key: PolyType) -> Polynomial:
    """Return the uniform component of the key called `name`, which has the type `key`.

    `session` is the session's identifier. For a key-switching key, the result has one polynomial
    for each digit.
    """
    uniform = component_type(key)
    sampler = DerivedSampler(config, bytes.fromhex(session), name)
    data, seeds = sampler.uniform(uniform.axes, uniform.primes)
    return Value(config, uniform, Resident(data), None, seeds)


class PartySecrets:
    """One party's secret key, and the source of its noise, both derived from `seed`.

    The same `label` always gives the same sample, so each label must serve a single purpose.
    """

    def __init__(self, ring: Ring, seed: bytes) -> None:
        self.ring, self._seed = ring, seed
        self.secret_key = self.ternary_key("secret")

    def ternary_key(self, label: str) -> SecretKey:
        """Return a secret key with coefficients -1, 0 and 1."""
        ternary = self.ring.small_integers(self._sampler(label).ternary(()))
        key: SecretKey = self.ring.compute(rlwe.secret_key, ternary)
        return key

    def error(self, label: str, axes: Axes) -> Value[IntegerType]:
        """Return small RLWE error polynomials, with the leading axes `axes`."""
        return self.ring.small_integers(self._sampler(f"error {label}").error(axes))

    def flooding_digits(self, label: str, deviation: float) -> Value[IntegerType]:
        """Return N Gaussian integers of standard deviation `deviation`, as digits in base 256.

        The result has the axes `[digit, 1, N]`, with the lowest digit first. The integers can be
        too long for a double's 53 bits, so a single rounded double would have zeros in its low
        bits. The ciphertext's own noise, which flooding must hide, would then show in those bits.
        So each digit is a rounded Gaussian of its own, which may be negative or exceed the base.
        """
        lower_digits = max(math.floor(math.log(deviation / _DIGIT_DEVIATION, FLOODING_RADIX)), 0)
        lower_variance = sum(
            (_DIGIT_DEVIATION * FLOODING_RADIX**place) ** 2 for place in range(lower_digits)
        )
        top = math.sqrt(deviation**2 - lower_variance) / FLOODING_RADIX**lower_digits
        sampler, degree = self._sampler(f"flooding {label}"), self.ring.config.N
        digits = [
            np.rint(spread * sampler.normal(degree)).astype(np.int64)
            for spread in [_DIGIT_DEVIATION] * lower_digits + [top]
        ]
        return self.ring.small_integers(torch.from_numpy(np.stack(digits)[:, None]))

    def _sampler(self, label: str) -> Sampler:
        return DerivedSampler(self.ring.config, self._seed, label)
