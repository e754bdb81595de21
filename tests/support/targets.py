"""Fixtures that run one test of the CUDA plugins both under emulation and on a real GPU."""

import functools
from dataclasses import dataclass

import pytest
import torch

import ringloom as fh
from ringloom.backend import OperationBackend
from ringloom.execution import graphs
from ringloom.plugin import Runner
from support.rings import TOYS

needs_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and torch sees none"),
]


def on_gpu(test):
    for mark in needs_gpu:
        test = mark(test)
    return test


@dataclass(frozen=True)
class Target:
    device: str
    make_backend: object  # from None, "doubles" or "integers"
    runner: Runner | str

    def backend(self, arithmetic=None):
        return OperationBackend([self.make_backend(arithmetic)])

    def engine(self, config=TOYS["int64"], seed=1):
        return fh.CkksEngine(config, device=self.device, backend=self.backend(), insecure_seed=seed)


@pytest.fixture
def controls():
    """The shim's controls, put back afterwards."""
    from support import shim

    live = shim.load().controls
    yield live
    live.order, live.skipped_barrier, live.next_error = shim.ORDERS["shuffled"], -1, 0
    live.major, live.double_ratio = 9, 2


@pytest.fixture
def emulated(monkeypatch, controls):
    return emulate(monkeypatch)


def emulate(monkeypatch):
    from ringloom_cuda.kernels import make_backend
    from ringloom_cuda.runtime import Runtime
    from ringloom_cudagraph.runner import make_runner
    from support import emulated_cuda, shim

    for name, replacement in emulated_cuda.REPLACEMENTS.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    monkeypatch.setattr(Runtime, "device_type", "cpu")
    runner, runtime = make_runner("cpu"), functools.partial(Runtime, shim.load().native)
    monkeypatch.setattr(graphs, "find", {"cudagraph": runner}.get)
    return Target("cpu", lambda arithmetic: make_backend(runtime(arithmetic)), runner)


@pytest.fixture
def gpu():
    import ringloom_cuda

    return Target("cuda:0", ringloom_cuda.backend, "cudagraph")


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=needs_gpu)])
def target(request):
    return request.getfixturevalue(request.param)
