"""Turns the arguments of a call into requests that run a model on a server.

The arguments are matched with the model's inputs, validated, encrypted and sent. A table, which is
an input with any number of rows, is split over several requests if it is too large for one.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ringloom.client import Client
from ringloom.errors import ParameterError, StateError
from ringloom.serving import protocol
from ringloom.serving.messages import Messages
from ringloom.values.slots import Ciphertext

if TYPE_CHECKING:
    # This module must be importable without httpx, which `remote_session` needs.
    from ringloom.serving.remote_session import RemoteSession


class RequestSender:
    """Validates, encrypts and sends the inputs of one Connection, and returns encrypted replies.

    `client` encrypts, `messages` builds and checks the bodies, and `session` delivers them.
    """

    def __init__(self, client: Client, messages: Messages, session: "RemoteSession") -> None:
        self._client, self._messages, self._session = client, messages, session
        self._interface = messages.interface
        # A table is split into parts that meet both the server's row limit and the default one.
        limits = [messages.max_rows, Messages(self._interface).max_rows]
        self._rows_at_once = min(filter(None, limits), default=None)

    @property
    def stored(self) -> tuple[str, ...]:
        """The names of the inputs that the server keeps for the session, in the model's order."""
        return tuple(name for name in self._interface.inputs if name in self._session.stored)

    def run(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Send positional and named inputs in one request, and return the encrypted results."""
        return self._send(self._validated(self._by_name(inputs, named)))

    def run_in_parts(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """Send the inputs in as many requests as their rows need, and return each encrypted reply.

        Nothing is decrypted here. If a failed decryption stopped the later requests, the server
        could tell which reply had failed, and that can leak information about the secret key.
        """
        validated = self._validated(self._by_name(inputs, named))
        return [self._send(part) for part in self._split_tables(validated)]

    def store(self, named: Mapping[str, Any]) -> None:
        """Encrypt the named inputs where needed, and have the server keep them in the session."""
        if not named or set(named) - set(self._messages.encrypted):
            raise ParameterError(
                f"store: expected some of the encrypted inputs {self._messages.encrypted} by name, "
                f"found {list(named)}"
            )
        for name, value in self._encrypted(self._validated(named)).items():
            self._session.store(name, value)

    def positional_names(self, named: Mapping[str, Any], count: int) -> list[str]:
        """Return the names of the inputs that `count` positional arguments are matched with.

        These are the model's inputs that are not in `named`. If their number differs from `count`,
        the stored inputs are left out too. The caller must check that `count` names are returned.
        """
        names = [name for name in self._interface.inputs if name not in named]
        return names if count == len(names) else [x for x in names if x not in self.stored]

    def _by_name(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """Return all arguments in one dict by input name, or raise if they do not fit the model."""
        given = self._matched(inputs, named)
        if given is None:
            # Another connection may have stored an input since this one last asked the server.
            self._session.refresh()
            given = self._matched(inputs, named)
        if given is None:
            stored = f", of which {list(self.stored)} are stored" if self.stored else ""
            raise ParameterError(
                f"expected the inputs {list(self._interface.inputs)}{stored}, found {len(inputs)} "
                f"by position and {list(named)} by name"
            )
        return given

    def _matched(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return the arguments by input name, or None if their number or a name is wrong."""
        names = self.positional_names(named, len(inputs))
        if len(names) != len(inputs) or set(named) - set(self._interface.inputs):
            return None
        return dict(zip(names, inputs, strict=True)) | dict(named)

    def _validated(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check the shape and range of each input not yet encrypted, and convert it to an array.

        Ciphertexts are passed through. All inputs are checked before anything is sent.
        """
        validated = {}
        for name, value in given.items():
            port = self._interface.inputs[name]
            is_ready = port.is_encrypted and isinstance(value, Ciphertext)
            validated[name] = value if is_ready else port.admit(value, f"input {name!r}")
        if len(counts := self._row_counts(validated)) > 1:
            raise StateError(f"all tables must have equally many rows, found {sorted(counts)}")
        return validated

    def _row_counts(self, validated: Mapping[str, Any]) -> set[int]:
        """Return the distinct numbers of rows that the tables among the inputs have."""
        tables = [x for name, x in validated.items() if self._interface.inputs[name].is_table]
        return {(x.rows or 0) if isinstance(x, Ciphertext) else len(x) for x in tables}

    def _encrypted(self, validated: Mapping[str, Any]) -> dict[str, Any]:
        """Encrypt the inputs that need it, and check each ciphertext's type, purpose and rows."""
        inputs = dict(validated)
        for name in self._messages.encrypted:
            if (value := validated.get(name)) is None:
                continue
            if not isinstance(value, Ciphertext):
                port = self._interface.inputs[name]
                if port.is_table:
                    self._messages.check_rows(f"input {name!r}", port, len(value))
                # `Client.encrypt` would validate the array again, and repeat any warning about it.
                value = inputs[name] = self._client.encrypt_array(name, value)
            self._messages.check_input(name, value.type, value.rows, value.purpose)
        return inputs

    def _send(self, validated: Mapping[str, Any]) -> Any:
        """Encrypt validated inputs, send them in one request, and return the encrypted results."""
        body = self._messages.write_request(self._encrypted(validated))
        rows = min(self._row_counts(validated), default=None)
        reply = self._session.post(protocol.RUN_ROUTE, body, self._messages.reply_bytes(rows))
        return self._messages.read_reply(reply, rows)

    def _split_tables(self, validated: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        """Yield the inputs for each request, with the tables cut into parts that fit one request.

        If any table is stored or already encrypted, it cannot be cut, so all inputs go in one
        request.
        """
        tables = [name for name, port in self._interface.inputs.items() if port.is_table]
        step = self._rows_at_once
        if step is None or any(isinstance(validated.get(x), Ciphertext | None) for x in tables):
            yield validated
            return
        for start in range(0, len(validated[tables[0]]), step):
            yield dict(validated) | {name: validated[name][start : start + step] for name in tables}
