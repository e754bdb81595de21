"""CUDA graphs for Ringloom: `ringloom.execution.CudaGraphProgram` and the runner "cudagraph".

A CUDA graph records a calculation's kernel launches once, with fixed addresses, and replays them as
a single launch. Start with `program.py`, which captures and replays. `signature.py` holds the fixed
inputs, `footprint.py` finds the memory that must stay alive, and `graph.py` wraps torch's graph and
streams. `runner.py` has the runner, which wraps a linked executable so that each call replays a
graph.

In this package, a "value" is a ciphertext, a plaintext or a key. The "warm-up" is the ordinary runs
of the calculation that come before the one that is captured.
"""

import torch

from ringloom.plugin import Runner, Unavailable, hookimpl
from ringloom_cudagraph.runner import make_runner

__all__: list[str] = []

CONTRACT_VERSION = 1


@hookimpl
def ringloom_runners() -> list[Runner]:
    """Return the runner "cudagraph", or raise `Unavailable` if torch sees no GPU."""
    if not torch.cuda.is_available():
        raise Unavailable(f"torch {torch.__version__} sees no GPU")
    return [make_runner()]
