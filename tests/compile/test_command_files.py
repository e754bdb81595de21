"""The commands lose no key, take pipes, and never write one format under another's name."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import ringloom as fh
from ringloom import compile as fc
from ringloom.cli import main
from ringloom.compat import openfhe
from ringloom.serialization import load_value, save_compilation, save_model, save_value
from support.compiling import lowered
from support.files import opened, sealed
from support.processes import python

ENCRYPT = "encrypt interface income.npy debt.npy --secret secret"
RUN = "run model income debt --keys keys"
DECRYPT = "decrypt interface left right --secret secret"
RESULTS = [0.8, -0.8]


def invoke(line, code=0, stdin=None):
    result = CliRunner().invoke(main, line.split(), stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def ringloom(line, code=0):
    return invoke(line, code).output


def balances(income, debt):
    return income - debt, debt - income


def scores(*names):
    return pytest.approx([float(np.load(name)[0]) for name in names], abs=2**-10)


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def compilation():
    return lowered(balances, (1,), (1,), config=None, releases=1)


@pytest.fixture(autouse=True)
def _files(compilation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(compilation, "model")
    save_value(compilation.interface, "interface")
    np.save("income.npy", [0.9])
    np.save("debt.npy", [0.1])
    ringloom("keygen interface --secret secret --keys keys")
    ringloom(f"{ENCRYPT} -o income -o debt")
    ringloom(f"{RUN} -o left -o right")


def test_swapped_files_warn_and_strict_refuses_them(compilation):
    for line, names in [
        ("run model debt income --keys keys", "input 'income' .* input 'debt'"),
        ("decrypt model right left --secret secret", r"'result\[0\]' .* 'result\[1\]'"),
    ]:
        assert re.search(f"Warning: .*{names}", ringloom(f"{line} -o a -o b --overwrite"))
        assert re.search(f"Error: .*{names}", ringloom(f"{line} -o c -o d --strict", 1))
    assert not Path("c").exists()
    assert ringloom(f"{DECRYPT} -o c -o d --strict") == ""
    fingerprint = compilation.interface.fingerprint
    assert f"made as input 'debt' of interface {fingerprint}" in ringloom("inspect debt")
    assert f"made as result 'result[1]' of interface {fingerprint}" in ringloom("inspect right")
    assert f"interface: {fingerprint}" in ringloom("inspect model")


def test_no_command_replaces_a_key_of_any_kind():
    engine = fh.CkksEngine(fh.CkksConfig.for_depth(1))
    x, key = engine.encrypt_message(1), engine.rotation_key(1)
    save_value(engine.secret_key, "other_secret", allow_secret=True)
    save_value(engine.public_key, "public")
    save_value(key, "rotation")
    bound = fc.capture_eager(lambda x: engine.rotate_with_key(x, key), arguments={"x": x})
    save_compilation(bound, "bound", include_materials=True)
    context = openfhe.GenCryptoContext(openfhe.CCParamsCKKSRNS())
    context.Enable(openfhe.PKE)
    openfhe.SerializeToFile("foreign", context.KeyGen().secretKey, openfhe.BINARY)
    shutil.copy("keys", "other_keys")
    Path("link").symlink_to("other_secret")
    Path("damaged").write_bytes(Path("secret").read_bytes()[:-1] + b"?")
    Path("later").write_bytes(sealed(*opened(Path("secret").read_bytes()), version="2"))

    before = snapshot()
    for name in [
        "other_secret",
        "other_keys",
        "public",
        "rotation",
        "bound",
        "foreign",
        "link",
        "damaged",
        "later",
    ]:
        for line in (ENCRYPT, RUN, DECRYPT):
            assert "may hold a key" in ringloom(f"{line} -o new -o {name} --overwrite", 1)
    assert "may hold a key" in ringloom(f"{RUN} -o new -o secret --overwrite", 1)
    assert "may hold a key" in ringloom(f"{ENCRYPT} -o new -o keys --overwrite", 1)
    assert snapshot() == before

    Path("empty").touch()
    ringloom(f"{RUN} -o empty -o right --overwrite")
    ringloom("decrypt interface empty right --secret secret -o income.npy -o debt.npy --overwrite")
    assert scores("income.npy", "debt.npy") == RESULTS


def test_a_dash_is_standard_input_or_output():
    def through(line, name):
        return invoke(line, stdin=Path(name).read_bytes()).stdout_bytes

    Path("a").write_bytes(through(ENCRYPT.replace("income.npy", "-") + " -o - -o b", "income.npy"))
    Path("c").write_bytes(through("run model - b --keys keys -o - -o d", "a"))
    Path("e").write_bytes(through("decrypt interface c d --secret - -o - -o f", "secret"))
    assert scores("e", "f") == RESULTS
    assert through("inspect -", "model").startswith(b"kind: compilation")
    assert not Path("-").exists()
    assert "one file can come from standard input" in ringloom("run - - debt --keys keys -o g", 1)
    assert "one file can go to standard output" in ringloom(f"{RUN} -o - -o -", 1)
    assert "must be a file" in ringloom("decrypt model c d --secret - -o g -o h --release", 1)


def test_named_pipes_carry_every_kind_of_file():
    threads = []
    for name in ("model", "keys", "income", "debt.npy", "interface"):
        os.mkfifo(pipe := Path(f"{name}.pipe"))
        data = Path(name).read_bytes()
        threads.append(threading.Thread(target=pipe.write_bytes, args=[data], daemon=True))
    os.mkfifo("out")
    threads.append(
        threading.Thread(
            target=lambda: Path("a").write_bytes(Path("out").read_bytes()), daemon=True
        )
    )
    for thread in threads:
        thread.start()
    ringloom("encrypt interface.pipe income.npy debt.npy.pipe --secret secret -o /dev/null -o new")
    ringloom("run model.pipe income.pipe new --keys keys.pipe -o out -o b")
    threads[-1].join(60)
    ringloom("decrypt interface a b --secret secret -o c -o d")
    assert scores("c", "d") == RESULTS


def test_dev_stdin_and_dev_stdout_work_in_a_real_process():
    line = "decrypt interface /dev/stdin right --secret secret -o /dev/stdout -o b"
    with open("a", "wb") as redirected:
        command = [sys.executable, "-m", "ringloom", *line.split()]
        subprocess.run(command, input=Path("left").read_bytes(), stdout=redirected, check=True)
    assert scores("a", "b") == RESULTS


def test_an_endless_stream_of_another_kind_is_refused_at_once():
    assert "no Ringloom file" in ringloom("inspect /dev/zero", 1)


def test_a_saved_tuple_stands_for_its_files():
    save_value((load_value("income"), load_value("debt")), "request")
    ringloom("run model request --keys keys -o a -o b")
    save_value([load_value("a"), load_value("b")], "reply")
    ringloom("decrypt interface reply --secret secret -o c -o d")
    assert scores("c", "d") == RESULTS
    assert "expected files for" in ringloom("run model request debt --keys keys -o e -o f", 1)


def test_two_owners_with_only_the_public_key_supply_one_input_each():
    ringloom("keygen interface --secret hidden --keys theirs --public-key public")
    secret = Path("hidden").rename("elsewhere")
    ringloom("encrypt interface income.npy --input income --public-key public -o employer")
    ringloom("encrypt interface debt.npy --input debt --public-key public -o bank")
    assert ringloom("run model bank employer --keys theirs --strict -o a -o b") == ""
    ringloom(f"decrypt interface a b --secret {secret} -o c -o d")
    assert scores("c", "d") == RESULTS
    assert "made as input 'debt'" in ringloom("inspect bank")
    assert "both hold input 'debt'" in ringloom("run model bank bank --keys theirs -o e -o f", 1)
    assert "expected files for" in ringloom("run model bank --keys theirs -o e -o f", 1)


def test_a_saved_dict_is_matched_by_name_and_mixes_with_plain_files():
    income, debt = load_value("income"), load_value("debt")
    save_value({"debt": debt, "income": income}, "both")
    save_value({"debt": debt}, "one")
    save_value({"first": income, "second": debt}, "other_names")
    for inputs in ("both", "one income", "other_names"):
        ringloom(f"run model {inputs} --keys keys --strict -o a -o b --overwrite")
        ringloom("decrypt interface a b --secret secret -o c -o d --overwrite")
        assert scores("c", "d") == RESULTS


def test_encrypt_takes_one_key_and_one_name_for_each_file():
    for line, code, cause in [
        ("encrypt interface income.npy debt.npy", 2, "either --secret or --public-key"),
        (f"{ENCRYPT} --public-key keys", 2, "either --secret or --public-key"),
        (f"{ENCRYPT} --input debt", 1, "expected --input 2 times"),
        (f"{ENCRYPT} --input debt --input debt", 1, "a different name for each file"),
        (f"{ENCRYPT} --input debt --input wage", 1, "--input wage is not one of"),
    ]:
        assert cause in ringloom(f"{line} -o a -o b", code)
    assert "with --input" in ringloom("encrypt interface debt.npy --secret secret -o a", 1)


def test_other_array_formats_are_refused_by_name():
    np.savez("x.npz", [0.9])
    torch.save(torch.tensor([0.9]), "x.pt")
    for suffix in (".npz", ".pt"):
        output = ringloom(ENCRYPT.replace("income.npy", f"x{suffix}") + " -o a -o b", 1)
        assert f"does not read {suffix} files" in output
        assert "magic" not in output
    assert "not as .xlsx" in ringloom(f"{DECRYPT} -o a.npy -o scores.XLSX", 1)
    assert not Path("a.npy").exists()


def test_no_command_advises_a_python_call(compilation):
    save_value(lowered(torch.neg, (1,)).interface, "toy")
    save_model(fc.capture(balances, inputs=[fc.encrypted(1)] * 2), "unlowered")
    other = lowered(balances, (2,), (2,), config=compilation.program.config)
    save_model(other, "other")
    ringloom("keygen interface --secret second --keys second_keys")
    for line in [
        "keygen toy --secret s --keys k",
        "keygen keys --secret s --keys k",
        "keygen unlowered --secret s --keys k",
        "keygen interface --secret s --keys k --max-client-bytes 10",
        "run interface income debt --keys keys -o a -o b",
        "run model income debt --keys model -o a -o b",
        "run other income debt --keys keys -o a -o b",
        "run unlowered income.npy debt.npy --keys keys -o a -o b",
        "decrypt interface left right --secret second -o a -o b",
        f"{DECRYPT} -o a -o b --min-noise-bound 1",
    ]:
        output = ringloom(line, 1)
        assert not re.search(r"\w_\w+[=(]|load_|save_|fc\.|Client|max_client|\.to\(", output)


def test_a_release_whose_write_fails_is_finished_by_the_same_command():
    assert "No space left" in ringloom(f"{DECRYPT} -o - -o /dev/full --release", 1)
    shown = invoke(f"{DECRYPT} -o - -o /dev/full --release", 1).stdout_bytes

    ringloom(f"{ENCRYPT} -o c -o d")
    ringloom("run model c d --keys keys -o e -o f")
    assert "made them all" in ringloom("decrypt model e f --secret secret -o a -o b --release", 1)

    ringloom(f"{DECRYPT} -o a -o b --release")
    assert scores("a", "b") == RESULTS
    assert Path("a").read_bytes() == shown  # the same noise, so it is the same release
    assert "made them all" in ringloom(f"{DECRYPT} -o g -o h --release", 1)


def test_an_unfinished_release_is_finished_in_the_format_of_its_new_name():
    shown = invoke(f"{DECRYPT} -o - -o /dev/full --release", 1).stdout_bytes
    ringloom(f"{DECRYPT} -o a.csv -o b.npy --release")
    released = np.load(io.BytesIO(shown)).item()
    assert Path("a.csv").read_text() == f'"result_0"\n{released!r}\n'


def test_a_release_survives_a_full_disk(monkeypatch):
    link = os.link

    def full(source, target):
        if Path(target).name == "b":
            raise OSError(28, "No space left on device")
        link(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "link", full)
        assert "No space left" in ringloom(f"{DECRYPT} -o a -o b --release", 1)
    ringloom(f"{DECRYPT} -o a -o b --release")
    assert scores("a", "b") == RESULTS


def test_a_refused_release_is_counted():
    left = load_value("left")
    left.data[0] = left.data[1]
    save_value(left, "spoilt")
    line = "decrypt interface spoilt right --secret secret -o a -o b --release"
    assert "random noise" in ringloom(line, 1)
    assert "made them all" in ringloom(f"{DECRYPT} -o a -o b --release", 1)


TERMINATED = """
import os, signal, sys
from ringloom.cli import main

