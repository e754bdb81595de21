"""Opens the server's listening socket, and sets up the uvicorn server that accepts from it."""

import signal
import socket
import ssl
from dataclasses import dataclass, field
from typing import Any

import uvicorn

from ringloom.errors import ParameterError, printable
from ringloom.serving.application import create_application
from ringloom.serving.protocol import check_token, is_loopback
from ringloom.serving.service import Service

# The server keeps an idle connection open this long. That is longer than Ringloom's client keeps
# one, so the server never closes a connection just as that client reuses it.
_KEEP_ALIVE_SECONDS = 75


@dataclass(frozen=True)
class Address:
    """Where a server listens, and how it is secured.

    Port 0 means any free port. Clients must present `token`, which is required unless `host` is a
    loopback address. `tls_certificate` and `tls_key` are the paths of PEM files, and turn on https.
    """

    host: str
    port: int
    token: str | None = field(default=None, repr=False)
    tls_certificate: str | None = None
    tls_key: str | None = None

    def __post_init__(self) -> None:
        check_token(self.token)
        if self.token is None and not is_loopback(self.host):
            raise ParameterError(
                f"other machines can reach --host {self.host!r}, so the server needs a token. Give "
                "--token-file, or set RINGLOOM_TOKEN"
            )
        if self.tls_key and not self.tls_certificate:
            raise ParameterError("--tls-key needs --tls-certificate")
        if self.tls_certificate:
            try:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.tls_certificate, self.tls_key, password="")
            except ssl.SSLError as error:
                raise ParameterError(
                    "--tls-certificate and --tls-key must be PEM files of a certificate and of its "
                    f"key, with no password ({error})"
                ) from None

    def listen(self, stall_seconds: float) -> socket.socket:
        """Return a listening socket, in whose backlog clients wait until uvicorn runs.

        Where the system supports it, a client that accepts no data for `stall_seconds` is
        disconnected.
        """
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        host = "127.0.0.1" if self.host.lower() == "localhost" else self.host
        try:
            listener = socket.create_server((host, self.port), family=family)
        except OSError as error:
            raise ParameterError(
                f"cannot listen on {printable(self.host)}, port {self.port}: {error.strerror}. "
                "Choose another --host or --port"
            ) from None
        # Accepted connections inherit these options. Without TCP_USER_TIMEOUT, a client that never
        # reads its reply would keep the reply in memory and delay a shutdown for ever.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            milliseconds = int(1000 * stall_seconds)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        return listener

    def url(self, listener: socket.socket) -> str:
        """Return the server's URL, with the port that `listener` is actually bound to."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_certificate else 'http'}://{host}:{listener.getsockname()[1]}"


def create_loop(service: Service, address: Address) -> uvicorn.Server:
    """Return a uvicorn server for `service`. To start it, pass listening sockets to `run`."""
    config = uvicorn.Config(
        create_application(service, address.token),
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        ssl_certfile=address.tls_certificate,
        ssl_keyfile=address.tls_key,
    )
    return uvicorn.Server(config)


def stop_on_signals(loop: uvicorn.Server) -> None:
    """Make SIGTERM and Ctrl-C stop the server `loop`, once it has finished its accepted requests.

    uvicorn handles these signals itself while it runs, but raises them again when it has stopped.
    The handlers installed here absorb that second signal, so that the process exits with status 0.
    """

    def stop(*arguments: Any) -> None:
        loop.should_exit = True

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
