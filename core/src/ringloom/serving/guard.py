"""The wrapper around every route, which authenticates, turns errors into responses and logs."""

import errno
import hmac
import logging
import time
import traceback
import urllib.parse
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from ringloom.serving.protocol import BUSY_STATUSES, ServingError, is_loopback

Handler = Callable[[Request], Awaitable[Response]]

log = logging.getLogger("ringloom.serving")

# This status is not standard HTTP, but logs commonly use it for a client that disconnected.
_CLIENT_LEFT = 499
# `refusal` keeps the connection open only for a body of at most this size.
_MAX_DISCARDED_BYTES = 1 << 24
# After these statuses a client can succeed by waiting, or by starting or deleting a session.
_RECOVERABLE_STATUSES = (*BUSY_STATUSES, HTTPStatus.NOT_FOUND, HTTPStatus.INSUFFICIENT_STORAGE)


class Guard:
    """Decides which requests a server accepts.

    A server with a token accepts the requests that present it. A server without one accepts only
    requests from programs on this machine.
    """

    def __init__(self, token: str | None) -> None:
        self._token = token

    def has_token(self, request: Request) -> bool:
        """Return whether the request has the right bearer token, or the server requires none."""
        if self._token is None:
            return True
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.encode(), self._token.encode())
        return matches and scheme.lower() == "bearer"

    def around(self, route: str, handler: Handler, *, needs_token: bool = True) -> Handler:
        """Return `handler` wrapped so that it checks access, answers errors and logs each request.

        `route` is the path to log. It is logged in place of the request's URL, so that no text from
        a client reaches the log. With `needs_token=False`, the token is not checked.
        """

        async def endpoint(request: Request) -> Response:
            start = time.perf_counter()
            try:
                self._admit(request, needs_token)
                response = await handler(request)
            except Exception as error:
                response = refusal(request, _as_serving_error(error))
            response.background = BackgroundTask(_log_answer, request, route, response, start)
            return response

        return endpoint

    def _admit(self, request: Request, needs_token: bool) -> None:
        """Raise a `ServingError` unless the request may use this server."""
        if self._token is None and not _is_from_a_local_program(request):
            raise ServingError(
                "a server without a token answers only requests for localhost or a loopback "
                "address, and none from a web page",
                HTTPStatus.FORBIDDEN,
            )
        if needs_token and not self.has_token(request):
            raise ServingError("the token is missing or wrong", HTTPStatus.UNAUTHORIZED)


def refusal(request: Request, error: ServingError) -> Response:
    """Return the JSON response that reports `error` to the client.

    The response normally closes the connection, so that the server reads no more of the body.
    However, a client that is still sending may then never see the response. If the client can
    recover from the error, by retrying for example, and the body is small, the connection therefore
    stays open and the rest of the body is discarded.
    """
    assert error.status is not None
    headers = {}
    is_small = "transfer-encoding" not in request.headers and (
        int(request.headers.get("content-length", 0)) <= _MAX_DISCARDED_BYTES
    )
    if not (is_small and error.status in _RECOVERABLE_STATUSES):
        headers["connection"] = "close"
    if error.status in BUSY_STATUSES:
        headers["retry-after"] = "1"
    if error.status == HTTPStatus.UNAUTHORIZED:
        headers["www-authenticate"] = "Bearer"
    message = str(error).encode(errors="backslashreplace").decode()
    return JSONResponse({"error": message}, error.status, headers)


def log_failure(error: Exception) -> None:
    """Log an unexpected error's type and stack, and the system's reason if it is an `OSError`.

    The error's own message is left out, because it might quote an input.
    """
    cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("%s%s at\n%s", type(error).__name__, cause, stack)


async def _log_answer(request: Request, route: str, response: Response, start: float) -> None:
    """Log a request that arrived at the `time.perf_counter` time `start`.

    This runs after the response is sent, so that no client waits for the log.
    """
    session = getattr(request.state, "digest", "none")
    elapsed = 1000 * (time.perf_counter() - start)
    line = "%s %s %d, session %.8s, %.0f ms"
    log.info(line, request.method, route, response.status_code, session, elapsed)


def _is_from_a_local_program(request: Request) -> bool:
    """Return whether a request is addressed to this machine and does not come from a web page.

    A browser on this machine can reach the server too. A page's request gives itself away by an
    `Origin` header or, if the page's own domain resolves to this machine (DNS rebinding), by that
    domain in `Host`.
    """
    try:
        host = urllib.parse.urlsplit("//" + request.headers.get("host", "")).hostname
    except ValueError:
        return False
    return is_loopback(host or "") and "origin" not in request.headers


def _as_serving_error(error: Exception) -> ServingError:
    """Return the message and status to send for an exception, and log it if it is unexpected."""
    if isinstance(error, ServingError):
        return error
    if isinstance(error, ClientDisconnect):
        return ServingError("the client has left", _CLIENT_LEFT)
    log_failure(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return ServingError(
            "the server's disk is full, or its system allows it to write no more",
            HTTPStatus.INSUFFICIENT_STORAGE,
        )
    return ServingError(
        f"the server failed with {type(error).__name__}, and its log says where",
        HTTPStatus.INTERNAL_SERVER_ERROR,
    )
