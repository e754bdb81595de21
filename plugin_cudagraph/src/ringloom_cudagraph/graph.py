"""A wrapper of torch's CUDA graph that orders its uses across streams, and destroys it safely."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

# This alias turns off type checks, because much of `torch.cuda` has no annotations.
cuda: Any = torch.cuda


@dataclass(frozen=True)
class _Resources:
    """A torch graph, an event recorded after its last use, and the objects that the graph reads."""

    graph: Any
    done: Any
    kept: list[object] = field(default_factory=list)


class _Captures:
    """A process-wide lock on captures, with a queue of graphs that wait to be destroyed.

    torch allows one capture at a time, and CUDA forbids destroying a graph during a capture. The
    garbage collector may drop a graph at any moment, so the graph's resources wait in the queue
    until no capture is in progress.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._active_count = 0
        self._retired_graphs: list[_Resources] = []

    @contextlib.contextmanager
    def one_at_a_time(self) -> Iterator[None]:
        """Hold the lock for one capture, and afterwards destroy the graphs that were queued."""
        try:
            with self._lock:
                self._active_count += 1
                try:
                    yield
                finally:
                    self._active_count -= 1
        finally:
            self._destroy_retired()

    def retire(self, resources: list[_Resources]) -> None:
        """Take a graph's resources out of their one-item list, and destroy them once it is safe.

        Emptying the list leaves the graph's owner with no reference that would keep them alive.
        """
        self._retired_graphs.append(resources.pop())
        self._destroy_retired()

    def _destroy_retired(self) -> None:
        """Destroy the queued graphs, unless a capture is in progress or the lock is taken."""
        if not (self._retired_graphs and self._lock.acquire(blocking=False)):
            return
        try:
            # The user's code may also have begun a capture on this thread, with `torch.cuda.graph`.
            if not (self._active_count or cuda.is_current_stream_capturing()):
                while self._retired_graphs:
                    # The local name keeps the resources alive until their last replay has ended.
                    resources = self._retired_graphs.pop()
                    resources.done.synchronize()
                    del resources
        finally:
            self._lock.release()


captures = _Captures()


class Graph:
    """One CUDA graph on one device, with the side stream on which it is warmed up and captured.

    `close()`, or garbage collection, waits for the last replay and releases everything that was
    passed to `keep`.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        with cuda.device(device):
            self._side_stream = cuda.Stream()
            self._resources = [_Resources(cuda.CUDAGraph(), cuda.Event())]
        self.close = weakref.finalize(self, captures.retire, self._resources)
        self.close.atexit = False

    def keep(self, *holders: object) -> None:
        """Keep these objects alive until the graph is closed."""
        self._resources[0].kept.extend(holders)

    @contextlib.contextmanager
    def warming_up(self) -> Iterator[None]:
        """Run the block on the side stream, after the current stream's work, then synchronize."""
        with cuda.device(self._device):
            self._side_stream.wait_stream(cuda.current_stream())
            try:
                with cuda.stream(self._side_stream):
                    yield
            finally:
                self._side_stream.synchronize()

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Record the block's launches into the graph. Other threads may use the GPU meanwhile."""
        options = {"stream": self._side_stream, "capture_error_mode": "thread_local"}
        with cuda.device(self._device), cuda.graph(self._resources[0].graph, **options):
            yield

    @contextlib.contextmanager
    def using_buffers(self) -> Iterator[None]:
        """Queue the block's work on the current stream, after the last use of the graph's buffers.

        The buffers are the graph's fixed inputs and outputs, and its memory pool. Their last use
        may have been on any stream.
        """
        with cuda.device(self._device):
            stream, done = cuda.current_stream(), self._resources[0].done
            stream.wait_event(done)
            try:
                yield
            finally:
                done.record(stream)

    def replay(self) -> None:
        """Queue a replay on the current stream. Call this inside `using_buffers`."""
        self._resources[0].graph.replay()

    def wait(self) -> None:
        """Wait on the host until the last use of the graph's buffers has ended."""
        self._resources[0].done.synchronize()
