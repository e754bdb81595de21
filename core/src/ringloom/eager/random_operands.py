"""Wraps sampled polynomials as values, so that they can be the operands of an operation.

Operations draw no randomness themselves. Key generation and encryption draw it from a `Sampler`,
and pass it in.
"""

import torch

from ringloom.config import CkksConfig
from ringloom.values.sampling import Sampler
from ringloom.values.storage import Resident
from ringloom.values.types import Axes, Domain, IntegerType, NoiseType, PolyType, Primes
from ringloom.values.value import Value


def integer_operand(
    config: CkksConfig,
    words: torch.Tensor,
    device: torch.device,
    kind: type[IntegerType] = NoiseType,
) -> Value[IntegerType]:
    """Return polynomials with integer coefficients as a value on `device`.

    `words` has the axes `[*axes, word, N]`, where the `word` axis splits a coefficient into machine
    words. The default `kind`, `NoiseType`, marks the value as secret. Pass `IntegerType` for public
    coefficients.
    """
    integers = kind(tuple(words.shape[:-2]), words.shape[-2])
    return Value(config, integers, Resident(words.to(device)))


def uniform_operand(
    config: CkksConfig, sampler: Sampler, axes: Axes, primes: Primes, device: torch.device
) -> Value[PolyType]:
    """Return new uniformly random polynomials modulo `primes`, in the NTT domain.

    `axes` is the shape of the array of polynomials. The value keeps the public seeds from which the
    polynomials were generated, so that a file can store the seeds instead of the polynomials.
    """
    data, seeds = sampler.uniform(axes, primes)
    uniform = PolyType(axes, primes, Domain.NTT)
    return Value(config, uniform, Resident(data.to(device)), None, seeds)
