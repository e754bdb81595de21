"""Joint rotation and conjugation keys, in one round.

Such a key is linear in the secret. So each party makes an ordinary key for its own secret, with
the common polynomials as the second component, and the first components add up to the joint key's.
"""

from collections.abc import Collection, Iterator
from typing import Any

from ringloom.ir import Builder, Ref
from ringloom.multiparty.messages import Message
from ringloom.multiparty.randomness import PartySecrets, common_polynomial
from ringloom.multiparty.ring import Polynomial, Ring, first_component
from ringloom.multiparty.session import Session
from ringloom.ops import rlwe
from ringloom.progress import with_progress
from ringloom.values.keys import SwitchingKey
from ringloom.values.types import (
    ConjugationKeyType,
    RotationKeyType,
    SwitchingKeyType,
    earliest_keys,
)


def make_shares(session: Session, secrets: PartySecrets) -> Iterator[tuple[str, Polynomial]]:
    for key_type in with_progress(_wanted(session), "making key shares"):
        error = secrets.error(key_type.name, key_type.axes[1:])
        operands = secrets.secret_key, _common(session, key_type), error
        yield key_type.name, secrets.ring.compute(_share, *operands, to=key_type)


def combine(
    session: Session, ring: Ring, key_shares: Collection[Message]
) -> Iterator[SwitchingKey[Any]]:
    for key_type in with_progress(_wanted(session), "adding key shares"):
        common = _common(session, key_type)
        total = ring.sum(message.polynomial(key_type.name, common.type) for message in key_shares)
        yield ring.key_from(total, common, key_type)


def _share(b: Builder, secret: Ref, common: Ref, error: Ref, *, to: SwitchingKeyType) -> Ref:
    return first_component(b, rlwe.switching_key(b, secret, common, error, to=to))


def _wanted(session: Session) -> list[SwitchingKeyType]:
    keys = earliest_keys(session.interface.required_keys)
    return [key for key in keys if isinstance(key, RotationKeyType | ConjugationKeyType)]


def _common(session: Session, key_type: SwitchingKeyType) -> Polynomial:
    return common_polynomial(session.interface.config, session.identifier, key_type.name, key_type)
