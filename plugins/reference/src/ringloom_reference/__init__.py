"""The reference backend: the ten primitives in NumPy, written to be read."""

from collections.abc import Callable

import numpy as np
import torch

from ringloom.plugin import Backend, Kernel, Request, hookimpl
from ringloom_reference.primitives import PRIMITIVES, Words

CONTRACT_VERSION = 1


@hookimpl
def ringloom_backends() -> list[Backend]:
    kernels = {name: _on_tensors(primitive) for name, primitive in PRIMITIVES.items()}
    return [Backend("reference", "cpu", kernels, priority=0, fallback=True)]


def _on_tensors(primitive: Callable[..., Words]) -> Callable[[Request], Kernel]:
    def prepare(request: Request) -> Kernel:
        def kernel(*tensors: torch.Tensor) -> None:
            *operands, result = (tensor.numpy() for tensor in tensors)
            result[...] = primitive(request, *(x.astype(np.int64) for x in operands))

        return kernel

    return prepare
