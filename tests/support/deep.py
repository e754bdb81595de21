"""Networks that are deeper than a toy ring's chain, and the rings that bootstrap them."""

import functools
import itertools
import random

import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from support.compiling import report, uniform


@functools.cache
def bootstrapping(depth=6, slots=32, bound=16.0, messages="real"):
    return fh.CkksConfig.for_bootstrap(
        depth, slots=slots, scale_bits=45, bound=bound, messages=messages, security_bits=None
    )


def perceptron(*widths, activation=nn.SiLU):
    layers = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1]).double()


class RandomNetwork(nn.Module):
    """Each step is a layer, a residual block, a gate or a join of any two earlier values."""

    KINDS = ("layer", "residual", "gate", "join")

    def __init__(self, seed, width, steps):
        super().__init__()
        rng = random.Random(seed)
        torch.manual_seed(seed)
        self.layers = nn.ModuleList(nn.Linear(width, width).double() for _ in range(steps))
        self.steps = [
            (
                rng.choice(self.KINDS),
                rng.choice([nn.functional.silu, torch.tanh, torch.sigmoid]),
                rng.randrange(step + 1),
            )
            for step in range(steps)
        ]
        self.second_result = rng.choice([None, rng.randrange(steps)])

    def forward(self, x):
        values = [x]
        for layer, (kind, activation, earlier) in zip(self.layers, self.steps, strict=True):
            last, other = values[-1], values[earlier]
            y = activation(2 * layer(last))
            if kind == "residual":
                y = y + last
            elif kind == "gate":
                y = y * other
            elif kind == "join":
                y = y - 0.5 * other.flip(-1)
            values.append(y)
        if self.second_result is None:
            return values[-1]
        return values[-1], values[self.second_result]


def sampled(function, *shape, count=64):
    """Return the captured function, and the samples that describe its input."""
    samples = uniform(count, *shape)
    return fc.capture(function, inputs=[fc.encrypted(shape, samples=samples)]), samples


def bootstrap_count(compilation):
    return report(compilation, "select_parameters").stats["bootstraps"]
