"""Commitments, with which each party fixes its key share before it sees any other share.

A commitment is the SHA-256 checksum of the message that holds the key share. Without commitments,
the last party could choose a share that cancels the others, and so know the joint secret.
"""

import hashlib
from collections.abc import Sequence

from ringloom.errors import FormatError, StateError
from ringloom.multiparty.messages import Message

_DIGEST_BYTES = 32


def committed_digests(commitments: Sequence[Message]) -> list[bytes]:
    """Return the checksum that each party has committed to, given their first-round messages."""
    for message in commitments:
        found = message.digests
        if not (len(found) == 1 and isinstance(found[0], bytes) and len(found[0]) == _DIGEST_BYTES):
            raise FormatError(f"{message} is damaged: it must hold one SHA-256 checksum")
    return [message.digests[0] for message in commitments]


def check_key_shares(key_shares: Sequence[Message], digests: Sequence[bytes]) -> None:
    """Raise a StateError unless each key share has the checksum that its party committed to."""
    for message, digest in zip(key_shares, digests, strict=True):
        if message.digest != digest:
            raise StateError(
                f"{message} is unlike its commitment. Ask that party to send it again, and start a "
                "new session if it still differs"
            )


def first_difference(
    parties: Sequence[str], digests: Sequence[bytes], others: Sequence[object]
) -> str | None:
    """Return the first party whose commitment in `others` differs from that in `digests`.

    Both lists are in the order of `parties`. A commitment that `others` lacks counts as different.
    If none differs, the result is None.
    """
    for number, name in enumerate(parties):
        if number >= len(others) or others[number] != digests[number]:
            return name
    return None


def joint_key_id(digests: Sequence[bytes]) -> str:
    """Return the `key_id` of the joint keys and their ciphertexts: a hash of all commitments."""
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
