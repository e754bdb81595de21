import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend.ckks import CkksDeviceResources
from ringloom.execution import Residency
from ringloom.memory_budgets import tiers
from support.placing import placed


@pytest.fixture(scope="module")
def model():
    compilation = fc.lower(fc.capture(torch.nn.Linear(16, 4), inputs=[fc.encrypted((1, 16))]))
    return compilation, CkksDeviceResources(config=compilation.program.config)


def served(model, residency):
    """Return a new client's executable, a request, and the bits of the right reply."""
    compilation, resources = model[0].without_keys(), model[1]
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys(), resources=resources)
    request = client.encrypt(torch.rand(1, 16))
    expected = placed().link(compilation).run(request).data
    return placed(residency=residency).link(compilation), request, expected


def test_executables_that_share_resources_hold_one_copy_of_the_weights(model):
    residency = Residency()
    first = served(model, residency)
    one_copy = residency.plaintexts.resident_bytes
    executable, request, expected = served(model, residency)
    assert residency.plaintexts.resident_bytes == one_copy > 0
    del first
    residency.plaintexts.offload()
    assert torch.equal(executable.run(request).data, expected)
    del executable
    assert residency.plaintexts.resident_bytes == 0


def test_each_residency_counts_its_own_copy(model):
    residencies = Residency(), Residency()
    deployments = [served(model, residency) for residency in residencies]
    residencies[0].plaintexts.offload()
    assert [bool(x.plaintexts.resident_bytes) for x in residencies] == [False, True]
    assert all(torch.equal(x.run(request).data, bits) for x, request, bits in deployments)


def test_a_weight_that_is_encoded_again_is_the_one_that_was_linked(monkeypatch):
    monkeypatch.setattr(tiers.SpillFiles, "write_rate", 1e-9)
    compilation = fc.lower(fc.capture(torch.nn.Linear(16, 4), inputs=[fc.encrypted((1, 16))]))
    residency = Residency()
    executable, request, expected = served((compilation, None), residency)
    for symbol, ref in compilation.program.materials.items():
        if ref.type.on_host:
            compilation.material_bindings[symbol].zero_()
    residency.plaintexts.offload()
    assert torch.equal(executable.run(request).data, expected)
    assert residency.plaintexts.writes == 0
