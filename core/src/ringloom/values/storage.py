"""The handle between a value and its tensor, and the hook through which capture sees calls."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import torch


class Storage(Protocol):
    """Where a value's data is. It need not be a tensor yet."""

    @property
    def device(self) -> torch.device: ...

    def load(self, writable: bool = False) -> torch.Tensor:
        """With `writable`, the caller may change a ciphertext's tensor."""


class Resident:
    """Data that is a tensor now."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    @property
    def device(self) -> torch.device:
        return self._tensor.device

    def load(self, writable: bool = False) -> torch.Tensor:
        return self._tensor


class Recomputed:
    """Host data that is computed for each use, because it is far larger than what it is made of."""

    __slots__ = ("_compute",)

    def __init__(self, compute: Callable[[], torch.Tensor]) -> None:
        self._compute = compute

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def load(self, writable: bool = False) -> torch.Tensor:
        return self._compute()


class Divided(ABC):
    """Data that `sharding` has spread over shards. `parts` are those in this process."""

    parts: dict[int, Storage]
    sharding: Any

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @abstractmethod
    def load(self, writable: bool = False) -> torch.Tensor: ...


class RecordsCalls(Protocol):
    """Takes operations in place of running them. `eager/recording.py` implements this."""

    def record(
        self, operation: str, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]: ...

    def overwrite(self, target: Any, result: Any) -> None: ...


active_recorder: ContextVar[RecordsCalls | None] = ContextVar("active_recorder", default=None)


@contextlib.contextmanager
def recorded_by(recorder: RecordsCalls) -> Iterator[None]:
    token = active_recorder.set(recorder)
    try:
        yield
    finally:
        active_recorder.reset(token)
