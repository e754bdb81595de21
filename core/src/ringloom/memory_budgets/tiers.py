"""Where an evicted tensor goes: from a GPU to pinned host memory, and from RAM to a spill file."""

import errno
import functools
import os
import tempfile
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from ringloom.errors import ExecutionError
from ringloom.forking import at_fork


class Copy(Protocol):
    """A tensor's bytes in the lower tier, which are freed with this object."""

    def read(self, into: torch.Tensor) -> None:
        """Fill a contiguous tensor."""

    def reader(self, into: torch.Tensor) -> Callable[[], None]:
        """Return a call that fills a contiguous tensor, on any thread."""


class Tier(Protocol):
    write_rate: float  # typical bytes a second
    read_rate: float

    def write(self, tensor: torch.Tensor) -> Copy: ...


class PinnedHost:
    write_rate = read_rate = 20e9

    def write(self, tensor: torch.Tensor) -> Copy:
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        return _Pinned(pinned.copy_(tensor))


class _Pinned:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def read(self, into: torch.Tensor) -> None:
        into.copy_(self._tensor)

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


class _Claim(weakref.ref[object]):
    """A range of the file, which is in use exactly while the object that it refers to lives."""

    __slots__ = ("offset", "size")
    offset: int
    size: int


class _File:
    """Freed ranges are used again for tensors of the same size, of which there are few.

    `_claims` has the latest claim of each range, in the order of the file, and one assignment to it
    takes a range. A claim whose owner dies lands in `_freed`, with no Python code run. That is only
    a hint, which counts while the claim is still the latest.
    """

    latest_fork = 0

    def __init__(self, directory: Path) -> None:
        file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        self._life = _life()
        weakref.finalize(self._life, file.close).atexit = False
        self.descriptor, self.forks = file.fileno(), _File.latest_fork
        self._claims: dict[int, _Claim] = {}
        self._freed: dict[int, deque[_Claim]] = defaultdict(deque)

    def claim(self, size: int, owner: object) -> int:
        """Return the offset of `size` bytes, which are the owner's for as long as it lives."""
        freed = self._freed[size]
        while freed and not self._is_latest(freed[0]):
            freed.popleft()
        claim = _Claim(owner, freed.append)
        claim.size = size
        claim.offset = freed[0].offset if freed else self._end()
        self._claims[claim.offset] = claim
        return claim.offset

    def trim(self) -> None:
        while self._claims and next(reversed(self._claims.values()))() is None:
            self._claims.popitem()
        os.ftruncate(self.descriptor, min(self._end(), os.fstat(self.descriptor).st_size))

    def _is_latest(self, claim: _Claim) -> bool:
        """A claim that was interrupted early has no offset."""
        return self._claims.get(getattr(claim, "offset", -1)) is claim

    def _end(self) -> int:
        last = next(reversed(self._claims.values()), None)
        return 0 if last is None else last.offset + last.size


class _Extent:
    def __init__(self, file: _File, size: int) -> None:
        self._file = file
        self._life = _life()
        self.offset = file.claim(size, self._life)

    def read(self, into: torch.Tensor) -> None:
        try:
            _transfer(os.preadv, self._file.descriptor, into, self.offset)
        except OSError as error:
            raise ExecutionError(f"cannot read a spilled value back: {error.strerror}") from None

    def reader(self, into: torch.Tensor) -> Callable[[], None]:
        return functools.partial(self.read, into)


def _life() -> object:
    """Return an object that weak references see die only when its holder is really gone.

    The collector clears the weak references to a cycle before the cycle's finalizers run, and one
    of those may keep a value alive. It leaves an array alone, as it does not track arrays.
    """
    return np.empty(0)


def _transfer(call: Callable[..., int], descriptor: int, tensor: torch.Tensor, offset: int) -> None:
    rest = tensor.numpy().data.cast("B")
    while rest:
        if not (count := call(descriptor, [rest], offset)):
            raise OSError(errno.EIO, "the spill file ended early")
        rest, offset = rest[count:], offset + count


def _note_fork() -> None:
    _File.latest_fork += 1


at_fork(before=_note_fork)
