"""Estimates how strongly an error in each activation affects the results, with autograd.

That strength is the activation's gain. `ApproximateActivations` gives an activation with a small
gain a less precise, and so cheaper, polynomial.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch

from ringloom.compile.analysis.samples import samples_of
from ringloom.compile.analysis.walk import Walk
from ringloom.compile.queries import input_ports, is_activation, marked_range, producers
from ringloom.ir import Compilation, Node
from ringloom.ir.port import Port, Range
from ringloom.ir.structure import leaves
from ringloom.ops.activations import Approximation, activation
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes

# The number of probes, which are the samples or random inputs on which gradients are taken.
_PROBES = 4
# Small gains are raised until gain * magnitude, for the activation's output, is at least this share
# of the largest such product. This floor is needed for two reasons. The few probes may miss an
# activation's effect. And an error that cancels in the results could still push the argument of a
# later activation out of its polynomial's interval.
_LEAST_GAIN = 2.0**-6


def gains_of(compilation: Compilation) -> dict[int, float]:
    """Return each activation's gain, by the index of its result. The largest gain is 1.

    A gain is the norm of the gradient of a random signed sum of the Program's results with respect
    to the activation's output. Each element of the gradient is first weighted by how much the
    polynomial is expected to err there. Gradients are taken on a few samples, or on random inputs
    if there are no samples. If the gradients are all zero or any is not finite, every gain is 1.
    """
    random, producer_of = np.random.default_rng(0), producers(compilation.program)
    values: dict[int, torch.Tensor] = {}
    profiles: list[torch.Tensor] = []
    with torch.inference_mode(False), torch.enable_grad():
        walk = Walk(compilation, _Differentiable(_probe_inputs(compilation, random)))
        for node in walk:
            if is_activation(node):
                values[node.results[0].index] = walk[node.results[0]]
                ends = marked_range(producer_of.get(node.operands[0].index))
                profiles.append(_error_profile(node, walk[node.operands[0]].detach(), ends))
        results = [walk[ref] for ref in leaves(compilation.program.outputs)]
        total = sum((y * torch.tensor(random.choice([-1.0, 1.0], y.shape))).sum() for y in results)
        gradients = torch.autograd.grad(
            torch.as_tensor(total), list(values.values()), materialize_grads=True
        )
    gains = np.array([(g * p).norm().item() for g, p in zip(gradients, profiles, strict=True)])
    if not 0 < gains.sum() < math.inf:
        return dict.fromkeys(values, 1.0)
    sizes = np.array([value.abs().max().item() or 1.0 for value in values.values()])
    gains = np.maximum(gains, _LEAST_GAIN * (gains * sizes).max() / sizes)
    return dict(zip(values, (gains / gains.max()).tolist(), strict=True))


def _error_profile(node: Node, x: torch.Tensor, ends: Range | None) -> torch.Tensor:
    """Return the expected approximation error at each element of `x`, as a share of the largest.

    `ends` is the range of the argument `x`. For a function with a pole, the error is largest at the
    end nearest to the pole, and is inversely proportional to the distance from the pole. For any
    other function, or if `ends` is None, the error is taken to be uniform.
    """
    function = activation(node.attributes["function"])
    if not function.poles or ends is None:
        return torch.ones(())
    distances = torch.stack([(x - pole).abs() for pole in function.poles]).amin(dim=0)
    return min(function.room_around(*ends)) / distances


def _probe_inputs(compilation: Compilation, random: np.random.Generator) -> dict[str, Floats]:
    """Return `[probe, element]` for each input: spaced samples, or random values in its range."""
    if samples := samples_of(compilation):
        return {
            name: stack[np.linspace(0, len(stack) - 1, _PROBES).astype(int)]
            for name, stack in samples.items()
        }
    probes = {}
    for name, port in input_ports(compilation).items():
        low, high = port.range or (-1.0, 1.0)
        probes[name] = random.uniform(low, high, (_PROBES, math.prod(port.shape)))
    return probes


class _Differentiable:
    """A `Model` whose values are torch tensors `[probe, element]`, which autograd can follow."""

    def __init__(self, inputs: Mapping[str, Floats]) -> None:
        self._probe_inputs = inputs

    def input(self, name: str, port: Port) -> torch.Tensor:
        return torch.tensor(self._probe_inputs[name], requires_grad=True)

    def constant(self, values: Floats) -> torch.Tensor:
        return torch.tensor(values)[None]

    def add(self, x: torch.Tensor, y: torch.Tensor, sign: int) -> torch.Tensor:
        return x + sign * y

    def multiply(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x * y

    def linear(self, linear_map: LinearMap, x: torch.Tensor) -> torch.Tensor:
        return linear_map.times_each(x)

    def matmul(self, x: torch.Tensor, y: torch.Tensor, shape: Axes) -> torch.Tensor:
        batch, rows, inner, columns = shape
        return (x.reshape(-1, batch, rows, inner) @ y.reshape(-1, batch, inner, columns)).flatten(1)

    def lookup(self, table: Floats, ids: torch.Tensor) -> torch.Tensor:
        return torch.tensor(table)[ids.round().long().clamp(0, len(table) - 1)].flatten(1)

    def activate(self, function: str, x: torch.Tensor) -> torch.Tensor:
        return activation(function).on_tensor(x)

    def approximate(self, polynomial: Approximation, x: torch.Tensor) -> torch.Tensor:
        centre, half = (
            (polynomial.low + polynomial.high) / 2,
            (polynomial.high - polynomial.low) / 2,
        )
        return self.activate(polynomial.function, centre + half * x)

    def within(self, x: torch.Tensor, low: float, high: float) -> torch.Tensor:
        return x
