import gzip
import json
import os
import socket
import stat
from dataclasses import replace

import httpx
import pandas as pd
import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import FormatError, ParameterError, StateError
from ringloom.serialization import packing, save_value, to_bytes
from ringloom.serving import connection, transport
from ringloom.serving.messages import Body, Messages
from ringloom.serving.protocol import ServingError
from support.compiling import lowered, uniform
from support.serving import TOKEN, X, Y, impostor, in_thread, is_close, squaring


@pytest.fixture(scope="module")
def search():
    def model(database, query, weights):
        return {"product": database * query, "score": query.dot(weights)}

    return lowered(model, (3,), (3,), fc.message(3), config=None, releases=1)


@pytest.fixture(scope="module")
def table():
    samples = pd.DataFrame(uniform(20, 2).numpy(), columns=["age", "pulse"])
    rows = fc.encrypted((None, 2), bound=1.0, samples=samples)
    return lowered(lambda x: x * x, rows, config=None)


def answers_of(client, reply=b"", headers=None):
    return {
        "/v1/interface": (200, to_bytes(client.interface), {}),
        "/v1/session": (201, json.dumps({"session": "a" * 64}).encode(), {}),
        "/v1/run": (200, reply, headers or {}),
    }


def test_keys_go_up_once_and_a_session_without_a_kept_secret_ends_with_its_connection(serve):
    server = serve()
    with fh.connect(server.url) as model:
        assert is_close(model(X), X * X)
        keys = server.files()
        assert is_close(model(x=Y.tolist()), Y * Y)
        assert server.files() == keys
        assert len(keys) == 1
        assert model.session not in repr(model)
    assert server.files() == []
    with pytest.raises(ParameterError, match="closed"):
        model(X)


def test_inputs_may_be_public_named_or_encrypted_by_their_owner(serve, search):
    with fh.connect(serve(search).url) as model:
        owner = fh.Encryptor(model.interface, model.client.public_key())
        database = owner.encrypt(database=X)
        for result in (model(X, Y, X), model(Y, weights=X, **database)):
            assert is_close(result["product"], X * Y)
            assert is_close(result["score"], Y.dot(X))
        assert is_close(model.client.release(model.run(X, Y, X))["product"], X * Y)
        with pytest.raises(StateError, match="made as input 'database'"):
            model(X, database["database"], X)


def test_a_wrong_input_is_refused_before_any_key_is_sent(serve, search):
    server = serve(search)
    with fh.connect(server.url) as model:
        for inputs, named, cause in [
            ((X, Y), {}, "expected the inputs"),
            ((X, Y, X), {"other": X}, "expected the inputs"),
            ((X, 2 * Y, X), {}, "input 'query' was compiled for values"),
            ((X, Y, X[:2]), {}, "input 'weights' was compiled for shape"),
        ]:
            with pytest.raises(ParameterError, match=cause):
                model(*inputs, **named)
        with pytest.raises(ParameterError, match="some of the encrypted inputs"):
            model.store(weights=X)
        assert server.files() == []


