"""The randomness of a session, all derived from seeds.

The common polynomials come from the session's identifier, so every party finds the same ones. A
party's secret and noise come from its own seed, which the operating system supplied. A share is
therefore a function of what it is for, and making it again cannot give a second noise sample.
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

FLOODING_RADIX = 256
_DIGIT_DEVIATION = 2 * FLOODING_RADIX  # enough to smooth out the steps of the next digit


class DerivedSampler(Sampler):
    """Draw number i has the AES key HMAC-SHA-256(seed, "label i")."""

    def __init__(self, config: CkksConfig, seed: bytes, label: str) -> None:
        super().__init__(config)
        self._keys = (
            hmac.digest(seed, f"{label} {number}".encode(), "sha256")
            for number in itertools.count()
        )

    def fresh_bytes(self) -> bytes:
        return next(self._keys)


def common_polynomial(config: CkksConfig, session: str, name: str, key: PolyType) -> Polynomial:
    """Return the uniform polynomial of the key `name`, with another one for each digit."""
    uniform = component_type(key)
    sampler = DerivedSampler(config, bytes.fromhex(session), name)
    data, seeds = sampler.uniform(uniform.axes, uniform.primes)
    return Value(config, uniform, Resident(data), None, seeds)


class PartySecrets:
    """One party's secret key and noise. Each `label` must be used for a single purpose."""

    def __init__(self, ring: Ring, seed: bytes) -> None:
        self.ring, self._seed = ring, seed
        self.secret_key = self.ternary_key("secret")

    def ternary_key(self, label: str) -> SecretKey:
        ternary = self.ring.small_integers(self._sampler(label).ternary(()))
        key: SecretKey = self.ring.compute(rlwe.secret_key, ternary)
        return key

    def error(self, label: str, axes: Axes) -> Value[IntegerType]:
        return self.ring.small_integers(self._sampler(f"error {label}").error(axes))

    def flooding_digits(self, label: str, deviation: float) -> Value[IntegerType]:
        """Return Gaussian integers of this deviation, as digits in base 256, the lowest first.

        One rounded double would leave the low bits of a large integer zero, and the noise that it
        should hide would show there. So each digit is a rounded Gaussian of its own.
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
