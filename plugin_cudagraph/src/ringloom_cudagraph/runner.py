"""The runner "cudagraph", which makes a linked executable replay a CUDA graph when it runs."""

import functools
from dataclasses import replace

import torch

from ringloom.plugin import Executable, LinkError, Runner
from ringloom_cudagraph.program import GraphProgram


def make_runner() -> Runner:
    return Runner("cudagraph", _wrap, GraphProgram)


def _wrap(executable: Executable) -> Executable:
    """Capture an executable on inputs of zeros, and return one whose calls replay that graph.

    Each call returns copies of the graph's outputs, so a later call does not overwrite them.
    """
    config, device = executable.program.config, executable.manifest.device
    if device.type != "cuda":
        raise LinkError(
            f"the cudagraph runner needs a Program on a GPU, found {device}. Bind keys that are "
            "on the GPU, or set compilation.device"
        )
    types = [ref.type for ref in executable.program.input_refs]
    if any(item.on_host for item in types):
        raise LinkError(
            "the cudagraph runner cannot replay the encoding of a public input, which runs on the "
            "host. Link without this runner, or make that input a constant"
        )
    zeros = [torch.zeros(t.shape(config), dtype=t.dtype(config), device=device) for t in types]
    graph = GraphProgram(executable.call, [zeros], 1)
    return replace(executable, call=functools.partial(graph.replay, copy_output=True))
