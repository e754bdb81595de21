"""Turns each operation's launches into a kernel, on the operands' device and the current stream."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ringloom.plugin import Backend, Decline, Kernel, Request, native_details
from ringloom_cuda.kernels import LAUNCHES, Launches
from ringloom_cuda.runtime import Runtime, cuda, selected
from ringloom_cuda.steps import Context, Job, RunTooLong


def make_backend(runtime: Runtime) -> Backend:
    kernels = dict.fromkeys(LAUNCHES, functools.partial(_answer, runtime))
    details = native_details(runtime.native)
    return Backend(
        "cuda", "cuda", kernels, details=details, trim=torch.cuda.empty_cache, short_key_switch=True
    )


def _answer(runtime: Runtime, request: Request) -> Kernel | Decline:
    device, index = request.device, request.device.index or 0
    if problem := runtime.device_problem(index):
        return Decline(problem)
    job = Job(runtime, request)
    try:
        launches = LAUNCHES[request.operation.name](job)
    except RunTooLong as error:
        return Decline(str(error))
    if isinstance(launches, Decline):
        return launches
    arithmetic, prepared_streams = int(job.arithmetic), set()

    def kernel(*tensors: Tensor) -> None:
        with selected(device):
            stream = cuda.current_stream(device)
            # A capture may not wait for outside work, and begins only once the device is idle.
            is_new = stream.cuda_stream not in prepared_streams
            if is_new and not cuda.is_current_stream_capturing():
                for table in job.used:
                    table.prepare_for(stream)
                prepared_streams.add(stream.cuda_stream)
            at = arithmetic, index, stream.cuda_stream
            if all(map(_is_aligned, tensors)):
                launches(at, *tensors)
            else:
                _launch_on_copies(launches, at, tensors, len(request.operands))

    return kernel


def _is_aligned(tensor: Tensor) -> bool:
    """Kernels move pairs of words, so each row must start at a multiple of two words."""
    if tensor.data_ptr() % (2 * tensor.element_size()):
        return False
    return tensor.is_contiguous() or not any(stride % 2 for stride in tensor.stride()[:-1])


def _launch_on_copies(
    launches: Launches, at: Context, tensors: Sequence[Tensor], operand_count: int
) -> None:
    contiguous = torch.contiguous_format
    aligned = [x if _is_aligned(x) else x.clone(memory_format=contiguous) for x in tensors]
    launches(at, *aligned)
    for result, filled in list(zip(tensors, aligned, strict=True))[operand_count:]:
        if filled is not result:
            result.copy_(filled)
