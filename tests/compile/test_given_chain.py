"""A given chain that is too short for the cheapest Program gets one that saves depth.

Each depth here is the one to which the first release lowers the model.
"""

import pytest
import torch
from torch import nn
from torch.nn import functional

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import TransformError
from support.compiling import agree, depth, lowered, toy, uniform
from support.rings import error


class Square(nn.Module):
    def forward(self, x):
        return x * x


@pytest.mark.parametrize(
    ("function", "shapes", "public", "chain"),
    [
        (lambda x, w: (0.3 * (w @ x)) ** 2, [(5,), (3, 5)], [1], 3),
        (lambda x, w: (0.3 * (x @ w)) ** 2, [(4, 4), (4, 4)], [1], 3),
        (lambda x, w: w @ x, [(1, 4), (3, 1)], [1], 1),
    ],
    ids=["public matrix by vector", "by public matrix", "outer product"],
)
def test_a_product_fits_its_released_depth(function, shapes, public, chain, backend):
    inputs = [(fc.message if at in public else fc.encrypted)(s) for at, s in enumerate(shapes)]
    assert depth(lowered(function, *inputs)) > chain
    agree(function, [uniform(*shape) for shape in shapes], backend, inputs, config=toy(chain))


@pytest.mark.parametrize(
    ("layers", "shape", "chain"),
    [
        (lambda: [nn.Conv2d(8, 16, 3, padding=1), Square()], (1, 8, 32, 32), 2),
        (lambda: [nn.Linear(64, 256), Square(), nn.Linear(256, 64)], (16, 64), 3),
    ],
    ids=["large convolution", "wide layers"],
)
def test_a_large_layer_fits_its_released_depth(layers, shape, chain, backend):
    model = nn.Sequential(*layers()).double()
    assert depth(lowered(model, shape, config=toy(8, 4096))) > chain
    compilation = lowered(model, shape, config=toy(chain, 4096))
    x = uniform(*shape)
    assert torch.allclose(fc.evaluate(compilation, x), model(x), rtol=0, atol=1e-11)


def test_several_activations_fit_their_released_depth(backend):
    def function(x):
        return torch.relu(functional.silu(torch.sigmoid(3 * x)) * -0.25 + 0.025)

    assert depth(lowered(function, (4,), config=toy(40))) > 18
    agree(function, [uniform(4)], backend, config=toy(18))


def test_a_function_that_can_fit_needs_no_bootstrap_keys(backend):
    config = fh.CkksConfig.for_bootstrap(4, slots=64, security_bits=None)
    engine = fh.CkksEngine(config, backend=backend)
    keys = engine.create_evaluation_keys(engine.secret_key, rotations=range(1, 64))
    inputs = [fc.encrypted((4, 4)), fc.message((4, 4))]

    def function(x, w):
        return (0.3 * (x @ w)) ** 2

    x, w = uniform(4, 4), uniform(4, 4)
    compiled = fc.compile(function, inputs=inputs, keys=keys, backend=backend)
    result = compiled(engine.encrypt_message(x), w)
    assert error(engine, result, functional.pad(function(x, w), (0, 60))) < 2**-12


def test_a_chain_that_is_too_short_either_way_is_refused_with_a_depth_that_works():
    inputs = (5,), fc.message((3, 5))
    with pytest.raises(TransformError, match=r"needs depth 4, and .* has 2"):
        lowered(lambda x, w: (0.3 * (w @ x)) ** 2, *inputs, config=toy(2))
    assert depth(lowered(lambda x, w: (0.3 * (w @ x)) ** 2, *inputs, config=toy(4))) == 4
