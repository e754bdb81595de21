"""An operation on given types, made-up operands for it, and the results that it must give."""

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

PATTERNS = ("random", "largest", "middle", "edges")


@dataclass(frozen=True)
class Case:
    """An operation's name, its operands' types and its attributes."""

    operation: str
    operands: tuple[Any, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def in_place(self) -> bool:
        return find_operation(self.operation).in_place

    def __str__(self) -> str:
        layouts = [(t.axes, len(getattr(t, "primes", ()))) for t in self.operands]
        return f"{self.operation} on (axes, rows) {layouts}"


@dataclass(frozen=True)
class Sample:
    """A case with its operands. Unless its results are `known`, they are the reference's."""

    config: CkksConfig
    case: Case
    operands: Sequence[Tensor]
    known: Sequence[Tensor] | None = None

    @functools.cached_property
    def expected(self) -> Sequence[Tensor]:
        return self.known or link(reference(), self.config, self.case).call(self.operands)


@functools.cache
def reference() -> OperationBackend:
    return OperationBackend(["reference"])


def link(
    backend: OperationBackend, config: CkksConfig, case: Case, device: torch.device | str = "cpu"
) -> Executable:
    operation, place = find_operation(case.operation), torch.device(device)
    return backend.link(one_operation(config, operation, case.operands, case.attributes, place))


def sample(config: CkksConfig, case: Case, pattern: str = "random") -> Sample:
    rng = np.random.default_rng(zlib.crc32(f"{case} {pattern}".encode()))
    return Sample(config, case, [tensor(config, t, pattern, rng) for t in case.operands])


def tensor(config: CkksConfig, value_type: Any, pattern: str, rng: np.random.Generator) -> Tensor:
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
"""Returns an equal tensor in memory of its own."""


def scattered(data: Tensor) -> Tensor:
    """The rows are unaligned and have gaps, and the axes are reordered."""
    order = [*reversed(range(data.ndim - 1)), data.ndim - 1]
    room = data.new_full([size + 3 for size in data.permute(order).shape], -1)
    view = room.permute(order)[tuple(slice(1, size + 1) for size in data.shape)]
    return view.copy_(data)


def with_equal_items(given: Sample) -> Sample:
    """Return a sample that `expanded` can hold: one polynomial fills each operand's axes."""
    operands = [x[(0,) * (x.ndim - 2)].expand(x.shape).contiguous() for x in given.operands]
    return Sample(given.config, given.case, operands)


def expanded(data: Tensor) -> Tensor:
    """Every leading axis has stride 0."""
    return data[(0,) * (data.ndim - 2)].clone().expand(data.shape)
