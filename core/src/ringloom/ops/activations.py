"""The functions that `tensor.apply` knows, and the polynomials that stand for them."""

import functools
import math
import re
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
POLE_SLACK = 1 / 4  # of the way from a range to a pole, which is kept instead if that is less


@dataclass(frozen=True)
class Activation:
    """A function of one variable, which is monotonic between its turning points and its poles.

    A pole is any point where it stops being smooth or defined, such as 0 for a square root. With
    `period`, the turning points repeat. A function with jumps applies to public tensors only.
    """

    on_tensor: Callable[[torch.Tensor], torch.Tensor]
    turning_points: tuple[float, ...] = ()
    poles: tuple[float, ...] = ()
    period: float = 0.0
    has_jumps: bool = False

    def __call__(self, x: Floats) -> Floats:
        return self.on_tensor(torch.tensor(x, dtype=torch.float64)).numpy()

    def image(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the least and the greatest value on each range. A pole makes them infinite."""
        points = [low, high]
        for point in self.turning_points:
            periods = np.ceil((low - point) / self.period) if self.period else 0.0
            points.append(np.clip(point + self.period * periods, low, high))
        values = self(np.stack(points))
        is_unbounded = np.isnan(values).any(axis=0)
        for pole in self.poles:
            is_unbounded |= (low < pole) & (pole < high) | np.isinf(values).any(axis=0)
        least, greatest = values.min(axis=0), values.max(axis=0)
        return np.where(is_unbounded, -np.inf, least), np.where(is_unbounded, np.inf, greatest)

    def room_around(self, low: float, high: float) -> tuple[float, float]:
        """Return the distances from a range to the next pole below it and above it."""
        below = min((low - pole for pole in self.poles if pole <= high), default=math.inf)
        above = min((pole - high for pole in self.poles if pole >= low), default=math.inf)
        return max(below, 0.0), max(above, 0.0)


_INCREASING = "asinh atan erf exp relu sigmoid sinh tanh"
_WITH_A_POLE_AT_ZERO = "log reciprocal rsqrt sqrt"
_ACTIVATIONS = {
    **{name: Activation(getattr(torch, name)) for name in _INCREASING.split()},
    **{name: Activation(getattr(torch, name), poles=(0,)) for name in _WITH_A_POLE_AT_ZERO.split()},
    "acosh": Activation(torch.acosh, poles=(1,)),
    "asin": Activation(torch.asin, poles=(-1, 1)),
    "atanh": Activation(torch.atanh, poles=(-1, 1)),
    "cos": Activation(torch.cos, (0, math.pi), period=math.tau),
    "cosh": Activation(torch.cosh, (0,)),
    "elu": Activation(functional.elu),
    "erfinv": Activation(torch.erfinv, poles=(-1, 1)),
    "floor": Activation(torch.floor, has_jumps=True),
    "gelu": Activation(functional.gelu, (-0.7517915247,)),
    "gelu_tanh": Activation(
        functools.partial(functional.gelu, approximate="tanh"), (-0.7524614221,)
    ),
    "is_positive": Activation(lambda x: (x > 0).to(x.dtype), has_jumps=True),
    "mish": Activation(functional.mish, (-1.1924312145,)),
    "silu": Activation(functional.silu, (-1.2784645428,)),
    "sin": Activation(torch.sin, (-math.pi / 2, math.pi / 2), period=math.tau),
    "softplus": Activation(lambda x: torch.logaddexp(x, torch.zeros_like(x))),
}
_POWER = re.compile(r"pow\((-?\d+(?:\.\d+)?(?:e[-+]\d\d?)?)\)")


def activation(name: str) -> Activation:
    """Return the function with this name. A real power of a positive number is `pow(1.5)`."""
    if power := _POWER.fullmatch(name):
        return Activation(functools.partial(torch.pow, exponent=float(power[1])), poles=(0,))
    if name not in _ACTIVATIONS:
        raise ParameterError(
            f"expected a power such as 'pow(1.5)', or one of the functions {sorted(_ACTIVATIONS)}, "
            f"found {name!r:.60}"
        )
    return _ACTIVATIONS[name]


def is_activation(name: str) -> bool:
    return name in _ACTIVATIONS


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

    @property
    def slack(self) -> float:
        """The error that an argument at the end of its range may have, as mapped to [-1, 1]."""
        room = min(activation(self.function).room_around(self.low, self.high))
        beside_pole = room * POLE_SLACK / (1 - POLE_SLACK)
        return min(SLACK, beside_pole / ((self.high - self.low) / 2))

    def argument(self, x: Floats) -> Floats:
        return (self.low + self.high) / 2 + (self.high - self.low) / 2 * x

    def exact(self, x: Floats) -> Floats:
        return activation(self.function)(self.argument(x))

    def __call__(self, x: Floats) -> Floats:
        y = x
        for stage in self.stages:
            y = np.asarray(chebyshev.chebval(y, stage))
        return x * y if self.is_gated else y
