"""What format 1 has gained since its first release. Never write these files again.

They belong to the model in `format1/compiled`: a request and a reply that state their purposes,
the reply as a dict, and a folder of releases with one that is unfinished.
"""

import shutil
from pathlib import Path

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.cli.release_ledger import ReleaseLedger
from ringloom.errors import StateError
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
    assert ledger.unfinished() == [b"flooded"]
    ledger.finish()
    assert ledger.unfinished() is None


def test_the_empty_files_of_the_first_release_still_count(tmp_path):
    interface = load(RELEASED, "interface")
    for number in range(interface.releases):
        (tmp_path / str(number)).touch()
    with pytest.raises(StateError, match="made them all"):
        ReleaseLedger(tmp_path, interface, []).count(None)
