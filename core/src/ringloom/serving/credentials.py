"""The files in which a client keeps its secret key and session identifiers for later use."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from ringloom.client import Client
from ringloom.errors import FormatError, printable
from ringloom.ir import Interface
from ringloom.serialization import load_value, save_value
from ringloom.serialization.atomic import filling_with, write_atomically
from ringloom.serving.protocol import SESSION_IDENTIFIER
from ringloom.values.keys import SecretKey


def load_or_create_secret_key(path: Path, interface: Interface) -> SecretKey:
    """Load the secret key in `path`. If there is no such file, make a key and save it there."""
    if not path.exists():
        key = Client(interface).secret_key
        try:
            save_value(key, path, allow_secret=True)
            return key
        except FileExistsError:
            # Another process has just created the file, so its key is loaded below.
            pass
    found = load_value(path)
    name = printable(str(path))
    if not isinstance(found, SecretKey):
        raise FormatError(f"{name}: expected SecretKey, found {type(found).__name__}")
    if found.config != interface.config:
        raise FormatError(
            f"{name} holds a secret key for other parameters than those of the server's model. "
            "Choose another file: if it does not exist yet, a new key is saved there"
        )
    return found


@dataclass(frozen=True)
class SessionFile:
    """A file that remembers the session identifier for one server, interface and secret key."""

    path: Path

    @classmethod
    def beside(cls, secret: Path, url: str, client: Client) -> "SessionFile":
        """Return the session file for the server at `url`, next to the secret key's file `secret`.

        Each server gets its own file, so that a session's identifier is sent only to the server
        that issued it.
        """
        facts = f"{url} {client.interface.fingerprint} {client.secret_key.key_id}"
        digest = hashlib.sha256(facts.encode()).hexdigest()[:32]
        return cls(secret.with_name(f"{secret.name}.session-{digest}"))

    def read(self) -> str | None:
        """Return the saved identifier, or None if the file is missing or damaged.

        Neither is an error, because the client can upload its keys again.
        """
        try:
            identifier = self.path.read_text("ascii", errors="replace").strip()
        except FileNotFoundError:
            return None
        return identifier if SESSION_IDENTIFIER.fullmatch(identifier) else None

    def write(self, identifier: str | None) -> None:
        """Save the identifier in a file that only its owner can read. None deletes the file."""
        if identifier is None:
            self.path.unlink(missing_ok=True)
        else:
            contents = filling_with(f"{identifier}\n".encode())
            write_atomically(self.path, contents, secret=True, overwrite=True)
