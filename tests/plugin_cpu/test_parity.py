"""The CPU engine gives the reference's bits, on every instruction set that this machine has."""

import functools

import pytest

from ringloom.ir.operation import _OPERATIONS
from support import extremes, parity
from support.rings import with_prime_sizes


def test_the_cases_cover_every_operation_that_computes():
    cases = [*parity.cases(parity.CONFIGS["fifty"]), *parity.composed_cases(parity.BOOTSTRAPPED)]
    covered = {case.operation for case in cases}
    ours = {name for name in _OPERATIONS if name.split(".")[0] in ("rns", "ckks", "rlwe")}
    assert covered == ours - {"ckks.encode", "ckks.encode_diagonals"}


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


@pytest.mark.parametrize("pattern", parity.PATTERNS)
def test_the_operations_of_circuits(every_instruction_set, pattern):
    for expectation in parity.composed_expectations(pattern):
        for backend in every_instruction_set:
            parity.check(backend, parity.BOOTSTRAPPED, *expectation)


@functools.cache
def large_expectations():
    """A ring on which every loop is split among the threads."""
    config = with_prime_sizes(14, [50, 40, 55], [50, 50], (2, 1))
    cases = [*parity.rns_cases(config, config.q_moduli, (2,)), *parity.ckks_cases(config, 0, ())]
    cases += parity.circuit_cases(config, 0, ())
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
    for expectation in extremes.transforms(config):
        for backend in every_instruction_set:
            parity.check(backend, config, *expectation)


@pytest.mark.parametrize("name", extremes.WORST_CASES)
def test_the_worst_case_of_a_lazy_bound(every_instruction_set, name):
    for backend in every_instruction_set:
        parity.check(backend, *extremes.WORST_CASES[name]())


@pytest.mark.parametrize(
    "operation",
    [
        "ckks.relinearize",
        "ckks.rotate",
        "ckks.conjugate",
        "ckks.rescale",
        "ckks.multiply_relinearize_rescale",
        "ckks.rotate_many",
        "rns.hoisted_sums",
        "rns.multiply_add",
        "ckks.sum_plaintext_products",
    ],
)
def test_composites_are_taken_whole(every_instruction_set, operation):
    config = parity.CONFIGS["fifty"]
    case = next(case for case in parity.cases(config) if case.operation == operation)
    (choice,) = parity.link(every_instruction_set[0], config, case).manifest.choices
    assert (choice.operation, choice.backend) == (operation, "cpu")
