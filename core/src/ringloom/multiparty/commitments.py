"""Commitments: each party fixes its key share, by its hash, before it sees any other share.

Otherwise the last party could choose a share that cancels the others, and own the joint key.
"""

import hashlib
from collections.abc import Sequence

from ringloom.errors import FormatError, StateError
from ringloom.multiparty.messages import Message

_DIGEST_BYTES = 32


def committed_digests(commitments: Sequence[Message]) -> list[bytes]:
    """Return the checksum that each party's key share must have."""
    for message in commitments:
        if [isinstance(x, bytes) and len(x) for x in message.digests] != [_DIGEST_BYTES]:
            raise FormatError(f"{message} is damaged: it must hold one SHA-256")
    return [message.digests[0] for message in commitments]


def check_key_shares(key_shares: Sequence[Message], digests: Sequence[bytes]) -> None:
    for message, digest in zip(key_shares, digests, strict=True):
        if message.digest != digest:
            raise StateError(
                f"{message} is unlike its commitment. Ask that party to send it again, and start a "
                "new session if it still differs"
            )


def first_difference(
    parties: Sequence[str], digests: Sequence[bytes], others: Sequence[object]
) -> str | None:
    """Return the first party whose commitment differs between two lists, if there is one."""
    for number, name in enumerate(parties):
        if list(others[number : number + 1]) != [digests[number]]:
            return name
    return None


def joint_key_id(digests: Sequence[bytes]) -> str:
    """Return the identifier that the joint keys, and all ciphertexts under them, carry."""
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
