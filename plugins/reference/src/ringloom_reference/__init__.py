"""The backend "reference": the ten primitive operations in plain NumPy, written to be read.

Every other operation expands into these, so this backend runs any Program, slowly. The conformance
suite compares other backends with it bit for bit. Start with `primitives.py`. `modular.py` has the
modular product that the primitives are built on.
"""

from collections.abc import Callable

import numpy as np
import torch

from ringloom.plugin import Backend, Kernel, Request, hookimpl
from ringloom_reference.primitives import PRIMITIVES, Words

CONTRACT_VERSION = 1


@hookimpl
def ringloom_backends() -> list[Backend]:
    """Return the reference backend, which runs on the CPU and is used only as a last resort.

    That is, it is used if the user names it, or if no other CPU backend has all the primitives.
    """
    kernels = {name: _on_tensors(primitive) for name, primitive in PRIMITIVES.items()}
    return [Backend("reference", "cpu", kernels, priority=0, fallback=True)]


def _on_tensors(primitive: Callable[..., Words]) -> Callable[[Request], Kernel]:
    """Adapt a function of int64 arrays to the plugin contract, whose kernels fill a tensor."""

    def prepare(request: Request) -> Kernel:
        def kernel(*tensors: torch.Tensor) -> None:
            *operands, result = (tensor.numpy() for tensor in tensors)
            result[...] = primitive(request, *(x.astype(np.int64) for x in operands))

        return kernel

    return prepare
