"""Access to the user's example inputs, called samples.

A chunk is a group of samples that run through the Program together. Its size limits the memory and
the work of one run.
"""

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

# An array `[sample, element]` for each input's name.
Samples = dict[str, Floats]

# The workspace key under which `InferRanges` stores its `Findings`.
FINDINGS_KEY = "sample findings"

# The limits on the number of samples in a chunk.
_LEAST_AT_ONCE, _MOST_AT_ONCE = 8, 64
# Within those limits, a chunk has at most this many elements in one tensor, and takes at most
# this many multiplications (products) in all the linear maps together.
_ELEMENTS_AT_ONCE, _PRODUCTS_AT_ONCE = 1 << 21, 1 << 30
# If all the samples together take more products than this, they run in single precision.
_MOST_PRODUCTS_IN_DOUBLES = 1 << 32
# The error forecast aims to simulate the noise of this many elements of each result, counted over
# all the samples that it runs.
_NOISE_DRAWS = 1 << 12


@dataclass(frozen=True)
class Findings:
    """What the pass `InferRanges` learnt from the samples, for later passes.

    `outliers` are the positions of the samples at which some value is unusually large, worst first.
    `labels` are the exact model's class labels if `fc.lower` was given `agreement`, or else None.
    """

    outliers: tuple[int, ...] = ()
    labels: Labels | None = None

    @staticmethod
    def of(compilation: Compilation) -> "Findings":
        findings: Findings = compilation.workspace.get(FINDINGS_KEY) or Findings()
        return findings


def samples_of(compilation: Compilation) -> Samples | None:
    """Return the samples if every input has some, and otherwise None."""
    samples: Samples = compilation.workspace.get(SAMPLES_KEY, {})
    return samples if samples.keys() >= compilation.program.inputs.keys() else None


def spaced_rows(constants: Constants, samples: Samples) -> list[int]:
    """Return the positions of evenly spaced samples, no more than fit in one chunk.

    If there are few samples and a result is small, positions repeat, so that the result gets more
    draws of simulated noise.
    """
    smallest = min(ref.type.size for ref in leaves(constants.program.outputs))
    count = min(_chunk_size(constants), max(_count(samples), math.ceil(_NOISE_DRAWS / smallest)))
    return [round(row) for row in np.linspace(0, _count(samples) - 1, count)]


def in_chunks(constants: Constants, samples: Samples) -> Iterator[Samples]:
    """Yield all the samples in chunks, in single precision if together they take much work."""
    is_large = _count(samples) * _products(constants) > _MOST_PRODUCTS_IN_DOUBLES
    dtype, step = np.float32 if is_large else np.float64, _chunk_size(constants)
    for start in range(0, _count(samples), step):
        yield {name: stack[start : start + step].astype(dtype) for name, stack in samples.items()}


def _count(samples: Samples) -> int:
    return len(next(iter(samples.values())))


def _chunk_size(constants: Constants) -> int:
    """Return how many samples to run at once, which is fewer for a larger network."""
    results = (node.results[0] for node in constants.program.operations)
    values = filter(is_encrypted_tensor, (*constants.program.input_refs, *results))
    largest = max((ref.type.size for ref in values), default=1)
    fitting = min(_ELEMENTS_AT_ONCE // largest, _PRODUCTS_AT_ONCE // (_products(constants) or 1))
    return int(min(max(fitting, _LEAST_AT_ONCE), _MOST_AT_ONCE))


def _products(constants: Constants) -> int:
    """Return the number of multiplications in the Program's linear maps, for one sample."""
    nodes = filter(is_linear, constants.program.operations)
    return sum(constants.linear_map(node).products for node in nodes)
