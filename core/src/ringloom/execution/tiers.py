"""Where an evicted tensor goes: from a GPU to pinned host memory, and from RAM to a spill file."""

import errno
import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import torch

from ringloom.errors import ExecutionError


class Copy(Protocol):
    """A tensor's bytes in the lower tier, which are freed with this object."""

    def reader(self, into: torch.Tensor) -> Callable[[], None]:
        """Return a call that fills a contiguous tensor, on any thread."""


class Tier(Protocol):
    write_rate: float  # typical bytes a second
    read_rate: float

    def write(self, tensor: torch.Tensor) -> Copy: ...


class PinnedHost:
    write_rate = read_rate = 20e9

    def write(self, tensor: torch.Tensor) -> Copy:
        return _Pinned(torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor))


class _Pinned:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def reader(self, into: torch.Tensor) -> Callable[[], None]:
        stream = torch.cuda.Stream(into.device)  # type: ignore[no-untyped-call]
        # Kernels that are still queued may read what this memory held before.
        stream.wait_stream(torch.cuda.current_stream(into.device))

        def read() -> None:
            with torch.cuda.stream(stream), torch.inference_mode():
                into.copy_(self._tensor, non_blocking=True)
            stream.synchronize()

        return read


class SpillFiles:
    """A file has no name, so only this process can reach it, and it goes however that ends."""

    write_rate, read_rate = 1e9, 4e9

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._file: _File | None = None

    def write(self, tensor: torch.Tensor) -> Copy:
        try:
            # After a fork both processes have the file, so neither may write to it again.
            if self._file is None or self._file.forks != _File.latest_fork:
                self._file = _File(self.directory)
            extent = _Extent(self._file, tensor.nbytes)
            _transfer(os.pwritev, self._file.descriptor, tensor.contiguous(), extent.offset)
        except OSError as error:
            raise ExecutionError(
                f"cannot spill {tensor.nbytes} bytes to {self.directory}: {error.strerror}. The "
                "value is still in memory. Free some space, raise the budget, or give the "
                "Residency another directory"
            ) from None
        return extent

    def trim(self) -> None:
        if self._file and self._file.forks == _File.latest_fork:
            self._file.trim()


class _File:
    """Freed extents are used again for tensors of the same size, of which there are few."""

    latest_fork = 0

    def __init__(self, directory: Path) -> None:
        file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close).atexit = False
        self.descriptor, self.forks = file.fileno(), _File.latest_fork
        self.free: dict[int, list[int]] = defaultdict(list)
        self._end = 0

    def claim(self, size: int) -> int:
        if self.free[size]:
            return self.free[size].pop()
        self._end += size
        return self._end - size

    def trim(self) -> None:
        ends = {start + size: size for size, starts in list(self.free.items()) for start in starts}
        while size := ends.get(self._end):
            self._end -= size
            self.free[size].remove(self._end)
        os.ftruncate(self.descriptor, min(self._end, os.fstat(self.descriptor).st_size))


class _Extent:
    def __init__(self, file: _File, size: int) -> None:
        self._file, self.offset = file, file.claim(size)
        weakref.finalize(self, file.free[size].append, self.offset).atexit = False

    def reader(self, into: torch.Tensor) -> Callable[[], None]:
        def read() -> None:
            try:
                _transfer(os.preadv, self._file.descriptor, into, self.offset)
            except OSError as error:
                raise ExecutionError(
                    f"cannot read a spilled value back: {error.strerror}"
                ) from None

        return read


def _transfer(call: Callable[..., int], descriptor: int, tensor: torch.Tensor, offset: int) -> None:
    rest = tensor.numpy().data.cast("B")
    while rest:
        if not (count := call(descriptor, [rest], offset)):
            raise OSError(errno.EIO, "the spill file ended early")
        rest, offset = rest[count:], offset + count


def _note_fork() -> None:
    _File.latest_fork += 1


os.register_at_fork(before=_note_fork)
