"""The elementwise functions that `tensor.apply` accepts, and their polynomial approximations.

An `Activation` records a function's local extrema and poles, which are enough to find its range on
any interval. An `Approximation` is the polynomial that replaces the function on encrypted data. The
compiler fits these polynomials in `compile/tensor/fitting.py`.
"""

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

# The coefficients of one or more Chebyshev series, which are applied one after another.
Stages = tuple[tuple[float, ...], ...]

# A polynomial is fitted on an interval a little wider than its argument's range, so that noise
# cannot push the argument outside. The margin at each end is about this fraction of the interval's
# half-width, and can be more for a narrow interval.
SLACK = 1 / 64
# Near a pole, the margin is at most this fraction of the distance from the range to the pole.
POLE_SLACK = 1 / 4


@dataclass(frozen=True)
class Activation:
    """A real function of one variable, with the facts that are needed to bound its values.

    - `on_tensor` computes it elementwise.
    - `turning_points` are its local extrema. It is monotonic between these and its poles.
    - `poles` are the points where it is infinite or its domain ends, such as 0 for a square root.
      A corner, such as ReLU's, is not a pole.
    - `period`, unless it is 0, is the distance at which the turning points repeat.
    - `has_jumps` marks a discontinuous function, which may be applied only to unencrypted tensors.
    """

    on_tensor: Callable[[torch.Tensor], torch.Tensor]
    turning_points: tuple[float, ...] = ()
    poles: tuple[float, ...] = ()
    period: float = 0.0
    has_jumps: bool = False

    def __call__(self, x: Floats) -> Floats:
        return self.on_tensor(torch.tensor(x, dtype=torch.float64)).numpy()

    def image(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the function's minimum and maximum on each interval [`low[i]`, `high[i]`].

        They are minus and plus infinity if a pole is inside the interval, or if the function is
        infinite at a pole on one of its ends, or is undefined somewhere on it.
        """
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
        """Return the distances from [`low`, `high`] to the nearest pole below it and above it.

        A distance is infinite if there is no such pole, and 0 if a pole lies in the interval.
        """
        below = min((low - pole for pole in self.poles if pole <= high), default=math.inf)
        above = min((pole - high for pole in self.poles if pole >= low), default=math.inf)
        return max(below, 0.0), max(above, 0.0)


_INCREASING_NAMES = "asinh atan erf exp relu sigmoid sinh tanh"
_POLE_AT_ZERO_NAMES = "log reciprocal rsqrt sqrt"
_ACTIVATIONS = {
    **{name: Activation(getattr(torch, name)) for name in _INCREASING_NAMES.split()},
    **{name: Activation(getattr(torch, name), poles=(0,)) for name in _POLE_AT_ZERO_NAMES.split()},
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
    """Return the Activation that has this name, such as "gelu".

    A name such as "pow(1.5)" gives that real power, which is defined for positive numbers.
    """
    if power := _POWER.fullmatch(name):
        return Activation(functools.partial(torch.pow, exponent=float(power[1])), poles=(0,))
    if name not in _ACTIVATIONS:
        raise ParameterError(
            f"expected a power such as 'pow(1.5)', or one of the functions {sorted(_ACTIVATIONS)}, "
            f"found {name!r:.60}"
        )
    return _ACTIVATIONS[name]


def is_activation(name: str) -> bool:
    """Tell whether `name` is one of the named functions. Powers such as "pow(1.5)" are not."""
    return name in _ACTIVATIONS


@dataclass(frozen=True)
class Approximation:
    """A polynomial that is within `error` of the activation `function` on [`low`, `high`].

    The polynomial's variable x is the function's argument, mapped from that interval to [-1, 1].
    `stages` holds the coefficients of Chebyshev series. A single stage is the whole polynomial.
    Several stages are composed, and their result is multiplied by x. That gated form computes a
    ReLU as x times an approximate step function.
    """

    function: str
    low: float
    high: float
    error: float
    stages: Stages

    @property
    def depth(self) -> int:
        """The number of rescales that evaluating the polynomial takes."""
        return sum((len(stage) - 1).bit_length() for stage in self.stages) + self.is_gated

    @property
    def is_gated(self) -> bool:
        """Whether the result of the stages is multiplied by x."""
        return len(self.stages) > 1

    @property
    def slack(self) -> float:
        """The margin between the argument's expected range and the ends of the interval.

        It is measured on [-1, 1]. An x at the end of its range may be off by this much and still
        lie in the interval.
        """
        room = min(activation(self.function).room_around(self.low, self.high))
        beside_pole = room * POLE_SLACK / (1 - POLE_SLACK)
        return min(SLACK, beside_pole / ((self.high - self.low) / 2))

    def argument(self, x: Floats) -> Floats:
        """Map x from [-1, 1] back to the function's argument in [`low`, `high`]."""
        return (self.low + self.high) / 2 + (self.high - self.low) / 2 * x

    def exact(self, x: Floats) -> Floats:
        """Return the value of the true function for x in [-1, 1]."""
        return activation(self.function)(self.argument(x))

    def __call__(self, x: Floats) -> Floats:
        """Return the value of the polynomial for x in [-1, 1]."""
        y = x
        for stage in self.stages:
            y = np.asarray(chebyshev.chebval(y, stage))
        return x * y if self.is_gated else y
