"""Ringloom's CUDA engine, on torch's memory and torch's current stream."""

import importlib
import os

import torch

from ringloom.plugin import Backend, Unavailable, hookimpl
from ringloom_cuda.kernels import make_backend
from ringloom_cuda.runtime import Runtime

__all__ = ["backend"]

CONTRACT_VERSION = 1


@hookimpl
def ringloom_backends() -> list[Backend]:
    return [backend(os.environ.get("RINGLOOM_CUDA_ARITHMETIC") or None)]


def backend(arithmetic: str | None = None) -> Backend:
    """Return the engine, for `OperationBackend([...])`.

    `arithmetic` is "doubles" or "integers", for int64 primes below 2^50. By default it is doubles
    on a device where they are fast. The bits are the same.
    """
    if arithmetic not in (None, "doubles", "integers"):
        raise ValueError(
            "the arithmetic (RINGLOOM_CUDA_ARITHMETIC) must be 'doubles' or 'integers', "
            f"found {arithmetic!r}"
        )
    if torch.version.cuda is None:
        raise Unavailable(f"torch {torch.__version__} was built without CUDA, so it sees no GPU")
    if not torch.cuda.is_available():
        raise Unavailable("torch sees no GPU. Check the NVIDIA driver and CUDA_VISIBLE_DEVICES")
    native = importlib.import_module("ringloom_cuda._native")
    problems = [native.device_problem(index) for index in range(torch.cuda.device_count())]
    if all(problems):
        raise Unavailable("; ".join(dict.fromkeys(problems)))
    return make_backend(Runtime(native, arithmetic))
