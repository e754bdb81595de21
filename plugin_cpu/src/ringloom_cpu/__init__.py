"""Ringloom's CPU engine: the backend "cpu", whose vectorised C++ kernels run on torch's threads.

This module has the functions for users, which choose an instruction set and control the pool of
freed buffers. `kernels.py` maps each operation to a native kernel. The C++ sources are in
`plugin_cpu/native/`, where `row_kernels.hpp` is the place to start.
"""

import functools
import os

import torch

from ringloom.plugin import Backend, hookimpl, native_details

__all__ = ["backend", "idle_pool_bytes", "instruction_sets", "set_pool_limit", "trim_pool"]

CONTRACT_VERSION = 1

# The native module is imported inside functions, so that core can check the version above first.


@hookimpl
def ringloom_backends() -> list[Backend]:
    """Return this plugin's backend, on the instruction set in `RINGLOOM_CPU_ISA` or the fastest."""
    return [backend(os.environ.get("RINGLOOM_CPU_ISA") or None)]


def instruction_sets() -> list[str]:
    """Return the instruction sets that the engine can use on this machine, the fastest first.

    The possible names are "avx512", "avx2", "neon" and "portable".
    """
    from ringloom_cpu import _native

    return _native.instruction_sets()


def backend(instruction_set: str | None = None) -> Backend:
    """Return the CPU engine as a backend, to pass to `OperationBackend([...])`.

    `instruction_set` is one of `instruction_sets()`, by default the fastest. All give the same
    bits.
    """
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
    """Return the total size in bytes of the freed buffers that the engine keeps for reuse."""
    from ringloom_cpu import _native

    return _native.idle_pool_bytes()


def trim_pool() -> None:
    """Give all the freed buffers that the engine keeps back to the operating system."""
    from ringloom_cpu import _native

    _native.trim_pool()


def set_pool_limit(nbytes: int) -> None:
    """Keep at most `nbytes` of freed buffers for reuse, and release any excess at once.

    Until this is called the limit is 1 GiB, except that a single larger buffer is kept if its size
    is at most an eighth of the RAM.
    """
    from ringloom_cpu import _native

    if nbytes < 0:
        raise ValueError(f"the pool's limit must be at least 0 bytes, found {nbytes}")
    _native.set_pool_limit(int(min(nbytes, 1 << 62)))
