"""Writes, reads and checks the messages that parties send each other.

A message is a Ringloom file with a checksum. It names its session, round and sender, and may hold
polynomials and hashes. These checks guard against mistakes, and not against forgery.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum

from ringloom.config.arguments import as_items
from ringloom.errors import FormatError, ParameterError, StateError
from ringloom.multiparty.ring import Polynomial
from ringloom.multiparty.session import FileOrBytes, Session, contents_name, joint_record
from ringloom.serialization.container import Reader, Writer, blaming
from ringloom.serialization.polynomials import write_residues
from ringloom.serialization.sources import Origin, Stream, name_of, opened
from ringloom.serialization.values import read_entry
from ringloom.values.types import PolyType

# The parties' messages, each as bytes or a path. The keys of a mapping are ignored.
Messages = Iterable[FileOrBytes] | Mapping[str, FileOrBytes]


class Round(StrEnum):
    """The rounds of the protocol, each named for what its messages hold.

    Files store these strings, so they must not change.
    """

    COMMITMENT = "commitment"
    KEY_SHARE = "key share"
    RELINEARIZATION = "relinearization share"
    DECRYPTION = "decryption share"


def write_message(
    session: Session,
    round: Round,
    sender: str,
    polynomials: Iterable[tuple[str, Polynomial]] = (),
    *,
    digests: Sequence[bytes] = (),
    receiver: str | None = None,
) -> bytes:
    """Return the bytes of a message from `sender` that holds these named polynomials.

    `digests` are the hashes that the message refers to: commitments or, in a decryption share, the
    hash of the results to decrypt. `receiver` is the party that a decryption share is for, or None
    for all parties.
    """
    writer, config = Writer(), session.interface.config
    entries = [
        {"name": name, **write_residues(writer, config, value.type, value.data, ())}
        for name, value in polynomials
    ]
    fields = {
        "session": session.identifier,
        "sender": sender,
        "receiver": receiver,
        "digests": list(digests),
        "polynomials": entries,
    }
    return writer.finish(joint_record(config, round.value) | fields).to_bytes()


class Message:
    """An open message whose checksum is correct.

    `round`, `sender`, `receiver` and `digests` are as `write_message` was given them. The attribute
    `session` is the session identifier that the message states, and `digest` is the checksum of the
    message itself. The polynomials stay in the file until `polynomial` reads them. The argument
    `source` names the file in errors.
    """

    def __init__(self, session: Session, reader: Reader, source: str) -> None:
        if (holds := contents_name(reader)) not in tuple(Round):
            raise FormatError(f"expected a party's message, found a {holds[:40]!r}")
        record = reader.record
        self._reader, self._config, self._source = reader, session.interface.config, source
        self._entries = {entry.get("name", str): entry for entry in record.records("polynomials")}
        self.round = Round(holds)
        self.digest = reader.digest
        self.session = record.get("session", str)
        self.sender = record.get("sender", str)
        self.receiver = record.optional("receiver", str)
        self.digests = record.get("digests", list)

    def polynomial(self, name: str, expected: PolyType) -> Polynomial:
        """Read the polynomial `name`, of type `expected`. Each can be read only once."""
        with blaming(f"{self} is damaged"):
            if name not in self._entries:
                raise FormatError(f"it lacks the polynomial {name!r}")
            value: Polynomial = read_entry(
                self._reader, self._config, expected, self._entries[name]
            )
        return value

    def __str__(self) -> str:
        return f"the {self.round} from {self.sender[:80]!r} ({self._source})"


@contextlib.contextmanager
def opened_message(session: Session, origin: Origin) -> Iterator[Message]:
    """Open one message, from a path or a stream, for the length of a `with` block."""
    name = name_of(origin)
    with contextlib.ExitStack() as stack:
        with blaming(name):
            message = Message(session, Reader(stack.enter_context(opened(origin))), name)
        yield message


@contextlib.contextmanager
def received(
    session: Session,
    messages: Messages,
    *rounds: Round,
    without: str | None = None,
    check: Callable[[Message], None] = lambda message: None,
) -> Iterator[list[list[Message]]]:
    """Open and check a caller's `messages`, and yield them as one list for each of `rounds`.

    Each list has exactly one message from every party, in the order of `session.parties`. The
    exception is the party named `without`, the receiver of a decryption, which must have sent none.
    `check` is called on each message and may raise. It runs before any is reported as missing.
    """
    found: dict[tuple[Round, str], Message] = {}
    damaged: list[FormatError] = []
    with contextlib.ExitStack() as stack:
        for origin in _origins(messages):
            try:
                message = stack.enter_context(opened_message(session, origin))
            except FormatError as error:
                damaged.append(error)
                continue
            _check_belongs(session, message, rounds)
            check(message)
            if message.sender == without:
                raise StateError(
                    f"{message} is from the receiver itself. Give only the other parties' shares"
                )
            if earlier := found.get((message.round, message.sender)):
                raise StateError(f"{message} repeats {earlier}. Give each party's message once")
            found[message.round, message.sender] = message
        missing = [
            f"the {round} from {name!r}"
            for round in rounds
            for name in session.parties
            if name != without and (round, name) not in found
        ]
        _refuse_if_incomplete(missing, damaged)
        yield [
            [found[round, name] for name in session.parties if (round, name) in found]
            for round in rounds
        ]


def _origins(messages: Messages) -> Iterator[Origin]:
    """Yield each of the caller's messages as a path or a stream."""
    if isinstance(messages, str | bytes | bytearray | memoryview):
        raise ParameterError("expected a list with a message from each party, found a single one")
    items = messages.values() if isinstance(messages, Mapping) else messages
    for number, item in enumerate(as_items(items, "messages")):
        is_data = isinstance(item, bytes | bytearray | memoryview)
        yield Stream(bytes(item), f"item {number}") if is_data else item


def _check_belongs(session: Session, message: Message, rounds: Sequence[Round]) -> None:
    """Raise unless the message is from a party of this session, and for one of `rounds`."""
    if message.session != session.identifier:
        raise StateError(
            f"{message} belongs to another session, {message.session[:16]!r}, and this one is "
            f"{session.identifier[:16]!r}"
        )
    if message.sender not in session.parties:
        raise StateError(f"{message} is from none of the parties {list(session.parties)}")
    if message.round not in rounds:
        raise StateError(
            f"{message} belongs to another round. This step takes each party's "
            f"{' and '.join(rounds)}"
        )


def _refuse_if_incomplete(missing: list[str], damaged: list[FormatError]) -> None:
    """Raise if any message is missing or damaged.

    The sender's name in a damaged message cannot be trusted. The error therefore names the parties
    from whom no good message came.
    """
    absent = " and ".join(missing)
    verb = "are" if len(missing) > 1 else "is"
    if damaged:
        state = "damaged" if len(missing) == len(damaged) else "damaged or missing"
        finding = f"{absent} {verb} {state}" if missing else "a further message is damaged"
        raise FormatError(f"{finding}: {'; '.join(map(str, damaged))}")
    if missing:
        raise StateError(f"{absent} {verb} missing. All parties must take part")
