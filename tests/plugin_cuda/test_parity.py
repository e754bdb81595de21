"""The CUDA engine gives the reference's bits, on the suite that the CPU engine passes."""

import itertools

import pytest

from support import extremes, parity
from support.rings import with_prime_sizes


def backends(target, config):
    """One for each arithmetic that can serve these primes."""
    has_choice = config.word == "int64" and max(config.moduli) < 2**50
    return [target.backend(name) for name in (["doubles", "integers"] if has_choice else [None])]


def check_all(target, config, expectations, **options):
    for expectation, backend in itertools.product(expectations, backends(target, config)):
        parity.check(backend, config, *expectation, device=target.device, **options)


@pytest.mark.parametrize("pattern", parity.PATTERNS)
@pytest.mark.parametrize("name", parity.CONFIGS)
def test_every_operation(target, name, pattern):
    config = parity.CONFIGS[name]
    check_all(target, config, parity.expectations(config, pattern, ()))


@pytest.mark.parametrize("pattern", parity.PATTERNS)
def test_the_operations_of_circuits(target, pattern):
    check_all(target, parity.BOOTSTRAPPED, parity.composed_expectations(pattern))


@pytest.mark.parametrize("batch", [(1,), (2, 5)], ids=str)
@pytest.mark.parametrize("name", ["fifty", "mixed", "int32"])
def test_batched_and_strided_operands(target, name, batch):
    config = parity.CONFIGS[name]
    check_all(target, config, parity.expectations(config, "random", batch), strided=True)


@pytest.mark.parametrize(("word", "bits"), [("int64", 50), ("int32", 31)])
def test_every_operation_where_the_ntt_is_two_kernels(target, word, bits):
    config = with_prime_sizes(12, [bits, 30, bits], [bits, bits], (2, 1), word, 20)
    cases = [*parity.rns_cases(config, config.q_moduli, ()), *parity.ckks_cases(config, 0, (2,))]
    cases += parity.circuit_cases(config, 0, ())
    check_all(target, config, [parity.prepared(config, case, "random") for case in cases])


@pytest.mark.parametrize(("word", "bits"), [("int64", 50), ("int64", 61), ("int32", 31)])
@pytest.mark.parametrize("log_n", range(4, 18))
def test_every_ntt_plan(target, log_n, word, bits):
    config = with_prime_sizes(log_n, [30], [bits], word=word, scale_bits=20)
    check_all(target, config, list(extremes.transforms(config)))


@pytest.mark.parametrize("name", extremes.WORST_CASES)
def test_the_worst_case_of_a_lazy_bound(target, name):
    config, *expectation = extremes.WORST_CASES[name]()
    check_all(target, config, [expectation])


def test_a_digit_too_long_for_a_full_block_of_shared_memory(target):
    config = with_prime_sizes(7, [50] * 60, [50] * 61, (60,))
    (case,) = (c for c in parity.ckks_cases(config, 0, ()) if c.operation == "ckks.rotate")
    check_all(target, config, [parity.prepared(config, case, "random")])
