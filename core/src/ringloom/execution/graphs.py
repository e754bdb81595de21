"""The interface of a captured CUDA graph. The plugin `ringloom-cudagraph` implements it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ringloom.backend import Executable
from ringloom.backend.contract import Runner
from ringloom.backend.registry import find
from ringloom.errors import LinkError


@dataclass(frozen=True)
class GraphStats:
    """How long each stage of capturing a CUDA graph took, in seconds.

    `warmup_seconds` covers the ordinary runs before the capture, `capture_seconds` the recording of
    the graph, and `first_replay_seconds` the one replay with which a capture ends.
    """

    warmup_seconds: float
    capture_seconds: float
    first_replay_seconds: float


class CudaGraphProgram(ABC):
    """A calculation that is recorded as a CUDA graph, and replayed on new inputs with one launch.

    Make one with `capture`, which needs the plugin `ringloom-cudagraph`. The graph keeps its keys,
    plaintexts and buffers on the GPU until it is closed, and a `with` statement closes it. `stats`
    is a GraphStats with the times that the capture took.
    """

    stats: GraphStats

    @staticmethod
    def capture(
        function: Callable[..., Any] | Executable,
        *,
        example_inputs: Sequence[Any],
        warmup: int = 3,
    ) -> "CudaGraphProgram":
        """Record `function(*example_inputs)` as a CUDA graph, and return the CudaGraphProgram.

        `function` is a callable that makes eager calls, or a linked Executable. It must not draw
        randomness, encode, decrypt, or copy between the host and the GPU.

        `example_inputs` are values, such as ciphertexts, or tensors. They must be on one GPU, and
        may be nested in lists, tuples and dicts. Each replay needs inputs with the same nesting,
        shapes, depths and scales. Before the capture, the function runs `max(warmup, 1)` times on a
        separate CUDA stream.
        """
        runner = find("cudagraph")
        if not isinstance(runner, Runner) or runner.capture is None:
            raise LinkError(
                "the plugin called 'cudagraph' cannot capture graphs. Install ringloom-cudagraph"
            )
        program: CudaGraphProgram = runner.capture(function, example_inputs, warmup)
        return program

    @abstractmethod
    def replay(self, *inputs: Any, synchronize: bool = False, copy_output: bool = False) -> Any:
        """Queue the graph on the current stream with these inputs, and return its result.

        A StateError reports inputs that do not match the examples given to `capture`. With
        `synchronize`, the call waits until the GPU has finished. The result is in the graph's own
        memory, which the next replay overwrites, unless `copy_output` asks for a copy.
        """

    @abstractmethod
    def close(self) -> None:
        """Wait for the last replay, and free the graph and its memory. No replay may follow."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
