"""Stands in for `torch.cuda` over the shim, so that the plugins' own Python runs with no GPU.

A capture freezes each launch and each of torch's copies with its bare pointers, and runs none of
them. As on a device, it keeps alive only the memory that was allocated during it.
"""

import contextlib
import ctypes
import itertools
import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from support import shim

aten = torch.ops.aten
_numbers = itertools.count(1)


class Stream:
    def __init__(self, number=None):
        self.cuda_stream = next(_numbers) if number is None else number
        self.waited_for = []

    def wait_stream(self, stream):
        self.waited_for.append(stream)

    def wait_event(self, event):
        self.waited_for.append(event.stream)

    def synchronize(self):
        pass


class Event:
    stream = None
    waits = 0

    def record(self, stream):
        self.stream = stream

    def synchronize(self):
        Event.waits += 1


class _Current(threading.local):
    stream = Stream(0)


_current = _Current()


@contextlib.contextmanager
def stream(chosen):
    before, _current.stream = _current.stream, chosen
    try:
        yield
    finally:
        _current.stream = before


def bare(tensor):
    """Return a tensor over the same memory that does not keep it alive."""
    storage = tensor.untyped_storage()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    flat = torch.frombuffer(memory, dtype=tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class CUDAGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps, self.pool, self.seen = [], [], 0

    def take_launches(self):
        frozen = shim.load().controls.frozen
        self.steps += range(self.seen, frozen)
        self.seen = frozen

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.is_view:
            return function(*args, **kwargs)
        if function in (aten.empty.memory_format, aten.empty_like.default):
            self.pool.append(function(*args, **kwargs).fill_(-1))
            return self.pool[-1]
        self.take_launches()
        frozen = tree_map_only(torch.Tensor, bare, (args, kwargs))
        if function._schema.is_mutable:
            self.steps.append(lambda: function(*frozen[0], **frozen[1]))
            return kwargs.get("out", args[0])
        self.pool.append(function(*args, **kwargs).fill_(-1))
        out = bare(self.pool[-1])
        self.steps.append(lambda: out.copy_(function(*frozen[0], **frozen[1])))
        return self.pool[-1]

    @torch.inference_mode()
    def replay(self):
        for step in self.steps:
            if callable(step):
                step()
            else:
                assert shim.load().replay(step) == 0


@contextlib.contextmanager
def graph(recorder, *, stream, capture_error_mode="global"):
    controls = shim.load().controls
    controls.capturing_stream, recorder.seen = stream.cuda_stream, controls.frozen
    try:
        with REPLACEMENTS["stream"](stream), recorder:
            yield
    finally:
        controls.capturing_stream = -1
    recorder.take_launches()


REPLACEMENTS = {
    "Stream": Stream,
    "Event": Event,
    "CUDAGraph": CUDAGraph,
    "graph": graph,
    "stream": stream,
    "current_stream": lambda device=None: _current.stream,
    "current_device": lambda: None,
    "device": lambda device: contextlib.nullcontext(),
}
