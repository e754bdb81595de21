"""NCCL's rules over gloo: tensors must be on a GPU, and collectives have their own stream."""

import functools

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only

from support.emulator import streams, tensors
from support.emulator.torch_cuda import current_stream

collectives = []  # the name of each that was called

# For each call, the positions of the arguments that it reads and of those that it writes.
_CALLS = {
    "allgather": ([1], [0]),
    "_allgather_base": ([1], [0]),
    "broadcast": ([0], []),
    "send": ([0], []),
    "recv": ([], [0]),
}
_is_nccl = False


class _Work:
    def __init__(self, stream):
        self._done = streams.Event()
        self._done.record(stream)

    def wait(self, timeout=None):
        current_stream().wait_event(self._done)
        if timeout is not None:
            self._done.synchronize()


@functools.cache
def _own_stream(index):
    return streams.Stream(index)


def _collective(name, call, group, *arguments):
    if not _is_nccl:
        return call(group, *arguments)
    reads, writes = (tree_leaves([arguments[at] for at in places]) for places in _CALLS[name])
    if name == "broadcast" and arguments[1].rootRank != group.rank():
        reads, writes = writes, reads
    if not all(x.is_cuda and x.is_contiguous() for x in reads + writes):
        raise streams.report("NCCL takes only contiguous tensors on a GPU")
    collectives.append(name)
    stream = _own_stream(torch.cuda.current_device())
    stream.wait_stream(current_stream())
    streams.note_work(stream, tensors.buffers_of(reads), tensors.buffers_of(writes))
    call(group, *tree_map_only(torch.Tensor, tensors.on_host, arguments)).wait()
    return _Work(stream)


def install():
    initialize, configuration = dist.init_process_group, dist.get_backend_config

    def init_process_group(backend=None, *arguments, device_id=None, **options):
        global _is_nccl
        _is_nccl = backend in (None, "nccl")
        initialize("gloo" if backend == "nccl" else backend, *arguments, **options)

    device_types = dist.ProcessGroup._device_types.fget
    dist.ProcessGroup._device_types = property(
        lambda group: [torch.device("cuda")] if _is_nccl else device_types(group)
    )
    dist.init_process_group = init_process_group
    dist.get_backend_config = lambda group=None: "cuda:nccl" if _is_nccl else configuration(group)
    for name in _CALLS:
        call = getattr(dist.ProcessGroup, name)
        setattr(
            dist.ProcessGroup,
            name,
            lambda *arguments, name=name, call=call: _collective(name, call, *arguments),
        )
