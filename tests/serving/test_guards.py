import datetime
import ipaddress
import logging
import socket
from dataclasses import replace

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import Executable
from ringloom.errors import ParameterError
from ringloom.serialization import from_bytes, polynomials, to_bytes
from ringloom.serving.listening import Address
from ringloom.serving.messages import Messages
from ringloom.serving.protocol import ServingError
from support.compiling import lowered
from support.files import opened, sealed
from support.serving import TOKEN, X, is_close, squaring, status_on

ROUTES = [
    ("GET", "/v1/interface"),
    ("POST", "/v1/session"),
    ("GET", "/v1/session"),
    ("DELETE", "/v1/session"),
    ("POST", "/v1/inputs"),
    ("POST", "/v1/run"),
]


@pytest.fixture(scope="module")
def weighted():
    return lowered(lambda x, w: x * x * w, (3,), fc.message(3), config=None)


def self_signed(folder):
    """Return the files of a new certificate for 127.0.0.1, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "certificate").write_bytes(certificate.public_bytes(pem))
    (folder / "key").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    return str(folder / "certificate"), str(folder / "key")


def test_with_a_token_only_health_answers_those_who_lack_it(serve):
    server = serve(token=TOKEN)
    for method, route in ROUTES:
        for given in ("", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer \xe9".encode("latin-1")):
            reply = server.ask(method, route, authorization=given)
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    assert server.health() == {"status": "ok"}
    with pytest.raises(ServingError, match="token is missing or wrong") as refusal:
        fh.connect(server.url)
    assert refusal.value.status == 401
    with fh.connect(server.url, token=TOKEN) as model:
        assert is_close(model(X), X * X)


def test_without_a_token_a_web_page_is_refused(serve):
    server = serve()
    for method, route in [*ROUTES, ("GET", "/health")]:
        for headers in (
            {"host": "page.invalid"},
            {"host": "127.0.0.1.page.invalid:80"},
            {"host": "[broken"},
            {"origin": "http://page.invalid"},
        ):
            assert server.ask(method, route, **headers).status_code == 403
    for host in ("localhost:80", "[::1]:80", "127.0.0.1"):
        assert server.ask("GET", "/health", host=host).status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.invalid"])
def test_another_address_needs_a_token_before_any_socket_is_made(host, monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("it makes a socket"))
    with pytest.raises(ParameterError, match="needs a token"):
        Address(host, 0)
    assert TOKEN not in repr(Address(host, 0, TOKEN))


def test_tls_is_served_to_a_client_that_trusts_the_certificate(serve, tmp_path):
    certificate, key = self_signed(tmp_path)
    server = serve(tls=(certificate, key), token=TOKEN, max_sessions=1)
    assert server.url.startswith("https://")
    with pytest.raises(ServingError, match="ca_file="):
        fh.connect(server.url, token=TOKEN)
    options = {"token": TOKEN, "ca_file": certificate}
    with fh.connect(server.url, **options) as model, fh.connect(server.url, **options) as other:
        assert is_close(model(X), X * X)
        with pytest.raises(ServingError, match="limit of 1 sessions"):
            other(X)
    with pytest.raises(ParameterError, match="PEM files"):
        Address("127.0.0.1", 0, tls_certificate=key, tls_key=certificate)


def test_a_session_is_reached_only_by_its_identifier_which_the_store_does_not_hold(serve):
    server = serve()
    (_, session), (_, other) = server.new_session(), server.new_session()
    assert len(bytes.fromhex(session)) == 32
    assert session != other
    everything = b"".join(x.read_bytes() for x in server.store.rglob("*") if x.is_file())
    assert session.encode() not in everything
    assert bytes.fromhex(session) not in everything
    names = [ref.name for ref in fh.serialization.ArtifactStore(server.store).list()]
    for method, route in ROUTES[2:]:
        assert server.ask(method, route).status_code == 400
        for guess in (names[0].split("/")[1], session[:-1], "%", "../keys"):
            assert server.ask(method, route, session=guess).status_code == 404
    assert len(server.files()) == 2


def test_a_client_cannot_use_replace_or_delete_the_keys_of_another(serve):
    server = serve()
    (owner, session), (stranger, own_session) = server.new_session(), server.new_session()
    request = to_bytes(owner.encrypt(X))
    for route, status in (("/v1/run", 422), ("/v1/inputs", 400)):
        reply = server.ask("POST", route, request, own_session)
        assert reply.status_code == status
        assert "the keys of this session belong to" in reply.text
    keys = to_bytes(stranger.evaluation_keys())
    assert server.ask("POST", "/v1/session", keys, session).json()["session"] != session
    assert server.ask("DELETE", "/v1/session", session=own_session).status_code == 204
    reply = server.ask("POST", "/v1/run", request, session)
    assert is_close(owner.decrypt(from_bytes(reply.content)), X * X)


def test_a_session_serves_no_other_model_on_the_same_store(serve, weighted):
    _, session = serve().new_session()
    other = serve(weighted)
    for method, route in ROUTES[2:]:
        assert other.ask(method, route, session=session).status_code == 404
    assert len(other.files()) == 1


def test_an_oversized_body_is_refused_before_it_is_sent(serve):
    server, sizes = serve(), Messages(squaring().interface)
    _, session = server.new_session()
    for route, limit in [
        ("/v1/session", sizes.max_keys_bytes),
        ("/v1/inputs", sizes.max_inputs_bytes),
        ("/v1/run", sizes.max_request_bytes),
    ]:
        with server.start_post(route, limit + 1, session) as sender:
            assert status_on(sender) == 413
        assert server.ask("POST", route, bytes(limit), session).status_code == 400
    assert server.files("uploads") == []


def test_a_chunked_run_is_cut_off_at_the_limit_and_a_chunked_upload_is_refused(serve):
    server, sent = serve(), []
    client, session = server.new_session()

    def endless():
        while len(sent) < 1 << 14:
            sent.append(1)
            yield bytes(1 << 16)

    assert server.ask("POST", "/v1/run", endless(), session).status_code == 413
    assert len(sent) < 1 << 14
    request = iter([to_bytes(client.encrypt(X))])
    assert server.ask("POST", "/v1/run", request, session).status_code == 200
    for route in ("/v1/session", "/v1/inputs"):
        assert server.ask("POST", route, iter([b"x"]), session).status_code == 411


def test_a_bad_body_gets_its_cause_before_anything_is_unpacked(serve, monkeypatch):
    server = serve()
    client, session = server.new_session()
    value = client.encrypt(X)
    keys, request = to_bytes(client.evaluation_keys()), to_bytes(value)
    misnamed = value.with_data(value.data)
    misnamed.purpose = replace(value.purpose, name="y")

    def edited(data, change):
        record, tensors = opened(data)
        change(record)
        return sealed(record, tensors)

    def retyped(data, old, new):
        def change(record):
            assert old in record["values"][0]["type"]
            record["values"][0]["type"] = record["values"][0]["type"].replace(old, new)

        return edited(data, change)

    uploads = [
        (b"", "empty"),
        (keys[:-1], "truncated"),
        (keys[:-1] + bytes([keys[-1] ^ 1]), "checksum"),
        (request, "expected a key set"),
        (edited(keys, lambda x: x["parameters"].update(log_n=17)), "other parameters"),
        (edited(keys, lambda x: x["values"].extend(x["values"] * 50)), "asks for 1 keys, found 51"),
        (retyped(keys, "relinearization", "conjugation"), "asks for a relinearization key"),
    ]
    requests = [
        (b"not a file of Ringloom", "no Ringloom file"),
        (to_bytes(client.interface), "expected ciphertexts"),
        (edited(request, lambda x: x["parameters"].update(log_n=17)), "other parameters"),
        (retyped(request, "[2]", "[2,4096]"), "input 'x' must be a ciphertext with axes [2]"),
        (edited(request, lambda x: x["values"][0].update(rows=9)), "is no table"),
        (to_bytes({"y": value}), "expected the encrypted inputs ['x'], found ['y']"),
        (to_bytes({"x": [value]}), "expected the encrypted inputs"),
        (to_bytes([value, value]), "found 2 values"),
        (to_bytes(misnamed), "made as input 'y'"),
    ]
    cases = [("/v1/session", *case) for case in uploads]
    cases += [(route, *case) for route in ("/v1/run", "/v1/inputs") for case in requests]
    with monkeypatch.context() as patch:
        patch.setattr(polynomials, "read_residues", None)  # unpacking would give status 500
        for route, body, cause in cases:
            reply = server.ask("POST", route, body, session)
            assert (reply.status_code, cause in reply.json()["error"]) == (400, True), reply.text
            assert str(server.store) not in reply.text
    assert (len(server.files()), server.files("uploads")) == (1, [])
    reply = server.ask("POST", "/v1/run", request, session)
    assert is_close(client.decrypt(from_bytes(reply.content)), X * X)


def test_an_unknown_route_or_method_gets_a_message(serve):
    server = serve()
    for method, route, status in (("GET", "/v1/run/", 404), ("PUT", "/v1/run", 405)):
        reply = server.ask(method, route)
        assert (reply.status_code, "no such route" in reply.json()["error"]) == (status, True)


def test_the_log_has_no_token_session_or_data(serve, weighted, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "ringloom.serving")
    server, secret_number = serve(weighted, token=TOKEN), 271828.0
    with fh.connect(server.url, token=TOKEN) as model:
        model(X, X)
        session, request = model.session, to_bytes(model.client.encrypt(X))
        options = {"session": session, "authorization": f"Bearer {TOKEN}"}
        reply = server.ask("POST", "/v1/run", b"\0" * 23, **options)
        assert (reply.status_code, "public inputs ['w']" in reply.text) == (400, True)
        public = np.full(3, secret_number).tobytes()
        reply = server.ask("POST", f"/v1/run?{TOKEN}", public + request, **options)
        assert (reply.status_code, "271828" in reply.text) == (422, True)

        def fail(*inputs, **named):
            raise RuntimeError(secret_number)

        with monkeypatch.context() as patch:
            patch.setattr(Executable, "run", fail)
            reply = server.ask("POST", "/v1/run", bytes(24) + request, **options)
        assert (reply.status_code, "271828" in reply.text) == (500, False)
        assert is_close(model(X, X), X**3)
    log = "\n".join(x.getMessage() for x in caplog.records if x.name == "ringloom.serving")
    for expected in ("POST /v1/run 200", "POST /v1/run 422", "RuntimeError at"):
        assert expected in log
    for private in (TOKEN, session[:8], "271828", model.client.secret_key.key_id):
        assert private not in log
