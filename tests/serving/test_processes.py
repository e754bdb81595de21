import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import ringloom as fh
from ringloom.serialization import save_model, to_bytes
from ringloom.serving.protocol import ServingError
from support.serving import Gate, X, Y, in_process, is_close, squaring, wait_until


@pytest.fixture
def process(tmp_path):
    """A `ringloom serve` on the store of `serve`, with its process and its gate."""
    save_model(squaring(), tmp_path / "model")
    gate = Gate(tmp_path)
    with in_process(tmp_path / "model", tmp_path / "store", gate) as (server, child):
        yield server, child, gate


def test_a_kill_during_an_upload_and_a_run_loses_no_stored_key(process, serve):
    server, child, gate = process
    with fh.connect(server.url, wait=0) as model, ThreadPoolExecutor() as threads:
        model.store(x=Y)
        session, stored = model.session, server.files()
        keys = to_bytes(fh.Client(model.interface).evaluation_keys())
        gate.close()
        running = threads.submit(model, X)
        gate.wait_for_a_run()
        with server.start_post("/v1/session", len(keys)) as sender:
            sender.sendall(keys[: len(keys) // 2])
            wait_until(lambda: server.files("uploads"))
            serve()
            assert server.files("uploads"), "another server swept a live upload"
            child.kill()
            child.wait()
        with pytest.raises(ServingError, match="gave no answer"):
            running.result()
        assert server.files("uploads")

        serve(port=server.address[1])
        assert server.files("uploads") == []
        assert is_close(model(X), X * X)
        assert is_close(model(), Y * Y)
        assert (model.session, server.files()) == (session, stored)


def test_two_processes_share_sessions_and_sigterm_finishes_a_running_request(process, serve):
    server, child, gate = process
    with fh.connect(serve().url) as here:
        here(X)
        resumed = {"secret_key": here.client.secret_key, "session": here.session}
        with fh.connect(server.url, **resumed) as there, ThreadPoolExecutor() as threads:
            assert is_close(there(X), X * X)
            assert there.session == resumed["session"]
            here.delete_session()
            assert server.ask("POST", "/v1/run", session=there.session).status_code == 404

            gate.close()
            running = threads.submit(there, Y)
            gate.wait_for_a_run()
            child.terminate()

            def refuses_connections():
                with socket.socket() as probe:
                    return probe.connect_ex(server.address) != 0

            wait_until(refuses_connections)
            assert child.poll() is None
            gate.open()
            assert is_close(running.result(), Y * Y)
    assert child.wait() == 0
    log = (gate.folder / "log").read_text()
    assert log.count("POST /v1/run 200") == 2
    assert "Traceback" not in log
