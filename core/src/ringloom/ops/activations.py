"""The functions that `tensor.apply` knows, and the polynomials that stand for them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch.nn import functional

from ringloom.errors import ParameterError
from ringloom.values.sparse import Floats

Stages = tuple[tuple[float, ...], ...]

SLACK = 1 / 64  # of a polynomial's interval, which is kept for the error of its argument


@dataclass(frozen=True)
class Activation:
    """A function that is monotonic on each side of `valley`."""

    on_tensor: Callable[[torch.Tensor], torch.Tensor]
    valley: float = 0.0

    def __call__(self, x: Floats) -> Floats:
        return self.on_tensor(torch.tensor(x, dtype=torch.float64)).numpy()

    def image(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        candidates = self(np.stack([low, high, np.clip(self.valley, low, high)]))
        return candidates.min(axis=0), candidates.max(axis=0)


_ACTIVATIONS = {
    "exp": Activation(torch.exp),
    "gelu": Activation(functional.gelu, -0.7517915247),
    "gelu_tanh": Activation(functools.partial(functional.gelu, approximate="tanh"), -0.7524614221),
    "reciprocal": Activation(torch.reciprocal),
    "relu": Activation(torch.relu),
    "sigmoid": Activation(torch.sigmoid),
    "silu": Activation(functional.silu, -1.2784645428),
    "tanh": Activation(torch.tanh),
}


def activation(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise ParameterError(f"expected one of the functions {list(_ACTIVATIONS)}, found {name!r}")
    return _ACTIVATIONS[name]


@dataclass(frozen=True)
class Approximation:
    """`function` on [low, high], to within `error`, of an argument that is mapped to [-1, 1].

    One stage is a Chebyshev series. Several are composed and then multiplied by the argument,
    which is how a sign becomes a ReLU.
    """

    function: str
    low: float
    high: float
    error: float
    stages: Stages

    @property
    def depth(self) -> int:
        return sum((len(stage) - 1).bit_length() for stage in self.stages) + self.is_gated

    @property
    def is_gated(self) -> bool:
        return len(self.stages) > 1

    def argument(self, x: Floats) -> Floats:
        return (self.low + self.high) / 2 + (self.high - self.low) / 2 * x

    def exact(self, x: Floats) -> Floats:
        return activation(self.function)(self.argument(x))

    def __call__(self, x: Floats) -> Floats:
        y = x
        for stage in self.stages:
            y = np.asarray(chebyshev.chebval(y, stage))
        return x * y if self.is_gated else y
