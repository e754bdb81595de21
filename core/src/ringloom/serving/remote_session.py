"""A client's session on a server, which it resumes, starts or starts again as needed."""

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
    """`identifier` is None until there is a session, and `stored` names its stored inputs."""

    def __init__(
        self, transport: Transport, client: Client, identifier: str | None, file: SessionFile | None
    ) -> None:
        self.identifier = identifier or (file.read() if file else None)
        self.stored: frozenset[str] = frozenset()
        self._transport, self._client, self._file = transport, client, file
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Ask what the session has stored, and forget the session if the server has lost it."""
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
        """Return the identifier, after making and uploading the keys if there is none."""
        with self._lock:
            if self.identifier is None:
                keys = Body.of(self._client.evaluation_keys())
                reply = self._transport.ask("POST", protocol.SESSION_ROUTE, body=keys)
                given = reply.field("session")
                if not (isinstance(given, str) and protocol.SESSION_IDENTIFIER.fullmatch(given)):
                    raise ServingError(f"{self._transport.url} took the keys, and named no session")
                self.identifier = given
                if self._file:
                    self._file.write(given)
            return self.identifier

    def post(self, route: str, body: Body, limit: int = 0) -> bytes:
        """Return the reply's body. If the server has lost the session, start another, once."""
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
        self.post(protocol.INPUTS_ROUTE, Body.of({name: value}))
        with self._lock:
            self.stored |= {name}

    def delete(self, *, patient: bool = True) -> None:
        if (identifier := self.identifier) is None:
            return
        try:
            self._transport.ask(
                "DELETE", protocol.SESSION_ROUTE, session=identifier, patient=patient
            )
        except ServingError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        self._forget(identifier)

    def _forget(self, identifier: str) -> None:
        with self._lock:
            if self.identifier == identifier:  # another thread may have started a new one
                self.identifier = None
                self.stored = frozenset()
                if self._file and self._file.read() == identifier:
                    self._file.write(None)
