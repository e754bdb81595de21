"""The lower tiers, where evicted tensors go: pinned host memory for a GPU, and a file for RAM."""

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


class SavedCopy(Protocol):
    """A tensor's bytes in a lower tier. Freeing this object frees that space."""

    def read(self, into: torch.Tensor) -> None:
        """Copy the bytes into the contiguous tensor `into`."""

    def reader(self, into: torch.Tensor) -> Callable[[], None]:
        """Return a function that does `read(into)`, and that may be called on another thread."""


class Tier(Protocol):
    """A store for evicted tensors, outside the memory that the budgets limit.

    `write_rate` and `read_rate` are its typical speeds in bytes a second. They decide whether a
    plaintext is cheaper to save or to encode again.
    """

    write_rate: float
    read_rate: float

    def write(self, tensor: torch.Tensor) -> SavedCopy:
        """Save a copy of `tensor`."""


class PinnedHost:
    """The tier below a GPU: page-locked host memory."""

    write_rate = read_rate = 20e9

    def write(self, tensor: torch.Tensor) -> SavedCopy:
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        return _PinnedCopy(pinned.copy_(tensor))


class _PinnedCopy:
    """A saved copy in pinned host memory. Its `reader` copies on a CUDA stream of its own."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def read(self, into: torch.Tensor) -> None:
        into.copy_(self._tensor)

    def reader(self, into: torch.Tensor) -> Callable[[], None]:
        stream = torch.cuda.Stream(into.device)  # type: ignore[no-untyped-call]
        # Kernels that are still queued may read the earlier contents of `into`'s memory, so the
        # copy must wait for them.
        stream.wait_stream(torch.cuda.current_stream(into.device))

        def read() -> None:
            with torch.cuda.stream(stream), torch.inference_mode():
                into.copy_(self._tensor, non_blocking=True)
            stream.synchronize()

        return read


class SpillFiles:
    """The tier below RAM: a temporary file in `directory`, which is opened at the first write.

    The file has no name, so only this process and its forks can reach it, and it disappears when
    they end, even if they are killed. After a fork, new copies go to a new file.
    """

    write_rate, read_rate = 1e9, 4e9

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._file: _File | None = None

    def write(self, tensor: torch.Tensor) -> SavedCopy:
        try:
            # After a fork both processes have the file, so neither may write to it again.
            if self._file is None or self._file.fork_count_at_open != _File.fork_count:
                self._file = _File(self.directory)
            saved = _FileCopy(self._file, tensor.nbytes)
            _transfer(os.pwritev, self._file.descriptor, tensor.contiguous(), saved.offset)
        except OSError as error:
            raise ExecutionError(
                f"cannot spill {tensor.nbytes} bytes to {self.directory}: {error.strerror}. The "
                "value is still in memory. Free some space, raise the budget, or give the "
                "Residency another directory"
            ) from None
        return saved

    def trim(self) -> None:
        """Shrink the current file, if it is not shared with a forked process."""
        if self._file and self._file.fork_count_at_open == _File.fork_count:
            self._file.trim()


class _Claim(weakref.ref[object]):
    """A range of bytes in a spill file, and a weak reference to the range's owner.

    The range is in use exactly as long as the owner is alive.
    """

    __slots__ = ("offset", "size")
    offset: int
    size: int


class _File:
    """One spill file, and the allocator of its ranges.

    Tensors come in few sizes, so a freed range is reused only for a tensor of the same size.

    The bookkeeping survives an interrupt at any point. `_claims` maps each range's offset to its
    latest claim, in the order of the file, and a range is reserved by one assignment to it, which
    an interrupt cannot split. When an owner dies, its claim is appended to the queue for its size
    in `_freed`, without running any Python code. Reusing a range leaves its old claim in the queue.
    So a queued claim means that its range is free only if `_claims` still holds that same claim.

    `fork_count` counts the process's forks. If it differs from `fork_count_at_open`, another
    process may share the file.
    """

    fork_count = 0

    def __init__(self, directory: Path) -> None:
        file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        self._token = _lifetime_token()
        weakref.finalize(self._token, file.close).atexit = False
        self.descriptor = file.fileno()
        self.fork_count_at_open = _File.fork_count
        self._claims: dict[int, _Claim] = {}
        self._freed: dict[int, deque[_Claim]] = defaultdict(deque)

    def claim(self, size: int, owner: object) -> int:
        """Reserve `size` bytes for as long as `owner` is alive, and return their offset."""
        freed = self._freed[size]
        while freed and not self._is_latest(freed[0]):
            freed.popleft()
        claim = _Claim(owner, freed.append)
        claim.size = size
        claim.offset = freed[0].offset if freed else self._end()
        self._claims[claim.offset] = claim
        return claim.offset

    def trim(self) -> None:
        """Cut off the freed ranges at the end of the file."""
        while self._claims and next(reversed(self._claims.values()))() is None:
            self._claims.popitem()
        os.ftruncate(self.descriptor, min(self._end(), os.fstat(self.descriptor).st_size))

    def _is_latest(self, claim: _Claim) -> bool:
        """Tell whether `claim` is the latest for its range.

        A claim whose making was interrupted may have no offset.
        """
        return self._claims.get(getattr(claim, "offset", -1)) is claim

    def _end(self) -> int:
        last = next(reversed(self._claims.values()), None)
        return 0 if last is None else last.offset + last.size


class _FileCopy:
    """A saved copy in a spill file. It owns its range of the file, and keeps the file open."""

    def __init__(self, file: _File, size: int) -> None:
        self._file = file
        self._token = _lifetime_token()
        self.offset = file.claim(size, self._token)

    def read(self, into: torch.Tensor) -> None:
        try:
            _transfer(os.preadv, self._file.descriptor, into, self.offset)
        except OSError as error:
            raise ExecutionError(f"cannot read a spilled value back: {error.strerror}") from None

    def reader(self, into: torch.Tensor) -> Callable[[], None]:
        return functools.partial(self.read, into)


def _lifetime_token() -> object:
    """Return a token for an object to keep, so that weak references can tell when it is freed.

    A weak reference to the object itself could die too early. The garbage collector clears weak
    references into a cycle before it runs the cycle's finalizers, and a finalizer may then keep the
    object alive. The token is a NumPy array, which the collector does not track, so references to
    the token are never cleared early.
    """
    return np.empty(0)


def _transfer(call: Callable[..., int], descriptor: int, tensor: torch.Tensor, offset: int) -> None:
    """Read or write all of `tensor` at `offset`, by `call`: `os.preadv` or `os.pwritev`."""
    rest = tensor.numpy().data.cast("B")
    while rest:
        if not (count := call(descriptor, [rest], offset)):
            raise OSError(errno.EIO, "the spill file ended early")
        rest, offset = rest[count:], offset + count


def _note_fork() -> None:
    _File.fork_count += 1


at_fork(before=_note_fork)
