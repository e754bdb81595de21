"""Each operator in the manual's table agrees with PyTorch, in the clear and encrypted."""

import pytest

from ringloom import compile as fc
from ringloom.ir.structure import leaves
from support.compiling import deployed, distance
from support.operator_table import CASES, PRECISION_BITS, lowered, manuals_table, measured_table


@pytest.mark.parametrize("name", CASES)
def test_an_operator_agrees_with_torch_within_its_forecast(name, backend):
    case = CASES[name]
    captured, arguments = case.captured()
    expected, tensors = case.function(*arguments), leaves(arguments)
    assert distance(fc.evaluate(captured, *tensors), expected) < 1e-12
    compilation = lowered(case)
    error = distance(deployed(compilation, backend)(*tensors), expected)
    assert error <= compilation.interface.error_bound <= 2.0**-PRECISION_BITS


def test_the_manual_gives_the_depths_that_lowering_finds():
    remedy = "Run `python -m support.operator_table` in tests/ to refresh the manual"
    assert manuals_table() == measured_table(), remedy
