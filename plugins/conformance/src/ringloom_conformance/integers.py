"""Polynomial arithmetic in Python's own integers, as an oracle that shares no code with a backend.

A polynomial is a list of its N coefficients, and its residues are nested lists `[limb][N]`.
"""

import math
from collections.abc import Iterable, Sequence

Integers = Sequence[int]
Rows = list[list[int]]


def centred(value: int, modulus: int) -> int:
    """Return the representative of `value` modulo `modulus` that is nearest to zero."""
    return (value + modulus // 2) % modulus - modulus // 2


def from_residues(rows: Iterable[Integers], primes: Integers) -> list[int]:
    """Return the centred integers of `[limb][N]` residues, by the Chinese remainder theorem."""
    modulus = math.prod(primes)
    weights = [modulus // q * pow(modulus // q, -1, q) for q in primes]
    columns = zip(*rows, strict=True)
    return [centred(sum(map(int.__mul__, column, weights)), modulus) for column in columns]


def to_residues(integers: Integers, primes: Integers) -> Rows:
    return [[value % q for value in integers] for q in primes]


def product(x: Integers, y: Integers) -> list[int]:
    """Return x y modulo X^N + 1."""
    result = [0] * len(x)
    for i, left in enumerate(x):
        for j, right in enumerate(y):
            wraps, at = divmod(i + j, len(x))
            result[at] += -left * right if wraps else left * right
    return result


def substituted(x: Integers, element: int) -> list[int]:
    """Return x(X^element) modulo X^N + 1."""
    result = [0] * len(x)
    for i, value in enumerate(x):
        wraps, at = divmod(i * element, len(x))
        result[at] = -value if wraps % 2 else value
    return result


def _evaluation_points(prime: int, degree: int) -> list[int]:
    """Return the point at which each NTT entry is evaluated, as the plugin contract defines it."""
    generator = next(g for g in range(2, prime) if pow(g, (prime - 1) // 2, prime) == prime - 1)
    psi, width = pow(generator, (prime - 1) // (2 * degree), prime), degree.bit_length() - 1
    return [pow(psi, 2 * int(f"{k:0{width}b}"[::-1], 2) + 1, prime) for k in range(degree)]


def evaluated(integers: Integers, primes: Integers) -> Rows:
    """Return the NTT of a polynomial modulo each prime, by evaluating it at every point."""
    return [
        [
            sum(value * pow(point, i, q) for i, value in enumerate(integers)) % q
            for point in _evaluation_points(q, len(integers))
        ]
        for q in primes
    ]


def rounded_quotient(integers: Integers, divisor: int) -> list[int]:
    """Return each integer divided by `divisor`, rounded to nearest."""
    return [(value + divisor // 2) // divisor for value in integers]
