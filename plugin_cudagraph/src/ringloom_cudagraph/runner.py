"""Executables whose `run` replays a graph."""

import functools
from dataclasses import replace

import torch

from ringloom.plugin import Executable, LinkError, Runner, leaves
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
    types = [ref.type for tree in executable.program.inputs.values() for ref in leaves(tree)]
    zeros = [torch.zeros(t.shape(config), dtype=t.dtype(config), device=device) for t in types]
    graph = GraphProgram(device_type, executable.call, [zeros], 1)
    return replace(executable, call=functools.partial(graph.replay, copy_output=True))
