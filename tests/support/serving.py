"""Servers on loopback: on a thread of this process, or as `ringloom serve` in a process."""

import contextlib
import functools
import http.server
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import torch

import ringloom as fh
from ringloom.backend import Executable
from ringloom.cli import main
from ringloom.serialization import to_bytes
from ringloom.serving.limits import Limits
from ringloom.serving.listening import Address, create_loop
from ringloom.serving.service import Service
from support.compiling import lowered

TOKEN = "0123456789abcdef-token"
X = torch.tensor([0.5, -1, 0.25], dtype=torch.float64)
Y = torch.tensor([1, 0.5, -0.5], dtype=torch.float64)
TOLERANCE = 2**-12


@functools.cache
def squaring():
    return lowered(lambda x: x * x, (3,), config=None)


def is_close(found, expected):
    return found.shape == expected.shape and float((found - expected).abs().max()) < TOLERANCE


def wait_until(condition):
    """The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


@dataclass(frozen=True)
class Gate:
    """While its folder has the file `closed`, a run waits inside Executable.run."""

    folder: Path

    def around(self, run):
        def gated(*inputs, **named):
            if threading.current_thread().name.startswith("ringloom-worker"):
                (self.folder / "entered").touch()
                wait_until(lambda: not (self.folder / "closed").exists())
            return run(*inputs, **named)

        return gated

    def close(self):
        (self.folder / "entered").unlink(missing_ok=True)
        (self.folder / "closed").touch()

    def wait_for_a_run(self):
        wait_until((self.folder / "entered").exists)

    def open(self):
        (self.folder / "closed").unlink(missing_ok=True)


@dataclass(frozen=True)
class Served:
    url: str
    store: Path

    @property
    def address(self):
        return "127.0.0.1", httpx.URL(self.url).port

    def files(self, folder="artifacts"):
        return sorted((self.store / folder).iterdir())

    def ask(self, method, route, body=None, session=None, **headers):
        if session:
            headers["ringloom-session"] = session
        with httpx.Client(trust_env=False, verify=False, timeout=120) as client:
            return client.request(method, self.url + route, content=body, headers=headers)

    def health(self):
        return self.ask("GET", "/health").json()

    def new_session(self, compilation=None):
        """Return a new Client, and the identifier of its session."""
        client = fh.Client((compilation or squaring()).interface)
        reply = self.ask("POST", "/v1/session", to_bytes(client.evaluation_keys()))
        assert reply.status_code == 201, reply.text
        return client, reply.json()["session"]

    def start_post(self, route, size, session=None):
        """Return a socket that has sent the headers of a request, and none of its body."""
        lines = [f"POST {route} HTTP/1.1", "Host: localhost", f"Content-Length: {size}"]
        lines += [f"Ringloom-Session: {session}"] if session else []
        sender = socket.create_connection(self.address, timeout=120)
        sender.sendall("\r\n".join([*lines, "", ""]).encode())
        return sender


def status_on(sender):
    return int(sender.makefile("rb").readline().split()[1])


@contextlib.contextmanager
def in_thread(compilation, store, *, port=0, token=None, tls=(None, None), **limits):
    address, bounds = Address("127.0.0.1", port, token, *tls), Limits(**limits)
    with address.listen(bounds.stall_seconds) as listener:
        url = address.url(listener)
        loop = create_loop(Service(fh.Server(compilation), store, bounds), address)
        thread = threading.Thread(target=loop.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: loop.started)
            yield Served(url, store)
        finally:
            loop.should_exit = True
            thread.join()


@contextlib.contextmanager
def in_process(model, store, gate, *flags):
    """Yield the server and its process. Its log is the file `log` in the gate's folder."""
    arguments = [gate.folder, "serve", model, "--port", "0", "--store", store, *flags]
    command = [sys.executable, "-m", "support.serving", *map(str, arguments)]
    with (
        (gate.folder / "log").open("a") as log,
        subprocess.Popen(
            command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line, (gate.folder / "log").read_text()
            yield Served(line.split()[-1], store), process
        finally:
            process.kill()


@contextlib.contextmanager
def impostor(answers):
    """Yield the URL of a server that gives fixed answers, and the list of the paths it is asked.

    `answers` maps a path to a status, a body and headers.
    """
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            asked.append(self.path)
            status, body, headers = answers.get(self.path, (404, b"", {}))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

        do_GET = do_POST = do_DELETE = answer

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


if __name__ == "__main__":
    Executable.run = Gate(Path(sys.argv[1])).around(Executable.run)
    main(sys.argv[2:])
