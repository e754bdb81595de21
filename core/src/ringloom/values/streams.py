"""The order of work on a GPU, for memory that Ringloom keeps and any stream may use.

Each function does nothing for a tensor or a device that is not a GPU's.
"""

from collections.abc import Iterable
from typing import Any

import torch

cuda: Any = torch.cuda  # much of which has no annotations


def wait_until_ready(device: torch.device) -> None:
    """Block until the current stream is done, so that every stream can read what it has made."""
    if device.type == "cuda" and not cuda.is_current_stream_capturing():
        cuda.current_stream(device).synchronize()


def note_use(tensors: Iterable[torch.Tensor], device: torch.device) -> Any:
    """Keep torch from reusing these tensors' memory while the current stream may still use it.

    Return that stream. A graph that is being captured keeps its own memory, and gives None.
    """
    if device.type != "cuda" or cuda.is_current_stream_capturing():
        return None
    stream = cuda.current_stream(device)
    with torch._C._DisableTorchDispatch():  # a graph's warm-up watches torch's operations
        for tensor in tensors:
            if tensor.is_cuda:
                tensor.record_stream(stream)
    return stream


def wait_for_streams(streams: Iterable[Any], device: torch.device) -> None:
    """Queue the current stream's later work behind all that is queued on these streams."""
    for stream in streams:
        if stream != (current := cuda.current_stream(device)):
            current.wait_stream(stream)
