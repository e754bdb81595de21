"""The steps that add up the parties' shares, into the joint keys or a decrypted result.

They need no secret, so anyone who has the messages can do them.
"""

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
    """Return the joint public key and evaluation keys of `session`.

    `messages` has every party's message from each of the three rounds, in any order, as bytes or
    paths. It is an error if a message is missing, repeated or damaged, or if a key share does not
    match its commitment, and the error names the sender. The arithmetic runs on `backend`, or on
    the installed plugins if that is None, and on `device`.
    """
    ring = Ring(as_session(session).interface.config, backend, device)
    rounds = Round.COMMITMENT, Round.KEY_SHARE, Round.RELINEARIZATION
    with received(session, messages, *rounds) as (commitment_messages, key_shares, second_shares):
        digests = commitments.committed_digests(commitment_messages)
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
    """Decrypt `result` with the parties' `shares`, and return it as tensors of real numbers.

    `result` is what the model's `run` returned, and the tensors have its structure. `shares` has
    each party's `decryption_share(result)`, made with no receiver, as bytes or paths. For shares
    that name a receiver, use `Party.decrypt`. `backend` and `device` are as for `joint_keys`.
    """
    ring = Ring(as_session(session).interface.config, backend, device)
    reply = Reply(session.interface, result, None)
    with received(session, shares, Round.DECRYPTION, check=share_check(reply, None)) as (messages,):
        return reply.decode(
            ring, lambda part: (message.polynomial(part.name, part.c1.type) for message in messages)
        )


def share_check(reply: Reply, receiver: str | None) -> Callable[[Message], None]:
    """Return a function that raises unless a decryption share is for `reply` and `receiver`.

    `reply` has the results of one run of the model. A `receiver` of None stands for all parties.
    """

    def check(message: Message) -> None:
        if message.digests != [reply.digest]:
            raise StateError(f"{message} was made for another result")
        if message.receiver != receiver:
            remedy = advice(
                python="Shares for one party go to its Party.decrypt, and shares for all parties "
                "go to multiparty.decrypt",
                command="Give --state if, and only if, the shares name you as their receiver",
            )
            raise StateError(
                f"{message} is for {show_receiver(message.receiver)}, and this decryption is for "
                f"{show_receiver(receiver)}. {remedy}"
            )

    return check
