import importlib.metadata
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from ringloom import compile as fc
from ringloom.cli import main
from ringloom.serialization import load_value, save_model, save_value
from support.compiling import lowered

X, W = np.array([0.5, -1, 0.25]), np.array([1, 0, -1])


def ringloom(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture(scope="module")
def compilation():
    return lowered(lambda x, w: (x * x, x.dot(w)), (3,), fc.message(3), config=None, releases=1)


@pytest.fixture(autouse=True)
def _files(compilation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(compilation, "model")
    save_value(compilation.interface, "interface")
    np.save("x.npy", X.astype("f4"))
    np.save("w.npy", W)
    ringloom("keygen interface --secret secret --keys keys")
    ringloom("encrypt interface x.npy --secret secret -o request")


def test_the_version_is_that_of_the_installed_package():
    assert ringloom("--version").endswith(f", version {importlib.metadata.version('ringloom')}\n")


def test_the_server_runs_with_no_secret_and_releases_are_counted():
    secret = Path("secret").rename("elsewhere")
    ringloom("run model request w.npy --keys keys -o a -o b")
    secret.rename("secret")
    for flag in ("", "--release --overwrite"):
        ringloom(f"decrypt model a b --secret secret -o a.npy -o b.npy {flag}")
        assert np.load("a.npy") == pytest.approx(X * X, abs=2**-12)
        assert np.load("b.npy") == pytest.approx(X @ W, abs=2**-12)
    assert "made them all" in ringloom("decrypt model a b --secret secret -o c -o d --release", 1)
    assert not Path("c").exists()
    assert stat.S_IMODE(Path("secret").stat().st_mode) == 0o600
    assert "'x': encrypted [3] in [-1, 1]" in ringloom("inspect interface")


def test_inputs_public_inputs_and_results_can_be_csv():
    Path("x.csv").write_text("0,5;-1;0,25\n")
    Path("w.tsv").write_text("weight\n1\n0\n-1\n")
    ringloom("encrypt interface x.csv --secret secret -o request --overwrite")
    ringloom("run model request w.tsv --header --keys keys -o a -o b")
    ringloom("decrypt model a b --secret secret -o a.csv -o b.tsv")
    assert np.loadtxt("a.csv", delimiter=",", skiprows=1) == pytest.approx(X * X, abs=2**-12)
    assert np.loadtxt("b.tsv", skiprows=1) == pytest.approx(X @ W, abs=2**-12)


def test_a_program_with_no_interface_takes_the_same_files(compilation):
    save_model(replace(compilation, interface=None), "bare")
    Path("w.csv").write_text("1,0,-1\n")
    request = load_value("request")
    request.packing = None
    save_value(request, "untagged")
    ringloom("run model request w.npy --keys keys -o a -o b")
    ringloom("run bare untagged w.csv --keys keys -o c -o d")
    assert load_value("d").data.equal(load_value("b").data)


def test_a_mistake_is_one_message_and_no_file_changes():
    np.save("large.npy", 2 * X)
    np.save("objects.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    save_value(lowered(lambda x: -x, (3,)).interface, "toy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for line, cause in [
        ("keygen toy --secret s --keys k", "insecure parameters"),
        ("keygen interface --secret secret --keys k", "File exists"),
        ("keygen interface --secret s --keys s", "a file of its own"),
        ("keygen interface --secret nowhere/s --keys k", "No such folder"),
        ("keygen keys --secret s --keys k", "has no interface"),
        ("encrypt interface large.npy --secret secret -o r", "found -2"),
        ("encrypt interface objects.npy --secret secret -o r", "no .npy file of numbers"),
        ("encrypt interface cut.npy --secret secret -o r", "no .npy file of numbers"),
        ("encrypt interface request --secret secret -o r", "no .npy file of numbers"),
        ("encrypt interface x.npy --secret keys -o r", "expected SecretKey"),
        ("encrypt interface x.npy --secret secret -o request", "--overwrite"),
        ("encrypt interface x.npy --secret secret -o secret --overwrite", "a file of its own"),
        ("encrypt interface x.npy w.npy --secret secret -o r -o s", "inputs ['x'], found 2"),
        ("encrypt interface w.npy --input w --secret secret -o r", "go straight to run"),
        ("encrypt interface x.npy --public-key secret -o r", "expected PublicKey"),
        ("keygen interface --secret s --keys k --public-key request", "File exists"),
        ("keygen interface --secret s --keys k --public-key s", "a file of its own"),
        ("run model request w.npy --keys secret -o a -o b", "expected EvaluationKeys"),
        ("run model request --keys keys -o a -o b", "files for ['x', 'w']"),
        ("run model request w.npy --keys keys -o a", "--output 2 times"),
        ("run interface request --keys keys -o a", "holds no Compilation"),
        ("decrypt model request request --secret secret -o a -o b", "layout is unknown"),
    ]:
        assert cause in ringloom(line, 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
