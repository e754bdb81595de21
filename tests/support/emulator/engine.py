"""Stands in for the CUDA plugin's native module, with the shim's build and checked launches."""

import collections
import contextlib
import functools
import sys
import types

import torch
from torch.utils._pytree import tree_leaves

from support.emulator import graphs, shim, streams, tensors
from support.emulator.torch_cuda import current_stream

driver_queries = collections.Counter()

_QUERIES = ("device_problem", "has_fast_doubles")
_ON_HOST = ("build_manifest", "longest_run", "root_powers")
_interceptors = []


@contextlib.contextmanager
def intercepted(intercept):
    """Hand each launch to `intercept(name, arguments, run)`, which may call `run`."""
    _interceptors.append(intercept)
    try:
        yield
    finally:
        _interceptors.remove(intercept)


def _tensors_in(items):
    return [x for x in tree_leaves(items) if isinstance(x, torch.Tensor)]


def _launch(function, context, *arguments):
    """The last argument of each launch is what it writes."""
    _, index, handle = context
    stream, controls = current_stream(), shim.load().controls
    if (index, handle) != (stream.device_index, stream.cuda_stream):
        raise streams.report(f"a launch for stream {handle} of cuda:{index} is made on {stream}")
    reads, writes = (tensors.buffers_of(_tensors_in(x)) for x in (arguments[:-1], arguments[-1]))
    run = functools.partial(function, context, *arguments)
    for intercept in _interceptors:
        run = functools.partial(intercept, function.__name__, arguments, run)
    with streams.lock:
        if not stream.capture:
            return graphs.submit(stream, run, reads, writes)
        controls.capturing_stream, first = handle, controls.frozen
        try:
            run()
        finally:
            controls.capturing_stream = -1
        for number in range(first, controls.frozen):
            graphs.submit(stream, functools.partial(_replay, number), reads, writes)


def _replay(number):
    assert shim.load().replay(number) == 0


def _query(function, device):
    driver_queries[function.__name__, device] += 1
    return function(device)


def install(count):
    native, module = shim.load().native, types.ModuleType("ringloom_cuda._native")
    shim.load().controls.devices, module.__file__ = count, native.__file__
    for name, function in vars(native).items():
        if name in _ON_HOST:
            setattr(module, name, function)
        elif not name.startswith("_"):
            setattr(
                module, name, functools.partial(_query if name in _QUERIES else _launch, function)
            )
    sys.modules[module.__name__] = module
