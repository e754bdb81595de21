"""A client's requests over HTTP. It trusts no size, text or redirect that the server sends."""

import contextlib
import functools
import json
import ssl
import time
import urllib.request
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import httpx

from ringloom.errors import ParameterError, advice, printable
from ringloom.progress import with_progress
from ringloom.serialization.paths import PathLike, as_given_path
from ringloom.serving import protocol
from ringloom.serving.messages import Body
from ringloom.serving.protocol import ServingError

_CONNECT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 30
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0
_MAX_TEXT_BYTES = 1 << 20
_MAX_MESSAGE_LENGTH = 1000
_MEBIBYTE = 1 << 20


@dataclass(frozen=True)
class Reply:
    headers: Mapping[str, str]
    body: bytes

    def field(self, name: str) -> Any:
        """Return a field of a JSON object, or None if the body has none."""
        try:
            fields = json.loads(self.body)
        except (ValueError, RecursionError):
            return None
        return fields.get(name) if isinstance(fields, dict) else None


class Transport:
    """Keeps connections to one server open. Threads may share it.

    A patient request is repeated for `wait` seconds while the server is busy or not yet listening.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None,
        ca_file: PathLike | None,
        allow_http: bool,
        wait: float,
        timeout: float | None,
    ) -> None:
        protocol.check_token(token)
        base = _checked_url(url, allow_http)
        self.url = str(base).rstrip("/")
        self._wait = wait
        self._headers = {"accept-encoding": "identity"}
        if token is not None:
            self._headers["authorization"] = f"Bearer {token}"
        self._timeout = httpx.Timeout(timeout, connect=_CONNECT_SECONDS)
        self._is_closed = False
        # Unlike its Client, httpx's transport has no cookies or redirects, which take 1 ms.
        self._http = httpx.HTTPTransport(
            verify=_tls_context(base, ca_file),
            limits=httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS),
            proxy=_proxy_for(base),
        )

    def ask(
        self,
        method: str,
        route: str,
        *,
        session: str | None = None,
        body: Body | None = None,
        limit: int = _MAX_TEXT_BYTES,
        patient: bool = True,
    ) -> Reply:
        """Return a successful reply of at most `limit` bytes, or raise a ServingError."""
        if self._is_closed:
            raise ParameterError("this connection is closed. Connect again")
        deadline = time.monotonic() + (self._wait if patient else 0)
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return self._ask_once(method, route, session, body, limit)
            except ServingError as error:
                if (
                    error.status not in protocol.BUSY_STATUSES
                    or time.monotonic() + pause > deadline
                ):
                    raise
            except httpx.TransportError as error:
                if not _was_refused(error) or time.monotonic() + pause > deadline:
                    raise ServingError(self._explain(error)) from None
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def close(self) -> None:
        self._is_closed = True
        self._http.close()

    def _ask_once(
        self, method: str, route: str, session: str | None, body: Body | None, limit: int
    ) -> Reply:
        headers = self._headers | ({protocol.SESSION_HEADER: session} if session else {})
        if body:
            headers["content-length"] = str(body.size)
        request = httpx.Request(
            method,
            _parsed(self.url + route),
            headers=headers,
            content=_uploading(body) if body else None,
            extensions={"timeout": self._timeout.as_dict()},
        )
        with contextlib.closing(self._http.handle_request(request)) as reply:
            if reply.is_success:
                return Reply(reply.headers, self._read(reply, limit))
            message = Reply(reply.headers, self._read(reply, _MAX_TEXT_BYTES)).field("error")
        if reply.is_redirect:
            message = "it redirects, and a client follows no redirect. Give the server's own URL"
        elif not isinstance(message, str):
            message = "it gave no reason, so it may not be a Ringloom server"
        elif reply.status_code == HTTPStatus.UNAUTHORIZED:
            message += advice(python=". Pass token=", command=". Give --token-file")
        raise ServingError(
            f"{self.url} answered {reply.status_code}: {printable(message[:_MAX_MESSAGE_LENGTH])}",
            reply.status_code,
        )

    def _read(self, reply: httpx.Response, limit: int) -> bytes:
        """Read the bytes as they were sent: a compressed body could expand without bound."""
        chunks, size = [], 0
        for chunk in reply.iter_raw():
            size += len(chunk)
            if size > limit:
                raise ServingError(
                    f"{self.url} sent more than the {limit:,} bytes that its reply can have"
                )
            chunks.append(chunk)
        return b"".join(chunks)

    def _explain(self, error: httpx.TransportError) -> str:
        if _was_refused(error):
            return (
                f"no server listens at {self.url}, after a wait of {self._wait:g} seconds. Start "
                "`ringloom serve`, or check the URL"
            )
        remedy = ""
        if _has_cause(error, ssl.SSLCertVerificationError):
            option = advice(python="ca_file=", command="--ca-file")
            remedy = f". If a private authority signed its certificate, give that with {option}"
        detail = printable(str(error)[:_MAX_MESSAGE_LENGTH])
        return f"{self.url} gave no answer ({type(error).__name__}: {detail}){remedy}"


@functools.lru_cache
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)


def _checked_url(url: Any, allow_http: bool) -> httpx.URL:
    """The message never quotes the URL, which may hold a password."""
    try:
        parsed = httpx.URL(url)
    except (TypeError, ValueError, httpx.InvalidURL):
        parsed = httpx.URL()
    has_extras = parsed.userinfo or parsed.query or parsed.fragment
    has_address = parsed.host and 0 <= (parsed.port or 0) < 1 << 16
    if parsed.scheme not in ("http", "https") or not has_address or has_extras:
        raise ParameterError(
            "expected a URL such as http://localhost:8000 or https://example.org/model, with no "
            "user name, password, query or fragment"
        )
    if parsed.scheme == "http" and not protocol.is_loopback(parsed.host) and not allow_http:
        option = advice(python="allow_http=True", command="--allow-http")
        raise ParameterError(
            f"over http, anyone on the way to {parsed.host} can read the token and replace the "
            f"interface. Use https or, on a network that you trust, {option}"
        )
    return parsed


def _proxy_for(url: httpx.URL) -> str | None:
    """Return the environment's proxy. One for loopback would get the token in clear."""
    if protocol.is_loopback(url.host) or urllib.request.proxy_bypass(url.host):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _tls_context(url: httpx.URL, ca_file: PathLike | None) -> ssl.SSLContext:
    if url.scheme == "http":
        if ca_file is not None:
            raise ParameterError("a certificate authority was given, but the URL is not https")
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, and so spared the authorities
    if ca_file is None:
        return httpx.create_ssl_context()
    path = as_given_path(ca_file)
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise ParameterError(
            f"{printable(str(path))} is no PEM file of certificates ({error})"
        ) from None


def _was_refused(error: httpx.TransportError) -> bool:
    return isinstance(error, httpx.ConnectError) and _has_cause(error, ConnectionRefusedError)


def _has_cause(error: BaseException | None, kind: type[BaseException]) -> bool:
    while error is not None and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error is not None


def _uploading(body: Body) -> Iterator[bytes]:
    """Yield a body by the mebibyte, with a progress bar on a terminal."""
    parts, waiting = body.parts(), bytearray()
    for _ in with_progress(range(0, body.size, _MEBIBYTE), "uploading MiB"):
        while len(waiting) < _MEBIBYTE and (part := next(parts, None)) is not None:
            waiting += part
        yield bytes(waiting[:_MEBIBYTE])
        del waiting[:_MEBIBYTE]
