"""The joint public key, in one round.

Party i publishes b_i = e_i - a s_i for the common polynomial a. Then (sum of b_i, a) is a public
key of the joint secret s, which is the sum of the s_i.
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

_NAME = "public"


def make_share(session: Session, secrets: PartySecrets) -> dict[str, Polynomial]:
    key_type = PublicKeyType.of(session.interface.config)

    def share(b: Builder, secret: Ref, common: Ref, error: Ref) -> Ref:
        return first_component(b, rlwe.sample(b, secret, common, error, to=key_type))

    operands = secrets.secret_key, _common(session), secrets.error(_NAME, ())
    return {_NAME: secrets.ring.compute(share, *operands)}


def combine(session: Session, ring: Ring, key_shares: Iterable[Message]) -> PublicKey:
    common = _common(session)
    total = ring.sum(message.polynomial(_NAME, common.type) for message in key_shares)
    key: PublicKey = ring.key_from(total, common, PublicKeyType.of(ring.config))
    return key


def _common(session: Session) -> Polynomial:
    config = session.interface.config
    return common_polynomial(config, session.identifier, _NAME, PublicKeyType.of(config))
