"""Ringloom's CUDA engine: the backend "cuda", which uses torch's memory and current stream.

Start with `kernels.py`, which says what is launched for each operation. `steps.py` has the
sequences that several operations share, such as a key switch, and `tables.py` builds the tables
that the launches read. `launching.py` wraps each operation's launches as a kernel of the backend,
and `runtime.py` chooses the arithmetic and uploads the tables. The CUDA sources are in
`plugin_cuda/native/`, where `launches.hpp` documents each launch.
"""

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
    """Return this plugin's backend, with the arithmetic that `RINGLOOM_CUDA_ARITHMETIC` names."""
    return [backend(os.environ.get("RINGLOOM_CUDA_ARITHMETIC") or None)]


def backend(arithmetic: str | None = None) -> Backend:
    """Return the CUDA engine as a backend, to pass to `OperationBackend([...])`.

    `arithmetic` is "doubles" or "integers", and matters only for int64 parameters whose primes are
    all below 2^50. By default, doubles are used on devices where they are fast. Both give the same
    bits. If no GPU can run the engine, this function raises `Unavailable` with the reason.
    """
    if arithmetic not in (None, "doubles", "integers"):
        raise ValueError(
            "the arithmetic (RINGLOOM_CUDA_ARITHMETIC) must be 'doubles' or 'integers', "
            f"found {arithmetic!r}"
        )
    # The native module is imported this late so that core can check `CONTRACT_VERSION` first.
    from ringloom_cuda import _native

    runtime = Runtime(_native, arithmetic)
    if problems := _problems(runtime.device_problem):
        raise Unavailable("; ".join(dict.fromkeys(problems)), native_details(_native))
    return make_backend(runtime)


def _problems(device_problem: Callable[[int], str]) -> list[str]:
    """Return the reasons why no GPU can be used, or an empty list if at least one can."""
    if torch.version.cuda is None:
        return [f"torch {torch.__version__} was built without CUDA, so it sees no GPU"]
    if not torch.cuda.is_available():
        return ["torch sees no GPU. Check the NVIDIA driver and CUDA_VISIBLE_DEVICES"]
    problems = list(map(device_problem, range(torch.cuda.device_count())))
    return problems if all(problems) else []
