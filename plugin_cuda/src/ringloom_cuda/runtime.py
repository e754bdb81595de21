"""The native module, and torch's side of a launch: the device, the stream and uploads."""

import contextlib
import functools
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Any

import torch

from ringloom.plugin import CkksConfig

cuda: Any = torch.cuda  # much of which has no annotations


class Arithmetic(IntEnum):
    DOUBLES = 0
    MONTGOMERY_64 = 1
    MONTGOMERY_32 = 2


class Runtime:
    """`preference` is "doubles", "integers" or None. The driver is asked once for each device."""

    def __init__(self, native: Any, preference: str | None = None) -> None:
        self.native, self._preference = native, preference
        self.device_problem = functools.cache(native.device_problem)
        self._has_fast_doubles = functools.cache(native.has_fast_doubles)

    def arithmetic(self, config: CkksConfig, device: torch.device) -> Arithmetic:
        if config.word == "int32":
            return Arithmetic.MONTGOMERY_32
        if max(config.moduli) >> 50 or self._preference == "integers":
            return Arithmetic.MONTGOMERY_64
        fast = self._preference or self._has_fast_doubles(device.index or 0)
        return Arithmetic.DOUBLES if fast else Arithmetic.MONTGOMERY_64


class Table:
    """Constants on a device. The current stream uploads them, and the host does not wait."""

    def __init__(self, on_host: torch.Tensor, device: torch.device) -> None:
        self.data = on_host.pin_memory().to(device, non_blocking=True)
        self._uploaded = cuda.Event()
        self._uploaded.record(cuda.current_stream(device))

    def prepare_for(self, stream: Any) -> None:
        """Make `stream` wait for the upload, and keep torch from reusing the memory under it."""
        stream.wait_event(self._uploaded)
        with torch._C._DisableTorchDispatch():  # a graph's warm-up watches torch's operations
            self.data.record_stream(stream)


def selected(device: torch.device) -> AbstractContextManager[Any]:
    is_current = cuda.current_device() == device.index
    return contextlib.nullcontext() if is_current else torch.cuda.device(device)
