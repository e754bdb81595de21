"""`ringloom.connect`, which makes a model on a server callable on unencrypted tensors."""

import contextlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import torch

from ringloom.client import Client
from ringloom.config.arguments import as_real
from ringloom.errors import FormatError, ParameterError
from ringloom.ir import Interface
from ringloom.ir.interface_checks import MAX_CLIENT_BYTES
from ringloom.ir.structure import leaves, map_leaves
from ringloom.serialization.paths import PathLike, as_path
from ringloom.serialization.sources import Stream
from ringloom.serialization.values import load_value
from ringloom.serving import protocol
from ringloom.serving.credentials import SessionFile, load_or_create_secret_key
from ringloom.serving.messages import Messages
from ringloom.serving.pinning import Pin, check_pin, read_pin
from ringloom.serving.protocol import ServingError
from ringloom.serving.request_sender import RequestSender
from ringloom.values.keys import SecretKey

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
    """Connect to a `ringloom serve` server, and return a callable that runs its model.

    Calling the result encrypts the arguments, has the server run the model, and decrypts the reply.
    The first call generates evaluation keys and uploads them, which starts a session on the server,
    unless an earlier session is resumed. Close the connection, or use it in a `with` statement:

    ```python
    with ringloom.connect("http://localhost:8000") as model:
        scores = model(image)
    ```

    `secret_key` decides what happens to the session:

    - With None, a new key is generated, and closing the connection deletes the session.
    - With a path, the key is loaded from that file, or generated and saved there if the file is
      missing. The session's identifier is saved beside it, so later connections resume the session.
    - With a `SecretKey`, the session stays on the server. To resume it, pass the earlier
      connection's `session` attribute as `session`.

    The other arguments are:

    - `token` is the server's access token, if it requires one.
    - `interface` is the interface that the server must have: an `Interface`, the path of a saved
      interface or model, or a fingerprint. By default any is accepted.
    - `ca_file` is a PEM file of the certificate authorities to trust for https.
    - `allow_http` permits unencrypted http to another machine.
    - `wait` is how many seconds to keep retrying while the server is busy or not yet listening.
    - `timeout` is how many seconds the server may stay silent in a request, or None for no limit.
    - `max_client_bytes` limits the memory that the server's interface may require for keys, inputs
      and results, or is None for no limit.

    A request that the server refuses or does not answer raises an `ExecutionError`, whose `status`
    is the HTTP status or None.
    """
    protocol.require_packages("httpx")
    from ringloom.serving.transport import Transport

    _check_session(session, secret_key)
    if as_real(wait, "wait") < 0:
        raise ParameterError(f"wait must be at least 0 seconds, found {wait!r}")
    if timeout is not None and as_real(timeout, "timeout") <= 0:
        raise ParameterError(f"timeout must be more than 0 seconds or None, found {timeout!r}")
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
    """A model on a server, as `connect` returns it. Threads may share a Connection.

    Call it with the model's inputs, by position or by name, to get the decrypted results. An
    encrypted input may be given as a tensor, a data frame or a ciphertext, and may be left out once
    `store` has put it on the server. Unless a session was resumed, the first call uploads the
    evaluation keys.

    `interface` is the model's Interface, and `client` is the Client that holds the secret key.
    """

    def __init__(
        self,
        transport: "Transport",
        messages: Messages,
        secret_key: SecretKey | PathLike | None,
        session: str | None,
    ) -> None:
        from ringloom.serving.remote_session import RemoteSession

        self.interface = messages.interface
        file = None
        if secret_key is None or isinstance(secret_key, SecretKey):
            self.client = Client(self.interface, secret_key=secret_key, strict=True)
        else:
            path = as_path(secret_key)
            key = load_or_create_secret_key(path, self.interface)
            self.client = Client(self.interface, secret_key=key, strict=True)
            file = SessionFile.beside(path, transport.url, self.client)
        self._transport = transport
        self._session = RemoteSession(transport, self.client, session, file)
        self._session_is_temporary = secret_key is None
        # `sender` is internal. `ringloom query` uses it to close the connection before decrypting.
        self.sender = RequestSender(self.client, messages, self._session)

    @property
    def session(self) -> str | None:
        """The session's identifier, or None while there is no session.

        Keep it private: anyone who has it can use or delete the session on the server.
        """
        return self._session.identifier

    @property
    def stored(self) -> tuple[str, ...]:
        """The names of the inputs that the server keeps for this session."""
        return self.sender.stored

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run the model on the inputs, and return the decrypted results.

        If a table (an input with any number of rows) is too large for one request, it is sent in
        several, and the results are joined. A stored or already encrypted table is never split.
        Keep the results private, like those of `Client.decrypt`.
        """
        return decrypt_replies(self.client, self.sender.run_in_parts(inputs, named))

    def run(self, /, *inputs: Any, **named: Any) -> Any:
        """Run the model on the inputs in a single request, and return the results still encrypted.

        Pass them to `client.decrypt`, or to `client.release` if others will see the decryption.
        """
        return self.sender.run(inputs, named)

    def store(self, /, **named: Any) -> None:
        """Encrypt the inputs that are given by name, and keep them on the server.

        Later requests in this session may leave those inputs out. Storing an input again replaces
        it.
        """
        self.sender.store(named)

    def delete_session(self) -> None:
        """Remove the session's keys and stored inputs from the server.

        The connection stays usable, and its next request uploads keys again.
        """
        self._session.delete()

    def close(self) -> None:
        """Close the connection. If `connect` was given no `secret_key`, delete the session too."""
        if self._session_is_temporary:
            self._session_is_temporary = False
            # If the server cannot delete the session now, the session will expire by itself.
            with contextlib.suppress(ServingError):
                self._session.delete(retry=False)
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Connection to {self._transport.url}, interface {self.interface.fingerprint}>"


def decrypt_replies(client: Client, replies: Sequence[Any]) -> Any:
    """Decrypt the replies from `RequestSender.run_in_parts`, and join their rows."""
    results = [client.decrypt(reply) for reply in replies]
    if len(results) == 1:
        return results[0]
    parts = zip(*map(leaves, results), strict=True)
    return map_leaves(lambda _: torch.cat(next(parts)), client.interface.outputs)


def _check_session(session: Any, secret_key: Any) -> None:
    """Validate the argument `session` of `connect`."""
    if session is None:
        return
    if not (isinstance(session, str) and protocol.SESSION_IDENTIFIER.fullmatch(session)):
        raise ParameterError(
            "session must be the `session` attribute of an earlier connection, which is a string "
            "of 64 hexadecimal digits"
        )
    if secret_key is None:
        raise ParameterError("session must be passed together with the secret_key that started it")


def _fetch_interface(transport: "Transport", max_client_bytes: int | None) -> Messages:
    """Download and validate the server's Interface, and return the Messages for it."""
    reply = transport.ask("GET", protocol.INTERFACE_ROUTE, limit=_MAX_INTERFACE_BYTES)
    origin = Stream(reply.body, f"the interface from {transport.url}")
    interface = load_value(origin, max_client_bytes=max_client_bytes)
    if not isinstance(interface, Interface):
        raise FormatError(f"{origin}: expected Interface, found {type(interface).__name__}")
    rows = reply.headers.get(protocol.MAX_ROWS_HEADER, "")
    messages = Messages(interface, int(rows) if _ROW_COUNT.fullmatch(rows) else None)
    # The server's limit on rows decides how large a reply the client accepts for a stored table. If
    # that size exceeds `max_client_bytes`, the client uses its default limit on rows instead.
    is_too_large = max_client_bytes is not None and messages.reply_bytes() > max_client_bytes
    return Messages(interface) if is_too_large else messages
