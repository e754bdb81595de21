"""Checks the primitives and a few larger operations, such as rotation, against Python's integers.

A claim is a function that is named for a property of an operation, and yields samples that test it.
Their expected results come from Python's integers, mostly through `integers.py`, so this file
checks the reference backend too.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pytest
import torch

from ringloom import CkksConfig
from ringloom.ops import rns
from ringloom.values import types
from ringloom.values.types import Domain, IntegerType, PolyType, Primes
from ringloom_conformance import integers
from ringloom_conformance.harness import Harness
from ringloom_conformance.rings import with_prime_sizes
from ringloom_conformance.samples import Case, Sample

CONFIGS = {
    "wide": with_prime_sizes(4, [61, 61, (50, 20), 40], [61, 61, 30], (2, 3), scale_bits=20),
    "int32": with_prime_sizes(5, [(31, 31), 25, 30], [31, 31], (2, 2), "int32", 20),
    "fifty": with_prime_sizes(6, [50, 50, 46, 40], [50, 50], (2, 2), scale_bits=20),
}

# An operand's type, and its data as nested lists.
Operand = tuple[Any, list[Any]]


class Ring:
    """A parameter set with a seeded random generator, from which the claims make their samples."""

    def __init__(self, config: CkksConfig) -> None:
        self.config, self.random = config, random.Random(0)

    def draw(self, primes: Primes) -> list[int]:
        """Return N centred coefficients modulo the primes' product: edge values and random ones."""
        half = math.prod(primes) // 2
        values = [0, 1, -1, half, -half, half - 1]
        values += [self.random.randint(-half, half) for _ in range(self.config.N - len(values))]
        return self.random.sample(values, len(values))

    def sample(self, name: str, operands: list[Operand], result: Any, **attributes: Any) -> Sample:
        """Return a sample of the operation `name`, whose expected result is `result`."""
        case = Case(name, tuple(value_type for value_type, _ in operands), attributes)
        tensors = [torch.tensor(rows, dtype=t.dtype(self.config)) for t, rows in operands]
        return Sample(self.config, case, tensors, [torch.tensor(result, dtype=self.config.dtype)])


def coefficients(x: list[int], primes: Primes) -> Operand:
    """Return the polynomial x as an operand in the coefficient domain."""
    return PolyType((), primes, Domain.COEFFICIENT), integers.to_residues(x, primes)


def values(x: list[int], primes: Primes) -> Operand:
    """Return the polynomial x as an operand in the NTT domain."""
    return PolyType((), primes, Domain.NTT), integers.evaluated(x, primes)


def ntt_evaluates_at_the_documented_points(ring: Ring) -> Iterator[Sample]:
    x = ring.draw(primes := ring.config.moduli)
    yield ring.sample("rns.ntt", [coefficients(x, primes)], values(x, primes)[1])
    yield ring.sample("rns.inverse_ntt", [values(x, primes)], coefficients(x, primes)[1])


def pointwise_operations_are_modular(ring: Ring) -> Iterator[Sample]:
    ntt = PolyType((), primes := ring.config.moduli, Domain.NTT)
    functions = {"add": int.__add__, "subtract": int.__sub__, "multiply": int.__mul__}
    for name, function in [*functions.items()] * 20:
        x, y = ring.draw(primes), ring.draw(primes)
        operands: list[Operand] = [(ntt, integers.to_residues(z, primes)) for z in (x, y)]
        expected = integers.to_residues(list(map(function, x, y)), primes)
        yield ring.sample(f"rns.{name}", operands, expected)


