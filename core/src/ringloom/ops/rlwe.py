"""The operations that make keys, encrypt and decrypt.

They draw no randomness. The caller samples it and passes it in as operands, so the same operands
always give the same bits. Below, s is the secret key, `uniform` is a uniformly random polynomial,
and `noise` is an integer polynomial with small random coefficients. An attribute named `to` is the
type of the result.
"""

import math
from dataclasses import replace

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ops import basis, ckks, rns, row_views
from ringloom.values.types import (
    CiphertextType,
    Domain,
    IntegerType,
    NoiseType,
    PlaintextType,
    PolyType,
    Primes,
    PublicKeyType,
    RelinearizationKeyType,
    SecretKeyType,
    SlotsType,
    SwitchingKeyType,
    ValueType,
)


@operation("rlwe.secret_key")
def secret_key(config: CkksConfig, ternary: NoiseType) -> SecretKeyType:
    """Return the secret key whose coefficients are `ternary`, over all primes in the NTT domain."""
    _require(ternary, NoiseType(()))
    return SecretKeyType.of(config)


@secret_key.expands
def _(b: Builder, ternary: Ref) -> Ref:
    return rns.embedding(b, ternary, primes=b.config.moduli)


@operation("rlwe.sample")
def sample(
    config: CkksConfig, secret: SecretKeyType, uniform: PolyType, noise: NoiseType, *, to: ValueType
) -> ValueType:
    """Return the RLWE sample (noise - uniform s, uniform), as a value of type `to`.

    The sample is a public key or, if the caller added an encoded message to `noise`, a ciphertext
    under the secret key.
    """
    row_views.row_span(secret.primes, uniform.primes)
    _require(noise, NoiseType(uniform.axes, noise.words))
    (result,) = row_views.cast.infer(
        config, [replace(uniform, axes=(2, *uniform.axes))], {"to": to}
    )
    rns.require_domain(uniform, Domain.NTT)
    return result


@sample.expands
def _(b: Builder, secret: Ref, uniform: Ref, noise: Ref, *, to: ValueType) -> Ref:
    return row_views.stack(b, masked(b, secret, uniform, noise), uniform, axis=0)


@operation("rlwe.hide_digits")
def hide_digits(
    config: CkksConfig,
    secret: PolyType,
    uniform: PolyType,
    noise: NoiseType,
    source: PolyType,
    *,
    to: ValueType,
) -> ValueType:
    """Return a key of type `to` that switches ciphertexts from the secret `source` to `secret`.

    The key has a part for each digit of a key switch. Part j is the RLWE sample
    (noise_j - uniform_j secret, uniform_j), with P times `source` added to its first polynomial on
    the limbs of digit j. P is the product of the key's special primes. Both secrets must be given
    on the key's primes, in the NTT domain.
    """
    if not isinstance(to, SwitchingKeyType):
        raise StateError(f"`to` must be the type of an evaluation key, found {to.describe()}")
    _require(uniform.poly, replace(to.poly, axes=to.axes[1:]))
    _require(noise, NoiseType(to.axes[1:]))
    for polynomial in (secret, source):
        _require(polynomial.poly, replace(to.poly, axes=()))
    return to


@hide_digits.expands
def _(b: Builder, secret: Ref, uniform: Ref, noise: Ref, source: Ref, to: SwitchingKeyType) -> Ref:
    factor, terms = math.prod(to.special_primes), []
    for digit in to.runs(to.primes[len(to.special_primes) :]):
        gadget = tuple((factor % q if q in digit else 0,) * 2 for q in to.primes)
        terms.append(rns.multiply_scalars(b, source, scalars=gadget))
    hidden = rns.add(b, masked(b, secret, uniform, noise), row_views.stack(b, *terms, axis=0))
    return row_views.stack(b, hidden, uniform, axis=0)


@operation("rlwe.switching_key")
def switching_key(
    config: CkksConfig, secret: SecretKeyType, uniform: PolyType, noise: NoiseType, *, to: ValueType
) -> ValueType:
    """Return the relinearization, rotation or conjugation key that the type `to` describes.

    A relinearization key switches from s^2 to s. A rotation or conjugation key switches from s to
    the image of s under the inverse of the key's automorphism, so the automorphism that follows the
    key switch restores s.
    """
    rows = replace(secret.poly, primes=uniform.primes)
    return hide_digits.infer(config, (rows, uniform, noise, rows), {"to": to})[0]


