"""The implementation of `CudaGraphProgram`: warm-up, capture and replay."""

import itertools
import operator
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ringloom.plugin import (
    CaptureError,
    CudaGraphProgram,
    Executable,
    GraphStats,
    ParameterError,
    StateError,
    map_leaves,
    watching,
)
from ringloom_cudagraph.footprint import Footprint
from ringloom_cudagraph.graph import Graph, captures
from ringloom_cudagraph.signature import Inputs, borrowed, cloned, tensor_of


@dataclass(frozen=True)
class _CapturedGraph:
    """A captured graph, with the fixed inputs that it reads and the outputs that it writes."""

    graph: Graph
    inputs: Inputs
    outputs: Any


class GraphProgram(CudaGraphProgram):
    """A calculation that is captured as one CUDA graph.

    The constructor first runs `source` on copies of the `examples`, as often as `warmup` says and
    at least once. It then captures one more run, and replays that graph. `stats` has the times of
    those three phases. `CudaGraphProgram` documents the methods.
    """

    def __init__(
        self,
        source: Callable[..., Any] | Executable,
        examples: Sequence[Any],
        warmup: int,
    ) -> None:
        if not hasattr(warmup, "__index__") or operator.index(warmup) < 0:
            raise ParameterError(f"warmup must be a whole number, 0 or more, found {warmup!r}")
        function = _as_function(source)
        # Buffers that were made in inference mode could not be written outside it.
        with captures.one_at_a_time(), torch.inference_mode(False), torch.no_grad():
            inputs = Inputs(examples)
            graph, tensors = Graph(inputs.device), inputs.checked(examples)
            times = [time.perf_counter()]
            # This footprint keeps alive what the warm-up links, so that the capture finds every
            # table on the device already.
            warmup_footprint = Footprint(inputs.tensors, capturing=False)
            with graph.warming_up():
                for _ in range(max(warmup, 1)):
                    inputs.copy_in(tensors)
                    _run(function, inputs, warmup_footprint)
            times.append(time.perf_counter())
            footprint = Footprint(inputs.tensors, capturing=True)
            with graph.capturing():
                outputs = _run(function, inputs, footprint)
            times.append(time.perf_counter())
        self._lock = threading.Lock()
        graph.keep(inputs, outputs, footprint.kept)
        self._captured: _CapturedGraph | None = _CapturedGraph(graph, inputs, outputs)
        self.replay(*examples, synchronize=True)
        times.append(time.perf_counter())
        self.stats = GraphStats(*(end - start for start, end in itertools.pairwise(times)))

    def replay(self, *inputs: Any, synchronize: bool = False, copy_output: bool = False) -> Any:
        with self._lock, torch.no_grad():
            if (captured := self._captured) is None:
                raise StateError("replay: this CudaGraphProgram is closed. Capture it again")
            tensors = captured.inputs.checked(inputs)
            with captured.graph.using_buffers():
                captured.inputs.copy_in(tensors)
                captured.graph.replay()
                outputs = map_leaves(cloned if copy_output else borrowed, captured.outputs)
            if synchronize:
                captured.graph.wait()
            return outputs

    def close(self) -> None:
        with self._lock:
            captured, self._captured = self._captured, None
        if captured:
            captured.graph.close()


def _as_function(source: Callable[..., Any] | Executable) -> Callable[..., Any]:
    if isinstance(source, Executable):
        if "cudagraph" in source.manifest.runners:
            raise CaptureError(
                'this executable replays a graph already. Link it without the runner "cudagraph"'
            )
        return source.run
    if not callable(source):
        raise CaptureError(f"expected a callable or an executable, found {type(source).__name__}")
    return source


def _run(function: Callable[..., Any], inputs: Inputs, footprint: Footprint) -> Any:
    """Return the calculation's outputs for the fixed inputs, while `footprint` observes it."""

    def with_own_storage(leaf: Any) -> Any:
        """Check one output, and copy it if the run did not allocate it, as with an input."""
        if (data := tensor_of(leaf)) is None or data.device != inputs.device:
            found = type(leaf).__name__ if data is None else f"data on {data.device}"
            raise CaptureError(
                f"the calculation must return values or tensors on {inputs.device}, or lists, "
                f"tuples and dicts of them; found {found}"
            )
        return leaf if footprint.made(data) else cloned(leaf)

    with watching(footprint), footprint:
        return map_leaves(with_own_storage, function(*inputs.arguments()))
