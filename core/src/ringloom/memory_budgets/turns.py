"""`TurnLock`, a lock that no exception can leave locked.

A KeyboardInterrupt can arrive between any two bytecodes, so the code that releases an ordinary lock
may never run. This lock needs no release. A thread's "turn" is the time for which it holds the
lock. The work of a turn runs inside a generator, and the turn lasts exactly as long as the
interpreter reports that generator as running, in `gi_running`.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any, TypeVar, cast

from ringloom.memory_budgets.tracebacks import release_frames

T = TypeVar("T")

# The longest that `Bell.wait` blocks.
_RECHECK_SECONDS = 0.05


class Bell:
    """A one-time signal that wakes waiting threads early.

    Waiters also wake after a short timeout. If an interrupt skips the call of `ring`, they are
    therefore only delayed.
    """

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def ring(self) -> None:
        """Wake the waiters. Call this at most once."""
        self._lock.release()

    def wait(self) -> None:
        """Wait for `ring` or the timeout. The caller must then check its condition again."""
        if self._lock.acquire(timeout=_RECHECK_SECONDS):
            self._lock.release()


class _Ticket:
    """One thread's place in the queue of a TurnLock.

    `body` is the generator that waits for the turn and then does the work, and `result` is what the
    work returned. `bell` rings when the turn ends.
    """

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
        """Whether the ticket's thread is still waiting for the lock or holding it.

        A forked child inherits the tickets of threads that it does not have, and those are not
        live.
        """
        return self.body.gi_running and self.process == os.getpid()


class TurnLock:
    """A fair, re-entrant lock, which can be held exclusively or shared.

    Threads get their turns in the order in which they ask. Shared turns may overlap each other. A
    thread that already holds the lock goes on in the same turn, which stays shared or exclusive as
    it was.

    If the work raises, the frames in its traceback are cleared before the next turn starts, so that
    the exception keeps no tensor from being evicted.
    """

    def __init__(self) -> None:
        self._queue: dict[_Ticket, None] = {}  # This is an ordered set, with the oldest first.

    def run(self, work: Callable[..., T], *arguments: Any, shared: bool = False) -> T:
        """Wait for the lock, and return `work(*arguments)`, which runs while the lock is held."""
        for ticket in list(self._queue):
            if ticket.thread == threading.get_ident() and ticket.is_live:
                # This thread has a ticket already. It may still be waiting for its turn, if this
                # call comes from a signal handler.
                self._wait(ticket)
                return work(*arguments)
        ticket = _Ticket(shared)
        ticket.body = cast("GeneratorType[None, None, None]", self._serve(ticket, work, arguments))
        del work, arguments  # A traceback keeps this frame, and must keep no tensor alive.
        next(ticket.body, None)
        result: T = ticket.result
        del ticket.result  # A waiting thread may keep the ticket, and must not keep the result.
        return result

    def _serve(
        self, ticket: _Ticket, work: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Iterator[None]:
        """Return the generator whose first `next` joins the queue, waits, and runs `work`."""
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
        yield  # This line is never reached. It only makes the function a generator.

    def _wait(self, ticket: _Ticket) -> None:
        """Wait for all earlier tickets to end, or only the exclusive ones if `ticket` is shared."""
        for earlier in list(self._queue):
            if earlier is ticket:
                return
            if earlier.shared and ticket.shared and earlier.is_live:
                continue
            while earlier in self._queue and earlier.is_live:
                earlier.bell.wait()
            self._queue.pop(earlier, None)
