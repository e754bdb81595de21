"""The ten primitives of `docs/plugin-contract.md`, as functions of NumPy arrays.

Each takes the linker's request and int64 arrays `[*axes, limb, N]` with residues in [0, q), and
returns the result. Only `reduce` takes integers of any value instead. psi is the root of order 2N
that `ntt_root` gives for a row's prime.
"""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from ringloom.plugin import WORD_BITS, Request, ntt_root
from ringloom_reference import modular
from ringloom_reference.modular import Words

__all__ = ["PRIMITIVES", "Words"]


def add(request: Request, x: Words, y: Words) -> Words:
    return (x + y) % _moduli(request)


def subtract(request: Request, x: Words, y: Words) -> Words:
    return (x - y) % _moduli(request)


def multiply(request: Request, x: Words, y: Words) -> Words:
    return modular.multiply(x, y, _moduli(request))


def add_scalars(request: Request, x: Words) -> Words:
    return add(request, x, _scalars(request))


def multiply_scalars(request: Request, x: Words) -> Words:
    return multiply(request, x, _scalars(request))


def ntt(request: Request, x: Words) -> Words:
    """Return the negacyclic NTT, whose entry k is x at psi^(2 bitreverse(k) + 1).

    A row is cut into blocks, each of which holds x modulo some X^(2n) - w^2. Each stage splits
    every block into x modulo X^n - w and x modulo X^n + w. After the last stage the blocks are
    single values.
    """
    q, roots = _moduli(request)[..., None], _roots(request, 1)
    for blocks in (1 << stage for stage in range(request.config.log_n)):
        low, high = np.split(x.reshape(*x.shape[:-1], blocks, -1), 2, axis=-1)
        high = modular.multiply(high, roots[:, blocks : 2 * blocks, None], q)
        x = (np.concatenate([low + high, low - high], axis=-1) % q).reshape(x.shape)
    return x


def inverse_ntt(request: Request, x: Words) -> Words:
    """Return the coefficients of x, by undoing the stages of `ntt` and dividing by N."""
    q, roots = _moduli(request)[..., None], _roots(request, -1)
    for blocks in (1 << stage for stage in reversed(range(request.config.log_n))):
        low, high = np.split(x.reshape(*x.shape[:-1], blocks, -1), 2, axis=-1)
        difference = modular.multiply((low - high) % q, roots[:, blocks : 2 * blocks, None], q)
        x = np.concatenate([(low + high) % q, difference], axis=-1).reshape(x.shape)
    primes = request.results[0].primes
    return multiply(request, x, _column(pow(request.config.N, -1, prime) for prime in primes))


def automorphism(request: Request, x: Words) -> Words:
    """Return x(X^element), in the NTT domain.

    Entry k of an NTT is the value at psi^e, with e = 2 bitreverse(k) + 1. The result's entry k is
    therefore the entry of x that holds the value at psi^(e * element).
    """
    reverse = _bit_reversal(request.config.N)
    exponents = (2 * reverse + 1) * request.attributes["element"] % (2 * request.config.N)
    taken: Words = x[..., reverse[exponents // 2]]
    return taken


def convert(request: Request, x: Words) -> Words:
    """Return the centred integers that x's residues stand for, modulo the result's primes.

    It finds the balanced mixed-radix digits of x = d_0 + q_0 (d_1 + q_1 (...)) one after another,
    and then adds them up, with their weights, modulo each new prime.
    """
    primes, digits = request.operands[0].primes, []
    for row, prime in enumerate(primes):
        residue, later = x[..., :1, :], primes[row + 1 :]
        digit = residue - prime * (residue > prime // 2)
        inverses = _column(pow(prime, -1, q) for q in later)
        x = modular.multiply((x[..., 1:, :] - digit) % _column(later), inverses, _column(later))
        digits.append((digit, math.prod(primes[:row])))
    return _weighted_sum(request, digits)


def reduce(request: Request, x: Words) -> Words:
    """Return the residues of integers `[*axes, word, N]`, whose word k has weight 2^(62 k)."""
    words = np.split(x, x.shape[-2], axis=-2)
    return _weighted_sum(request, [(word, 1 << WORD_BITS * k) for k, word in enumerate(words)])


PRIMITIVES: dict[str, Callable[..., Words]] = {
    "rns.add": add,
    "rns.subtract": subtract,
    "rns.multiply": multiply,
    "rns.add_scalars": add_scalars,
    "rns.multiply_scalars": multiply_scalars,
    "rns.ntt": ntt,
    "rns.inverse_ntt": inverse_ntt,
    "rns.automorphism": automorphism,
    "rns.convert": convert,
    "rns.reduce": reduce,
}


def _weighted_sum(request: Request, terms: list[tuple[Words, int]]) -> Words:
    """Return the sum of x * weight over the `terms` (x, weight), modulo the result's primes."""
    primes = request.results[0].primes
    products = (
        multiply(request, integers % _moduli(request), _column(weight % q for q in primes))
        for integers, weight in terms
    )
    return functools.reduce(functools.partial(add, request), products)


def _column(values: Iterable[int]) -> Words:
    """Return one value for each limb as an array `[limb, 1]`, which broadcasts along the rows."""
    return np.array(list(values), np.int64)[:, None]


def _moduli(request: Request) -> Words:
    return _column(request.results[0].primes)


def _scalars(request: Request) -> Words:
    """Return the attribute `scalars` as `[limb, N]`, where each scalar fills half a row."""
    return np.array(request.attributes["scalars"], np.int64).repeat(request.config.N // 2, axis=1)


def _roots(request: Request, sign: int) -> Words:
    """Return `_root_powers` for each prime of the result. `sign` is -1 for the inverse NTT."""
    return np.stack([_root_powers(q, request.config.N, sign) for q in request.results[0].primes])


@functools.lru_cache(maxsize=512)
def _root_powers(prime: int, degree: int, sign: int) -> Words:
    """Return psi^(sign bitreverse(k)) for each k."""
    powers: Words = np.ones((1, 1), np.int64)
    while (count := powers.shape[1]) < degree:
        factor = _column([pow(ntt_root(prime, degree), sign * count, prime)])
        powers = np.hstack([powers, modular.multiply(powers, factor, _column([prime]))])
    return powers.ravel().take(_bit_reversal(degree))


@functools.cache
def _bit_reversal(degree: int) -> Words:
    if degree == 1:
        return np.zeros(1, np.int64)
    return np.concatenate([2 * _bit_reversal(degree // 2), 2 * _bit_reversal(degree // 2) + 1])
