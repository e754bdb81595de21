"""One graph of torch's, with the streams and the event that order its uses."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

cuda: Any = torch.cuda  # much of which has no annotations


class Graph:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        with cuda.device(device):
            self._graph, self._side, self._done = cuda.CUDAGraph(), cuda.Stream(), cuda.Event()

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
        recording = cuda.graph(self._graph, stream=self._side, capture_error_mode="thread_local")
        with cuda.device(self._device), recording:
            yield

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Use the graph's buffers on the current stream, after their last use on any stream."""
        with cuda.device(self._device):
            stream = cuda.current_stream()
            stream.wait_event(self._done)
            try:
                yield
            finally:
                self._done.record(stream)

    def replay(self) -> None:
        self._graph.replay()

    def wait(self) -> None:
        self._done.synchronize()
