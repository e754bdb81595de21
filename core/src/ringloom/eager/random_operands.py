"""Wraps a Sampler's draws as values, so that they can be the operands of an operation."""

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
    """Wrap integer polynomials `[*axes, word, N]`. As a NoiseType, they are treated as secret."""
    integers = kind(tuple(words.shape[:-2]), words.shape[-2])
    return Value(config, integers, Resident(words.to(device)))


def uniform_operand(
    config: CkksConfig, sampler: Sampler, axes: Axes, primes: Primes, device: torch.device
) -> Value[PolyType]:
    """Draw uniform polynomials on `primes`. The value keeps the public seeds that give them."""
    data, seeds = sampler.uniform(axes, primes)
    uniform = PolyType(axes, primes, Domain.NTT)
    return Value(config, uniform, Resident(data.to(device)), None, seeds)
