"""The first release's manual lets users pickle values, so those pickles must still load."""

import pickle

import pytest

import ringloom as fh
from support.processes import python

WRITER = """
import pickle, sys
import ringloom as fh

assert not hasattr(fh, "Server"), "this is not the first release"
engine = fh.CkksEngine(fh.CkksConfig.for_depth(1, slots=8, security_bits=None))
fh.serialization.save_value(engine.secret_key, "secret", allow_secret=True)
values = {
    "ciphertext": engine.encrypt_message([1, 2]),
    "plaintext": engine.encode([3, 4]),
    "public_key": engine.public_key,
    "conjugation_key": engine.conjugation_key,
    "keys": engine.create_evaluation_keys(engine.secret_key, rotations=[1]),
    "bootstrap_config": fh.CkksConfig.for_bootstrap(10),
}
with open("values.pickle", "wb") as file:
    pickle.dump(values, file)
"""


def test_values_that_the_first_release_pickled_load_and_compute(
    release_source, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    python("-c", WRITER, env={"PYTHONPATH": str(release_source / "core/src")})
    values = pickle.loads((tmp_path / "values.pickle").read_bytes())
    secret = fh.serialization.load_value("secret", security_bits=None)
    engine = fh.eager.Engine(values["ciphertext"].config)
    evaluator = fh.Evaluator(engine, values["keys"].to("cpu"))

    fresh = engine.encrypt_message([5, 6], values["public_key"])
    total = evaluator.add(evaluator.multiply(values["ciphertext"], fresh), values["plaintext"])
    result = evaluator.rotate(engine.conjugate(total, values["conjugation_key"]), 1)
    slots = engine.decrypt_message(result, secret, is_real=True)
    assert slots[:3].tolist() == pytest.approx([0, 8, 16], abs=1e-6)

    config = fh.CkksConfig.for_bootstrap(10)
    assert values["bootstrap_config"] == config
    assert values["bootstrap_config"].dumps() == config.dumps()
    assert fh.circuits.Bootstrap(values["bootstrap_config"]).key_bytes > 0
