"""`fh.connect`: a model on a server, called as if it were a function of clear tensors."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import torch

from ringloom.client import Client
from ringloom.config.arguments import as_real
from ringloom.errors import FormatError, ParameterError, StateError
from ringloom.ir import Interface
from ringloom.ir.interface_checks import MAX_CLIENT_BYTES
from ringloom.ir.structure import leaves, map_leaves
from ringloom.serialization.paths import PathLike, as_path
from ringloom.serialization.sources import Stream
from ringloom.serialization.values import load_value
from ringloom.serving import protocol
from ringloom.serving.credentials import SessionFile, kept_secret_key
from ringloom.serving.messages import Messages
from ringloom.serving.pinning import Pin, check_pin, read_pin
from ringloom.serving.protocol import ServingError
from ringloom.values.keys import SecretKey
from ringloom.values.slots import Ciphertext

if TYPE_CHECKING:
    from ringloom.serving.transport import Transport

WAIT_SECONDS = 20
_MAX_INTERFACE_BYTES = 256 << 20
_ROW_COUNT = re.compile("[1-9][0-9]{0,11}")


def connect(
    url: str,
    *,
    token: str | None = None,
    secret_key: SecretKey | PathLike | None = None,
    session: str | None = None,
    interface: Pin | None = None,
    ca_file: PathLike | None = None,
    allow_http: bool = False,
    wait: float = WAIT_SECONDS,
    timeout: float | None = 3600,
    max_client_bytes: int | None = MAX_CLIENT_BYTES,
) -> "Connection":
    """Fetch and check a server's interface, and return a callable that asks its model.

    `secret_key` is a key, or the path of a key's file, which is made if it is missing. The session
    is then kept beside that file. With a key, `session` resumes an earlier connection's session.
    With neither, the key is new, and closing the connection deletes its session.

    `interface` pins the model: an Interface, its file, or its fingerprint. `ca_file` has the
    authorities to trust for https, and `allow_http` permits plain http to another machine. A server
    that is busy or does not yet listen is tried for `wait` seconds. It has `timeout` seconds for
    each answer.
    """
    protocol.require_packages("httpx")
    from ringloom.serving.transport import Transport

    _check_session(session, secret_key)
    if as_real(wait, "wait") < 0 or (timeout is not None and as_real(timeout, "timeout") <= 0):
        raise ParameterError("wait must be at least 0 seconds, and timeout more than 0")
    pin = None if interface is None else read_pin(interface, max_client_bytes)
    transport = Transport(
        url, token=token, ca_file=ca_file, allow_http=allow_http, wait=wait, timeout=timeout
    )
    try:
        messages = _fetch_interface(transport, max_client_bytes)
        if pin is not None:
            check_pin(messages.interface, pin)
        return Connection(transport, messages, secret_key, session)
    except BaseException:
        transport.close()
        raise


class Connection:
    """Encrypts, asks a server and decrypts. The first request uploads the keys.

    Inputs go by position or by name. An encrypted one may be a ready ciphertext, and a stored one
    is left out. `client` holds the secret key. Threads may share a Connection.
    """

    def __init__(
        self,
        transport: "Transport",
        messages: Messages,
        secret_key: SecretKey | PathLike | None,
        session: str | None,
    ) -> None:
        from ringloom.serving.remote_session import RemoteSession

        self.interface, file = messages.interface, None
        if secret_key is None or isinstance(secret_key, SecretKey):
            self.client = Client(self.interface, secret_key=secret_key, strict=True)
        else:
            path = as_path(secret_key)
            key = kept_secret_key(path, self.interface)
            self.client = Client(self.interface, secret_key=key, strict=True)
            file = SessionFile.beside(path, transport.url, self.client)
        self._transport, self._messages = transport, messages
        self._session = RemoteSession(transport, self.client, session, file)
        self._is_temporary = secret_key is None
        limits = [messages.max_rows, Messages(self.interface).max_rows]  # the server's and its own
        self._rows_at_once = min(filter(None, limits), default=None)

    @property
    def session(self) -> str | None:
        """The session's identifier, if any yet. Whoever has it can use or delete the keys."""
        return self._session.identifier

    @property
    def stored(self) -> tuple[str, ...]:
        """The names of the inputs that the server keeps for this session."""
        return tuple(name for name in self.interface.inputs if name in self._session.stored)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Return the decrypted results. Keep them private, as those of `Client.decrypt`."""
        return decrypt_replies(self.client, replies_to(self, inputs, named))

    def run(self, /, *inputs: Any, **named: Any) -> Any:
        """Return the results of one request still encrypted, such as for `client.release`."""
        return self._ask(self._admitted(self._by_name(inputs, named)))

    def store(self, /, **named: Any) -> None:
        """Keep encrypted inputs on the server, for each later request that leaves them out."""
        if not named or set(named) - set(self._messages.encrypted):
            raise ParameterError(
                f"store: expected some of the encrypted inputs {self._messages.encrypted} by name, "
                f"found {list(named)}"
            )
        for name, value in self._encrypted(self._admitted(named)).items():
            self._session.store(name, value)

    def delete_session(self) -> None:
        """Remove the keys and the stored inputs from the server. A later request uploads anew."""
        self._session.delete()

    def close(self) -> None:
        """Close the connection. A session is deleted if its secret key was made for it alone."""
        if self._is_temporary:
            self._is_temporary = False
            with contextlib.suppress(ServingError):  # it will expire
                self._session.delete(patient=False)
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Connection to {self._transport.url}, interface {self.interface.fingerprint}>"

    def _by_name(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        given = self._matched(inputs, named)
        if given is None:
            self._session.refresh()  # another connection may have stored an input since
            given = self._matched(inputs, named)
        if given is None:
            stored = f", of which {list(self.stored)} are stored" if self.stored else ""
            raise ParameterError(
                f"expected the inputs {list(self.interface.inputs)}{stored}, found {len(inputs)} "
                f"by position and {list(named)} by name"
            )
        return given

    def _matched(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any] | None:
        names = positional_names(self, named, len(inputs))
        if len(names) != len(inputs) or set(named) - set(self.interface.inputs):
            return None
        return dict(zip(names, inputs, strict=True)) | dict(named)

    def _admitted(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check every input before anything is sent, and return the clear ones as arrays."""
        admitted = {}
        for name, value in given.items():
            port = self.interface.inputs[name]
            is_ready = port.is_encrypted and isinstance(value, Ciphertext)
            admitted[name] = value if is_ready else port.admit(value, f"input {name!r}")
        if len(counts := self._row_counts(admitted)) > 1:
            raise StateError(f"all tables must have equally many rows, found {sorted(counts)}")
        return admitted

    def _row_counts(self, admitted: Mapping[str, Any]) -> set[int]:
        tables = [x for name, x in admitted.items() if self.interface.inputs[name].is_table]
        return {(x.rows or 0) if isinstance(x, Ciphertext) else len(x) for x in tables}

    def _encrypted(self, admitted: Mapping[str, Any]) -> dict[str, Any]:
        """Encrypt the inputs that need it, and check that each ciphertext fits one request."""
        inputs = dict(admitted)
        for name in self._messages.encrypted:
            if (value := admitted.get(name)) is None:
                continue
            if not isinstance(value, Ciphertext):
                port = self.interface.inputs[name]
                if port.is_table:
                    self._messages.check_rows(f"input {name!r}", port, len(value))
                # `encrypt` would admit the array again, and so repeat any warning about it.
                value = inputs[name] = self.client.encrypt_array(name, value)
            self._messages.check_input(name, value.type, value.rows, value.purpose)
        return inputs

    def _ask(self, admitted: Mapping[str, Any]) -> Any:
        body = self._messages.write_request(self._encrypted(admitted))
        rows = min(self._row_counts(admitted), default=None)
        reply = self._session.post(protocol.RUN_ROUTE, body, self._messages.reply_bytes(rows))
        return self._messages.read_reply(reply, rows)

    def _parts(self, admitted: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        """Cut the tables into requests, unless one of them is stored or encrypted already."""
        tables = [name for name, port in self.interface.inputs.items() if port.is_table]
        step = self._rows_at_once
        if step is None or any(isinstance(admitted.get(x), Ciphertext | None) for x in tables):
            yield admitted
            return
        for start in range(0, len(admitted[tables[0]]), step):
            yield dict(admitted) | {name: admitted[name][start : start + step] for name in tables}


def positional_names(connection: Connection, named: Mapping[str, Any], count: int) -> list[str]:
    """Return the inputs that `count` positional values stand for.

    Those are the inputs that are not named, less the stored ones unless there is a value for each.
    """
    names = [name for name in connection.interface.inputs if name not in named]
    return names if count == len(names) else [x for x in names if x not in connection.stored]


def replies_to(
    connection: Connection, inputs: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """Return the encrypted reply to each part of the inputs.

    Nothing is decrypted until all have come. Otherwise the server could tell, from where the
    requests stop, which reply failed to decrypt.
    """
    admitted = connection._admitted(connection._by_name(inputs, named))
    return [connection._ask(part) for part in connection._parts(admitted)]


def decrypt_replies(client: Client, replies: Sequence[Any]) -> Any:
    """Decrypt the replies to the parts of a table, and join their rows."""
    results = [client.decrypt(reply) for reply in replies]
    if len(results) == 1:
        return results[0]
    parts = zip(*map(leaves, results), strict=True)
    return map_leaves(lambda _: torch.cat(next(parts)), client.interface.outputs)


def _check_session(session: Any, secret_key: Any) -> None:
    if session is None:
        return
    if not (isinstance(session, str) and protocol.SESSION_IDENTIFIER.fullmatch(session)):
        raise ParameterError("session must be the `session` of an earlier connection")
    if secret_key is None:
        raise ParameterError("a session is resumed with the secret_key that started it")


def _fetch_interface(transport: "Transport", max_client_bytes: int | None) -> Messages:
    reply = transport.ask("GET", protocol.INTERFACE_ROUTE, limit=_MAX_INTERFACE_BYTES)
    origin = Stream(reply.body, f"the interface from {transport.url}")
    interface = load_value(origin, max_client_bytes=max_client_bytes)
    if not isinstance(interface, Interface):
        raise FormatError(f"{origin}: expected Interface, found {type(interface).__name__}")
    rows = reply.headers.get(protocol.MAX_ROWS_HEADER, "")
    offered = Messages(interface, int(rows) if _ROW_COUNT.fullmatch(rows) else None)
    # The server's number of rows bounds the reply to a stored table, so that needs a limit too.
    is_too_large = max_client_bytes is not None and offered.reply_bytes() > max_client_bytes
    return Messages(interface) if is_too_large else offered