def row_scalars_act_as_a_complex_constant(ring: Ring) -> Iterator[Sample]:
    x, constant = ring.draw(primes := ring.config.moduli), [0] * ring.config.N
    constant[0], constant[ring.config.N // 2] = -(7**40), 3**50
    scalars = rns.constant(ring.config, primes, -(7**40), 3**50)
    results = {
        "multiply": integers.product(x, constant),
        "add": list(map(int.__add__, x, constant)),
    }
    for name, result in results.items():
        expected = integers.evaluated(result, primes)
        yield ring.sample(f"rns.{name}_scalars", [values(x, primes)], expected, scalars=scalars)


def an_automorphism_substitutes_a_power(ring: Ring) -> Iterator[Sample]:
    x = ring.draw(primes := ring.config.q_moduli)
    for element in (1, 3, 5, 25, 31):
        expected = integers.evaluated(integers.substituted(x, element), primes)
        yield ring.sample("rns.automorphism", [values(x, primes)], expected, element=element)


def conversion_is_exact_and_centred(ring: Ring) -> Iterator[Sample]:
    for rows in (1, 2, 4):
        x, targets = ring.draw(primes := ring.config.q_moduli[:rows]), ring.config.moduli
        expected = integers.to_residues(x, targets)
        yield ring.sample("rns.convert", [coefficients(x, primes)], expected, primes=targets)


def reduce_takes_any_words(ring: Ring) -> Iterator[Sample]:
    edges, primes = [-(2**63), 2**63 - 1, 0, -1], ring.config.moduli
    words = [
        edges + [ring.random.randint(*edges[:2]) for _ in range(ring.config.N - 4)]
        for _ in range(3)
    ]
    x = [low + (middle << 62) + (high << 124) for low, middle, high in zip(*words, strict=True)]
    expected = integers.to_residues(x, primes)
    yield ring.sample("rns.reduce", [(IntegerType((), 3), words)], expected, primes=primes)


def mod_down_rounds_to_nearest(ring: Ring) -> Iterator[Sample]:
    primes = ring.config.moduli
    for keep in (primes[:3], primes[2:], primes[2:4]):
        x, divisor = ring.draw(primes), math.prod(primes) // math.prod(keep)
        x[:2] = divisor // 2, divisor // 2 + 1
        expected = integers.evaluated(integers.rounded_quotient(x, divisor), keep)
        yield ring.sample("rns.mod_down", [values(x, primes)], expected, keep=keep)


def mixed_radix_digits_are_balanced(ring: Ring) -> Iterator[Sample]:
    rest = x = ring.draw(primes := ring.config.q_moduli)
    digits = []
    for q in primes:
        digits.append([value % q for value in rest])
        rest = [(value - integers.centred(value, q)) // q for value in rest]
    yield ring.sample("rns.mixed_radix", [coefficients(x, primes)], digits)


def a_rotation_is_a_hybrid_key_switch(ring: Ring) -> Iterator[Sample]:
    config, key_type = ring.config, types.RotationKeyType.of(ring.config, 0, 3)
    key = [[ring.draw(config.moduli) for _ in config.digits] for _ in range(2)]
    key_rows = [[integers.evaluated(digit, config.moduli) for digit in half] for half in key]
    for depth in (0, 1):
        primes, first = config.primes_at(depth), config.digits[0]
        x, expected = [ring.draw(primes), ring.draw(primes)], []
        runs = primes[:first], primes[first:]
        digits = [[integers.centred(value, math.prod(run)) for value in x[1]] for run in runs]
        for half, addend in zip(key, (x[0], [0] * config.N), strict=True):
            total = list(map(int.__add__, *map(integers.product, digits, half)))
            switched = integers.rounded_quotient(total, math.prod(config.p_moduli))
            element = pow(5, -3, 2 * config.N)
            moved = integers.substituted(list(map(int.__add__, switched, addend)), element)
            expected.append(integers.evaluated(moved, primes))
        ciphertext = types.CiphertextType.at(config, (2,), depth, 2.0**20)
        rows = [integers.evaluated(component, primes) for component in x]
        yield ring.sample("ckks.rotate", [(ciphertext, rows), (key_type, key_rows)], expected)


def a_product_is_the_tensor_product(ring: Ring) -> Iterator[Sample]:
    primes, ntt = ring.config.q_moduli, types.CiphertextType.at(ring.config, (2,), 0, 2.0**20)
    x0, x1, y0, y1 = (ring.draw(primes) for _ in range(4))
    cross = list(map(int.__add__, integers.product(x0, y1), integers.product(x1, y0)))
    parts = [integers.product(x0, y0), cross, integers.product(x1, y1)]
    x = replace(ntt, domain=Domain.COEFFICIENT), [integers.to_residues(z, primes) for z in (x0, x1)]
    y = ntt, [integers.evaluated(z, primes) for z in (y0, y1)]
    yield ring.sample("ckks.multiply", [x, y], [integers.evaluated(z, primes) for z in parts])


@pytest.mark.parametrize(
    "claim",
    [
        pointwise_operations_are_modular,
        ntt_evaluates_at_the_documented_points,
        row_scalars_act_as_a_complex_constant,
        an_automorphism_substitutes_a_power,
        conversion_is_exact_and_centred,
        reduce_takes_any_words,
        mod_down_rounds_to_nearest,
        mixed_radix_digits_are_balanced,
        a_rotation_is_a_hybrid_key_switch,
        a_product_is_the_tensor_product,
    ],
)
def test_by_definition(harness: Harness, claim: Callable[[Ring], Iterator[Sample]]) -> None:
    harness.compare(given for config in CONFIGS.values() for given in claim(Ring(config)))
