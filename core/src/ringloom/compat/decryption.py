"""What `Decrypt` makes of the decoded slots: OpenFHE's estimate of their error, and its noise."""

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

_LEAST_PRECISION = 5


def flooding_deviation(options: Mapping[str, Any]) -> float:
    """Return the deviation that noise flooding adds to each value, or 0 in the other modes."""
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
    """Return the values to show, and for real ones their bits of precision.

    `copies` has a row for each repetition of the message within the ring's slots.
    """
    values, flooding = copies.mean(axis=0), flooding_deviation(options)
    if options["CKKSDataType"] is CKKSDataType.COMPLEX:
        if flooding:
            values = values + flooding * _noise(config, copies, 2 * len(values)).view(complex)
        return values, None
    # Imaginary parts are pure error. Too few of them would misjudge it.
    errors = values.imag if len(values) >= 4 else copies.imag / math.sqrt(len(copies))
    deviation = max(float(np.sqrt(np.square(errors).mean())), 2.0**-120)
    if _precision_bits(deviation) < _LEAST_PRECISION:
        raise StateError(
            f"Decrypt: the error is about {deviation:.2g}, so the result means nothing. A "
            "value may have outgrown its modulus, or the interval of a series"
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
    """The seed is as secret as the error. Decrypting twice then gives nothing to average."""
    seed = int.from_bytes(hashlib.sha256(copies.tobytes()).digest())
    return Sampler(config, seed).normal(count)
