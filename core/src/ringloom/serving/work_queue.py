"""The server's worker threads, and the limit on how many runs may wait for them."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from ringloom.serving.limits import Limits
from ringloom.serving.protocol import ServingError

T = TypeVar("T")


class WorkQueue:
    """Runs slow work on a fixed number of threads, and limits the runs that are accepted.

    The queue has `limits.workers + limits.max_queued_runs` places, and each accepted run holds one
    place until it ends. `runs` has an entry for each such run, which is its session's digest. Only
    the event loop's thread may use a WorkQueue.
    """

    def __init__(self, limits: Limits) -> None:
        self.runs: list[str] = []
        self._place_count = limits.workers + limits.max_queued_runs
        self._idle_workers = asyncio.Semaphore(limits.workers)
        self._threads = ThreadPoolExecutor(limits.workers, "ringloom-worker")

    @contextlib.contextmanager
    def place_for(self, session: str) -> Iterator[None]:
        """Hold a place for a run of `session` during the `with` block, or refuse the run.

        Take the place before reading the request's body, so that the places also bound the memory
        for bodies. One session gets at most half of the places (but at least one), so that it
        cannot shut out the other sessions.
        """
        if len(self.runs) >= self._place_count:
            raise ServingError(
                f"the server is busy with {len(self.runs)} runs, which is its limit. Try again "
                "shortly",
                HTTPStatus.SERVICE_UNAVAILABLE,
            )
        if (session_runs := self.runs.count(session)) >= max(self._place_count // 2, 1):
            raise ServingError(
                f"this session has {session_runs} unfinished runs, which is the limit per "
                "session. Try again when one of them has ended",
                HTTPStatus.TOO_MANY_REQUESTS,
            )
        self.runs.append(session)
        try:
            yield
        finally:
            self.runs.remove(session)

    async def run_on_worker(self, request: Request, work: Callable[[], T]) -> T:
        """Wait for a free worker, call `work` on that thread, and return the result.

        If the client disconnects during the wait, the work is skipped and `ClientDisconnect` is
        raised.
        """
        must_wait = self._idle_workers.locked()
        async with self._idle_workers:
            if must_wait and await request.is_disconnected():
                raise ClientDisconnect
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
