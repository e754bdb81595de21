"""Executables whose `run` replays a graph."""

import functools
from dataclasses import replace

import torch

from ringloom.plugin import Executable, LinkError, Runner
from ringloom_cudagraph.program import GraphProgram


def make_runner(device_type: str) -> Runner:
    capture = functools.partial(GraphProgram, device_type)
    return Runner("cudagraph", functools.partial(_wrap, device_type), capture)


def _wrap(device_type: str, executable: Executable) -> Executable:
    config, device = executable.program.config, executable.manifest.device
    if device.type != device_type:
        raise LinkError(
            f"the cudagraph runner needs a Program on a GPU, found {device}. Bind keys that are "
            "on the GPU, or set compilation.device"
        )
    types = [ref.type for ref in executable.program.input_refs]
    if any(item.on_host for item in types):
        raise LinkError(
            "the cudagraph runner cannot replay the encoding of a public input, which runs on the "
            "host. Link without it, or make that input a constant"
        )
    zeros = [torch.zeros(t.shape(config), dtype=t.dtype(config), device=device) for t in types]
    graph = GraphProgram(device_type, executable.call, [zeros], 1)
    return replace(executable, call=functools.partial(graph.replay, copy_output=True))
