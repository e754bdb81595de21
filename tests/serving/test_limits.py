import errno
import gc
import os
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import ringloom as fh
from ringloom.serialization import ArtifactStore, to_bytes
from ringloom.serving import transport
from ringloom.serving.protocol import ServingError
from ringloom.serving.sessions import Upload
from support.compiling import uniform
from support.serving import X, is_close, squaring, status_on, wait_until


@pytest.fixture(scope="module")
def keys():
    return to_bytes(fh.Client(squaring().interface).evaluation_keys())


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_sessions_are_limited_over_all_servers_of_a_store(serve, keys):
    first, second = serve(max_sessions=2), serve(max_sessions=2)
    _, session = first.new_session()
    with second.start_post("/v1/session", len(keys)) as sender:
        wait_until(lambda: second.files("uploads"))
        reply = first.ask("POST", "/v1/session", keys)
        assert (reply.status_code, "limit of 2 sessions" in reply.text) == (507, True)
        sender.sendall(keys)
        assert status_on(sender) == 201
    assert first.ask("POST", "/v1/session", keys).status_code == 507
    assert second.ask("DELETE", "/v1/session", session=session).status_code == 204
    assert first.ask("POST", "/v1/session", keys).status_code == 201


def test_keys_stored_inputs_and_unfinished_uploads_count_as_stored_bytes(serve, keys):
    server = serve(max_stored_bytes=2 * len(keys))
    client, session = server.new_session()
    request = to_bytes(client.encrypt(X))
    with server.start_post("/v1/session", len(keys)):
        wait_until(lambda: server.files("uploads"))
        reply = server.ask("POST", "/v1/inputs", request, session)
        assert (reply.status_code, "stored bytes" in reply.text) == (507, True)
    wait_until(lambda: not server.files("uploads"))
    assert server.ask("POST", "/v1/inputs", request, session).status_code == 204
    with server.start_post("/v1/session", len(keys)) as sender:
        assert status_on(sender) == 507


def test_a_client_tries_again_while_the_uploads_are_at_their_limit(serve, keys, monkeypatch):
    server = serve(max_uploads=1)
    with server.start_post("/v1/session", len(keys)) as sender:
        wait_until(lambda: server.files("uploads"))
        reply = server.ask("POST", "/v1/session", keys)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        with fh.connect(server.url, wait=0) as model, pytest.raises(ServingError, match="503"):
            model(X)
        monkeypatch.setattr(transport.time, "sleep", lambda seconds: sender.close())
        with fh.connect(server.url, wait=600) as model:
            assert is_close(model(X), X * X)


def test_stalled_bodies_time_out_and_free_their_places(serve, keys):
    _, session = serve().new_session()
    server = serve(stall_seconds=0.2)
    for route in ("/v1/session", "/v1/inputs", "/v1/run"):
        with server.start_post(route, 1000, session) as sender:
            sender.sendall(keys[:10])
            assert status_on(sender) == 408
    assert (server.files("uploads"), server.health()["runs"]) == ([], 0)


def test_a_trickle_times_out_although_it_never_pauses_for_long(serve, keys):
    server = serve(stall_seconds=0.3)
    with server.start_post("/v1/session", len(keys)) as sender, ThreadPoolExecutor() as threads:
        status = threads.submit(status_on, sender)

        def send_a_byte():
            try:
                sender.send(b"x")
            except ConnectionError:
                return True
            return status.done()

        wait_until(send_a_byte)
        assert status.result() == 408


def test_the_queue_is_bounded_and_one_session_gets_half_of_it(serve, gate):
    server = serve(max_queued_runs=3)
    clients = [server.new_session() for _ in range(3)]

    def run(number):
        client, session = clients[number]
        return server.ask("POST", "/v1/run", to_bytes(client.encrypt(X)), session).status_code

    gate.close()
    with ThreadPoolExecutor(4) as threads:
        waiting = [threads.submit(run, 0) for _ in range(2)]
        wait_until(lambda: server.health()["runs"] == 2)
        assert run(0) == 429
        waiting += [threads.submit(run, 1) for _ in range(2)]
        wait_until(lambda: server.health()["runs"] == 4)
        assert run(2) == 503
        gate.open()
        assert [future.result() for future in waiting] == [200] * 4
    assert run(2) == 200


