"""Reads from the lower tier on another thread."""

import _thread
import atexit
import contextlib
import os
from collections.abc import Callable

from ringloom.memory_budgets.turns import Bell

_under_way: set["BackgroundRead"] = set()


class BackgroundRead:
    """Calls `read` on a new thread.

    `threading.Thread` and `Future` take locks in the calling thread, which an interrupt can leave
    held. Starting this thread is a single call, and waiting for it changes nothing.
    """

    def __init__(self, read: Callable[[], None]) -> None:
        self._read: Callable[[], None] | None = read
        self._process = os.getpid()
        self._bell = Bell()
        self._succeeded = False
        self._ended = False
        _thread.start_new_thread(self._run, ())

    def wait(self) -> bool:
        """Tell whether the read succeeded. A forked child lacks the thread, and does not wait."""
        while not self._ended and self._process == os.getpid():
            self._bell.wait()
        return self._succeeded

    def _run(self) -> None:
        try:
            _under_way.add(self)
            assert self._read is not None
            # After a failure, the use that wanted the value reads it again and reports the error.
            with contextlib.suppress(Exception):
                self._read()
                self._succeeded = True
        finally:
            self._read = None  # so that the tensor has no other holder once the wait is over
            self._ended = True
            _under_way.discard(self)
            self._bell.ring()


def is_reading() -> bool:
    """Tell whether any read is under way in this process."""
    return any(read._process == os.getpid() for read in list(_under_way))


@atexit.register
def _finish_reads() -> None:
    """A thread that is inside torch when the interpreter ends would abort the process."""
    for read in list(_under_way):
        read.wait()
