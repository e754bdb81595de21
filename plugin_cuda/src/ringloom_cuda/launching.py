"""Makes a backend of the launches in `kernels.py`.

Each operation's launches are wrapped in a kernel that selects the operands' device, finds torch's
current stream, and copies any tensor whose rows do not start at a multiple of two words.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ringloom.plugin import Backend, Decline, Kernel, Request, native_details
from ringloom_cuda.kernels import LAUNCHES, Launches
from ringloom_cuda.runtime import Runtime, cuda, on_device
from ringloom_cuda.steps import LaunchContext, LinkContext, RunTooLong


def make_backend(runtime: Runtime) -> Backend:
    """Return the backend "cuda", which has a kernel for every operation in `LAUNCHES`."""
    kernels = dict.fromkeys(LAUNCHES, functools.partial(_make_kernel, runtime))
    details = native_details(runtime.native)
    return Backend(
        "cuda", "cuda", kernels, details=details, trim=torch.cuda.empty_cache, short_key_switch=True
    )


def _make_kernel(runtime: Runtime, request: Request) -> Kernel | Decline:
    """Build the tables of the operation that the linker requests, and return its kernel.

    Decline if the device cannot run the engine, or if the launches do not suit the operands.
    """
    device, index = request.device, request.device.index or 0
    if problem := runtime.device_problem(index):
        return Decline(problem)
    link = LinkContext(runtime, request)
    try:
        launches = LAUNCHES[request.operation.name](link)
    except RunTooLong as error:
        return Decline(str(error))
    if isinstance(launches, Decline):
        return launches

    arithmetic = int(link.arithmetic)
    prepared_streams: set[int] = set()

    def kernel(*tensors: Tensor) -> None:
        with on_device(device):
            stream = cuda.current_stream(device)
            # Each stream waits once for the tables' uploads. A stream that is capturing a graph may
            # not wait for outside work, and need not, as a capture begins with an idle device.
            is_new = stream.cuda_stream not in prepared_streams
            if is_new and not cuda.is_current_stream_capturing():
                for table in link.used:
                    table.prepare_for(stream)
                prepared_streams.add(stream.cuda_stream)
            context = arithmetic, index, stream.cuda_stream
            if all(map(_is_aligned, tensors)):
                launches(context, *tensors)
            else:
                _launch_on_copies(launches, context, tensors, len(request.operands))

    return kernel


def _is_aligned(tensor: Tensor) -> bool:
    """Return whether each row starts at a multiple of two words, as vector loads require."""
    if tensor.data_ptr() % (2 * tensor.element_size()):
        return False
    return tensor.is_contiguous() or not any(stride % 2 for stride in tensor.stride()[:-1])


def _launch_on_copies(
    launches: Launches, context: LaunchContext, tensors: Sequence[Tensor], operand_count: int
) -> None:
    """Launch with each unaligned tensor replaced by a copy, and then fill unaligned results."""
    contiguous = torch.contiguous_format
    aligned = [x if _is_aligned(x) else x.clone(memory_format=contiguous) for x in tensors]
    launches(context, *aligned)
    for result, filled in list(zip(tensors, aligned, strict=True))[operand_count:]:
        if filled is not result:
            result.copy_(filled)
