"""`ringloom joint`, with secure parameters. docs/multiparty.md runs the usual path."""

import stat
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from ringloom.cli import main
from ringloom.multiparty import Party
from ringloom.serialization import save_model
from support.compiling import lowered

X, Y = np.array([0.5, -0.25]), np.array([0.5, 1.0])


def ringloom(line, refused=None):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert bool(result.exit_code) == bool(refused), result.output
    assert (refused or "") in result.output
    return result


@pytest.fixture(autouse=True)
def _two_parties_with_a_reply(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"config": None, "parties": 2, "precision_bits": 8}
    save_model(lowered(lambda x, y: (x * y, x + y), (2,), (2,), **options), "model")
    ringloom("joint start model --party a --party b -o session")
    for name in "ab":
        ringloom(f"joint commit session --name {name} --state {name} -o {name}1")
    for name in "ab":
        ringloom(f"joint reveal a1 b1 --state {name} -o {name}2")
    for name in "ab":
        ringloom(f"joint relinearize a2 b2 --state {name} -o {name}3")
    ringloom("joint keys session a1 a2 a3 b1 b2 b3 --public-key public --keys keys")
    for name, values in (("x", X), ("y", Y)):
        np.save(f"{name}.npy", values)
        ringloom(f"encrypt model {name}.npy --input {name} --public-key public -o {name}")
    ringloom("run model x y --keys keys -o product -o sum")


def test_a_named_receiver_gets_private_files():
    decrypt = "joint decrypt session a4 --result product --result sum -o p.npy -o s.csv"
    ringloom("joint share product sum --state a --to b -o a4")
    ringloom(decrypt, refused="Give --state")
    ringloom(f"{decrypt} --state a", refused="is for 'b'")
    ringloom(f"{decrypt} --state b")
    assert np.allclose(np.load("p.npy"), X * Y, atol=2**-8)
    assert stat.S_IMODE(Path("s.csv").stat().st_mode) == 0o600
    ringloom("joint share product sum --state b -o b4", refused="already answered this result")
    assert "receiver: 'b'" in ringloom("inspect a4").output


def test_a_command_may_be_repeated_and_replaces_nothing():
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    ringloom("joint commit session --name a --state a -o a1")
    assert ringloom("joint reveal b1 a1 --state a -o -").stdout_bytes == before[Path("a2")]
    ringloom("joint reveal a1 b1 --state a -o b2", refused="other contents")
    ringloom("joint reveal a1 b1 --state a -o a/release-0", refused="in the party's folder")
    ringloom("joint start model --party a --party b -o session", refused="File exists")
    ringloom("joint keys session a1 a2 a3 b1 b2 b3 --keys keys", refused="File exists")
    ringloom("run model x y --keys keys -o a/secret -o other --overwrite", refused="hold a key")
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_refusal_names_the_party_and_the_file_and_spends_no_release():
    Path("cut").write_bytes(Path("b2").read_bytes()[:-5])
    ringloom("joint relinearize a2 cut --state a -o x3", refused="from 'b' is damaged: cut")
    ringloom("joint keys session a1 a2 a3 b1 b2 --keys k", refused="from 'b' is missing")
    ringloom("joint start model --party a -o s", refused="found 1 --party options")
    ringloom("joint share sum product --state a -o a4", refused="made as result 'result[1]'")
    ringloom("joint share product sum --state a -o missing/a4", refused="No such folder")
    assert Party("a").released == 0


def test_inspect_describes_each_file_and_shows_no_secret():
    session = ringloom("inspect session").output
    assert "parties:\n  'a'\n  'b'" in session
    assert "joint key of 2 parties" in session
    assert f"session: '{Party('a').session.identifier}'" in ringloom("inspect b1").output
    lines = ringloom("inspect a/secret").output.splitlines()
    fields = [line.partition(":")[0] for line in lines]
    assert fields == ["kind", "parameters", "security", "sender", "file"]