@switching_key.expands
def _(b: Builder, secret: Ref, uniform: Ref, noise: Ref, *, to: SwitchingKeyType) -> Ref:
    s = row_views.on_rows(b, secret, to.primes)
    if isinstance(to, RelinearizationKeyType):
        return hide_digits(b, s, uniform, noise, rns.multiply(b, s, s), to=to)
    inverse = pow(to.galois_element(b.config), -1, 2 * b.config.N)
    return hide_digits(b, rns.automorphism(b, s, element=inverse), uniform, noise, s, to=to)


@operation("rlwe.encrypt")
def encrypt(
    config: CkksConfig,
    key: PublicKeyType,
    mask: NoiseType,
    noise: NoiseType,
    message: IntegerType,
    *,
    depth: int,
    scale: float,
) -> CiphertextType:
    """Return the public-key encryption round((mask key + noise) / p) + (message, 0).

    `message` holds the encoded coefficients, `mask` is the encryption's ephemeral secret, and p is
    the last special prime. Dividing by p leaves only a rounding error as noise. The result is a
    ciphertext at `depth` and `scale`, in the NTT domain.
    """
    _require(mask, NoiseType(message.axes))
    _require(noise, NoiseType((2, *message.axes)))
    return CiphertextType.at(config, noise.axes, depth, ckks.require_usable_scale(config, scale))


@encrypt.expands
def _(b: Builder, key: Ref, mask: Ref, noise: Ref, message: Ref, depth: int, scale: float) -> Ref:
    keep = b.config.primes_at(depth)
    primes = key.type.primes[: 1 + len(keep)]
    key = row_views.on_batch(b, row_views.on_rows(b, key, primes), message.type.axes)
    product = rns.multiply(b, key, rns.embedding(b, mask, primes=primes))
    zero = basis.mod_down(b, rns.add(b, product, rns.embedding(b, noise, primes=primes)), keep=keep)
    first, second = row_views.parts(b, zero)
    return row_views.stack(
        b, rns.add(b, first, rns.embedding(b, message, primes=keep)), second, axis=0
    )


@ckks.ntt_operation("rlwe.decrypt")
def decrypt(config: CkksConfig, x: CiphertextType, secret: SecretKeyType, *, rows: int) -> PolyType:
    """Return the decryption x0 + x1 s + ... of the ciphertext x, modulo its first `rows` primes.

    x0, x1 and so on are the components of x. The result is `[*batch, rows, N]`, and holds each
    coefficient as its mixed-radix digits (see `rns.mixed_radix`), ready for decoding on the host.
    """
    return _digits_type(x, rows)


@decrypt.expands
def _(b: Builder, x: Ref, secret: Ref, *, rows: int) -> Ref:
    primes = x.type.primes[:rows]
    s = row_views.on_rows(b, secret, primes)
    *lower, total = row_views.parts(b, row_views.on_rows(b, x, primes))
    for component in reversed(lower):
        total = rns.add(b, rns.multiply(b, total, s), component)
    return basis.mixed_radix(b, rns.inverse_ntt(b, total))


@operation("rlwe.read")
def read(config: CkksConfig, x: PlaintextType, *, rows: int) -> PolyType:
    """Return the coefficients of the plaintext x modulo its first `rows` primes.

    They come in the same form as the result of `rlwe.decrypt`.
    """
    return _digits_type(x, rows)


@read.expands
def _(b: Builder, x: Ref, *, rows: int) -> Ref:
    x = row_views.on_rows(b, x, x.type.primes[:rows])
    return basis.mixed_radix(b, rns.inverse_ntt(b, x) if x.type.domain == Domain.NTT else x)


def masked(b: Builder, secret: Ref, uniform: Ref, noise: Ref) -> Ref:
    """Emit noise - uniform secret, component 0 of an RLWE sample, on the primes of `uniform`."""
    primes: Primes = uniform.type.primes
    product = rns.multiply(b, uniform, row_views.on_rows(b, secret, primes))
    return rns.subtract(b, rns.embedding(b, noise, primes=primes), product)


def _digits_type(x: SlotsType, rows: int) -> PolyType:
    """Return the type of the mixed-radix digits of x's first `rows` limbs."""
    if not 1 <= rows <= len(x.primes):
        raise StateError(f"expected 1 to {len(x.primes)} rows, found {rows}")
    return PolyType(x.batch, x.primes[:rows], Domain.COEFFICIENT)


def _require(found: ValueType, expected: ValueType) -> None:
    if found != expected:
        raise StateError(f"expected {expected}, found {found}")
