"""Counts the launches of a calculation on emulated GPUs, and their bytes as if L2 held nothing.

A kernel's bytes come from running a sample of its own blocks. Each block pays for every 32-byte
sector that it reads and every one that it writes, even if another block has just touched it. One of
torch's own operators is one launch, which reads and writes each of its tensors once. No kernel
stores anything meanwhile, so results are meaningless.
"""

import collections
import contextlib
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_leaves

from support.emulator import engine, shim, tensors


@dataclass
class Traffic:
    """Launches and bytes, by the name of the kernel or of torch's operator."""

    launches: collections.Counter = field(default_factory=collections.Counter)
    bytes: collections.Counter = field(default_factory=collections.Counter)


@contextlib.contextmanager
def _sampling(step):
    controls = shim.load().controls
    before, controls.sampling = controls.sampling, step
    try:
        yield controls
    finally:
        controls.sampling = before


def without_kernels():
    """Skip all kernels, so that making keys and linking take little time."""
    return _sampling(-1)


@contextlib.contextmanager
def counted(degree):
    """Yield the Traffic of the block, for a ring of this degree."""
    traffic, known = Traffic(), {}
    step = max(degree >> 11, 1)  # A block has at most 2^11 entries of a row.

    def count_kernel(name, arguments, run):
        signature = name, _signature(arguments, degree)
        if signature not in known:
            with _sampling(step) as controls:
                launches, nbytes = controls.launches, controls.bytes
                run()
                known[signature] = controls.launches - launches, controls.bytes - nbytes
        traffic.launches[name] += known[signature][0]
        traffic.bytes[name] += known[signature][1]

    def count_operator(name, reads, writes):
        name = f"torch.{name.partition('.')[0]}"
        traffic.launches[name] += 1
        traffic.bytes[name] += sum(x.nbytes for x in (*reads, *writes))

    with tensors.observed(count_operator), engine.intercepted(count_kernel):
        yield traffic


def _signature(arguments, degree):
    """Return what a launch's addresses depend on: tables, layouts and coinciding operands."""
    first_places = {}

    def of(item):
        if not isinstance(item, torch.Tensor):
            return item
        place = first_places.setdefault(item.data_ptr(), len(first_places))
        is_table = item.shape[-1] != degree
        return item.shape, item.stride(), item.data_ptr() if is_table else place

    return tuple(map(of, tree_leaves(arguments)))
