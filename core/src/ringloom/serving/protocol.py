"""The routes, headers, token format and error type that the server and the client share."""

import importlib.util
import ipaddress
import re
from http import HTTPStatus
from typing import Any

from ringloom.errors import ExecutionError, ParameterError

HEALTH_ROUTE = "/health"
INTERFACE_ROUTE = "/v1/interface"
SESSION_ROUTE = "/v1/session"
INPUTS_ROUTE = "/v1/inputs"
RUN_ROUTE = "/v1/run"

SESSION_HEADER = "ringloom-session"
MAX_ROWS_HEADER = "ringloom-max-rows"
# These statuses mean that the server is busy, so a client may repeat the request later.
BUSY_STATUSES = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
FILE_TYPE = "application/octet-stream"

SESSION_IDENTIFIER = re.compile("[0-9a-f]{64}")
_TOKEN = re.compile("[!-~]{16,1024}")


class ServingError(ExecutionError):
    """A request failed. `status` is the server's HTTP status, or None if no valid answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address.

    Other names are not resolved, because a name's address can change after the check.
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_token(token: Any) -> None:
    """Raise `ParameterError` unless `token` is None or a well-formed access token."""
    if token is not None and not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise ParameterError(
            "a token is valid only if it is a string of 16 to 1,024 printable ASCII characters, "
            "with no space. `openssl rand -hex 32` makes one"
        )


def require_packages(*names: str) -> None:
    """Raise `ParameterError`, with advice on installing, if any of these packages is missing."""
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        raise ParameterError(
            f"serving or querying a model over HTTP needs {' and '.join(missing)}, from the extra "
            "'serve'. Install that extra with pip install \".[serve]\" in a clone of Ringloom"
        )
