"""Files of format 1, which every later release must open. Never write them again.

Each folder is one toy ring of 8 slots, with one secret key. Messages are X, and the Program is
`support.files.capture_model`.
"""

import shutil
from pathlib import Path

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.eager import Engine
from ringloom.serialization import ArtifactStore, load_compilation, load_value
from support.files import TOY, model_in_the_clear

FIXTURES = Path(__file__).parent / "format1"
X = torch.arange(8, dtype=torch.float64) / 8 + 0.25j


@pytest.mark.parametrize("word", ["int64", "int32"])
def test_each_kind_of_file_still_works(word, backend, tmp_path):
    def load(name):
        return load_value(FIXTURES / word / f"{name}.safetensors", **TOY)

    def check(ciphertext, expected):
        assert (engine.decrypt_message(ciphertext, secret) - expected).abs().max() < 1e-8

    config, secret, a, keys = map(load, ("config", "secret_key", "ciphertext", "key_set"))
    engine = Engine(config, backend=backend)
    assert (config.N, config.max_depth, config.word) == (16, 2, word)
    check(a, X)
    check(load("seeded_batch"), torch.stack([X, -X]))
    check(engine.encrypt_message(X, load("public_key")), X)
    check(engine.add_plaintext(a, load("plaintext")), 2 * X)
    check(engine.relinearize(load("product"), load("relinearization_key")), X * X)
    check(engine.rotate_with_key(engine.drop_to_depth(a, 1), load("rotation_key")), X.roll(-2))
    check(engine.conjugate(a, load("conjugation_key")), X.conj())
    for name, unresolved in (("complete", []), ("partial", ["rotation_1", "relinearization"])):
        compilation = load_compilation(FIXTURES / word / f"{name}.safetensors", **TOY)
        assert fc.prepare_material_bindings(compilation) == unresolved
        assert fc.prepare_material_bindings(compilation, keys=keys) == []
        check(backend.link(compilation).run(a), model_in_the_clear(X))

    store = ArtifactStore(shutil.copytree(FIXTURES / word / "store", tmp_path / "store"), **TOY)
    assert [(ref.name, ref.generation) for ref in store.list()] == [("inputs/é", 2)]
    check(store.get("inputs/é"), X)
    assert store.put("deleted", config).generation == 2


def test_views_still_come_back():
    views = load_compilation(FIXTURES / "views.safetensors").material_bindings
    assert views["columns"].tolist() == [[1, 5, 9], [3, 7, 11]]
    assert views["repeated"].tolist() == [[4, 5, 6, 7]] * 2
    assert views["same"] is views["columns"]
    views["columns"][0, 1] = -1
    assert views["repeated"][1, 1] == -1


def test_secure_parameters_still_match_their_name():
    assert load_value(FIXTURES / "preset.safetensors") == fh.CkksConfig.parse(
        "slots8192_scale40_depth7_int64"
    )


def test_a_bootstraps_keys_still_work(backend):
    keys, secret = (
        load_value(FIXTURES / f"bootstrap_{name}.safetensors", **TOY) for name in ("keys", "secret")
    )
    engine = Engine(keys.config, backend=backend)
    bootstrap = fh.circuits.Bootstrap(keys.config, slots=1, periodic=True)
    result = bootstrap(fh.Evaluator(engine, keys), engine.encrypt_message(1.5j, secret, depth=1))
    assert (engine.decrypt_message(result, secret) - 1.5j).abs().max() < 2**-12


def test_a_compiled_model_still_works(backend):
    """It is sigmoid(w @ x[::2]) under the key "y", for an encrypted x and a public w."""
    folder = FIXTURES / "compiled"
    interface, secret, keys, request = (
        load_value(folder / f"{name}.safetensors", **TOY)
        for name in ("interface", "secret", "keys", "request")
    )
    model, w = load_compilation(folder / "model.safetensors", **TOY), X.real[:6].view(2, 3)
    assert fc.prepare_material_bindings(model, keys=keys) == []
    client, executable = fh.Client(interface, secret_key=secret, **TOY), backend.link(model)
    for x in (request, client.encrypt(X.real[:5])):
        result = client.release(executable.run(x, w))["y"]
        assert (result - (w @ X.real[:5:2]).sigmoid()).abs().max() < 2**-8
