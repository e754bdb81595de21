"""CUDA stream synchronisation for tensors that Ringloom keeps and that any stream may use later.

Callers need not test the device first: for one that is not a GPU, `wait_until_ready` and `note_use`
do nothing, and so there are no streams to pass to `wait_for_streams`.
"""

from collections.abc import Iterable
from typing import Any

import torch

cuda: Any = torch.cuda  # It is typed as Any because much of `torch.cuda` has no annotations.


def wait_until_ready(device: torch.device) -> None:
    """Block until the current stream has finished, so that other streams can read its results.

    This does nothing while a CUDA graph is being captured.
    """
    if device.type == "cuda" and not cuda.is_current_stream_capturing():
        cuda.current_stream(device).synchronize()


def note_use(tensors: Iterable[torch.Tensor], device: torch.device) -> Any:
    """Tell torch's allocator that the current stream uses `tensors`, and return that stream.

    When the tensors are freed, their memory is not reused until the stream's queued work is done.
    Do nothing and return None if `device` is not a GPU. The same goes while a CUDA graph is being
    captured, because a graph keeps its own memory.
    """
    if device.type != "cuda" or cuda.is_current_stream_capturing():
        return None
    stream = cuda.current_stream(device)
    # The CUDA graph plugin watches torch's operations in a warm-up run, and should not see these.
    with torch._C._DisableTorchDispatch():
        for tensor in tensors:
            if tensor.is_cuda:
                tensor.record_stream(stream)
    return stream


def wait_for_streams(streams: Iterable[Any], device: torch.device) -> None:
    """Make the current stream's later work wait for all that is queued on `streams`."""
    for stream in streams:
        if stream != (current := cuda.current_stream(device)):
            current.wait_stream(stream)
