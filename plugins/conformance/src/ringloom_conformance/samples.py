"""Cases and samples: an operation on given types, operands for it, and the results it must give.

The functions at the end copy operands into awkward memory layouts.
"""

import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ringloom import CkksConfig
from ringloom.backend import Executable, OperationBackend
from ringloom.backend.operation_cache import one_operation
from ringloom.ir.operation import find_operation
from ringloom.values.types import IntegerType

# The ways of filling an operand. `tensor` describes them.
PATTERNS = ("random", "largest", "middle", "edges")


@dataclass(frozen=True)
class Case:
    """One operation for the suite to test, without the data of its operands.

    `operation` is its name, such as "rns.add". `operands` has the type of each operand, such as a
    `CiphertextType`, and `attributes` has its keyword attributes. The suite makes up operands of
    those types, and compares a backend's results with those of the reference backend.
    """

    operation: str
    operands: tuple[Any, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def in_place(self) -> bool:
        """Whether a kernel of this operation must accept an operand as its result."""
        return find_operation(self.operation).in_place

    def __str__(self) -> str:
        layouts = [(t.axes, len(getattr(t, "primes", ()))) for t in self.operands]
        return f"{self.operation} on (axes, rows) {layouts}"


@dataclass(frozen=True)
class Sample:
    """A case with parameters and actual operands.

    `expected` gives the right results: `known` if that is given, and otherwise those that the
    reference backend computes.
    """

    config: CkksConfig
    case: Case
    operands: Sequence[Tensor]
    known: Sequence[Tensor] | None = None

    @functools.cached_property
    def expected(self) -> Sequence[Tensor]:
        return self.known or link(reference(), self.config, self.case).call(self.operands)


@functools.cache
def reference() -> OperationBackend:
    """Return an `OperationBackend` that links with the reference backend and no other."""
    return OperationBackend(["reference"])


def link(
    backend: OperationBackend, config: CkksConfig, case: Case, device: torch.device | str = "cpu"
) -> Executable:
    """Link a Program that consists of the case's single operation."""
    operation, target = find_operation(case.operation), torch.device(device)
    return backend.link(one_operation(config, operation, case.operands, case.attributes, target))


def sample(config: CkksConfig, case: Case, pattern: str = "random") -> Sample:
    """Return a sample of the case whose operands are filled by `pattern`, from a fixed seed."""
    rng = np.random.default_rng(zlib.crc32(f"{case} {pattern}".encode()))
    return Sample(config, case, [tensor(config, t, pattern, rng) for t in case.operands])


def tensor(config: CkksConfig, value_type: Any, pattern: str, rng: np.random.Generator) -> Tensor:
    """Return data of the given type, filled according to `pattern`.

    - "random" is uniform over the whole range, which is [0, q), or all of int64 for integers.
    - "largest" has only the top of the range.
    - "middle" has the two values in the middle, the residues of largest magnitude once centred.
    - "edges" has six values: two each at the bottom, in the middle and at the top of the range.
    """
    shape = value_type.shape(config)
    if isinstance(value_type, IntegerType):
        low, high = np.full((1, 1), -(2**63)), np.full((1, 1), 2**63 - 1)
    else:
        high = np.array(value_type.primes)[:, None] - 1
        low = np.zeros_like(high)
    middle = low // 2 + high // 2
    if pattern == "random":
        array = rng.integers(low, high, shape, endpoint=True)
    else:
        options = {"largest": [high], "middle": [middle, middle + 1]}
        values = options.get(pattern, [low, low + 1, middle, middle + 1, high - 1, high])
        array = np.choose(rng.integers(len(values), size=shape), values)
    return torch.from_numpy(array).to(value_type.dtype(config))


Layout = Callable[[Tensor], Tensor]
"""A function that copies a tensor into new memory, with some choice of strides."""


def scattered(data: Tensor) -> Tensor:
    """Return a copy with unaligned rows, gaps, and its leading axes reversed in memory."""
    order = [*reversed(range(data.ndim - 1)), data.ndim - 1]
    padded = data.new_full([size + 3 for size in data.permute(order).shape], -1)
    view = padded.permute(order)[tuple(slice(1, size + 1) for size in data.shape)]
    return view.copy_(data)


def with_equal_items(given: Sample) -> Sample:
    """Return the sample with each operand's first polynomial repeated along its leading axes."""
    operands = [x[(0,) * (x.ndim - 2)].expand(x.shape).contiguous() for x in given.operands]
    return Sample(given.config, given.case, operands)


def expanded(data: Tensor) -> Tensor:
    """Return a copy with stride 0 on every leading axis, for data from `with_equal_items`."""
    return data[(0,) * (data.ndim - 2)].clone().expand(data.shape)
