"""Reciprocals, roots, logarithms and softmax, over wide ranges and beside their poles."""

import pytest
import torch
from torch import nn

from ringloom import compile as fc
from ringloom.errors import TransformError
from support.compiling import agree, depth, lowered, report, toy, uniform

FUNCTIONS = {
    "reciprocal": torch.reciprocal,
    "sqrt": torch.sqrt,
    "rsqrt": torch.rsqrt,
    "log": torch.log,
    "pow": lambda x: x**-0.25,
}


@pytest.mark.parametrize("low", [1, 2**-5])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_range_of_1024_to_1_keeps_12_bits(name, low, backend):
    x = low * torch.logspace(0, 10, 64, base=2, dtype=torch.float64).clamp(1, 1024)
    inputs = [fc.encrypted(64, bound=(low, 1024 * low))]
    assert depth(agree(FUNCTIONS[name], [x], backend, inputs, config=toy(11, scale_bits=50))) <= 10


def test_a_reciprocal_takes_a_negative_range(backend):
    inputs = [fc.encrypted(3, bound=(-8, -0.5))]
    agree(torch.reciprocal, [torch.tensor([-8, -3, -0.5]).double()], backend, inputs)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_range_that_reaches_the_pole_is_refused_with_the_layer_and_the_range(name):
    class Layer(nn.Module):
        def forward(self, x):
            return FUNCTIONS[name](x)

    model = nn.Sequential(nn.Identity(), Layer())
    with pytest.raises(TransformError, match=r"in 1 \(Layer\) has the range \[0, 4\].*beyond 0"):
        lowered(model, fc.encrypted(4, bound=(0, 4)))


def test_the_margin_of_samples_stays_clear_of_the_pole(backend):
    samples = 0.01 + 4 * torch.rand(500, 8, dtype=torch.float64)
    samples[0, 0] = 0.01
    x = torch.full((8,), 0.008, dtype=torch.float64)
    inputs = [fc.encrypted(8, bound=5, samples=samples)]
    result = fc.lower(fc.capture(torch.rsqrt, inputs=inputs), config=toy(11), precision_bits=8)
    assert (fc.evaluate(result, x) - x.rsqrt()).abs().max() < 2**-8


@pytest.mark.parametrize(("size", "squarings"), [(1, 0), (12, 1)])
def test_wide_scores_are_halved_and_their_softmax_squared(size, squarings, backend):
    samples = size * uniform(256, 3, 8)
    inputs = [fc.encrypted((3, 8), samples=samples)]
    options = {"config": toy(48), "precision_bits": 8}
    result = agree(nn.Softmax(-1), [samples[0]], backend, inputs, **options)
    (decision,) = report(result, "expand_softmax").decisions
    assert (": 0 squarings" not in decision) == bool(squarings)


@pytest.mark.parametrize("function", [torch.softmax, torch.log_softmax])
def test_a_bound_alone_covers_the_extreme_scores(function, backend):
    x = torch.tensor([[4, 4, 4, 4], [-4, -4, -4, -4], [4, -4, -4, -4]], dtype=torch.float64)
    inputs = [fc.encrypted((3, 4), bound=4)]
    agree(lambda x: function(x, -1), [x], backend, inputs, config=toy(48), precision_bits=8)
