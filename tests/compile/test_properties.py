"""Seeded random expressions and networks, as written, compiled in the clear, and encrypted."""

import os
import random

import pytest
import torch
from torch import nn

from ringloom import compile as fc
from support.compiling import agree, toy, uniform

SEEDS = range(int(os.environ.get("RINGLOOM_TEST_SEEDS", "25")))


def random_step(rng, shape):
    """Return a function of two tensors of this shape that gives a third, of moderate size."""
    weights, matrix = uniform(*shape), uniform(shape[-1], shape[-1]) / shape[-1] ** 0.5
    number, step, axis = rng.uniform(-2, 2), rng.randint(-9, 9), rng.randrange(len(shape))
    cut, order = rng.randint(0, shape[-1]), torch.randperm(shape[0])
    return rng.choice(
        [
            lambda x, y: x + y,
            lambda x, y: x - 2 * y,
            lambda x, y: x * y,
            lambda x, y: number * x * y + x * x,
            lambda x, y: x * number - 0.25,
            lambda x, y: weights * x + weights,
            lambda x, y: x ** (2 + step % 2) / 2,
            lambda x, y: x.roll(step, axis),
            lambda x, y: x + y.roll(step),
            lambda x, y: x - y.mean(axis, keepdim=True),
            lambda x, y: x * (y.sum() / y.numel()),
            lambda x, y: x @ matrix,
            lambda x, y: x[order].flip(-1),
            lambda x, y: torch.cat([x[..., cut:], y[..., :cut]], -1),
            lambda x, y: x.transpose(0, -1).reshape(shape),
            lambda x, y: torch.sigmoid(x) + y,
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_expression(seed, backend):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = rng.choice([(1,), (3,), (8,), (16,), (21,), (2, 4), (3, 5), (2, 16), (2, 2, 3)])
    steps = [
        (random_step(rng, shape), rng.randrange(-2, 0), rng.randrange(2 + count))
        for count in range(rng.randint(1, 5))
    ]

    def function(*inputs):
        values = list(inputs)
        for step, first, second in steps:
            values.append(step(values[first], values[second]))
        return values[-1] + 0 * inputs[0], values[2] * inputs[0]

    inputs = [fc.encrypted(shape), rng.choice([fc.encrypted, fc.encrypted, fc.message])(shape)]
    # The corners of the range are where the worst cases lie.
    tensors = [uniform(*shape).sign() if seed % 2 else uniform(*shape) for _ in inputs]
    agree(function, tensors, backend, inputs, config=toy(22, 16, 40), precision_bits=10)


def random_network(rng):
    channels, size = rng.randint(1, 3), rng.randint(5, 8)
    shape, layers = (rng.randint(1, 2), channels, size, size), []
    for _ in range(rng.randint(1, 2)):
        groups = rng.choice([1, channels])
        options = {"stride": rng.randint(1, 2), "padding": 1, "groups": groups}
        layers.append(
            nn.Conv2d(
                channels, channels := groups * rng.randint(1, 3), rng.randint(1, 3), **options
            )
        )
        if rng.random() < 0.5:
            layers.append(nn.BatchNorm2d(channels))
            nn.init.uniform_(layers[-1].running_var, 0.2, 2)
        layers.append(rng.choice([nn.SiLU, nn.Tanh, nn.GELU, nn.Sigmoid, nn.Identity])())
        if rng.random() < 0.4:
            layers.append(nn.AvgPool2d(2, padding=1))
    body = nn.Sequential(*layers, nn.Flatten()).double().eval()
    return body.append(nn.Linear(body(uniform(*shape)).shape[1], 3).double()), shape


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_random_network(seed, backend):
    torch.manual_seed(seed)
    network, shape = random_network(random.Random(seed))
    inputs = [fc.encrypted(shape, samples=uniform(200, *shape) if seed % 4 else None)]
    agree(network, [uniform(*shape)], backend, inputs, config=toy(18, 128, 40))
