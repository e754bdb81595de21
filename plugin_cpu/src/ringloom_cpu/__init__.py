"""Ringloom's CPU engine: FMA vector kernels in C++, on torch's threads."""

import functools
import os

import torch

from ringloom.plugin import Backend, hookimpl, native_details

__all__ = ["backend", "idle_pool_bytes", "instruction_sets", "set_pool_limit", "trim_pool"]

CONTRACT_VERSION = 1

# The native module is imported inside functions, so that core checks the version above first.


@hookimpl
def ringloom_backends() -> list[Backend]:
    return [backend(os.environ.get("RINGLOOM_CPU_ISA") or None)]


def instruction_sets() -> list[str]:
    """Return those of avx512, avx2, neon and portable that run here, the fastest first."""
    from ringloom_cpu import _native

    return _native.instruction_sets()


def backend(instruction_set: str | None = None) -> Backend:
    """Return the engine on one instruction set, for `OperationBackend([...])`."""
    from ringloom_cpu import _native, kernels

    built, available = native_details(_native), instruction_sets()
    chosen = available[0] if instruction_set is None else instruction_set
    if chosen not in available:
        raise ValueError(
            f"the instruction set (RINGLOOM_CPU_ISA) must be one of {', '.join(available)} on "
            f"this machine, found {chosen!r}"
        )
    _native.use_torch_threads(torch._C.__file__)
    return Backend(
        "cpu",
        "cpu",
        {name: functools.partial(kernels.answer, chosen) for name in kernels.KERNELS},
        allocate=kernels.allocate,
        trim=trim_pool,
        short_key_switch=True,
        details={"instruction set": f"{chosen} (of {', '.join(available)})", **built},
    )


def idle_pool_bytes() -> int:
    """Return the size of the freed buffers that are kept for reuse."""
    from ringloom_cpu import _native

    return _native.idle_pool_bytes()


def trim_pool() -> None:
    """Give the idle buffers back to the operating system."""
    from ringloom_cpu import _native

    _native.trim_pool()


def set_pool_limit(nbytes: int) -> None:
    """Keep at most `nbytes` of idle buffers.

    Until this is called the limit is 1 GiB, or one larger buffer of up to an eighth of the RAM.
    """
    from ringloom_cpu import _native

    if nbytes < 0:
        raise ValueError(f"the pool's limit must be at least 0 bytes, found {nbytes}")
    _native.set_pool_limit(int(min(nbytes, 1 << 62)))