def test_a_queued_run_is_dropped_when_its_client_has_left(serve, gate, caplog):
    caplog.set_level("INFO", "ringloom.serving")
    server = serve()
    client, session = server.new_session()
    request = to_bytes(client.encrypt(X))
    gate.close()
    with server.start_post("/v1/run", len(request), session) as first:
        first.sendall(request)
        gate.wait_for_a_run()
        with server.start_post("/v1/run", 0, session):
            wait_until(lambda: server.health()["runs"] == 2)
        server.health()  # by which time the server has seen the socket close
        gate.open()
        assert status_on(first) == 200
    wait_until(lambda: caplog.text.count("POST /v1/run") == 2)
    assert "POST /v1/run 499" in caplog.text


def test_a_session_expires_unless_it_is_used_on_any_server(serve):
    first, second = serve(session_seconds=1000), serve(session_seconds=1000)
    client, session = first.new_session()
    (keys,) = first.files()
    request = to_bytes(client.encrypt(X))
    assert first.ask("POST", "/v1/inputs", request, session).status_code == 204
    age(keys, 900)
    assert second.ask("POST", "/v1/run", request, session).status_code == 200
    assert keys.stat().st_mtime > time.time() - 500
    age(keys, 1100)
    for server in (first, second):
        assert server.ask("POST", "/v1/run", request, session).status_code == 404
    first.new_session()
    assert len(first.files()) == len(ArtifactStore(first.store).list()) == 1


def test_an_idle_server_removes_expired_sessions_from_its_store_and_memory(serve, monkeypatch):
    monkeypatch.setattr("ringloom.serving.application._SWEEP_SECONDS", 0.02)
    server = serve(session_seconds=1000)
    server.new_session()
    assert server.health()["key_sets_in_memory"] == 1
    age(server.files()[0], 1100)
    wait_until(lambda: server.health()["key_sets_in_memory"] == 0)
    assert server.files() == []


def test_damaged_keys_in_the_store_cost_their_client_one_more_upload(serve):
    server = serve(key_sets_in_memory=1)
    with fh.connect(server.url) as model:
        model(X)
        (damaged,) = server.files()
        damaged.write_bytes(damaged.read_bytes()[:-1])
        server.new_session()
        assert is_close(model(X), X * X)
        assert not damaged.exists()


def test_a_full_disk_refuses_the_upload_and_leaves_nothing(serve, keys, monkeypatch):
    def fail(upload):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    server = serve()
    monkeypatch.setattr(Upload, "sync", fail)
    reply = server.ask("POST", "/v1/session", keys)
    assert (reply.status_code, "disk is full" in reply.text) == (507, True)
    assert server.files() + server.files("uploads") == []


def test_many_clients_get_their_own_results_with_few_key_sets_in_memory(serve, monkeypatch):
    alive, counts, with_keys = weakref.WeakSet(), [], fh.Server.with_keys

    def counted(server, keys):
        executable = with_keys(server, keys)
        alive.add(executable)
        counts.append(len(alive))
        return executable

    monkeypatch.setattr(fh.Server, "with_keys", counted)
    server = serve(key_sets_in_memory=3, workers=2)
    models = [fh.connect(server.url) for _ in range(12)]
    jobs = [(models[number * 5 % 12], uniform(3)) for number in range(96)]
    gc.disable()  # an evicted key set must go at once, and not when the collector next runs
    try:
        with ThreadPoolExecutor(8) as threads:
            assert all(threads.map(lambda job: is_close(job[0](job[1]), job[1] ** 2), jobs))
    finally:
        gc.enable()
    assert len(server.files()) == 12 < len(counts)
    assert max(counts) <= 3 + 2
    assert server.health() == {"status": "ok", "runs": 0, "key_sets_in_memory": 3}
    for model in models:
        model.close()
    assert server.health()["key_sets_in_memory"] == 0
