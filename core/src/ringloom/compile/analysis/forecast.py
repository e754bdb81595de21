"""The error of a Program's results: from samples if every input has them, else the worst case."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringloom.compile.analysis.sampled import Sampled
from ringloom.compile.analysis.walk import Model, Walk, input_ports
from ringloom.compile.analysis.worst_case import WorstCase
from ringloom.compile.frontend.capture import SAMPLES_KEY
from ringloom.compile.levels.noise import Noise, series_gain
from ringloom.ir import Compilation
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.structure import leaves
from ringloom.ops import tensor
from ringloom.ops.noise import TAIL
from ringloom.values.sparse import Floats

OUTLIERS_KEY = "outliers"  # in the workspace: the numbers of unusually large samples, worst first
SLACK = 1 / 64  # of a polynomial's interval, which is kept for the error of its argument
_STAGE_SLACK = 1e-3  # what each stage of a sign allows beyond 1
_MOST_SAMPLES, _SAMPLED_ELEMENTS = 64, 1 << 21


@dataclass(frozen=True)
class Forecast:
    """The results' error from polynomials and from noise, and each encrypted value's magnitude.

    A strain is the share of its slack that such error uses, at the worst polynomial.
    """

    bias: float
    noise: float
    bias_strain: float
    noise_strain: float
    magnitudes: dict[int, float]


def samples_of(compilation: Compilation) -> dict[str, Floats] | None:
    samples: dict[str, Floats] = compilation.workspace.get(SAMPLES_KEY, {})
    return samples if samples.keys() >= compilation.program.inputs.keys() else None


def sample_count(compilation: Compilation) -> int:
    """Return how many samples to hold at once."""
    results = (node.results[0] for node in compilation.program.operations)
    largest = max((ref.type.size for ref in results if is_encrypted_tensor(ref)), default=1)
    return min(max(_SAMPLED_ELEMENTS // largest, 8), _MOST_SAMPLES)


def spaced_rows(compilation: Compilation, samples: dict[str, Floats]) -> list[int]:
    """Return the numbers of the samples that stand for all the ordinary ones."""
    last = len(next(iter(samples.values()))) - 1
    return [round(row) for row in np.linspace(0, last, sample_count(compilation))]


def has_ranges(compilation: Compilation) -> bool:
    return all(port.range for port in input_ports(compilation).values())


def forecast(compilation: Compilation, noise: Noise | None = None) -> Forecast:
    model: Model[Any] = WorstCase()
    if samples := samples_of(compilation):
        rows = spaced_rows(compilation, samples)
        rows += compilation.workspace.get(OUTLIERS_KEY, [])[: len(rows)]
        model = Sampled({name: stack[rows] for name, stack in samples.items()})
    walk, strains = Walk(compilation, model, noise), [(0.0, 0.0)]
    inputs = filter(is_encrypted_tensor, compilation.program.input_refs)
    magnitudes = {ref.index: walk.magnitude(walk[ref]) for ref in inputs}
    for node in walk:
        if is_encrypted_tensor(result := node.results[0]):
            # An operand in the clear is encoded at this depth, so it has to fit there too.
            clear = [] if node.operation is tensor.linear else node.operands
            values = (
                walk[ref] for ref in (result, *clear) if ref is result or not ref.type.encrypted
            )
            magnitudes[result.index] = max(map(walk.magnitude, values))
        if node.operation is tensor.approximate:
            bias, spread = model.errors(walk[node.operands[0]])
            strains.append((bias / (SLACK / 2), spread / (SLACK / 2)))
            for stage in node.attributes["stages"][:-1] if noise else ():
                own = TAIL * series_gain(stage) * math.sqrt(noise.rounding if noise else 0)
                strains.append((0, own / _STAGE_SLACK))
    errors = [model.errors(walk[ref]) for ref in leaves(compilation.program.outputs)]
    worst = np.nan_to_num(
        [np.max(errors, axis=0), np.max(strains, axis=0)], nan=np.inf, posinf=np.inf
    )
    bias, spread, bias_strain, noise_strain = worst.ravel().tolist()
    return Forecast(bias, spread, bias_strain, noise_strain, magnitudes)
