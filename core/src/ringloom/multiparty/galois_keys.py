"""Joint rotation and conjugation keys, in one round.

Such a key is linear in the secret. So each party makes an ordinary key for its own secret, and all
these keys have the same second component: uniform polynomials, called the common polynomials. The
first components are the shares, and add up to the joint key's first component.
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
    """Yield the name of each rotation or conjugation key, with this party's share of it."""
    for key_type in with_progress(_key_types(session), "making key shares"):
        error = secrets.error(key_type.name, key_type.axes[1:])
        operands = secrets.secret_key, _common(session, key_type), error
        yield key_type.name, secrets.ring.compute(_share, *operands, to=key_type)


def combine(
    session: Session, ring: Ring, key_shares: Collection[Message]
) -> Iterator[SwitchingKey[Any]]:
    """Yield each joint rotation or conjugation key, given every party's key share message."""
    for key_type in with_progress(_key_types(session), "adding key shares"):
        common = _common(session, key_type)
        total = ring.sum(message.polynomial(key_type.name, common.type) for message in key_shares)
        yield ring.key_from(total, common, key_type)


def _share(b: Builder, secret: Ref, common: Ref, error: Ref, *, to: SwitchingKeyType) -> Ref:
    """Emit the first component of this party's own key of type `to`."""
    return first_component(b, rlwe.switching_key(b, secret, common, error, to=to))


def _key_types(session: Session) -> list[SwitchingKeyType]:
    """Return the types of the rotation and conjugation keys that the session's model needs."""
    keys = earliest_keys(session.interface.required_keys)
    return [key for key in keys if isinstance(key, RotationKeyType | ConjugationKeyType)]


def _common(session: Session, key_type: SwitchingKeyType) -> Polynomial:
    """Return the common polynomials of one key, one for each key-switching digit."""
    return common_polynomial(session.interface.config, session.identifier, key_type.name, key_type)
