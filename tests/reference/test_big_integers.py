"""The reference backend, and the expansions that run on it, against Python's integers."""

import math
import random
from dataclasses import replace

import pytest
import torch

from ringloom.ops import rns
from ringloom.values import types
from ringloom.values.types import Domain, IntegerType, PolyType
from support import integers, parity
from support.rings import with_prime_sizes

CONFIGS = {
    "wide": with_prime_sizes(4, [61, 61, (50, 20), 40], [61, 61, 30], (2, 3), scale_bits=20),
    "int32": with_prime_sizes(5, [(31, 31), 25, 30], [31, 31], (2, 2), "int32", 20),
}


@pytest.fixture(params=CONFIGS)
def config(request):
    return CONFIGS[request.param]


@pytest.fixture
def draw(config):
    """Draws centred polynomials that include the extremes of their range."""
    rng = random.Random(0)

    def polynomial(primes):
        half = math.prod(primes) // 2
        values = [0, 1, -1, half, -half, half - 1]
        values += [rng.randint(-half, half) for _ in range(config.N - len(values))]
        return rng.sample(values, len(values))

    return polynomial


def run(config, operation, *operands, **attributes):
    """Each operand is a type and nested lists."""
    case = parity.Case(operation, tuple(value_type for value_type, _ in operands), attributes)
    tensors = [torch.tensor(rows, dtype=value_type.dtype(config)) for value_type, rows in operands]
    return parity.link(parity.REFERENCE, config, case).call(tensors)[0].tolist()


def coefficients(x, primes):
    return PolyType((), primes, Domain.COEFFICIENT), integers.to_residues(x, primes)


def values(x, primes):
    return PolyType((), primes, Domain.NTT), integers.evaluated(x, primes)


def test_ntt_evaluates_at_the_documented_points(config, draw):
    x, primes = draw(config.moduli), config.moduli
    assert run(config, "rns.ntt", coefficients(x, primes)) == values(x, primes)[1]
    assert run(config, "rns.inverse_ntt", values(x, primes)) == coefficients(x, primes)[1]


@pytest.mark.parametrize(
    ("name", "function"),
    [("add", int.__add__), ("subtract", int.__sub__), ("multiply", int.__mul__)],
)
def test_pointwise_operations_are_modular(config, draw, name, function):
    primes, ntt = config.moduli, PolyType((), config.moduli, Domain.NTT)
    for _ in range(50):
        x, y = draw(primes), draw(primes)
        operands = [(ntt, integers.to_residues(z, primes)) for z in (x, y)]
        expected = integers.to_residues(list(map(function, x, y)), primes)
        assert run(config, f"rns.{name}", *operands) == expected


def test_row_scalars_act_as_a_complex_constant(config, draw):
    x, primes = draw(config.moduli), config.moduli
    constant = [0] * config.N
    constant[0], constant[config.N // 2] = -(7**40), 3**50
    scalars = rns.constant(config, primes, -(7**40), 3**50)
    product = run(config, "rns.multiply_scalars", values(x, primes), scalars=scalars)
    assert product == integers.evaluated(integers.product(x, constant), primes)
    total = run(config, "rns.add_scalars", values(x, primes), scalars=scalars)
    assert total == integers.evaluated(list(map(int.__add__, x, constant)), primes)


@pytest.mark.parametrize("element", [1, 3, 5, 25, 31])
def test_automorphism_substitutes_a_power(config, draw, element):
    x, primes = draw(config.q_moduli), config.q_moduli
    result = run(config, "rns.automorphism", values(x, primes), element=element)
    assert result == integers.evaluated(integers.substituted(x, element), primes)


@pytest.mark.parametrize("rows", [1, 2, 4])
def test_conversion_is_exact_and_centred(config, draw, rows):
    primes = config.q_moduli[:rows]
    x = draw(primes)
    result = run(config, "rns.convert", coefficients(x, primes), primes=config.moduli)
    assert result == integers.to_residues(x, config.moduli)


def test_reduce_takes_any_words(config):
    rng = random.Random(1)
    edges = [-(2**63), 2**63 - 1, 0, -1]
    words = [edges + [rng.randint(*edges[:2]) for _ in range(config.N - 4)] for _ in range(3)]
    x = [low + (middle << 62) + (high << 124) for low, middle, high in zip(*words, strict=True)]
    result = run(config, "rns.reduce", (IntegerType((), 3), words), primes=config.moduli)
    assert result == integers.to_residues(x, config.moduli)


@pytest.mark.parametrize("rows", [slice(0, 3), slice(2, None), slice(2, 4)])
def test_mod_down_rounds_to_nearest(config, draw, rows):
    x, keep = draw(config.moduli), config.moduli[rows]
    divisor = math.prod(config.moduli) // math.prod(keep)
    x[:2] = divisor // 2, divisor // 2 + 1
    result = run(config, "rns.mod_down", values(x, config.moduli), keep=keep)
    assert result == integers.evaluated(integers.rounded_quotient(x, divisor), keep)


def test_mixed_radix_digits_add_up_to_the_integer(config, draw):
    x, primes = draw(config.q_moduli), config.q_moduli
    rows = run(config, "rns.mixed_radix", coefficients(x, primes))
    weights = [math.prod(primes[:i]) for i in range(len(primes))]
    for value, digits in zip(x, zip(*rows, strict=True), strict=True):
        assert value == sum(map(int.__mul__, map(integers.centred, digits, primes), weights))


@pytest.mark.parametrize("depth", [0, 1])
def test_a_rotation_is_the_hybrid_key_switch_of_the_docs(config, draw, depth):
    primes, key_type = config.primes_at(depth), types.RotationKeyType.of(config, 0, 3)
    x = [draw(primes), draw(primes)]
    key = [[draw(config.moduli) for _ in config.digits] for _ in range(2)]
    first = config.digits[0]
    digits = [
        [integers.centred(value, math.prod(digit)) for value in x[1]]
        for digit in (primes[:first], primes[first:])
    ]
    expected = []
    for half, addend in zip(key, (x[0], [0] * config.N), strict=True):
        total = list(map(int.__add__, *map(integers.product, digits, half)))
        switched = integers.rounded_quotient(total, math.prod(config.p_moduli))
        moved = integers.substituted(
            list(map(int.__add__, switched, addend)), pow(5, -3, 2 * config.N)
        )
        expected.append(integers.evaluated(moved, primes))
    ciphertext = types.CiphertextType.at(config, (2,), depth, 2.0**20)
    key_rows = [[integers.evaluated(digit, config.moduli) for digit in half] for half in key]
    rows = [integers.evaluated(component, primes) for component in x]
    assert run(config, "ckks.rotate", (ciphertext, rows), (key_type, key_rows)) == expected


def test_a_product_is_the_tensor_product(config, draw):
    primes = config.q_moduli
    ciphertext = types.CiphertextType.at(config, (2,), 0, 2.0**20)
    x0, x1, y0, y1 = (draw(primes) for _ in range(4))
    cross = list(map(int.__add__, integers.product(x0, y1), integers.product(x1, y0)))
    expected = [integers.product(x0, y0), cross, integers.product(x1, y1)]
    in_coefficients = replace(ciphertext, domain=Domain.COEFFICIENT)
    x = (in_coefficients, [integers.to_residues(z, primes) for z in (x0, x1)])
    y = (ciphertext, [integers.evaluated(z, primes) for z in (y0, y1)])
    assert run(config, "ckks.multiply", x, y) == [integers.evaluated(z, primes) for z in expected]
