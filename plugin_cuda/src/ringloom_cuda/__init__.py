"""Ringloom's CUDA engine, on torch's memory and torch's current stream."""

import os
from collections.abc import Callable

import torch

from ringloom.plugin import Backend, Unavailable, hookimpl, native_details
from ringloom_cuda.launching import make_backend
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
    from ringloom_cuda import _native  # only now, as core checks the version above first

    runtime = Runtime(_native, arithmetic)
    if problems := _problems(runtime.device_problem):
        raise Unavailable("; ".join(dict.fromkeys(problems)), native_details(_native))
    return make_backend(runtime)


def _problems(of_device: Callable[[int], str]) -> list[str]:
    """Return why no device can be used, or nothing if one can."""
    if torch.version.cuda is None:
        return [f"torch {torch.__version__} was built without CUDA, so it sees no GPU"]
    if not torch.cuda.is_available():
        return ["torch sees no GPU. Check the NVIDIA driver and CUDA_VISIBLE_DEVICES"]
    problems = list(map(of_device, range(torch.cuda.device_count())))
    return problems if all(problems) else []
