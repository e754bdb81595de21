"""The native module, and torch's side of a launch: the device and the stream."""

import contextlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

import torch

from ringloom.plugin import CkksConfig


class Arithmetic(IntEnum):
    DOUBLES = 0
    MONTGOMERY_64 = 1
    MONTGOMERY_32 = 2


@dataclass(frozen=True)
class Runtime:
    device_type: ClassVar[str] = "cuda"

    native: Any
    preference: str | None = None

    def arithmetic(self, config: CkksConfig, device: torch.device) -> Arithmetic:
        if config.word == "int32":
            return Arithmetic.MONTGOMERY_32
        if max(config.moduli) >> 50 or self.preference == "integers":
            return Arithmetic.MONTGOMERY_64
        fast = self.preference or self.native.has_fast_doubles(device.index or 0)
        return Arithmetic.DOUBLES if fast else Arithmetic.MONTGOMERY_64

    def selected(self, device: torch.device) -> AbstractContextManager[Any]:
        already = torch.cuda.current_device() == device.index
        return contextlib.nullcontext() if already else torch.cuda.device(device)

    def stream(self, device: torch.device) -> int:
        return int(torch.cuda.current_stream(device).cuda_stream)

    def share(self, tables: Iterable[torch.Tensor], device: torch.device) -> None:
        """Keep torch from reusing the tables' memory, once freed, before this stream is done."""
        stream = torch.cuda.current_stream(device)
        with torch._C._DisableTorchDispatch():  # a graph's warm-up watches torch's operations
            for table in tables:
                table.record_stream(stream)
