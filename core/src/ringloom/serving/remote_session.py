"""The client's side of a session, in which a server keeps that client's keys and stored inputs."""

import threading
from http import HTTPStatus

from ringloom.client import Client
from ringloom.serving import protocol
from ringloom.serving.credentials import SessionFile
from ringloom.serving.messages import Body
from ringloom.serving.protocol import ServingError
from ringloom.serving.transport import Transport
from ringloom.values.slots import Ciphertext


class RemoteSession:
    """Resumes or starts a session on a server, and starts a new one if the server loses it.

    The session to resume is `identifier` or, if that is None, the one saved in `file`. A new
    session's identifier is saved in `file`, if there is one.

    The attribute `identifier` is None while there is no session. `stored` holds the names of the
    inputs that the server keeps for the session.
    """

    def __init__(
        self, transport: Transport, client: Client, identifier: str | None, file: SessionFile | None
    ) -> None:
        self.identifier = identifier or (file.read() if file else None)
        self.stored: frozenset[str] = frozenset()
        self._transport, self._client, self._file = transport, client, file
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Update `stored` from the server, or forget the session if the server no longer has it."""
        if (identifier := self.identifier) is None:
            return
        try:
            reply = self._transport.ask("GET", protocol.SESSION_ROUTE, session=identifier)
        except ServingError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            self._forget(identifier)
        else:
            names = reply.field("stored")
            listed = names if isinstance(names, list) else []
            self.stored = frozenset(x for x in self._client.interface.inputs if x in listed)

    def start(self) -> str:
        """Return the session's identifier. If there is none, generate and upload keys first."""
        with self._lock:
            if self.identifier is None:
                keys = Body.of(self._client.evaluation_keys())
                reply = self._transport.ask("POST", protocol.SESSION_ROUTE, body=keys)
                given = reply.field("session")
                if not (isinstance(given, str) and protocol.SESSION_IDENTIFIER.fullmatch(given)):
                    raise ServingError(
                        f"{self._transport.url} accepted the keys, but named no session: its reply "
                        "lacks a valid identifier"
                    )
                self.identifier = given
                if self._file:
                    self._file.write(given)
            return self.identifier

    def post(self, route: str, body: Body, limit: int = 0) -> bytes:
        """Send `body` to a route within the session, and return a reply of at most `limit` bytes.

        If the server has lost the session, this starts a new one and repeats the request once.
        """
        identifier = self.start()
        try:
            reply = self._transport.ask("POST", route, session=identifier, body=body, limit=limit)
        except ServingError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            self._forget(identifier)
            reply = self._transport.ask("POST", route, session=self.start(), body=body, limit=limit)
        return reply.body

    def store(self, name: str, value: Ciphertext) -> None:
        """Have the server keep `value` as the input called `name`, for later requests."""
        self.post(protocol.INPUTS_ROUTE, Body.of({name: value}))
        with self._lock:
            self.stored |= {name}

    def delete(self, *, retry: bool = True) -> None:
        """Delete the session, if any, on the server. `retry` is as in `Transport.ask`."""
        if (identifier := self.identifier) is None:
            return
        try:
            self._transport.ask("DELETE", protocol.SESSION_ROUTE, session=identifier, retry=retry)
        except ServingError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        self._forget(identifier)

    def _forget(self, identifier: str) -> None:
        """Drop the local record of the session `identifier`, which the server no longer has."""
        with self._lock:
            # Another thread may already have started a new session, which must be kept.
            if self.identifier == identifier:
                self.identifier = None
                self.stored = frozenset()
                if self._file and self._file.read() == identifier:
                    self._file.write(None)
