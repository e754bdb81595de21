"""Mutual exclusion between threads that no exception can leave locked.

A KeyboardInterrupt can arrive between any two bytecodes, so code that releases a lock may never
run. Here nothing has to be released. The work of a turn runs inside a generator, and the turn
lasts exactly while the interpreter reports that generator as running.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any, TypeVar, cast

from ringloom.memory_budgets.tracebacks import release_frames

T = TypeVar("T")

_RECHECK_SECONDS = 0.05


class Bell:
    """Wakes the threads that wait for something. If it never rings, they only wake later."""

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def ring(self) -> None:
        self._lock.release()

    def wait(self) -> None:
        """Return at the ring or after a short while. The caller checks its condition again."""
        if self._lock.acquire(timeout=_RECHECK_SECONDS):
            self._lock.release()


class _Ticket:
    __slots__ = ("bell", "body", "process", "result", "shared", "thread")
    body: "GeneratorType[None, None, None]"
    result: Any

    def __init__(self, shared: bool) -> None:
        self.shared = shared
        self.process = os.getpid()
        self.thread = threading.get_ident()
        self.bell = Bell()

    @property
    def is_live(self) -> bool:
        """A forked child inherits the tickets of threads that it does not have."""
        return self.body.gi_running and self.process == os.getpid()


class Turns:
    """Threads get their turns in the order in which they ask. Shared turns may overlap.

    A thread that has a turn already goes on in that one. If the work raises, its frames let go of
    their tensors before the next turn starts.
    """

    def __init__(self) -> None:
        self._queue: dict[_Ticket, None] = {}

    def take(self, work: Callable[..., T], *arguments: Any, shared: bool = False) -> T:
        """Wait for a turn, and return `work(*arguments)`."""
        for ticket in list(self._queue):
            if ticket.thread == threading.get_ident() and ticket.is_live:
                self._wait(ticket)  # as a signal handler can get here during the first wait
                return work(*arguments)
        ticket = _Ticket(shared)
        ticket.body = cast("GeneratorType[None, None, None]", self._serve(ticket, work, arguments))
        del work, arguments  # as this frame stays in a traceback
        next(ticket.body, None)
        result: T = ticket.result
        del ticket.result  # as a waiting thread may still have the ticket
        return result

    def _serve(
        self, ticket: _Ticket, work: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Iterator[None]:
        handled_before = sys.exception()
        try:
            self._queue[ticket] = None
            if len(self._queue) > 1:
                self._wait(ticket)
            ticket.result = work(*arguments)
        except BaseException as error:
            del work, arguments
            release_frames(error, handled_before)
            raise
        finally:
            self._queue.pop(ticket, None)
            ticket.bell.ring()
        return
        yield  # which makes this a generator, though it never pauses

    def _wait(self, ticket: _Ticket) -> None:
        for earlier in list(self._queue):
            if earlier is ticket:
                return
            if earlier.shared and ticket.shared and earlier.is_live:
                continue
            while earlier in self._queue and earlier.is_live:
                earlier.bell.wait()
            self._queue.pop(earlier, None)
