"""What format 1 has gained since its first release. Never write these files again.

Those in `real_bootstrap` are a bootstrap of 4 periodic slots with `keys="small"`.
Those in `deep_model` are `deep_model` below, with linear maps, a bootstrap and a range check.
Those in `table` are a model of any number of rows with named columns, and a request of three rows.
Those in `joint` are two parties' folders for `joint_model` below, with their messages and a result.
Those in `openfhe` are read by tests/compat/test_key_files.py.
The others belong to the model in `format1/compiled`: a request and a reply that state their
purposes, the reply as a dict, and a folder of releases with one that is unfinished.
"""

import hashlib
import shutil
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import ringloom as fh
from ringloom import compile as fc
from ringloom.cli.release_ledger import ReleaseLedger
from ringloom.errors import StateError
from ringloom.multiparty import Party, Session, decrypt, joint_keys
from ringloom.serialization import load_compilation, load_value
from support.files import TOY

RELEASED = Path(__file__).parent / "format1/compiled"
ADDED = Path(__file__).parent / "format1_additions"
FINGERPRINT = "30a196f2b56fda6f"
X = torch.arange(8, dtype=torch.float64) / 8
W = X[:6].view(2, 3)


def load(folder, name):
    return load_value(folder / f"{name}.safetensors", **TOY)


def test_requests_and_replies_keep_their_purposes(backend):
    model = load_compilation(RELEASED / "model.safetensors", **TOY)
    fc.prepare_material_bindings(model, keys=load(RELEASED, "keys"))
    interface, secret = load(RELEASED, "interface"), load(RELEASED, "secret")
    request, reply = load(ADDED, "request"), load(ADDED, "reply")
    assert str(request.purpose) == f"input 'x' of interface {FINGERPRINT}"
    assert str(reply["y"].purpose) == f"result \"result['y']\" of interface {FINGERPRINT}"

    client = fh.Client(interface, secret_key=secret, backend=backend, strict=True, **TOY)
    executable = backend.link(model, strict=True)
    without_purpose = load(RELEASED, "request")
    for result in (reply, executable.run(request, W), executable.run(without_purpose, W)):
        assert (client.decrypt(result)["y"] - (W @ X[:5:2]).sigmoid()).abs().max() < 2**-8


def test_an_unfinished_release_can_still_be_finished(tmp_path):
    folder = shutil.copytree(ADDED / "releases", tmp_path / "releases")
    ledger = ReleaseLedger(folder, load(RELEASED, "interface"), [load(ADDED, "reply")["y"]])
    assert ledger.unfinished_outputs() == [b"flooded"]
    ledger.finish()
    assert ledger.unfinished_outputs() is None


def test_the_empty_files_of_the_first_release_still_count(tmp_path):
    interface = load(RELEASED, "interface")
    for number in range(interface.releases):
        (tmp_path / str(number)).touch()
    with pytest.raises(StateError, match="made them all"):
        ReleaseLedger(tmp_path, interface, []).record(None)


def test_a_saved_real_bootstrap_and_its_keys_still_work(backend):
    keys, secret = (load(ADDED / "real_bootstrap", name) for name in ("keys", "secret"))
    program = load_compilation(ADDED / "real_bootstrap/program.safetensors", **TOY)
    assert fc.prepare_material_bindings(program, keys=keys) == []
    engine, x = fh.eager.Engine(keys.config, backend=backend), X[4:].repeat(8)
    result = backend.link(program).run(engine.encrypt_message(x, secret, depth=1))
    assert (engine.decrypt_message(result, secret) - x).abs().max() < 2**-19


def deep_model(x):
    filters = torch.linspace(-1, 1, 8, dtype=torch.float64).view(2, 1, 2, 2)
    pooled = functional.avg_pool2d(functional.silu(functional.conv2d(x, filters)), 2)
    return torch.tanh(pooled.view(1, 2) @ W)[0, 1:].sigmoid()


