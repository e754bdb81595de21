"""The error of a Program's results: from samples if every input has them, else the worst case."""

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

_STAGE_SLACK = 1e-3  # what each stage of a sign allows beyond 1


@dataclass(frozen=True)
class Forecast:
    """Each result's error from polynomials and from noise, and each encrypted value's magnitude.

    A strain is such an error at an activation's input, divided by the margin of its interval, at
    the worst activation. Above 1, the input can leave the interval.

    `flooding` bounds what a release adds to any result.
    """

    biases: list[float]
    noises: list[float]
    bias_strain: float
    noise_strain: float
    magnitudes: dict[int, float]
    flooding: float = 0.0

    @property
    def error(self) -> float:
        return max(bias + noise for bias, noise in zip(self.biases, self.noises, strict=True))

    def worse(self, other: "Forecast") -> "Forecast":
        """Return a forecast that holds for both ways to run one Program."""
        return Forecast(
            list(map(max, self.biases, other.biases)),
            list(map(max, self.noises, other.noises)),
            max(self.bias_strain, other.bias_strain),
            max(self.noise_strain, other.noise_strain),
            {index: max(size, other.magnitudes[index]) for index, size in self.magnitudes.items()},
            max(self.flooding, other.flooding),
        )


def forecast(compilation: Compilation, noise: NoiseModel | None = None) -> Forecast:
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
            # An operand in the clear is encoded at this depth, so it has to fit there too.
            clear = [] if is_linear(node) else [r for r in node.operands if not r.type.encrypted]
            magnitudes[result.index] = max(walk.magnitude(walk[ref]) for ref in (result, *clear))
        if node.operation is tensor.approximate:
            slack = Approximation(**node.attributes).slack
            strains.append(model.strains(walk[node.operands[0]], slack))
            for stage in node.attributes["stages"][:-1] if noise else ():
                own = TAIL * series_gain(stage) * math.sqrt(noise.rounding if noise else 0)
                strains.append((0, own / _STAGE_SLACK))
    errors = [model.errors(walk[ref]) for ref in leaves(compilation.program.outputs)]
    biases, noises = np.nan_to_num(errors, nan=np.inf, posinf=np.inf).T.tolist()
    bias_strain, noise_strain = np.nan_to_num(strains, nan=np.inf, posinf=np.inf).max(axis=0)
    return Forecast(biases, noises, float(bias_strain), float(noise_strain), magnitudes)


def approximated_results(compilation: Compilation) -> list[Floats]:
    """Return each result with polynomials and no noise, on all the samples, as `[row, entry]`."""
    constants, outputs = Constants(compilation), leaves(compilation.program.outputs)
    chunks = []
    for chunk in in_chunks(constants, samples_of(compilation) or {}):
        walk = Walk(compilation, Sampled(chunk, exact=False), constants)
        for _ in walk:
            pass
        chunks.append([as_rows(walk[ref], ref.type.axes) for ref in outputs])
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def as_rows(value: Floats, shape: tuple[int, ...]) -> Floats:
    """Return a value of the model `Sampled` as `[row, entry]`, by the last axis of its shape."""
    return np.array(value[0], dtype=float).reshape(-1, shape[-1] if shape else 1)
