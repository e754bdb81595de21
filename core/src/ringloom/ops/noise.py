"""Variances of the two basic sources of CKKS noise: rounding, and the error in a switching key.

The compiler's error forecast and the bootstrap's error model are both built from these. An argument
named `degree` is the ring's degree N.
"""

import functools
import math

from ringloom.config import CkksConfig
from ringloom.config.chain import SHORT_MARGIN_BITS, split_digits

# The variance of each coefficient of the error polynomial in a key or a fresh encryption.
ERROR_VARIANCE = 10.5
# The number of standard deviations that error bounds allow for. A slot's noise has the tails of a
# Laplace distribution, so it exceeds 12 deviations with a probability of about 2^-24.
TAIL = 12


def rounding_variance(degree: int) -> float:
    """Return the variance that one rescale adds to the real part of a slot, at a scale of 1.

    A rescale rounds both components, with a variance of 1/12 in each coefficient. Decryption
    multiplies the second by the ternary secret, which has about 2N/3 nonzero coefficients.
    """
    return degree / 2 * (1 + 2 * degree / 3) / 12


def joint_relinearization_gain(degree: int, parties: int) -> float:
    """Return the ratio of the error variances of a joint relinearization and a joint rotation key.

    A joint key is one that several `parties` make together. The relinearization key's error is the
    sum of three errors, two of which are multiplied by a sum of the parties' ternary secrets.
    """
    return 1 + 2 * degree * parties * 2 / 3


@functools.lru_cache(maxsize=256)
def key_noise_ratio(config: CkksConfig) -> float:
    """Return the variance that a key's error adds in a key switch, over `rounding_variance`.

    A digit of modulus D is multiplied by the key's error and divided by P, whereas a rounding error
    is multiplied by the secret, whose coefficients have variance 2/3. The ratio therefore grows
    with the sum of (D/P)^2 over the digits.
    """
    special, digits = math.prod(config.p_moduli), split_digits(config.q_moduli, config.digits)
    ratio = sum((math.prod(digit) / special) ** 2 for digit in digits)
    if config.has_short_key_switch:
        # A short key switch uses only some of the special primes. Their product may exceed the
        # digits' moduli by as little as SHORT_MARGIN_BITS bits.
        ratio = max(ratio, 4.0**-SHORT_MARGIN_BITS)
    return ERROR_VARIANCE / (2 / 3) * ratio
