"""The `Session`, which is what the parties agree on before they make keys.

This module also has the fields that all files of the joint protocols share.
"""

import os
from collections.abc import Iterable
from typing import Any, Self

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_items
from ringloom.errors import FormatError, ParameterError, advice
from ringloom.ir import Interface
from ringloom.ir.interface_checks import MAX_CLIENT_BYTES
from ringloom.serialization.container import Reader, Writer, reading
from ringloom.serialization.interfaces import read_interface, write_interface
from ringloom.serialization.paths import as_given_path
from ringloom.serialization.sources import Stream, name_of
from ringloom.serialization.values import as_byte_limit

# A session or a message is given as the bytes of its file, or as the path of that file.
FileOrBytes = bytes | bytearray | memoryview | str | os.PathLike[str]

_LONGEST_NAME = 64
_NONCE_BYTES = 32


class Session:
    """The agreement of some named parties to make one joint key, for one compiled model.

    `Session.start` makes a new session, and `Session(source)` loads one. `source` is what
    `to_bytes` returned, or the path of a file that holds it. The model's CKKS parameters must meet
    `security_bits`. Its keys and the encrypted inputs and results of one run must together take at
    most `max_client_bytes`, where None means no limit.

    - `interface` is the model's Interface.
    - `parties` is the tuple of the parties' names.
    - `identifier` is the checksum of the session's file. Every message repeats that checksum.
    """

    def __init__(
        self,
        source: FileOrBytes,
        *,
        security_bits: int | None = 128,
        max_client_bytes: int | None = MAX_CLIENT_BYTES,
    ) -> None:
        limit = as_byte_limit(max_client_bytes)
        if isinstance(source, bytes | bytearray | memoryview):
            self._data, name = bytes(source), "the session"
        else:
            self._data, name = as_given_path(source).read_bytes(), name_of(source)
        with reading(Stream(self._data, name)) as reader:
            expect_contents(reader, "session")
            parameters = reader.record.get("parameters", dict)
            config = CkksConfig.parse(parameters, security_bits=security_bits)
            self.interface = read_interface(reader, config, limit)
            self.parties = _checked_names(self.interface, reader.record.get("parties", list))
            self.identifier = reader.digest.hex()

    @classmethod
    def start(
        cls, interface: Interface | None, parties: Iterable[str], *, security_bits: int | None = 128
    ) -> Self:
        """Return a new session of the named `parties`, for the model that has `interface`.

        The model must have been lowered with `fc.lower(..., parties=n)` for this many names, and
        its parameters must meet `security_bits`. Each session has a random nonce, so no two are
        alike. A session holds no secret, so anyone may start one.
        """
        if not isinstance(interface, Interface):
            raise ParameterError(
                "expected the `interface` of a Compilation from fc.lower(..., parties=n), found "
                f"{type(interface).__name__}"
            )
        if isinstance(parties, str):
            raise ParameterError("parties must be a list of names, found a single string")
        names = _checked_names(interface, as_items(parties, "parties"))
        CkksConfig.parse(interface.config.dumps(), security_bits=security_bits)
        writer = Writer()
        fields = {
            "interface": write_interface(writer, interface),
            "parties": names,
            "nonce": os.urandom(_NONCE_BYTES),
        }
        contents = writer.finish(joint_record(interface.config, "session") | fields)
        return cls(contents.to_bytes(), security_bits=security_bits, max_client_bytes=None)

    def to_bytes(self) -> bytes:
        """Return the session as the bytes of a file, which each party needs in order to join."""
        return self._data

    def __repr__(self) -> str:
        return f"<Session {self.identifier[:16]} of {list(self.parties)}>"


def as_session(session: Any) -> Session:
    """Return a caller's argument, if it is a Session."""
    if not isinstance(session, Session):
        raise ParameterError(
            f"expected a Session, found {type(session).__name__}. Load one with Session(path)"
        )
    return session


def as_party_name(session: Session, name: Any) -> str:
    """Return a caller's argument, if it names one of the session's parties."""
    if not isinstance(name, str) or name not in session.parties:
        raise ParameterError(f"{name!r:.80} is none of the parties {list(session.parties)}")
    return str(name)


def joint_record(config: CkksConfig, holds: str) -> dict[str, Any]:
    """Return the fields that every file of the protocols has. `holds` says what the file is."""
    return {"kind": "joint", "holds": holds, "parameters": config.dumps()}


def contents_name(reader: Reader) -> str:
    """Return what a file holds, such as `session` or `key share`.

    For a Ringloom file that is not from the joint protocols, return its `kind` field.
    """
    kind = reader.record.get("kind", str)
    return reader.record.get("holds", str) if kind == "joint" else kind


def expect_contents(reader: Reader, expected: str) -> None:
    """Raise a FormatError unless `contents_name` gives `expected` for the file."""
    if (found := contents_name(reader)) != expected:
        raise FormatError(f"expected a {expected}, found a file that holds a {found[:40]!r}")


def _checked_names(interface: Interface, names: Iterable[Any]) -> tuple[str, ...]:
    """Return the parties' names, if they are valid, distinct and as many as the model expects."""
    if interface.parties == 1:
        raise ParameterError(
            "this model's parameters are for a single key. Lower it with fc.lower(..., parties=n)"
        )
    names = tuple(names)
    if len(names) != interface.parties:
        option = advice(python="names", command="--party options")
        raise ParameterError(
            f"the model was lowered for {interface.parties} parties, found {len(names)} {option}"
        )
    for name in names:
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
            raise ParameterError(
                f"a party's name is 1 to {_LONGEST_NAME} printable characters, found {name!r:.80}"
            )
        if names.count(name) > 1:
            raise ParameterError(f"each party needs a name of its own, found {name!r} twice")
    return tuple(map(str, names))
