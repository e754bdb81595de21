"""The threads that do a server's heavy work, and the bounded queue of runs in front of them."""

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
    """Only the event loop's thread uses this. `runs` has the session of each admitted run."""

    def __init__(self, limits: Limits) -> None:
        self.runs: list[str] = []
        self._places = limits.workers + limits.max_queued_runs
        self._idle_workers = asyncio.Semaphore(limits.workers)
        self._threads = ThreadPoolExecutor(limits.workers, "ringloom-worker")

    @contextlib.contextmanager
    def place_for(self, session: str) -> Iterator[None]:
        """Hold a place from before a run's body is read, so that the places bound the memory.

        One session gets at most half of the places, and so cannot shut the others out.
        """
        if len(self.runs) >= self._places:
            raise ServingError(
                f"the server is busy with {len(self.runs)} runs, which is its limit. Try again "
                "shortly",
                HTTPStatus.SERVICE_UNAVAILABLE,
            )
        if (own := self.runs.count(session)) >= max(self._places // 2, 1):
            raise ServingError(
                f"this session has {own} unfinished runs, which is the limit for one. Try again "
                "when one has ended",
                HTTPStatus.TOO_MANY_REQUESTS,
            )
        self.runs.append(session)
        try:
            yield
        finally:
            self.runs.remove(session)

    async def do(self, request: Request, work: Callable[[], T]) -> T:
        """Call `work` when a worker is free, unless the client has left by then."""
        must_wait = self._idle_workers.locked()
        async with self._idle_workers:
            if must_wait and await request.is_disconnected():
                raise ClientDisconnect
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