def test_a_saved_deep_model_still_runs_and_checks_its_ranges(backend):
    folder = ADDED / "deep_model"
    model = load_compilation(folder / "model.safetensors", **TOY)
    assert {"ckks.bootstrap", "ckks.map_diagonals"} <= {n.name for n in model.program.operations}
    client = fh.Client(load(folder, "interface"), backend=backend, **TOY)
    assert fc.prepare_material_bindings(model, keys=client.evaluation_keys()) == []
    executable, x = backend.link(model), torch.linspace(-1, 1, 9).double().view(1, 1, 3, 3) / 2
    assert (client.decrypt(executable.run(client.encrypt(x))) - deep_model(x)).abs().max() < 2**-6
    with pytest.raises(StateError, match="outside the interval"):
        client.decrypt(executable.run(client.encrypt(6 * x)))


def test_a_saved_model_of_tables_still_takes_its_request_and_new_ones(backend):
    folder, rows = ADDED / "table", torch.arange(24).double().view(3, 8) / 24
    model = load_compilation(folder / "model.safetensors", **TOY)
    assert (model.interface.fingerprint, model.interface.block_rows) == (
        "9350cc6116d3dbde",
        (2, 16),
    )
    assert model.interface.inputs["x"].columns == tuple("abcdefgh")
    client = fh.Client(model.interface, secret_key=load(folder, "secret"), backend=backend, **TOY)
    executable = fh.Server(model, backend=backend).with_keys(load(folder, "keys"))
    many = rows.repeat(7, 1)
    for request, x in [(load(folder, "request"), rows), (client.encrypt(many), many)]:
        expected = (x @ (torch.arange(1, 9).double() / 16)) ** 2
        assert (client.decrypt(executable.run(request)) - expected).abs().max() < 1e-6


@pytest.mark.parametrize(
    ("messages", "keys", "parameters", "rotations"),
    [
        (None, "fast", "c7e1a458b102e8bd", "83a5dc5c0ec109aa"),  # as in the first release
        ("real", "fast", "81f8a91a79f167f2", "53418f248c0e2d79"),
        ("real", "small", "81f8a91a79f167f2", "32346298359946da"),
    ],
)
def test_a_secure_bootstrap_still_takes_the_same_keys(messages, keys, parameters, rotations):
    config = fh.CkksConfig.for_bootstrap(10, messages=messages)
    required = fh.circuits.Bootstrap(config, keys=keys).required_keys
    listed = str(sorted((key.name, key.depth) for key in required))
    assert config.fingerprint == parameters
    assert hashlib.sha256(listed.encode()).hexdigest()[:16] == rotations


def joint_model(x):
    return (x * x).roll(1)


def test_a_joint_session_goes_on_from_its_stored_folders_and_messages(backend, tmp_path):
    folder = shutil.copytree(ADDED / "joint", tmp_path / "joint")
    session, stored = Session(folder / "session", **TOY), load(folder, "result")
    first, second = (Party(folder / name, backend=backend, **TOY) for name in session.parties)
    public_key, keys = joint_keys(session, folder.glob("round*"), backend=backend)
    assert first.reveal(folder.glob("round1*")) == (folder / "round2.A").read_bytes()
    assert torch.equal(first.public_key().data, public_key.data)
    assert (first.released, second.released) == (1, 0)
    assert first.decryption_share(stored, to="B") == (folder / "share.A").read_bytes()
    assert (second.decrypt(stored, [folder / "share.A"]) - joint_model(X)).abs().max() < 2**-8

    request = fh.Encryptor(session.interface, public_key, backend=backend, **TOY).encrypt(-X)
    model = load_compilation(folder / "model.safetensors", **TOY)
    result = fh.Server(model, backend=backend).with_keys(keys).run(request)
    shares = [party.decryption_share(result) for party in (first, second)]
    assert (decrypt(session, result, shares, backend=backend) - joint_model(X)).abs().max() < 2**-8
    assert first.released == 2
