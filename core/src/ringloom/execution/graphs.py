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
    """The one-time costs of a capture, which ends with a first replay."""

    warmup_seconds: float
    capture_seconds: float
    first_replay_seconds: float


class CudaGraphProgram(ABC):
    """A fixed calculation on the GPU, replayed with new inputs in a single launch."""

    stats: GraphStats

    @staticmethod
    def capture(
        function: Callable[..., Any] | Executable,
        *,
        example_inputs: Sequence[Any],
        warmup: int = 3,
    ) -> "CudaGraphProgram":
        """Capture `function(*example_inputs)`, an eager callable or a linked executable.

        The inputs are values or tensors on one GPU, in any lists, tuples and dicts, and they fix
        the signature. The function first runs `warmup` times, and at least once, on a side stream.
        """
        runner = find("cudagraph")
        if not isinstance(runner, Runner) or runner.capture is None:
            raise LinkError("the plugin called 'cudagraph' captures no graphs")
        program: CudaGraphProgram = runner.capture(function, example_inputs, warmup)
        return program

    @abstractmethod
    def replay(self, *inputs: Any, synchronize: bool = False, copy_output: bool = False) -> Any:
        """Run on the current stream, after checking the inputs against the signature.

        The result is borrowed: the next replay overwrites it, unless `copy_output` is set.
        """

    @abstractmethod
    def close(self) -> None:
        """Wait for the last replay, and release the graph and all that it keeps."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
