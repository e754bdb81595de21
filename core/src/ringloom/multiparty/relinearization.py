"""The joint relinearization key. It encrypts the square of the secret, so it takes two rounds.

Party i has its secret s_i and an ephemeral secret u_i. For each key-switching digit there is a
uniform polynomial a that is common to all parties, and a gadget factor g, which is P on that
digit's limbs and 0 on the others. Each e is a new error. The names s, u, h, k and b, with no index,
are the sums over all parties.

    first round:   h_i = e - a u_i + g s_i    and    k_i = e - a s_i
    second round:  b_i = e + s_i h - (u_i + s_i) k

The key is (b, k), because b + s k = g s^2 plus errors that are multiplied by s and u. Those errors
are larger than an ordinary key's, and the division by P does not remove them. The rescale after
each product does.

In the code, a parameter `b` is a Builder, and not the polynomial b.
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

# The names of h, k and b in messages. They also label the errors of those polynomials.
_H, _K, _B = "relinearization h", "relinearization k", "relinearization b"
_EPHEMERAL = "ephemeral secret"


def make_first_share(session: Session, secrets: PartySecrets) -> dict[str, Polynomial]:
    """Return this party's h_i and k_i by name, or none if no relinearization key is needed."""
    if (key_type := _key_type(session)) is None:
        return {}
    ring, secret, digits = secrets.ring, secrets.secret_key, key_type.axes[1:]
    common = common_polynomial(ring.config, session.identifier, key_type.name, key_type)
    ephemeral = secrets.ternary_key(_EPHEMERAL)
    return {
        _H: ring.compute(
            _h_share, secret, ephemeral, common, secrets.error(_H, digits), to=key_type
        ),
        _K: ring.compute(_k_share, secret, common, secrets.error(_K, digits)),
    }


def make_second_share(
    session: Session, secrets: PartySecrets, key_shares: Collection[Message]
) -> dict[str, Polynomial]:
    """Return this party's b_i by name, given every party's key share message.

    The caller must never answer a second set of key shares, because the ephemeral secret is safe
    for one answer only. The result is empty if the model needs no relinearization key.
    """
    if (key_type := _key_type(session)) is None:
        return {}
    h, k = (_sum_of_shares(secrets.ring, key_shares, name, key_type) for name in (_H, _K))
    # If two answers to different sums h and k had the same error, it would cancel in their
    # difference. So the error is derived from the key shares that are answered.
    label = " ".join([_B, *(message.digest.hex() for message in key_shares)])
    operands = secrets.secret_key, secrets.ternary_key(_EPHEMERAL), h, k
    return {_B: secrets.ring.compute(_b_share, *operands, secrets.error(label, key_type.axes[1:]))}


def combine(
    session: Session,
    ring: Ring,
    key_shares: Collection[Message],
    second_shares: Collection[Message],
) -> list[RelinearizationKey]:
    """Return a list with the joint relinearization key, or an empty list if none is needed."""
    if (key_type := _key_type(session)) is None:
        return []
    b, k = (
        _sum_of_shares(ring, second_shares, _B, key_type),
        _sum_of_shares(ring, key_shares, _K, key_type),
    )
    return [ring.key_from(b, k, key_type)]


def _h_share(
    b: Builder, secret: Ref, ephemeral: Ref, common: Ref, error: Ref, *, to: SwitchingKeyType
) -> Ref:
    """Emit h_i = e - a u_i + g s_i."""
    s, u = (row_views.on_rows(b, key, to.primes) for key in (secret, ephemeral))
    return first_component(b, rlwe.hide_digits(b, u, common, error, s, to=to))


def _k_share(b: Builder, secret: Ref, common: Ref, error: Ref) -> Ref:
    """Emit k_i = e - a s_i."""
    return rlwe.masked(b, secret, common, error)


def _b_share(b: Builder, secret: Ref, ephemeral: Ref, h: Ref, k: Ref, error: Ref) -> Ref:
    """Emit b_i = e + s_i h - (u_i + s_i) k."""
    s, u = (row_views.on_rows(b, key, h.type.primes) for key in (secret, ephemeral))
    return rns.add(b, rlwe.masked(b, rns.add(b, u, s), k, error), rns.multiply(b, h, s))


def _sum_of_shares(
    ring: Ring, messages: Collection[Message], name: str, key_type: SwitchingKeyType
) -> Polynomial:
    """Return the sum over all the messages of the polynomial called `name`."""
    return ring.sum(message.polynomial(name, component_type(key_type)) for message in messages)


def _key_type(session: Session) -> SwitchingKeyType | None:
    """Return the type of the model's relinearization key, or None if it needs none."""
    keys = earliest_keys(session.interface.required_keys)
    return next((key for key in keys if isinstance(key, RelinearizationKeyType)), None)
