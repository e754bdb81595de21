"""What surrounds every route: who may ask, how an error is answered, and the line in the log."""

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

_CLIENT_LEFT = 499  # not in the standard, but usual in logs
_DISCARDED_BYTES = 1 << 24
_RECOVERABLE = (*BUSY_STATUSES, HTTPStatus.NOT_FOUND, HTTPStatus.INSUFFICIENT_STORAGE)


class Guard:
    """Admits those who have the token or, if there is none, programs on this machine."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    def has_token(self, request: Request) -> bool:
        if self._token is None:
            return True
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.encode(), self._token.encode())
        return matches and scheme.lower() == "bearer"

    def around(self, route: str, handler: Handler, *, needs_token: bool = True) -> Handler:
        """Return the endpoint for `handler`. Nothing that a client wrote reaches the log."""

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
        if self._token is None and not _is_from_a_local_program(request):
            raise ServingError(
                "a server without a token answers only requests for localhost or a loopback "
                "address, and none from a web page",
                HTTPStatus.FORBIDDEN,
            )
        if needs_token and not self.has_token(request):
            raise ServingError("the token is missing or wrong", HTTPStatus.UNAUTHORIZED)


def refusal(request: Request, error: ServingError) -> Response:
    """Answer with the error's message, and close the connection so that no more is read.

    Closing while the client still writes can lose the answer. So where the client can act on the
    answer, the rest of a small body is discarded instead.
    """
    assert error.status is not None
    headers = {}
    is_small = "transfer-encoding" not in request.headers and (
        int(request.headers.get("content-length", 0)) <= _DISCARDED_BYTES
    )
    if not (is_small and error.status in _RECOVERABLE):
        headers["connection"] = "close"
    if error.status in BUSY_STATUSES:
        headers["retry-after"] = "1"
    if error.status == HTTPStatus.UNAUTHORIZED:
        headers["www-authenticate"] = "Bearer"
    message = str(error).encode(errors="backslashreplace").decode()
    return JSONResponse({"error": message}, error.status, headers)


def log_failure(error: Exception) -> None:
    """Log where the server failed. An error's text can quote an input, so it is left out."""
    cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("%s%s at\n%s", type(error).__name__, cause, stack)


async def _log_answer(request: Request, route: str, response: Response, start: float) -> None:
    """This runs once the answer is sent, so that the client does not wait for the log."""
    session = getattr(request.state, "digest", "none")
    elapsed = 1000 * (time.perf_counter() - start)
    line = "%s %s %d, session %.8s, %.0f ms"
    log.info(line, request.method, route, response.status_code, session, elapsed)


def _is_from_a_local_program(request: Request) -> bool:
    """A page's request has an Origin, or the page's own name as Host if that resolves to here."""
    try:
        host = urllib.parse.urlsplit("//" + request.headers.get("host", "")).hostname
    except ValueError:
        return False
    return is_loopback(host or "") and "origin" not in request.headers


def _as_serving_error(error: Exception) -> ServingError:
    if isinstance(error, ServingError):
        return error
    if isinstance(error, ClientDisconnect):
        return ServingError("the client has left", _CLIENT_LEFT)
    log_failure(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return ServingError("the server's disk is full", HTTPStatus.INSUFFICIENT_STORAGE)
    return ServingError(
        f"the server failed with {type(error).__name__}, and its log says where",
        HTTPStatus.INTERNAL_SERVER_ERROR,
    )
