"""`ringloom-conformance` checks the bits. This checks that they come from the fused kernels."""

import pytest

from ringloom.backend import OperationBackend
from ringloom_conformance.cases import cases
from ringloom_conformance.rings import CONFIGS
from ringloom_conformance.samples import link


@pytest.mark.parametrize(
    "operation",
    [
        "ckks.relinearize",
        "ckks.rotate",
        "ckks.conjugate",
        "ckks.rescale",
        "ckks.multiply_relinearize_rescale",
        "ckks.rotate_many",
        "ckks.rotate_with_digits",
        "ckks.rotation_digits",
        "rns.hoisted_sums",
        "rns.multiply_add",
        "ckks.sum_plaintext_products",
    ],
)
def test_composites_are_taken_whole(operation):
    case = next(case for case in cases(CONFIGS["fifty"]) if case.operation == operation)
    (choice,) = link(OperationBackend(["cpu"]), CONFIGS["fifty"], case).manifest.choices
    assert (choice.operation, choice.backend) == (operation, "cpu")
