"""The client's HTTP layer, which sends requests and retries them while the server is busy.

The server is not trusted. Replies are limited in size, their text is sanitized before it appears in
an error, and redirects are never followed.
"""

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
# The most bytes that are read of an error's reply, or of a reply for which no limit is given.
_MAX_TEXT_BYTES = 1 << 20
# An error quotes at most this many characters of a message from the server or from httpx.
_MAX_MESSAGE_LENGTH = 1000
_MEBIBYTE = 1 << 20


@dataclass(frozen=True)
class Reply:
    """The headers and the complete body of an HTTP response."""

    headers: Mapping[str, str]
    body: bytes

    def field(self, name: str) -> Any:
        """Return a field of the body's JSON object, or None if there is no such object or field."""
        try:
            fields = json.loads(self.body)
        except (ValueError, RecursionError):
            return None
        return fields.get(name) if isinstance(fields, dict) else None


class Transport:
    """Sends requests to one server over a pool of open connections. Threads may share it.

    The arguments are those of `connect`.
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
        # httpx's low-level transport is used in place of its Client, whose handling of cookies and
        # redirects is not needed and takes 1 ms for each request.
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
        retry: bool = True,
    ) -> Reply:
        """Send a request and return the successful reply, or raise a `ServingError`.

        `session` is a session's identifier, and `limit` is the most bytes that the reply may have.
        With `retry`, the request is repeated for up to the constructor's `wait` seconds while the
        server is busy or not yet listening.
        """
        if self._is_closed:
            raise ParameterError("this connection is closed. Connect again")
        deadline = time.monotonic() + (self._wait if retry else 0)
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
        """Return a response's body, or fail as soon as it exceeds `limit` bytes.

        The body is never decompressed, because compressed data could expand without bound.
        """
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
        """Return the message for a request that got no answer, with a remedy where one is known."""
        if _was_refused(error):
            return (
                f"no server listens at {self.url}, after a wait of {self._wait:g} seconds. Start "
                "`ringloom serve`, or check the URL"
            )
        remedy = ""
        if _has_cause(error, ssl.SSLCertVerificationError):
            option = advice(python="ca_file=", command="--ca-file")
            remedy = (
                ". If a private authority signed the server's certificate, give that authority's "
                f"certificate with {option}"
            )
        detail = printable(str(error)[:_MAX_MESSAGE_LENGTH])
        return f"{self.url} gave no answer ({type(error).__name__}: {detail}){remedy}"


@functools.lru_cache
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)


def _checked_url(url: Any, allow_http: bool) -> httpx.URL:
    """Parse a server's URL, and refuse plain http to another machine unless `allow_http` is set.

    Error messages never quote the whole URL, which might contain a password.
    """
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
            f"over http, anyone between you and {parsed.host} can read the token and replace the "
            f"interface. Use https or, on a network that you trust, {option}"
        )
    return parsed


def _proxy_for(url: httpx.URL) -> str | None:
    """Return the proxy that the environment sets for `url`, or None.

    No proxy is used for a loopback address, because over http it would see the token.
    """
    if protocol.is_loopback(url.host) or urllib.request.proxy_bypass(url.host):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _tls_context(url: httpx.URL, ca_file: PathLike | None) -> ssl.SSLContext:
    """Return the TLS settings for `url`, trusting the authorities in `ca_file` if that is given."""
    if url.scheme == "http":
        if ca_file is not None:
            raise ParameterError("a certificate authority was given, but the URL is not https")
        # Plain http does not use the context, so no time is spent on loading certificates.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file is None:
        return httpx.create_ssl_context()
    path = as_given_path(ca_file)
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise ParameterError(
            f"found no PEM file of certificates at {printable(str(path))} ({error})"
        ) from None


def _was_refused(error: httpx.TransportError) -> bool:
    """Return whether the connection was refused, which means that no server is listening."""
    return isinstance(error, httpx.ConnectError) and _has_cause(error, ConnectionRefusedError)


def _has_cause(error: BaseException | None, kind: type[BaseException]) -> bool:
    """Return whether `error`, or any exception in its chain of causes, is of type `kind`."""
    while error is not None and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error is not None


def _uploading(body: Body) -> Iterator[bytes]:
    """Yield a body in chunks of one mebibyte, and show a progress bar on a terminal."""
    parts, buffer = body.parts(), bytearray()
    for _ in with_progress(range(0, body.size, _MEBIBYTE), "uploading MiB"):
        while len(buffer) < _MEBIBYTE and (part := next(parts, None)) is not None:
            buffer += part
        yield bytes(buffer[:_MEBIBYTE])
        del buffer[:_MEBIBYTE]
