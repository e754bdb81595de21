"""Serves `ringloom.execution.CudaGraphProgram`, and the runner "cudagraph"."""

import torch

from ringloom.plugin import Runner, Unavailable, hookimpl
from ringloom_cudagraph.runner import make_runner

__all__: list[str] = []

CONTRACT_VERSION = 1


@hookimpl
def ringloom_runners() -> list[Runner]:
    if not torch.cuda.is_available():
        raise Unavailable(f"torch {torch.__version__} sees no GPU")
    return [make_runner()]
