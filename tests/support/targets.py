"""Fixtures for the CUDA plugins. A test marked `gpu` runs on a real GPU, and on an emulated one."""

import gc
from dataclasses import dataclass

import pytest
import torch

import ringloom as fh
from ringloom.backend import OperationBackend
from support import emulator
from support.rings import TOYS

needs_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and torch sees none"),
]
needs_emulator = pytest.mark.skipif(
    not emulator.devices, reason='needs emulated GPUs: run nox -s "tests(cuda)"'
)
needs_two_gpus = [
    pytest.mark.two_gpus,
    pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs"),
]


def on_two_gpus(test):
    for mark in needs_two_gpus:
        test = mark(test)
    return test


@dataclass(frozen=True)
class Target:
    device: str

    def make_backend(self, arithmetic=None):
        import ringloom_cuda

        return ringloom_cuda.backend(arithmetic)

    def backend(self, arithmetic=None):
        return OperationBackend([self.make_backend(arithmetic)])

    def engine(self, config=TOYS["int64"], seed=1):
        return fh.CkksEngine(config, device=self.device, backend=self.backend(), insecure_seed=seed)


@pytest.fixture
def target():
    """The last GPU, so that with several the current device is not the operands'."""
    return Target(f"cuda:{torch.cuda.device_count() - 1}")


@pytest.fixture
def controls():
    """The shim's controls, put back afterwards."""
    from support.emulator import shim

    live = shim.load().controls
    yield live
    live.order, live.skipped_barrier, live.next_error = shim.ORDERS["shuffled"], -1, 0
    live.major, live.double_ratio, live.sampling = 9, 2, 0


@pytest.fixture(autouse=True)
def gpu_faults():
    """What the emulator finds. A test that provokes a fault takes it out of this list."""
    if not emulator.devices:
        yield []
        return
    from support.emulator import streams

    yield streams.faults
    gc.collect(1)
    found, streams.faults[:] = list(streams.faults), []
    assert not found
