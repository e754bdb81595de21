"""Forecasts the error of a Program's results.

If every input has samples, the error is measured on them. Otherwise it is a worst-case bound.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringloom.compile.analysis.polynomial_gains import series_gain
from ringloom.compile.analysis.sampled import Sampled
from ringloom.compile.analysis.samples import Findings, in_chunks, samples_of, spaced_rows
from ringloom.compile.analysis.walk import ErrorModel, ErrorWalk, NoiseModel, Walk
from ringloom.compile.analysis.worst_case import WorstCase
from ringloom.compile.queries import Constants, is_linear
from ringloom.ir import Compilation
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.structure import leaves
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation
from ringloom.ops.noise import TAIL
from ringloom.values.sparse import Floats

# ReLU can be approximated by a composition of polynomials, called its stages. Each stage accepts
# arguments up to this far outside [-1, 1].
_STAGE_MARGIN = 1e-3


@dataclass(frozen=True)
class Forecast:
    """The predicted errors and magnitudes of one Program under one set of parameters.

    - `biases` bounds, for each result, the error from polynomial approximations.
    - `noises` bounds, for each result, the error from encryption noise.
    - `bias_strain` is the approximation error that has built up at an activation's input, divided
      by the room for that error. The room is half of the gap between the input and the ends of the
      interval on which the polynomial is valid, and the other half is left for noise. The ratio is
      taken at the activation where it is largest. Above 1, the input can leave the interval.
    - `noise_strain` is the same ratio for noise. If an activation is a composition of polynomials,
      the ratio also covers the input of each polynomial after the first.
    - `magnitudes` has the largest absolute element of each encrypted value, by `Ref.index`. If a
      value's operation encodes an unencrypted operand, other than a linear map's weights, that
      operand's elements count too.
    - `flooding` bounds the noise that `Client.release` or a joint decryption adds to any result,
      to hide the secret key.
    """

    biases: list[float]
    noises: list[float]
    bias_strain: float
    noise_strain: float
    magnitudes: dict[int, float]
    flooding: float = 0.0

    @property
    def error(self) -> float:
        """The largest total error of any result, without flooding."""
        return max(bias + noise for bias, noise in zip(self.biases, self.noises, strict=True))

    def worse(self, other: "Forecast") -> "Forecast":
        """Return the larger of each figure of two forecasts for the same Program."""
        return Forecast(
            list(map(max, self.biases, other.biases)),
            list(map(max, self.noises, other.noises)),
            max(self.bias_strain, other.bias_strain),
            max(self.noise_strain, other.noise_strain),
            {index: max(size, other.magnitudes[index]) for index, size in self.magnitudes.items()},
            max(self.flooding, other.flooding),
        )


def forecast(compilation: Compilation, noise: NoiseModel | None = None) -> Forecast:
    """Return the forecast for a Program that has been through the pass `Linearize`.

    Without `noise`, the forecast leaves out encryption noise. With samples, the Program runs on an
    evenly spaced subset of the samples. It also runs on outliers, which are samples that make some
    value unusually large, up to as many as that subset has.
    """
    constants = noise.constants if noise else Constants(compilation)
    model: ErrorModel[Any] = WorstCase()
    if samples := samples_of(compilation):
        rows = spaced_rows(constants, samples)
        rows += Findings.of(compilation).outliers[: len(rows)]
        model = Sampled({name: stack[rows] for name, stack in samples.items()})
    walk, strains = ErrorWalk(compilation, model, constants, noise), [(0.0, 0.0)]
    inputs = filter(is_encrypted_tensor, compilation.program.input_refs)
    magnitudes = {ref.index: walk.magnitude(walk[ref]) for ref in inputs}
    for node in walk:
        if is_encrypted_tensor(result := node.results[0]):
            # An unencrypted operand is encoded at this node's depth, and must fit the modulus.
            encoded = [] if is_linear(node) else [r for r in node.operands if not r.type.encrypted]
            magnitudes[result.index] = max(walk.magnitude(walk[ref]) for ref in (result, *encoded))
        if node.operation is tensor.approximate:
            slack = Approximation(**node.attributes).slack
            strains.append(model.strains(walk[node.operands[0]], slack))
            if noise:
                # A stage's own noise must not take the next stage's argument out of its interval.
                for stage in node.attributes["stages"][:-1]:
                    stage_noise = TAIL * series_gain(stage) * math.sqrt(noise.rounding)
                    strains.append((0, stage_noise / _STAGE_MARGIN))
    errors = [model.errors(walk[ref]) for ref in leaves(compilation.program.outputs)]
    biases, noises = np.nan_to_num(errors, nan=np.inf, posinf=np.inf).T.tolist()
    bias_strain, noise_strain = np.nan_to_num(strains, nan=np.inf, posinf=np.inf).max(axis=0)
    return Forecast(biases, noises, float(bias_strain), float(noise_strain), magnitudes)


def approximated_results(compilation: Compilation) -> list[Floats]:
    """Return each result on all the samples, with polynomials for the activations and no noise.

    Each result is `[row, entry]`, as from `as_rows`.
    """
    constants, outputs = Constants(compilation), leaves(compilation.program.outputs)
    chunks = []
    for chunk in in_chunks(constants, samples_of(compilation) or {}):
        walk = Walk(compilation, Sampled(chunk, exact=False), constants)
        for _ in walk:
            pass
        chunks.append([as_rows(walk[ref], ref.type.axes) for ref in outputs])
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def as_rows(value: Floats, shape: tuple[int, ...]) -> Floats:
    """Return `value[0]` as `[row, entry]`, where `value` is `[version, sample, element]`.

    `Sampled` describes those axes. `shape` is the tensor's shape before it was flattened, and the
    entries are its last axis. The rows run over the samples and the tensor's other axes.
    """
    return np.array(value[0], dtype=float).reshape(-1, shape[-1] if shape else 1)