def fsync(descriptor, calls=[]):
    calls.append(descriptor)
    if len(calls) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGTERM)

os.fsync = fsync
main("keygen interface --secret new/secret --keys new/keys".split())
"""


@pytest.mark.parametrize("moment", [1, 2])
def test_sigterm_during_keygen_leaves_both_files_and_nothing_else(moment):
    os.mkdir("new")
    assert python("-c", TERMINATED, moment, check=False).returncode == -signal.SIGTERM
    assert sorted(os.listdir("new")) == ["keys", "secret"]
    assert load_value("new/keys").config == load_value("new/secret").config


def test_keygen_works_in_a_folder_that_cannot_be_read(monkeypatch):
    """The refusal is simulated, because root may read any folder."""
    os.mkdir("drop")
    real_open = os.open

    def refusing_open(path, *args, **kwargs):
        if Path(path).name == "drop":
            raise PermissionError(13, "Permission denied", path)
        return real_open(path, *args, **kwargs)

    monkeypatch.setattr(os, "open", refusing_open)
    ringloom("keygen interface --secret drop/secret --keys drop/keys")
    assert sorted(os.listdir("drop")) == ["keys", "secret"]


@pytest.mark.parametrize("taken", ["secret", "keys"])
def test_keygen_leaves_both_files_or_neither(monkeypatch, taken):
    os.mkdir("new")
    monkeypatch.setattr(os, "fsync", lambda descriptor: Path("new", taken).write_text("theirs"))
    ringloom("keygen interface --secret new/secret --keys new/keys", 1)
    assert {path.name: path.read_text() for path in Path("new").iterdir()} == {taken: "theirs"}
