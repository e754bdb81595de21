"""One graph of torch's, with the streams and the event that order its uses."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

cuda: Any = torch.cuda  # much of which has no annotations


@dataclass(frozen=True)
class _Resources:
    """A graph, the event of its last replay, and whatever its pointers lead to."""

    graph: Any
    done: Any
    kept: list[object] = field(default_factory=list)


class _Captures:
    """torch allows one capture at a time, and CUDA forbids destroying a graph during one.

    The collector may drop a graph at any moment, so its resources wait here for a safe one.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._under_way = 0
        self._retired: list[_Resources] = []

    @contextlib.contextmanager
    def one_at_a_time(self) -> Iterator[None]:
        try:
            with self._lock:
                self._under_way += 1
                try:
                    yield
                finally:
                    self._under_way -= 1
        finally:
            self._destroy_retired()

    def retire(self, resources: list[_Resources]) -> None:
        self._retired.append(resources.pop())
        self._destroy_retired()

    def _destroy_retired(self) -> None:
        if not (self._retired and self._lock.acquire(blocking=False)):
            return
        try:
            # The caller may also be in a capture of its own, with `torch.cuda.graph`.
            if not (self._under_way or cuda.is_current_stream_capturing()):
                while self._retired:
                    resources = self._retired.pop()  # which must outlive the wait
                    resources.done.synchronize()
                    del resources
        finally:
            self._lock.release()


captures = _Captures()


class Graph:
    """Closing it, or dropping it, waits for its last replay and releases all that it keeps."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        with cuda.device(device):
            self._side = cuda.Stream()
            self._resources = [_Resources(cuda.CUDAGraph(), cuda.Event())]
        self.close = weakref.finalize(self, captures.retire, self._resources)
        self.close.atexit = False

    def keep(self, *holders: object) -> None:
        self._resources[0].kept.extend(holders)

    @contextlib.contextmanager
    def warming_up(self) -> Iterator[None]:
        """Run on the side stream, after what is queued on the current one, and wait for it."""
        with cuda.device(self._device):
            self._side.wait_stream(cuda.current_stream())
            try:
                with cuda.stream(self._side):
                    yield
            finally:
                self._side.synchronize()

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Other threads may go on using the GPU meanwhile."""
        options = {"stream": self._side, "capture_error_mode": "thread_local"}
        with cuda.device(self._device), cuda.graph(self._resources[0].graph, **options):
            yield

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Use the graph's buffers on the current stream, after their last use on any stream."""
        with cuda.device(self._device):
            stream, done = cuda.current_stream(), self._resources[0].done
            stream.wait_event(done)
            try:
                yield
            finally:
                done.record(stream)

    def replay(self) -> None:
        self._resources[0].graph.replay()

    def wait(self) -> None:
        self._resources[0].done.synchronize()
