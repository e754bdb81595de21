"""The joint public key, in one round.

Party i publishes b_i = e_i - a s_i, where s_i is its secret, e_i is a small error, and a is a
uniform polynomial that is common to all parties. Then (sum of b_i, a) is a public key for the joint
secret s, which is the sum of the s_i.
"""

from collections.abc import Iterable

from ringloom.ir import Builder, Ref
from ringloom.multiparty.messages import Message
from ringloom.multiparty.randomness import PartySecrets, common_polynomial
from ringloom.multiparty.ring import Polynomial, Ring, first_component
from ringloom.multiparty.session import Session
from ringloom.ops import rlwe
from ringloom.values.keys import PublicKey
from ringloom.values.types import PublicKeyType

# The name of the share in a message. It also labels the common polynomial and the error.
_NAME = "public"


def make_share(session: Session, secrets: PartySecrets) -> dict[str, Polynomial]:
    """Return this party's b_i, under the name that it has in a message."""
    key_type = PublicKeyType.of(session.interface.config)

    def share(b: Builder, secret: Ref, common: Ref, error: Ref) -> Ref:
        return first_component(b, rlwe.sample(b, secret, common, error, to=key_type))

    operands = secrets.secret_key, _common(session), secrets.error(_NAME, ())
    return {_NAME: secrets.ring.compute(share, *operands)}


def combine(session: Session, ring: Ring, key_shares: Iterable[Message]) -> PublicKey:
    """Return the joint public key, given every party's key share message."""
    common = _common(session)
    total = ring.sum(message.polynomial(_NAME, common.type) for message in key_shares)
    key: PublicKey = ring.key_from(total, common, PublicKeyType.of(ring.config))
    return key


def _common(session: Session) -> Polynomial:
    """Return the common polynomial a."""
    config = session.interface.config
    return common_polynomial(config, session.identifier, _NAME, PublicKeyType.of(config))
