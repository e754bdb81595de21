"""The steps that add shares up. They need no secret, so anyone who has the messages can do them."""

from collections.abc import Callable
from typing import Any

import torch

from ringloom.backend import OperationBackend
from ringloom.errors import StateError, advice
from ringloom.multiparty import commitments, galois_keys, public_key, relinearization
from ringloom.multiparty.decryption import Reply
from ringloom.multiparty.messages import Message, Messages, Round, received
from ringloom.multiparty.ring import Ring
from ringloom.multiparty.session import Session, as_session
from ringloom.multiparty.share_ledger import show_receiver
from ringloom.values.keys import EvaluationKeys, PublicKey


def joint_keys(
    session: Session,
    messages: Messages,
    *,
    backend: OperationBackend | None = None,
    device: torch.device | str = "cpu",
) -> tuple[PublicKey, EvaluationKeys]:
    """Return the joint keys, from every party's messages of all three rounds, in any order."""
    ring = Ring(as_session(session).interface.config, backend, device)
    rounds = Round.COMMITMENT, Round.KEY_SHARE, Round.RELINEARIZATION
    with received(session, messages, *rounds) as (promised, key_shares, second_shares):
        digests = commitments.committed_digests(promised)
        commitments.check_key_shares(key_shares, digests)
        for message in second_shares:
            if name := commitments.first_difference(session.parties, digests, message.digests):
                raise StateError(
                    f"{message} was made for another commitment from {name!r}, so the parties did "
                    "not all see the same messages. Start a new session"
                )
        encryption_key = public_key.combine(session, ring, key_shares)
        switching_keys = [
            *relinearization.combine(session, ring, key_shares, second_shares),
            *galois_keys.combine(session, ring, key_shares),
        ]
    for key in (encryption_key, *switching_keys):
        key.key_id = commitments.joint_key_id(digests)
    return encryption_key, EvaluationKeys(switching_keys, config=ring.config)


def decrypt(
    session: Session,
    result: Any,
    shares: Messages,
    *,
    backend: OperationBackend | None = None,
    device: torch.device | str = "cpu",
) -> Any:
    """Return `result` as real tensors, given a share that every party made for all."""
    ring = Ring(as_session(session).interface.config, backend, device)
    reply = Reply(session.interface, result, None)
    with received(session, shares, Round.DECRYPTION, check=for_reply(reply, None)) as (messages,):
        return reply.decode(
            ring, lambda part: (message.polynomial(part.name, part.c1.type) for message in messages)
        )


def for_reply(reply: Reply, receiver: str | None) -> Callable[[Message], None]:
    """Return a check that a decryption share is for this reply and this receiver."""

    def check(message: Message) -> None:
        if message.digests != [reply.digest]:
            raise StateError(f"{message} was made for another result")
        if message.receiver != receiver:
            remedy = advice(
                python="A named receiver calls Party.decrypt, and otherwise anyone calls decrypt",
                command="Give --state if, and only if, the shares name you as their receiver",
            )
            raise StateError(
                f"{message} is for {show_receiver(message.receiver)}, and this decryption is for "
                f"{show_receiver(receiver)}. {remedy}"
            )

    return check