def test_a_kept_secret_resumes_its_session_and_stored_input_after_a_restart(search, tmp_path):
    secret, store = tmp_path / "secret", tmp_path / "store"
    with in_thread(search, store) as server, fh.connect(server.url, secret_key=secret) as model:
        model.store(database=X)
        assert is_close(model(Y, X)["product"], X * Y)
    files, kept = server.files(), list(tmp_path.glob("secret*"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in kept] == [0o600, 0o600]
    with (
        in_thread(search, store, port=server.address[1]),
        fh.connect(server.url, secret_key=secret) as again,
    ):
        assert (again.session, again.stored) == (model.session, ("database",))
        assert is_close(again(Y, X)["product"], X * Y)
        assert is_close(again(Y, Y, X)["product"], Y * Y)
        assert server.files() == files
        again.delete_session()
        assert server.files() == []
        assert list(tmp_path.glob("secret*")) == [secret]


def test_a_stored_input_that_one_server_replaces_is_new_on_another(serve, search):
    with fh.connect(serve(search).url) as first:
        first(X, Y, X)
        resumed = {"secret_key": first.client.secret_key, "session": first.session}
        with fh.connect(serve(search).url, **resumed) as second:
            for database in (X, Y):
                first.store(database=database)
                assert is_close(second(Y, X)["product"], database * Y)


def test_a_lost_session_is_started_again_and_its_stored_inputs_are_named(serve, search):
    server = serve(search)
    with fh.connect(server.url) as model:
        model.store(database=X)
        lost = model.session
        assert server.ask("DELETE", "/v1/session", session=lost).status_code == 204
        with pytest.raises(ServingError, match=r"\['database'\] are neither.*store them again"):
            model(Y, X)
        assert model.session not in (None, lost)
        assert model.stored == ()
        assert is_close(model(X, Y, X)["product"], X * Y)


def test_a_secret_file_that_does_not_fit_is_refused_and_kept(serve, search, tmp_path):
    url, path = serve().url, tmp_path / "secret"
    for value, cause in [
        (fh.Client(search.interface).secret_key, "other parameters"),
        (search.interface, "expected SecretKey"),
    ]:
        save_value(value, path, allow_secret=True, overwrite=True)
        with pytest.raises(FormatError, match=cause):
            fh.connect(url, secret_key=path)
        assert path.read_bytes() == to_bytes(value, allow_secret=True)


def test_the_interface_can_be_pinned_by_fingerprint_object_or_file(serve, search, tmp_path):
    url = serve().url
    save_value(squaring().interface, tmp_path / "right")
    save_value(search.interface, tmp_path / "wrong")
    for pin in (squaring().interface.fingerprint, squaring().interface, tmp_path / "right"):
        with fh.connect(url, interface=pin) as model:
            assert model.interface.fingerprint == squaring().interface.fingerprint
    for pin in (search.interface.fingerprint, search.interface, tmp_path / "wrong"):
        with pytest.raises(StateError, match="serves another model"):
            fh.connect(url, interface=pin, secret_key=tmp_path / "secret")
    assert not (tmp_path / "secret").exists()


def test_a_pinned_interface_is_compared_beyond_its_fingerprint(serve):
    real = squaring().interface
    colliding = replace(real, noise_bound=2 * real.noise_bound)
    vars(colliding)["fingerprint"] = real.fingerprint
    with pytest.raises(StateError, match="other contents"):
        fh.connect(serve().url, interface=colliding)


def test_a_large_table_goes_in_parts_that_are_all_sent_before_any_is_decrypted(
    serve, table, monkeypatch
):
    block = table.interface.block_rows[-1]
    frame = pd.DataFrame(uniform(2 * block + 1, 2).numpy(), columns=["age", "pulse"])
    events = []
    with fh.connect(serve(table, max_rows=block).url) as model:
        send, decrypt = model.sender._send, model.client.decrypt
        monkeypatch.setattr(model.sender, "_send", lambda x: events.append(len(x["x"])) or send(x))
        monkeypatch.setattr(model.client, "decrypt", lambda x: events.append("read") or decrypt(x))
        assert is_close(model(frame[["pulse", "age"]]), torch.tensor(frame.to_numpy()) ** 2)
        assert events == [block, block, 1, "read", "read", "read"]
        monkeypatch.undo()
        with pytest.raises(ParameterError, match=f"one request takes at most {block:,}"):
            model(model.client.encrypt(frame))
        frame.loc[block + 5, "pulse"] = 7
        with pytest.raises(ParameterError, match=f"row {block + 5}.*pulse"):
            model(frame)


def test_every_number_of_rows_within_the_limit_fits_the_stated_sizes(serve, table):
    sizes = table.interface.block_rows
    limit = sizes[-1] + 1
    with fh.connect(serve(table, max_rows=limit).url) as model:
        owner = fh.Encryptor(model.interface, model.client.public_key())
        for rows in sorted({1, sizes[0] + 1, 3 * sizes[0] % limit, sizes[-1], limit}):
            x = uniform(rows, 2)
            assert is_close(model(owner.encrypt(x)), x * x)
        model.store(x=x[:5])
        assert is_close(model(), x[:5] ** 2)


def test_keys_are_packed_one_at_a_time_as_they_are_sent(search, monkeypatch):
    keys = fh.Client(search.interface).evaluation_keys()
    whole, pack, packed = to_bytes(keys), packing.pack, []
    monkeypatch.setattr(packing, "pack", lambda *x: packed.append(1) or pack(*x))
    monkeypatch.setattr(transport, "_MEBIBYTE", 1 << 12)
    body = Body.of(keys)
    chunks = transport._uploading(body)
    first = next(chunks)
    assert len(packed) == 1 < len(keys)
    assert first + b"".join(chunks) == whole
    assert body.size == len(whole)


def test_an_upload_shows_its_progress_on_a_terminal(serve, monkeypatch, capsys):
    monkeypatch.setattr("ringloom.progress.DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(transport, "_MEBIBYTE", 1 << 12)
    with fh.connect(serve().url) as model:
        model(X)
    assert "uploading" in capsys.readouterr().err


def test_a_client_waits_for_a_server_that_is_not_yet_listening(serve, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with pytest.raises(ServingError, match="no server listens"):
            fh.connect(f"http://127.0.0.1:{port}", wait=0)

        def start_during_the_pause(seconds):
            monkeypatch.undo()
            reserved.close()
            serve(port=port)

        monkeypatch.setattr(transport.time, "sleep", start_during_the_pause)
        with fh.connect(f"http://127.0.0.1:{port}", wait=600) as model:
            assert is_close(model(X), X * X)


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("localhost:8000", {}, "expected a URL"),
        (None, {}, "expected a URL"),
        ("http://localhost:99999", {}, "expected a URL"),
        ("http://name:password@localhost", {}, "no user name"),
        ("http://model.invalid", {"token": TOKEN}, "allow_http=True"),
        ("http://localhost", {"token": "short"}, "a token is"),
        ("http://localhost", {"token": TOKEN + "\n"}, "a token is"),
        ("http://localhost", {"ca_file": __file__}, "not https"),
        ("https://localhost", {"ca_file": __file__}, "no PEM file"),
        ("http://localhost", {"session": "a" * 64}, "with the secret_key"),
        ("http://localhost", {"wait": -1}, "wait must be"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_socket_is_made(url, options, cause, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *_, **__: pytest.fail("it connects"))
    with pytest.raises(ParameterError, match=cause):
        fh.connect(url, **options)


def test_a_proxy_in_the_environment_gets_no_loopback_request(serve, monkeypatch):
    url = serve().url
    with impostor({}) as (proxy, asked):
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy)
        monkeypatch.setenv("no_proxy", "")
        with fh.connect(url) as model:
            assert is_close(model(X), X * X)
    assert asked == []


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"https_proxy": "http://localhost:1"}, "http://localhost:1"),
        ({"all_proxy": "localhost:1"}, "http://localhost:1"),
        ({"http_proxy": "http://localhost:1"}, None),
        ({"https_proxy": "http://localhost:1", "no_proxy": ".invalid"}, None),
    ],
)
def test_another_host_gets_the_proxy_of_its_scheme(environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", environment)
    assert transport._proxy_for(httpx.URL("https://model.invalid")) == expected


@pytest.mark.parametrize(
    ("answer", "error", "cause"),
    [
        ((307, b"", {"location": "/elsewhere"}), ServingError, "follows no redirect"),
        ((404, b"<html>", {}), ServingError, "may not be a Ringloom server"),
        ((400, b'{"error": "\\u001b[2J"}', {}), ServingError, r"400: '\\x1b\[2J'"),
        ((200, b"<html></html>", {}), FormatError, "no Ringloom file"),
        ((200, bytes(1 << 17), {}), ServingError, "sent more than"),
    ],
    ids=["redirect", "other server", "escape", "page", "endless"],
)
def test_a_server_that_gives_no_interface_is_refused(answer, error, cause, monkeypatch):
    monkeypatch.setattr(connection, "_MAX_INTERFACE_BYTES", 1 << 16)
    with impostor({"/v1/interface": answer}) as (url, asked), pytest.raises(error, match=cause):
        fh.connect(url)
    assert asked == ["/v1/interface"]


def test_a_server_cannot_ask_for_insecure_parameters_or_too_much_memory(serve):
    toy = to_bytes(lowered(lambda x: x * x, (3,)).interface)
    with (
        impostor({"/v1/interface": (200, toy, {})}) as (url, _),
        pytest.raises(FormatError, match="insecure"),
    ):
        fh.connect(url)
    with pytest.raises(FormatError, match="max_client_bytes"):
        fh.connect(serve().url, max_client_bytes=1000)


def test_the_rows_that_a_server_offers_do_not_raise_the_bound_on_its_reply(table):
    client = fh.Client(table.interface)
    answers = answers_of(client, bytes(Messages(table.interface).reply_bytes(1) + 1))
    answers["/v1/interface"] = 200, to_bytes(table.interface), {"ringloom-max-rows": "100000"}
    with (
        impostor(answers) as (url, _),
        fh.connect(url) as model,
        pytest.raises(ServingError, match="sent more than"),
    ):
        model(uniform(1, 2))


def test_a_reply_that_is_not_the_models_result_is_refused_and_the_server_hears_nothing_of_it():
    client = fh.Client(squaring().interface)
    result = fh.Server(squaring()).with_keys(client.evaluation_keys()).run(client.encrypt(X))
    noise = result.with_data(result.data.flip(-1))
    misnamed = result.with_data(result.data)
    misnamed.purpose = client.encrypt(X).purpose
    for answers, error, cause in [
        (answers_of(client, bytes(1 << 22)), ServingError, "sent more than"),
        (answers_of(client, to_bytes(client.encrypt(X))), FormatError, "does not return"),
        (answers_of(client, to_bytes(misnamed)), StateError, "made as input"),
        (answers_of(client, to_bytes(noise)), StateError, None),
        (
            answers_of(client, gzip.compress(to_bytes(result)), {"content-encoding": "gzip"}),
            FormatError,
            "no Ringloom file",
        ),
    ]:
        with (
            impostor(answers) as (url, asked),
            pytest.raises(error, match=cause),
            fh.connect(url, secret_key=client.secret_key) as model,
        ):
            model(X)
        assert asked == ["/v1/interface", "/v1/session", "/v1/run"]
