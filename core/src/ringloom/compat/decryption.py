"""The last step of `Decrypt`, which estimates the error and adds noise as OpenFHE does."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ringloom.compat.options import CKKSDataType, DecryptionNoiseMode, ExecutionMode
from ringloom.config import CkksConfig
from ringloom.errors import ParameterError, StateError
from ringloom.values.messages import Message
from ringloom.values.sampling import Sampler

# A result with fewer bits of precision than this is refused.
_LEAST_PRECISION = 5


def flooding_deviation(options: Mapping[str, Any]) -> float:
    """Return the standard deviation of the flooding noise in each decrypted value.

    It is 0 unless the options ask for `NOISE_FLOODING_DECRYPT` under `EXEC_EVALUATION`.
    """
    if (
        options["DecryptionNoiseMode"] is not DecryptionNoiseMode.NOISE_FLOODING_DECRYPT
        or options["ExecutionMode"] is not ExecutionMode.EXEC_EVALUATION
    ):
        return 0.0
    if not options["NoiseEstimate"]:
        raise ParameterError(
            "NOISE_FLOODING_DECRYPT needs SetNoiseEstimate, with the GetLogError() of a result "
            "from a run under EXEC_NOISE_ESTIMATION"
        )
    bits = options["NoiseEstimate"] - options["ScalingModSize"] + options["StatisticalSecurity"] / 2
    return float(math.sqrt(12 * options["NumAdversarialQueries"]) * 2.0**bits)


def revealed_values(
    config: CkksConfig, options: Mapping[str, Any], copies: Message
) -> tuple[Message, int | None]:
    """Return the values that `Decrypt` gives the caller, and their bits of precision.

    `copies` is the decoded slots, with a row for each repetition of the message. The values are the
    mean of the rows, plus any flooding noise. `REAL` values also get noise of about the size of
    their estimated error. `COMPLEX` values have no such estimate, so their precision is None.
    """
    values, flooding = copies.mean(axis=0), flooding_deviation(options)
    if options["CKKSDataType"] is CKKSDataType.COMPLEX:
        if flooding:
            values = values + flooding * _noise(config, copies, 2 * len(values)).view(complex)
        return values, None
    # The true values are real, so the imaginary parts are pure error. Fewer than four of them give
    # a poor estimate. In that case the imaginary parts of every row are used, scaled to the size
    # that the error has in a mean of the rows.
    errors = values.imag if len(values) >= 4 else copies.imag / math.sqrt(len(copies))
    deviation = max(float(np.sqrt(np.square(errors).mean())), 2.0**-120)
    if _precision_bits(deviation) < _LEAST_PRECISION:
        raise StateError(
            f"Decrypt: the error is about {deviation:.2g}, so the result means nothing. A "
            "value may have outgrown its modulus, or left the interval of a series"
        )
    if _precision_bits(deviation + flooding) < _LEAST_PRECISION:
        raise StateError(
            f"Decrypt: noise flooding adds about {flooding:.2g}, so the result would mean nothing. "
            "Use a larger ScalingModSize"
        )
    added = math.hypot(deviation * math.sqrt(2), flooding)
    noisy = values.real + added * _noise(config, copies, len(values))
    return noisy, _precision_bits(deviation + flooding)


def _precision_bits(deviation: float) -> int:
    return math.floor(-math.log2(deviation)) - 1


def _noise(config: CkksConfig, copies: Message, count: int) -> Any:
    """Return `count` standard normal numbers, which are seeded by the decoded slots.

    The slots include the ciphertext's error, so the seed is as secret as the error. Decrypting a
    ciphertext again gives the same noise, which therefore cannot be averaged away.
    """
    seed = int.from_bytes(hashlib.sha256(copies.tobytes()).digest())
    return Sampler(config, seed).normal(count)
