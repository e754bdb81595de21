"""The user's samples, what passes have learnt of them, and how many to run at once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ringloom.compile.analysis.labels import Labels
from ringloom.compile.declared import SAMPLES_KEY
from ringloom.compile.queries import Constants, is_linear
from ringloom.ir import Compilation
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.structure import leaves
from ringloom.values.sparse import Floats

Samples = dict[str, Floats]

FINDINGS_KEY = "sample findings"

_LEAST_AT_ONCE, _MOST_AT_ONCE = 8, 64
_ELEMENTS_AT_ONCE, _PRODUCTS_AT_ONCE = 1 << 21, 1 << 30
_MOST_PRODUCTS_IN_DOUBLES = 1 << 32
_NOISE_DRAWS = 1 << 12


@dataclass(frozen=True)
class Findings:
    """`outliers` are the numbers of unusually large samples, worst first."""

    outliers: tuple[int, ...] = ()
    labels: Labels | None = None

    @staticmethod
    def of(compilation: Compilation) -> "Findings":
        findings: Findings = compilation.workspace.get(FINDINGS_KEY) or Findings()
        return findings


def samples_of(compilation: Compilation) -> Samples | None:
    samples: Samples = compilation.workspace.get(SAMPLES_KEY, {})
    return samples if samples.keys() >= compilation.program.inputs.keys() else None


def spaced_rows(constants: Constants, samples: Samples) -> list[int]:
    """Return the numbers of the samples that stand for all the ordinary ones.

    A sample is repeated only where a small result would otherwise see too little simulated noise.
    """
    smallest = min(ref.type.size for ref in leaves(constants.program.outputs))
    count = min(_at_once(constants), max(_count(samples), math.ceil(_NOISE_DRAWS / smallest)))
    return [round(row) for row in np.linspace(0, _count(samples) - 1, count)]


def in_chunks(constants: Constants, samples: Samples) -> Iterator[Samples]:
    """Yield all the samples, a few at a time. For a large network they are in single precision."""
    is_large = _count(samples) * _products(constants) > _MOST_PRODUCTS_IN_DOUBLES
    dtype, step = np.float32 if is_large else np.float64, _at_once(constants)
    for start in range(0, _count(samples), step):
        yield {name: stack[start : start + step].astype(dtype) for name, stack in samples.items()}


def _count(samples: Samples) -> int:
    return len(next(iter(samples.values())))


def _at_once(constants: Constants) -> int:
    results = (node.results[0] for node in constants.program.operations)
    values = filter(is_encrypted_tensor, (*constants.program.input_refs, *results))
    largest = max((ref.type.size for ref in values), default=1)
    fitting = min(_ELEMENTS_AT_ONCE // largest, _PRODUCTS_AT_ONCE // (_products(constants) or 1))
    return int(min(max(fitting, _LEAST_AT_ONCE), _MOST_AT_ONCE))


def _products(constants: Constants) -> int:
    nodes = filter(is_linear, constants.program.operations)
    return sum(constants.linear_map(node).products for node in nodes)
