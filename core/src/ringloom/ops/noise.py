"""The two sources of noise that every operation shares: rounding, and a switching key's error."""

import functools
import math

from ringloom.config import CkksConfig
from ringloom.config.chain import SHORT_MARGIN_BITS, split_digits

ERROR_VARIANCE = 10.5  # of a coefficient of a key's or an encryption's error
# A slot's noise has Laplace tails, so it passes 12 deviations with probability 2^-24.
TAIL = 12


def rounding_variance(degree: int) -> float:
    """Return what a rescale adds to the real part of a slot, at a scale of 1.

    It rounds both components, and the second is multiplied by the ternary secret.
    """
    return degree / 2 * (1 + 2 * degree / 3) / 12


def joint_relinearization_gain(degree: int, parties: int) -> float:
    """Return the variance of a joint relinearization key's error, over a joint rotation key's.

    It is the sum of three errors. Two of them are multiplied by a sum of ternary secrets.
    """
    return 1 + 2 * degree * parties * 2 / 3


@functools.lru_cache(maxsize=256)
def key_share(config: CkksConfig) -> float:
    """Return the variance that a switching key's error adds, over that of a rounding.

    Each digit D meets the key's error and is divided by P, whereas a rounding meets the secret.
    """
    special, digits = math.prod(config.p_moduli), split_digits(config.q_moduli, config.digits)
    ratio = sum((math.prod(digit) / special) ** 2 for digit in digits)
    if config.has_short_key_switch:
        ratio = max(ratio, 4.0**-SHORT_MARGIN_BITS)
    return ERROR_VARIANCE / (2 / 3) * ratio
