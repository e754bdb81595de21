"""Inputs that other compilers get wrong."""

import numpy as np
import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import TransformError
from support.compiling import agree, deployed, depth, lowered, toy, uniform

AT_40 = toy(4, scale_bits=40)


def test_a_cube_plus_a_fresh_value(backend):
    inputs = fc.encrypted((), bound=2), fc.encrypted((), bound=12)
    compilation = lowered(lambda x, y: x**3 + y, *inputs, config=AT_40)
    assert float(deployed(compilation, backend)(2, 12)) == pytest.approx(20, abs=1e-7)


@pytest.mark.parametrize(
    "function",
    [
        lambda v, w: v * 0.5,
        lambda v, w: v + 1.0,
        lambda v, w: v * w + w,
        lambda v, w: v * v + v,
        lambda v, w: v * v * v,
        lambda v, w: torch.roll(v * v, 1),
    ],
)
@pytest.mark.parametrize("size", [5, 64])
def test_scalars_biases_and_mixed_depths(function, size, backend):
    agree(function, [uniform(size), uniform(size)], backend, config=AT_40, precision_bits=25)


def test_a_cubic_with_a_scaled_argument_fits_depth_two(backend):
    def cubic(x):
        y = 2 * x
        return 0.5 + 0.197 * y - 0.004 * y**3

    assert depth(agree(cubic, [uniform(7)], backend, config=toy(2, scale_bits=40))) == 2


@pytest.mark.parametrize("coefficients", [[0.3], [0.3, -2], [0, 0, 0.5, 0, 0], [1, 0, 0, 0, 0.5]])
def test_polynomials_of_low_degree_and_with_zeros(coefficients, backend):
    def polynomial(x):
        return sum(c * x**k for k, c in enumerate(coefficients))

    x = uniform(6)
    assert np.allclose(polynomial(x), np.polynomial.polynomial.polyval(x.numpy(), coefficients))
    agree(polynomial, [x], backend, config=AT_40)


def test_a_series_on_an_interval_that_is_not_symmetric(backend):
    x, inputs = torch.linspace(2, 10, 33, dtype=torch.float64), [fc.encrypted(33, bound=(2, 10))]
    agree(nn.functional.silu, [x], backend, inputs, precision_bits=20)


def test_100_values_times_the_identity(backend):
    agree(lambda x: x @ torch.eye(100).double(), [uniform(100)], backend, precision_bits=25)


def test_padding_takes_no_part_in_the_squared_deviations(backend):
    compilation = lowered(lambda x: ((x - x.mean()) ** 2).sum(), fc.encrypted(3, bound=3))
    assert float(deployed(compilation, backend)([1, 2, 3])) == pytest.approx(2, abs=1e-7)


def test_a_fourth_power_of_100_is_right_or_refused(backend):
    captured = fc.capture(lambda x: x**4, inputs=[fc.encrypted((), bound=100)])
    with pytest.raises(TransformError, match=r"may reach 1e\+08.* holds"):
        fc.lower(captured, config=fh.CkksConfig.for_depth(2))
    assert float(deployed(fc.lower(captured), backend)(100)) == pytest.approx(1e8, abs=2**-12)


def test_a_convolution_whose_output_exceeds_one_ciphertext(backend):
    layer, config = nn.Conv2d(1, 2, 3, padding=1).double(), toy(1, slots=2048)
    compilation = agree(layer, [uniform(1, 1, 64, 64)], backend, config=config)
    assert compilation.program.outputs.type.batch == (4,)
