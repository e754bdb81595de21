"""Where a value's data is kept, and the hook through which capture intercepts Engine calls.

A ciphertext or key does not hold its tensor directly. It holds a `Storage`, which can produce the
tensor. The same classes of value then work when a memory budget has offloaded the data, when it is
spread over devices, and during capture, when there is no data at all.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import torch


class Storage(Protocol):
    """The holder of a value's data, which need not be a tensor in memory until it is loaded."""

    @property
    def device(self) -> torch.device:
        """The device of the tensor that `load` returns."""

    def load(self, writable: bool = False) -> torch.Tensor:
        """Return the data as a tensor.

        Pass `writable=True` if the data belongs to a ciphertext and may be changed in place.
        """


class Resident:
    """The usual Storage: a tensor that is in memory."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    @property
    def device(self) -> torch.device:
        return self._tensor.device

    def load(self, writable: bool = False) -> torch.Tensor:
        return self._tensor


class Recomputed:
    """A Storage that keeps nothing: each load calls `compute`, which must return a CPU tensor.

    It suits data that is far larger than what it is computed from.
    """

    __slots__ = ("_compute",)

    def __init__(self, compute: Callable[[], torch.Tensor]) -> None:
        self._compute = compute

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def load(self, writable: bool = False) -> torch.Tensor:
        return self._compute()


class Divided(ABC):
    """The base class of a Storage whose data is split into shards, on several devices or ranks.

    `sharding` is the `ringloom.distributed.Sharding` that split it. `parts` maps the number of each
    shard in this process to that shard's Storage.
    """

    parts: dict[int, Storage]
    sharding: Any

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @abstractmethod
    def load(self, writable: bool = False) -> torch.Tensor: ...


class RecordsCalls(Protocol):
    """Records operations into a Program instead of running them. See `eager/recording.py`."""

    def record(
        self, operation: str, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        """Append the operation of this name, and return placeholder values for its results."""

    def overwrite(self, target: Any, result: Any) -> None:
        """Record an in-place call: from here on, the placeholder `target` stands for `result`."""


# While a function is being captured, this holds the recorder that Engine calls go to.
active_recorder: ContextVar[RecordsCalls | None] = ContextVar("active_recorder", default=None)


@contextlib.contextmanager
def recorded_by(recorder: RecordsCalls) -> Iterator[None]:
    """Send the Engine calls inside the `with` block to `recorder`, instead of running them."""
    token = active_recorder.set(recorder)
    try:
        yield
    finally:
        active_recorder.reset(token)
