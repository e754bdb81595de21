"""Samples that drive unreduced sums to their bounds, which random operands never come near.

Fast kernels put off modular reductions for as long as a bound allows. Each sample here makes one
such sum as large as it can be, so that a kernel with a wrong bound gives a wrong result.
"""

import functools
import itertools
from collections.abc import Callable

import torch

from ringloom.plugin import ntt_root
from ringloom.values.types import CiphertextType, DiagonalsType, Domain, PolyType, RotationKeyType
from ringloom_conformance import integers
from ringloom_conformance.rings import with_prime_sizes
from ringloom_conformance.samples import Case, Sample


def growing_ntt(bits: int, sign: int) -> Sample:
    """Return an NTT of size 2^17 whose entry 0 grows by nearly q/2 in every stage.

    Stage k, counted from 1, adds a root times x[N / 2^k] to entry 0. The operand x is chosen so
    that each such product is nearly `sign` * q/2. The prime q has `bits` bits.
    """
    config = with_prime_sizes(17, [bits], [50], scale_bits=20)
    (q,), x = config.q_moduli, torch.zeros(1, config.N, dtype=torch.int64)
    x[0, 0] = q - 1 if sign > 0 else 1
    for position in (1 << k for k in range(config.log_n)):
        x[0, position] = sign * (q // 2 - q // 1024) * pow(ntt_root(q, config.N), -position, q) % q
    case = Case("rns.ntt", (PolyType((), (q,), Domain.COEFFICIENT),))
    return Sample(config, case, [x])


def extreme_digits(bits: int, word: str) -> Sample:
    """Return a base conversion whose mixed-radix digits all have the largest magnitude.

    There are 19 digits, and the 2^12 coefficients cover every choice of sign for any twelve
    consecutive ones. Whatever weights a kernel multiplies those twelve digits by, some coefficient
    makes all twelve products positive.
    """
    config = with_prime_sizes(12, [bits] * 19, [bits] * 19, (19,), word, 20)
    primes, values = config.q_moduli, []
    for signs in range(config.N):
        value = 0
        for row, q in reversed(list(enumerate(primes))):
            value = value * q + (q // 2 if signs >> row % 12 & 1 else -(q // 2))
        values.append(value)
    source = PolyType((), primes, Domain.COEFFICIENT)
    x, expected = (
        torch.tensor(integers.to_residues(values, basis), dtype=config.dtype)
        for basis in (primes, config.moduli)
    )
    return Sample(
        config, Case("rns.convert", (source,), {"primes": config.moduli}), [x], [expected]
    )


def growing_sum() -> Sample:
    """Return a sum of 41 products that are each nearly q/2.

    Unreduced, the sum exceeds 2^53, where a double would lose its lowest bits.
    """
    config = with_prime_sizes(6, [50], [50])
    (q,), poly = config.q_moduli, PolyType((), config.q_moduli, Domain.NTT)
    x = q // 2 - 1 - torch.arange(config.N)[None]
    case, operands = Case("rns.sum_products", (poly,) * 82), [x] * 41 + [torch.ones_like(x)] * 41
    return Sample(config, case, operands, [41 * x % q])


def largest_products(count: int) -> Sample:
    """Return a sum of `count` products of residues that are nearly q, with varied low bits."""
    config = with_prime_sizes(8, [50], [50])
    (q,), poly = config.q_moduli, PolyType((), config.q_moduli, Domain.NTT)
    gaps = 1 + torch.arange(2 * count * config.N).view(2 * count, 1, config.N) ** 2
    expected = (gaps[:count] * gaps[count:]).sum(0) % q
    return Sample(config, Case("rns.sum_products", (poly,) * 2 * count), [*q - gaps], [expected])


def growing_key_product(bits: int) -> Sample:
    """Return a key product of twenty digits that are nearly q/2, and a key that is nearly q."""
    config = with_prime_sizes(8, [bits] * 20, [bits], (1,) * 20, scale_bits=20)
    key, q = RotationKeyType.of(config, 0, 1), _column(config.moduli)
    raised, x = (PolyType((), primes, Domain.NTT) for primes in (config.moduli, config.q_moduli))
    near_q, digit = q - 1 - torch.arange(config.N), min(config.moduli) // 2
    operands = [near_q, torch.full(x.shape(config), digit), near_q.expand(key.shape(config))]
    return Sample(config, Case("rns.raised_rotate", (raised, x, key)), operands)


def growing_weighted_sum(bits: int, period: int, divisor: int) -> Sample:
    """Return the sum of forty baby steps that are nearly q/2, weighted by nearly q / `divisor`.

    The ciphertext is (0, 1), which makes each baby step a permutation of its rotation key. The
    weights are the diagonals, which repeat every `period` slots.
    """
    config = with_prime_sizes(9, [bits], [bits], (1,), scale_bits=20)
    x, q = CiphertextType.at(config, (2,), 0, 2.0**20), _column(config.moduli)
    keys = [RotationKeyType.of(config, 0, step) for step in range(1, 41)]
    weights = DiagonalsType.of(config, len(keys), 0, period)
    operands = [
        torch.arange(2).view(2, 1, 1).expand(x.shape(config)),
        (q // divisor - 1 - torch.arange(weights.length)).expand(weights.shape(config)),
        *[(q // 2 - torch.arange(config.N)).expand(keys[0].shape(config))] * len(keys),
    ]
    terms = [(0, number) for number in range(len(keys))]
    return Sample(config, Case("rns.hoisted_sums", (x, weights, *keys), {"terms": terms}), operands)


def _column(primes: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor(primes)[:, None]


# The function that makes each sample, by the name that its test gets.
WORST_CASES: dict[str, Callable[[], Sample]] = {
    "NTT upward": functools.partial(growing_ntt, 50, 1),
    "NTT downward": functools.partial(growing_ntt, 50, -1),
    "narrow NTT": functools.partial(growing_ntt, 46, 1),
    "small NTT": functools.partial(growing_ntt, 24, 1),
    "50-bit digits": functools.partial(extreme_digits, 50, "int64"),
    "61-bit digits": functools.partial(extreme_digits, 61, "int64"),
    "31-bit digits": functools.partial(extreme_digits, 31, "int32"),
    "sum of products": growing_sum,
    **{f"{n} largest products": functools.partial(largest_products, n) for n in range(1, 9)},
    **{
        f"{bits}-bit key product": functools.partial(growing_key_product, bits)
        for bits in (24, 43, 49, 50, 61)
    },
    **{
        f"{bits}-bit weights of period {period}, near q/{divisor}": functools.partial(
            growing_weighted_sum, bits, period, divisor
        )
        for bits, period, divisor in itertools.product((24, 46, 48, 49, 50, 61), (2, 256), (1, 2))
    },
}
