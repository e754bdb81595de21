"""ModRaise by sparse-secret encapsulation, and the operation that makes its two keys.

Raising the modulus from the base q0 adds q0 I to the plaintext, and the integers I grow with the
number of nonzero coefficients in the secret. So the ciphertext is first switched to a sparse secret
with only 32 nonzero coefficients, using the encapsulation key. It is then raised, and switched back
using the decapsulation key. A sparse secret is secure only at a small modulus, so the one key that
is encrypted under it, the encapsulation key, has just q0 and a few special primes.
"""

from dataclasses import replace

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ops import ckks, rlwe, rns, row_views
from ringloom.ops.key_switching import require_key_serves, switch_key
from ringloom.values.types import (
    CiphertextType,
    DecapsulationKeyType,
    EncapsulationKeyType,
    NoiseType,
    PolyType,
    SecretKeyType,
    SwitchingKeyType,
    ValueType,
)


@ckks.ntt_operation("ckks.mod_raise")
def mod_raise(
    config: CkksConfig,
    x: CiphertextType,
    into: EncapsulationKeyType,
    back: DecapsulationKeyType,
    *,
    scale: float,
) -> CiphertextType:
    """Return x, which has only the base modulus q0 left, as a ciphertext on the whole chain.

    The result decrypts to x's plaintext plus q0 I, for a polynomial I of small integers. It is at
    `config.min_depth`, and `scale` is only recorded in the result's type. The key `into` switches
    to the sparse secret, and `back` switches back to the secret key.
    """
    require_key_serves(ckks.require_relinearized(x), into)
    return CiphertextType.at(config, x.axes, config.min_depth, scale)


@mod_raise.expands
def _(b: Builder, x: Ref, into: Ref, back: Ref, *, scale: float) -> Ref:
    top = CiphertextType.at(b.config, x.type.axes, b.config.min_depth, scale)
    raised = rns.convert(b, rns.inverse_ntt(b, switch_key(b, x, into)), primes=top.primes)
    return switch_key(b, row_views.cast(b, rns.ntt(b, raised), to=top), back)


@operation("rlwe.sparse_key")
def sparse_key(
    config: CkksConfig,
    secret: SecretKeyType,
    uniform: PolyType,
    noise: NoiseType,
    sparse: NoiseType,
    *,
    to: ValueType,
) -> ValueType:
    """Return the encapsulation or the decapsulation key, whichever the type `to` is.

    The first switches from `secret` to the sparse secret, whose coefficients are `sparse`, and the
    second switches back. `uniform` and `noise` are the randomness of `rlwe.hide_digits`.
    """
    if not isinstance(to, EncapsulationKeyType | DecapsulationKeyType):
        raise StateError(f"expected an encapsulation or decapsulation key, found {to.describe()}")
    if sparse != NoiseType(()):
        raise StateError(
            "expected one sparse secret, with a single int64 word for each coefficient, found "
            f"axes {list(sparse.axes)} and {sparse.words} words"
        )
    rows = replace(secret.poly, primes=uniform.primes)
    return rlwe.hide_digits.infer(config, (rows, uniform, noise, rows), {"to": to})[0]


@sparse_key.expands
def _(b: Builder, secret: Ref, uniform: Ref, noise: Ref, sparse: Ref, to: SwitchingKeyType) -> Ref:
    secrets = row_views.on_rows(b, secret, to.primes), rns.embedding(b, sparse, primes=to.primes)
    source, target = secrets if isinstance(to, EncapsulationKeyType) else reversed(secrets)
    return rlwe.hide_digits(b, target, uniform, noise, source, to=to)
