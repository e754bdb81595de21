"""Compiled models on a GPU, from capture to a graph."""

import contextlib

import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.serialization import from_bytes, to_bytes
from support import emulator
from support.compiling import distance, inventory, lowered, toy, uniform
from support.deep import bootstrapping, perceptron, sampled
from support.files import TOY
from support.rings import same
from support.targets import needs_gpu

pytestmark = needs_gpu


@contextlib.contextmanager
def no_wait_of_the_host():
    if emulator.devices:
        from support.emulator import streams

        before = len(streams.host_waits)
        yield
        assert streams.host_waits[before:] == []
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


class Residual(nn.Module):
    """Its first values fill two ciphertexts of the toy ring, which a bootstrap takes as a pair."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Conv2d(n, 4, 3, padding=1).double() for n in (1, 4))
        self.head = perceptron(4, 4, 2)

    def forward(self, x):
        y = torch.tanh(self.first(x))
        return self.head((y + nn.functional.silu(self.second(y))).mean((2, 3)))


def test_a_network_with_bootstraps_stays_on_the_device_and_replays_as_one_graph(target):
    captured, samples = sampled(model := Residual(), 1, 1, 4, 4)
    compilation = fc.lower(captured, config=bootstrapping(), precision_bits=6, check_ranges=True)
    assert inventory(compilation)["ckks.bootstrap"] >= 2
    client = fh.Client(compilation.interface, device=target.device, **TOY)
    keys, request, results = client.evaluation_keys(), client.encrypt(samples[0]), []
    for names in (["cuda"], ["cudagraph", "cuda"]):
        server = fh.Server(compilation, backend=OperationBackend(names), device=target.device)
        executable = server.with_keys(keys)
        with no_wait_of_the_host():
            results.append(executable.run(request))
    on_host = fh.Server(compilation).with_keys(keys).run(request.to("cpu"))
    assert all(same(result.to("cpu"), on_host) for result in results)
    assert distance(client.decrypt(results[1]), model(samples[0])) < 2**-6


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_model_that_needs_no_key_runs_where_its_client_is(target, is_loaded):
    compilation, x = lowered(lambda x: 2 * x + 1, (4,)), uniform(4)
    client = fh.Client(compilation.interface, device=target.device, **TOY)
    keys = client.evaluation_keys()
    if is_loaded:
        keys = from_bytes(to_bytes(keys), device=target.device, **TOY)
    assert len(keys) == 0
    fc.prepare_material_bindings(compilation, keys=keys)
    result = OperationBackend().link(compilation).run(client.encrypt(x))
    assert result.device == torch.device(target.device)
    assert distance(client.decrypt(result), 2 * x + 1) < 1e-6


@pytest.fixture
def gpu_by_default(target):
    torch.set_default_device(target.device)
    yield
    torch.set_default_device(None)


@pytest.mark.usefixtures("gpu_by_default")
@pytest.mark.parametrize("with_samples", [False, True])
def test_everything_works_with_a_gpu_as_torchs_default_device(target, with_samples):
    model = nn.Sequential(nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2), nn.SiLU(), nn.Flatten())
    model.append(nn.Linear(8, 3)).double().eval()
    x, bias, weights = uniform(1, 1, 6), uniform(3), uniform(3)
    assert x.is_cuda

    def function(x, weights):
        return (model(x) + bias + torch.arange(3)) * weights

    inputs = [
        fc.encrypted(x.shape, samples=uniform(20, 1, 1, 6) if with_samples else None),
        fc.message((3,), samples=uniform(20, 3) if with_samples else None),
    ]
    compilation = fc.lower(fc.capture(function, inputs=inputs), config=toy(), precision_bits=8)
    expected = function(x, weights).cpu()
    assert distance(fc.evaluate(compilation, x, weights), expected) < 2**-8
    for device in ("cpu", target.device):
        client = fh.Client(from_bytes(to_bytes(compilation.interface), **TOY), device=device, **TOY)
        keys = from_bytes(to_bytes(client.evaluation_keys()), **TOY)
        executable = fh.Server(compilation, device=device).with_keys(keys)
        assert (
            distance(client.decrypt(executable.run(client.encrypt(x), weights)), expected) < 2**-8
        )


@pytest.mark.usefixtures("gpu_by_default")
def test_tables_and_fc_compile_work_with_a_gpu_as_torchs_default_device(target):
    model, rows = nn.Linear(3, 2).double(), uniform(5, 3)
    compilation = lowered(model, fc.encrypted((None, 3)), config=toy(2))
    assert "weight" in " ".join(fc.capture(model, inputs=[fc.encrypted((3,))]).program.materials)
    client = fh.Client(compilation.interface, device=target.device, **TOY)
    executable = fh.Server(compilation, device=target.device).with_keys(client.evaluation_keys())
    assert distance(client.decrypt(executable.run(client.encrypt(rows))), model(rows).cpu()) < 1e-6
    engine = target.engine()
    scaled = fc.compile(lambda v, w: v * w)(engine.encrypt_message(2.0), torch.full((64,), 0.25))
    assert (engine.decrypt_message(scaled) - 0.5).abs().max() < 1e-6
