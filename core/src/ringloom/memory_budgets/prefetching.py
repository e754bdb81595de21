"""Background threads that read evicted tensors back before they are needed."""

import _thread
import atexit
import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ringloom.memory_budgets.turns import Bell

_active_reads: set["BackgroundRead"] = set()


class BackgroundRead:
    """A call of `read` on a new thread, which starts at once.

    This uses `_thread`, because `threading.Thread` and `Future` take locks in the calling thread,
    which an interrupt can leave held. Here, starting the thread is a single call, and an
    interrupted wait does no harm.
    """

    def __init__(self, read: Callable[[], None]) -> None:
        self._read: Callable[[], None] | None = read
        self.process_id = os.getpid()
        self._bell = Bell()
        self._succeeded = False
        self._ended = False
        _thread.start_new_thread(self._run, ())

    def wait(self) -> bool:
        """Wait for the read to end, and tell whether it succeeded.

        A forked child does not have the thread, so there this returns at once.
        """
        while not self._ended and self.process_id == os.getpid():
            self._bell.wait()
        return self._succeeded

    def _run(self) -> None:
        try:
            _active_reads.add(self)
            assert self._read is not None
            # After a failure, the next use of the value reads it again and reports the error.
            with contextlib.suppress(Exception):
                self._read()
                self._succeeded = True
        finally:
            # `_read` holds the tensor, which would prevent its eviction after `wait` has returned.
            self._read = None
            self._ended = True
            _active_reads.discard(self)
            self._bell.ring()


@dataclass(frozen=True)
class IncomingTensor:
    """A tensor that `read` is filling. It counts against the budget, but has no valid data yet."""

    tensor: torch.Tensor
    read: BackgroundRead


# The data of an entry that is in memory: a finished tensor, or one that is still being filled.
Memory = torch.Tensor | IncomingTensor


def is_reading() -> bool:
    """Tell whether any read is under way in this process."""
    return any(read.process_id == os.getpid() for read in list(_active_reads))


@atexit.register
def _finish_reads() -> None:
    """Wait for all reads at exit, since a thread still inside torch would abort the process."""
    for read in list(_active_reads):
        read.wait()
