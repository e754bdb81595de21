"""The joint relinearization key. It hides the square of the secret, so it takes two rounds.

Party i has its secret s_i and an ephemeral secret u_i. For each digit there is a common polynomial
a, and g is P on that digit's rows. Each e is a new error, and a name with no index is the sum over
all parties.

    first round:   h_i = e - a u_i + g s_i    and    k_i = e - a s_i
    second round:  b_i = e + s_i h - (u_i + s_i) k

The key is (b, k), because b + s k = g s^2 plus errors that are multiplied by s and u. That noise
is more than the special primes absorb, and the rescale after each product divides it away.
"""

from collections.abc import Collection

from ringloom.ir import Builder, Ref
from ringloom.multiparty.messages import Message
from ringloom.multiparty.randomness import PartySecrets, common_polynomial
from ringloom.multiparty.ring import Polynomial, Ring, component_type, first_component
from ringloom.multiparty.session import Session
from ringloom.ops import rlwe, rns, row_views
from ringloom.values.keys import RelinearizationKey
from ringloom.values.types import RelinearizationKeyType, SwitchingKeyType, earliest_keys

_H, _K, _B = "relinearization h", "relinearization k", "relinearization b"
_EPHEMERAL = "ephemeral secret"


def make_first_share(session: Session, secrets: PartySecrets) -> dict[str, Polynomial]:
    if (key_type := _wanted(session)) is None:
        return {}
    ring, secret, digits = secrets.ring, secrets.secret_key, key_type.axes[1:]
    common = common_polynomial(ring.config, session.identifier, key_type.name, key_type)
    ephemeral = secrets.ternary_key(_EPHEMERAL)
    return {
        _H: ring.compute(_h, secret, ephemeral, common, secrets.error(_H, digits), to=key_type),
        _K: ring.compute(_k, secret, common, secrets.error(_K, digits)),
    }


def make_second_share(
    session: Session, secrets: PartySecrets, key_shares: Collection[Message]
) -> dict[str, Polynomial]:
    """The caller must make sure that this is the only use of the ephemeral secret."""
    if (key_type := _wanted(session)) is None:
        return {}
    h, k = (_total(secrets.ring, key_shares, name, key_type) for name in (_H, _K))
    # The same error on other sums would cancel in a difference, so it depends on the shares.
    label = " ".join([_B, *(message.digest.hex() for message in key_shares)])
    operands = secrets.secret_key, secrets.ternary_key(_EPHEMERAL), h, k
    return {_B: secrets.ring.compute(_b, *operands, secrets.error(label, key_type.axes[1:]))}


def combine(
    session: Session,
    ring: Ring,
    key_shares: Collection[Message],
    second_shares: Collection[Message],
) -> list[RelinearizationKey]:
    """Return the key, or no key if the Program multiplies no two ciphertexts."""
    if (key_type := _wanted(session)) is None:
        return []
    b, k = _total(ring, second_shares, _B, key_type), _total(ring, key_shares, _K, key_type)
    return [ring.key_from(b, k, key_type)]


def _h(
    b: Builder, secret: Ref, ephemeral: Ref, common: Ref, error: Ref, *, to: SwitchingKeyType
) -> Ref:
    s, u = (row_views.on_rows(b, key, to.primes) for key in (secret, ephemeral))
    return first_component(b, rlwe.hide_digits(b, u, common, error, s, to=to))


def _k(b: Builder, secret: Ref, common: Ref, error: Ref) -> Ref:
    return rlwe.masked(b, secret, common, error)


def _b(b: Builder, secret: Ref, ephemeral: Ref, h: Ref, k: Ref, error: Ref) -> Ref:
    s, u = (row_views.on_rows(b, key, h.type.primes) for key in (secret, ephemeral))
    return rns.add(b, rlwe.masked(b, rns.add(b, u, s), k, error), rns.multiply(b, h, s))


def _total(
    ring: Ring, messages: Collection[Message], name: str, key_type: SwitchingKeyType
) -> Polynomial:
    return ring.sum(message.polynomial(name, component_type(key_type)) for message in messages)


def _wanted(session: Session) -> SwitchingKeyType | None:
    keys = earliest_keys(session.interface.required_keys)
    return next((key for key in keys if isinstance(key, RelinearizationKeyType)), None)
