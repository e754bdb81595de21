"""A Server links once, and binds each client's keys late."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom import distributed as fd
from ringloom.backend.constants import Constants
from ringloom.backend.selection import Selector
from ringloom.errors import LinkError, MaterialError, ParameterError, StateError
from ringloom.execution import Residency
from ringloom.serialization import ArtifactStore
from support.compiling import deployed, distance, lowered, toy, uniform
from support.placing import Job, as_expected, placed
from support.ranks import on_ranks

WORKSPACES = {
    "plain": dict,
    "residency": lambda: {"residency": Residency(keys=1 << 18, plaintexts=1 << 18)},
    "unlimited residency": lambda: {"residency": Residency()},
    "limbs": lambda: {"sharding": fd.ByLimb(["cpu"] * 2)},
    "batch": lambda: {"sharding": fd.ByBatch(["cpu"] * 2)},
    "rotations and residency": lambda: {
        "sharding": fd.ByRotation(["cpu"] * 3),
        "residency": Residency(keys=1 << 18),
    },
}


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 16), nn.Sigmoid(), nn.Linear(16, 3)).double()


@pytest.fixture(scope="module")
def compilation(model):
    return lowered(model, (1, 16))


def new_client(compilation):
    return fh.Client(compilation.interface, security_bits=None)


@pytest.mark.parametrize("name", WORKSPACES)
def test_each_client_gets_the_bits_of_an_ordinary_link(name, model, compilation, backend):
    server = fh.Server(compilation, backend=placed(**WORKSPACES[name]()))
    ordinary = [deployed(compilation, backend) for _ in range(3)]
    late = [server.with_keys(item.compilation.material_bindings) for item in ordinary]
    for item, executable in 2 * list(zip(ordinary, late, strict=True)):
        request = item.client.encrypt(x := uniform(1, 16))
        reply = executable.run(request)
        assert torch.equal(reply.data, item.executable.run(request).data)
        assert distance(item.client.decrypt(reply), model(x)) < compilation.interface.error_bound


@pytest.mark.parametrize("name", WORKSPACES)
def test_with_keys_neither_links_nor_encodes(name, compilation, monkeypatch):
    server = fh.Server(compilation, backend=placed(**WORKSPACES[name]()))
    keys = new_client(compilation).evaluation_keys()
    monkeypatch.delattr(Selector, "select_kernels")
    monkeypatch.delattr(Constants, "encode")
    assert server.with_keys(keys).key_id == keys.key_id


@pytest.mark.parametrize("name", WORKSPACES)
def test_a_bootstrap_takes_keys_that_are_larger_than_it_needs(name):
    workspace = WORKSPACES[name]()
    if "residency" in workspace:
        workspace["residency"] = Residency(keys=1 << 20)
    job = Job.on(placed())
    server = fh.Server(fc.lower(job.captured()), backend=placed(**workspace))
    assert as_expected(server.with_keys(job.keys).run(job.x))


@pytest.mark.parametrize("name", ["residency", "limbs"])
def test_keys_that_are_managed_or_sharded_already_serve_too(name):
    workspace = (
        {"residency": Residency(keys=1 << 20)} if name == "residency" else WORKSPACES[name]()
    )
    server = fh.Server(fc.lower(Job.on(placed()).captured()), backend=placed(**workspace))
    job = Job.on(placed(**workspace))
    assert as_expected(server.with_keys(job.keys).run(job.x))


def test_ranks_share_a_server_and_only_the_first_has_the_inputs():
    job = Job.on(placed())
    captured = job.captured()

    def work(rank):
        executable = fh.Server(captured, backend=placed(sharding=fd.ByLimb())).with_keys(job.keys)
        assert as_expected(executable.run() if rank else executable.run(job.x))

    on_ranks(2, work)


def test_an_executable_shares_the_keys_memory_and_the_server_keeps_none(compilation):
    server, keys = fh.Server(compilation), new_client(compilation).evaluation_keys()
    executable = server.with_keys(keys)
    storage = weakref.ref(keys.relinearization.data.untyped_storage())
    del keys
    gc.collect()
    assert storage() is not None
    del executable
    gc.collect()
    assert storage() is None


def test_a_residency_forgets_the_keys_of_a_client_that_has_left(compilation):
    residency, client = Residency(keys=1 << 20), new_client(compilation)
    server = fh.Server(compilation, backend=placed(residency=residency))
    executable = server.with_keys(client.evaluation_keys())
    executable.run(client.encrypt(uniform(1, 16)))
    assert 0 < residency.keys.resident_bytes <= 1 << 20
    del executable
    gc.collect()
    assert residency.keys.resident_bytes == 0


def test_threads_serve_different_clients_at_once(model, compilation):
    server = fh.Server(compilation)

    def error(x):
        client = new_client(compilation)
        reply = server.with_keys(client.evaluation_keys()).run(client.encrypt(x))
        return distance(client.decrypt(reply), model(x))

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(error, uniform(12, 1, 16))) < compilation.interface.error_bound


def test_keys_that_the_compilation_had_are_left_out(model, compilation, backend):
    server, client = fh.Server(deployed(compilation, backend).compilation), new_client(compilation)
    reply = server.with_keys(client.evaluation_keys()).run(client.encrypt(x := uniform(1, 16)))
    assert distance(client.decrypt(reply), model(x)) < compilation.interface.error_bound


def test_a_clients_executable_can_be_pickled(compilation):
    client = new_client(compilation)
    executable = fh.Server(compilation).with_keys(client.evaluation_keys())
    request = client.encrypt(uniform(1, 16))
    copy = pickle.loads(pickle.dumps(executable))
    assert torch.equal(copy.run(request).data, executable.run(request).data)


def test_a_database_is_stored_once_and_used_in_many_runs(tmp_path):
    compilation = lowered(lambda database, query: database @ query, (12, 8), (8,))
    client, database = new_client(compilation), uniform(12, 8)
    owner = fh.Encryptor(compilation.interface, client.public_key(), security_bits=None)
    ArtifactStore(tmp_path).put("database", owner.encrypt(database=database))

    stored = ArtifactStore(tmp_path, security_bits=None).get("database")
    executable = fh.Server(compilation).with_keys(client.evaluation_keys())
    for query in uniform(3, 8):
        reply = executable.run(**stored, **client.encrypt(query=query))
        assert distance(client.decrypt(reply), database @ query) < compilation.interface.error_bound


def test_wrong_keys_and_inputs_are_refused(compilation):
    server, client, other = fh.Server(compilation), new_client(compilation), new_client(compilation)
    keys = client.evaluation_keys()
    with pytest.raises(MaterialError, match=r"needs 1 more keys .* relinearization key"):
        server.with_keys(key for key in keys if key is not keys.relinearization)
    with pytest.raises(MaterialError, match="secret key is never a material"):
        server.with_keys(client.secret_key)
    with pytest.raises(MaterialError, match="has parameters"):
        server.with_keys(new_client(lowered(torch.square, (4,), config=toy(2))).evaluation_keys())
    with pytest.raises(StateError, match="the bound keys are for secret key"):
        server.with_keys(keys).run(other.encrypt(uniform(1, 16)))


def test_swapped_inputs_are_refused():
    compilation = lowered(lambda income, debt: income - debt, (4,), (4,))
    client = new_client(compilation)
    income, debt = client.encrypt(uniform(4), uniform(4))
    with pytest.raises(StateError, match=r"expected input 'income'.*made as input 'debt'"):
        fh.Server(compilation).with_keys(client.evaluation_keys()).run(debt, income)


def test_a_server_needs_a_lowered_compilation(model):
    with pytest.raises(ParameterError, match="expected a Compilation, found Sequential"):
        fh.Server(model)
    with pytest.raises(LinkError, match=r"Run fc\.lower first"):
        fh.Server(fc.capture(model, inputs=[fc.encrypted((1, 16))]))
