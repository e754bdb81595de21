"""What depends on this engine's own chunks, threads and merged terms."""

from dataclasses import replace

import pytest
import torch

from ringloom.backend import OperationBackend
from ringloom_conformance.cases import cases
from ringloom_conformance.rings import with_prime_sizes
from ringloom_conformance.samples import Sample, link, sample

SWEPT = [
    "ckks.rotate_many",
    "ckks.rotate_with_digits",
    "ckks.rotation_digits",
    "ckks.rescale",
    "rns.multiply_add",
    "rns.hoisted_sums",
    "rns.raised_rotate",
]


@pytest.mark.parametrize("operation", SWEPT)
@pytest.mark.parametrize(("log_n", "bits", "word"), [(15, 31, "int32"), (16, 50, "int64")])
def test_one_thread_and_sixteen_give_the_bits_of_the_reference(log_n, bits, word, operation):
    config = with_prime_sizes(log_n, [bits, 30], [bits], (1, 1), word, 20)
    given = sample(config, next(case for case in cases(config) if case.operation == operation))
    executable, before = (
        link(OperationBackend(["cpu"]), config, given.case),
        torch.get_num_threads(),
    )
    try:
        for count in (1, 16):
            torch.set_num_threads(count)
            assert all(map(torch.equal, executable.call(given.operands), given.expected))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("log_n", "word"), [(14, "int32"), (16, "int64")])
def test_entrywise_work_on_rows_of_many_parts_gives_the_bits_of_the_reference(log_n, word):
    config = with_prime_sizes(log_n, [31, 30], [31], (1, 1), word, 20)
    chosen = {"rns.combine", "rns.add_scalars", "rns.multiply_scalars", "ckks.multiply"}
    for case in (case for case in cases(config, at=[0]) if case.operation in chosen):
        given = sample(config, case)
        results = link(OperationBackend(["cpu"]), config, case).call(given.operands)
        assert all(map(torch.equal, results, given.expected)), case


@pytest.mark.parametrize("repeats", [1, 2, 3, 4])
def test_terms_that_are_the_same_tensors_give_the_bits_of_copies(repeats):
    config = with_prime_sizes(7, [50, 40, 50], [50], (1, 1, 1))
    case = next(case for case in cases(config) if case.operation == "rns.multiply_add")
    case = replace(case, operands=(*case.operands[:2], *case.operands[2:3] * 2 * repeats))
    key, addend, x, y, *_ = sample(config, case).operands
    for factors in ([x] * 2 * repeats, [x] * repeats + [y] * repeats, [x, y] * repeats):
        given = Sample(config, case, [key, addend, *factors])
        (result,) = link(OperationBackend(["cpu"]), config, case).call(given.operands)
        assert torch.equal(result, given.expected[0])
