import importlib.util
import socket
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ringloom as fh
from ringloom import compile as fc
from ringloom.cli import main
from ringloom.serialization import load_value, save_compilation, save_model, save_value
from support.compiling import lowered, uniform
from support.processes import run_code
from support.serving import TOKEN, TOLERANCE, X, Y, squaring


def ringloom(line, code=0, **options):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture(scope="module")
def search():
    return lowered(lambda data, x, w: (data * x, x.dot(w)), (3,), (3,), fc.message(3), config=None)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RINGLOOM_TOKEN", raising=False)
    np.save("x.npy", X)
    np.save("y.npy", Y)


def test_a_query_prints_or_writes_its_result_and_leaves_no_session(serve):
    server = serve()
    printed = ringloom(f"query {server.url} x.npy")
    assert list(map(float, printed.strip("[]\n").split())) == pytest.approx(X * X, abs=TOLERANCE)
    ringloom(f"query {server.url} - -o out.npy", input=Path("y.npy").read_bytes())
    assert np.load("out.npy") == pytest.approx(Y * Y, abs=TOLERANCE)
    assert stat.S_IMODE(Path("out.npy").stat().st_mode) == 0o600
    assert server.files() == []


def test_a_secret_keeps_its_session_and_an_input_that_its_owner_encrypted(serve, search):
    server = serve(search)
    query = f"query {server.url} --secret secret"
    assert "result[1]:" in ringloom(f"{query} x.npy y.npy x.npy")
    (keys,) = server.files()
    client = fh.Client(search.interface, secret_key=load_value("secret"))
    save_value(fh.Encryptor(search.interface, client.public_key()).encrypt(data=X), "data")
    assert ringloom(f"{query} --store-input data data") == ""
    ringloom(f"{query} y.npy x.npy -o a.npy -o b.npy")
    assert np.load("a.npy") == pytest.approx(X * Y, abs=TOLERANCE)
    assert np.load("b.npy") == pytest.approx(Y @ X, abs=TOLERANCE)
    assert keys in server.files()
    ringloom(f"{query} --delete-session")
    assert server.files() == []


def test_a_table_goes_from_csv_to_csv(serve):
    frame = pd.DataFrame(uniform(7, 2).numpy(), columns=["age", "pulse"])
    rows = fc.encrypted((None, 2), bound=1.0, samples=frame)
    server = serve(lowered(lambda x: x[:, 0] - x[:, 1], rows, config=None))
    frame[["pulse", "age"]].to_csv("rows.csv", index=False)
    ringloom(f"query {server.url} rows.csv -o out.csv")
    found = pd.read_csv("out.csv").to_numpy().ravel()
    assert found == pytest.approx(frame.age - frame.pulse, abs=TOLERANCE)


def test_a_token_comes_from_a_flag_a_file_or_the_environment(serve):
    query = f"query {serve(token=TOKEN).url} x.npy"
    Path("token").write_text(f"{TOKEN}\r\n", encoding="utf-8-sig")
    assert "--token-file" in ringloom(query, 1)
    for flags, variable in ((f"--token {TOKEN}", None), ("--token-file token", None), ("", TOKEN)):
        assert ringloom(f"{query} {flags}", env={"RINGLOOM_TOKEN": variable}).startswith("[0.2")


def test_a_mistaken_query_is_one_message_and_uploads_nothing(serve, search):
    server = serve()
    np.save("large.npy", 2 * X)
    save_value(search.interface, "other")
    for flags, cause in [
        ("", "expected files for the inputs ['x'], found 0"),
        ("x.npy y.npy", "found 2"),
        ("large.npy", "found -2"),
        ("other", "expected Ciphertext"),
        ("x.npy -o a.npy -o b.npy", "expected --output 1 times"),
        ("x.npy -o y.npy", "--overwrite"),
        ("x.npy -o a.json", "not as .json"),
        ("x.npy -o secret --overwrite", "a file of its own"),
        ("x.npy --interface other", "serves another model"),
        ("--store-input y y.npy", "expected one of ['x']"),
    ]:
        assert cause in ringloom(f"query {server.url} --secret secret {flags}", 1)
    assert "Without --secret" in ringloom(f"query {server.url} --store-input x x.npy", 2)
    assert server.files() == []


def test_serve_refuses_a_wrong_address_before_any_socket_is_made(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listens"))
    Path("empty").touch()
    for flags, cause in [
        ("--host 0.0.0.0", "needs a token"),
        ("--host 0.0.0.0 --token-file empty", "a token is"),
        ("--tls-key empty", "needs --tls-certificate"),
        ("--tls-certificate empty", "PEM files"),
    ]:
        assert cause in ringloom(f"serve x.npy {flags}", 1)


def test_serve_names_a_taken_port_and_a_model_without_an_interface(serve):
    save_model(squaring(), "model")
    assert "cannot listen" in ringloom(f"serve model --port {serve().address[1]}", 1)
    engine = fh.CkksEngine(squaring().interface.config)
    captured = fc.capture_eager(
        lambda x: engine.negate(x), arguments={"x": engine.encrypt_message(0)}
    )
    save_compilation(captured, "eager")
    assert "has no interface" in ringloom("serve eager --port 0", 1)
    assert not list(Path().glob("*.store"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("it makes a socket"))
    for line in ("serve x.npy", "query http://localhost x.npy"):
        assert 'pip install ".[serve]"' in ringloom(line, 1)


def test_the_commands_and_connect_load_no_http_library_until_they_run():
    run_code("""
        import sys
        import ringloom as fh, ringloom.cli
        assert callable(fh.connect)
        assert not {"httpx", "starlette", "uvicorn"} & {*sys.modules}
    """)
