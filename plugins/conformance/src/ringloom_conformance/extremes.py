"""Inputs built to reach the bounds of lazy reduction, which random ones never come near."""

import functools
from collections.abc import Callable

import torch

from ringloom.plugin import ntt_root
from ringloom.values.types import Domain, PolyType
from ringloom_conformance import integers
from ringloom_conformance.rings import with_prime_sizes
from ringloom_conformance.samples import Case, Sample


def growing_ntt(bits: int, sign: int) -> Sample:
    """Entry 0 gains a root times x[N / 2^k] in stage k, and each of those is made nearly q/2."""
    config = with_prime_sizes(17, [bits], [50])
    (q,), x = config.q_moduli, torch.zeros(1, config.N, dtype=torch.int64)
    x[0, 0] = q - 1 if sign > 0 else 1
    for position in (1 << k for k in range(config.log_n)):
        x[0, position] = sign * (q // 2 - q // 1024) * pow(ntt_root(q, config.N), -position, q) % q
    case = Case("rns.ntt", (PolyType((), (q,), Domain.COEFFICIENT),))
    return Sample(config, case, [x])


def extreme_digits(bits: int, word: str) -> Sample:
    """Every choice of sign for nine digits in a row, so some sum has all its terms positive."""
    config = with_prime_sizes(9, [bits] * 19, [bits] * 19, (19,), word, 20)
    primes, values = config.q_moduli, []
    for signs in range(config.N):
        value = 0
        for row, q in reversed(list(enumerate(primes))):
            value = value * q + (q // 2 if signs >> row % 9 & 1 else -(q // 2))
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
    """Forty products that each leave nearly q/2, and an odd one, which a rounded sum would lose."""
    config = with_prime_sizes(6, [50], [50])
    (q,), poly = config.q_moduli, PolyType((), config.q_moduli, Domain.NTT)
    x = q // 2 - 1 - torch.arange(config.N)[None]
    case, operands = Case("rns.sum_products", (poly,) * 82), [x] * 41 + [torch.ones_like(x)] * 41
    return Sample(config, case, operands, [41 * x % q])


WORST_CASES: dict[str, Callable[[], Sample]] = {
    "NTT upward": functools.partial(growing_ntt, 50, 1),
    "NTT downward": functools.partial(growing_ntt, 50, -1),
    "narrow NTT": functools.partial(growing_ntt, 46, 1),
    "50-bit digits": functools.partial(extreme_digits, 50, "int64"),
    "61-bit digits": functools.partial(extreme_digits, 61, "int64"),
    "31-bit digits": functools.partial(extreme_digits, 31, "int32"),
    "sum of products": growing_sum,
}
