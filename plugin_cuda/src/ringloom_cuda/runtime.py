"""The engine's access to the GPU: the native module, the choice of arithmetic, and uploads."""

import contextlib
import functools
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Any

import torch

from ringloom.plugin import CkksConfig

# This alias turns off type checks, because much of `torch.cuda` has no annotations.
cuda: Any = torch.cuda


class Arithmetic(IntEnum):
    """A form of modular arithmetic. The numbers match the enum in `native/tensor.hpp`."""

    DOUBLES = 0
    MONTGOMERY_64 = 1
    MONTGOMERY_32 = 2


class Runtime:
    """The native module, with a cache of what it reports about each device.

    `preference` is the user's choice of arithmetic: "doubles", "integers", or None to choose by the
    device. `device_problem(index)` returns why a device cannot run the engine, or an empty string.
    """

    def __init__(self, native: Any, preference: str | None = None) -> None:
        self.native, self._preference = native, preference
        self.device_problem = functools.cache(native.device_problem)
        self._has_fast_doubles = functools.cache(native.has_fast_doubles)

    def arithmetic(self, config: CkksConfig, device: torch.device) -> Arithmetic:
        """Return the arithmetic for these parameters. Doubles need all primes to be below 2^50."""
        if config.word == "int32":
            return Arithmetic.MONTGOMERY_32
        if max(config.moduli) >> 50 or self._preference == "integers":
            return Arithmetic.MONTGOMERY_64
        fast = self._preference or self._has_fast_doubles(device.index or 0)
        return Arithmetic.DOUBLES if fast else Arithmetic.MONTGOMERY_64


class Table:
    """A read-only tensor on a GPU. The current stream uploads it, and the host does not wait."""

    def __init__(self, on_host: torch.Tensor, device: torch.device) -> None:
        self.data = on_host.pin_memory().to(device, non_blocking=True)
        self._uploaded = cuda.Event()
        self._uploaded.record(cuda.current_stream(device))

    def prepare_for(self, stream: Any) -> None:
        """Make `stream` wait for the upload, and stop torch reusing the memory while it is read."""
        stream.wait_event(self._uploaded)
        # A CUDA graph's warm-up observes torch's operations through a dispatch mode, which must not
        # see `record_stream`.
        with torch._C._DisableTorchDispatch():
            self.data.record_stream(stream)


def on_device(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context manager that makes `device` the current one, if it is not already."""
    is_current = cuda.current_device() == device.index
    return contextlib.nullcontext() if is_current else torch.cuda.device(device)
