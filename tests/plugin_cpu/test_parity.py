"""The CPU engine gives the reference's bits, on every instruction set that this machine has."""

import functools

import pytest
import torch

from ringloom.ir.operation import _OPERATIONS
from ringloom.values.types import Domain, PolyType
from support import integers, parity
from support.parity import Case
from support.rings import with_prime_sizes


def test_the_cases_cover_every_operation_that_computes():
    covered = {case.operation for case in parity.cases(parity.CONFIGS["fifty"])}
    ours = {name for name in _OPERATIONS if name.split(".")[0] in ("rns", "ckks", "rlwe")}
    assert covered == ours - {"ckks.encode"}


@pytest.mark.parametrize("pattern", parity.PATTERNS)
@pytest.mark.parametrize("name", parity.CONFIGS)
def test_every_operation(every_instruction_set, name, pattern):
    config = parity.CONFIGS[name]
    for expectation in parity.expectations(config, pattern, ()):
        for backend in every_instruction_set:
            parity.check(backend, config, *expectation)


@pytest.mark.parametrize("batch", [(1,), (2, 5)], ids=str)
@pytest.mark.parametrize("name", ["fifty", "mixed", "int32"])
def test_batched_and_strided_operands(every_instruction_set, name, batch):
    config = parity.CONFIGS[name]
    for expectation in parity.expectations(config, "random", batch):
        for backend in every_instruction_set:
            parity.check(backend, config, *expectation, strided=True)


@functools.cache
def large_expectations():
    """A ring on which every loop is split among the threads."""
    config = with_prime_sizes(14, [50, 40, 55], [50, 50], (2, 1))
    cases = [*parity.rns_cases(config, config.q_moduli, (2,)), *parity.ckks_cases(config, 0, ())]
    return config, [parity.prepared(config, case, "random") for case in cases]


@pytest.mark.usefixtures("threads")
def test_the_thread_count_changes_no_bit(every_instruction_set):
    config, expectations = large_expectations()
    for expectation in expectations:
        for backend in every_instruction_set:
            parity.check(backend, config, *expectation)


@pytest.mark.parametrize("log_n", range(4, 18))
def test_every_ntt_size(every_instruction_set, log_n):
    config = with_prime_sizes(log_n, [50, 46, 47], [61])
    for name, domain in (("rns.ntt", Domain.COEFFICIENT), ("rns.inverse_ntt", Domain.NTT)):
        case = Case(name, (PolyType((), config.moduli, domain),))
        for pattern in ("largest", "edges", "random"):
            expectation = parity.prepared(config, case, pattern)
            for backend in every_instruction_set:
                parity.check(backend, config, *expectation)


@pytest.mark.parametrize("bits", [50, 46])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_ntt_whose_every_stage_adds_the_most_it_can(every_instruction_set, bits, sign):
    """Entry 0 gains root * x[N / 2^k] in stage k, so each of those can be made +-q/2."""
    config = with_prime_sizes(17, [bits], [61])
    (q,), x = config.q_moduli, torch.zeros(1, config.N, dtype=torch.int64)
    psi = integers.evaluation_points(q, config.N)[0]
    x[0, 0] = q - 1
    for position in (1 << k for k in range(config.log_n)):
        x[0, position] = sign * (q // 2 - q // 1024) * pow(psi, -position, q) % q
    case = Case("rns.ntt", (PolyType((), (q,), Domain.COEFFICIENT),))
    expected = parity.link(parity.REFERENCE, config, case).call([x])
    for backend in every_instruction_set:
        parity.check(backend, config, case, [x], expected)


def test_a_conversion_whose_digits_are_all_extreme(every_instruction_set):
    """Every choice of sign for the first nine digits, so some sum has all its terms positive."""
    config = with_prime_sizes(9, [50] * 19, [50] * 19, (19,))
    primes, values = config.q_moduli, []
    for signs in range(config.N):
        value = 0
        for row, q in reversed(list(enumerate(primes))):
            value = value * q + (q // 2 if signs >> row % 9 & 1 else -(q // 2))
        values.append(value)
    case = Case(
        "rns.convert", (PolyType((), primes, Domain.COEFFICIENT),), {"primes": config.moduli}
    )
    x, expected = (torch.tensor(integers.to_residues(values, p)) for p in (primes, config.moduli))
    for backend in every_instruction_set:
        parity.check(backend, config, case, [x], [expected])


@pytest.mark.parametrize(
    "operation",
    [
        "ckks.relinearize",
        "ckks.rotate",
        "ckks.conjugate",
        "ckks.rescale",
        "ckks.multiply_relinearize_rescale",
        "ckks.rotate_many",
        "ckks.sum_plaintext_products",
    ],
)
def test_composites_are_taken_whole(every_instruction_set, operation):
    config = parity.CONFIGS["fifty"]
    case = next(case for case in parity.cases(config) if case.operation == operation)
    (choice,) = parity.link(every_instruction_set[0], config, case).manifest.choices
    assert (choice.operation, choice.backend) == (operation, "cpu")
