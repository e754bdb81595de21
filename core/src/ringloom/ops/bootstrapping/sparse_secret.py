"""The steps of a bootstrap that involve its sparse secret."""

from dataclasses import replace

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ops import ckks, rlwe, rns, row_views
from ringloom.ops.key_switching import served, switch_key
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


@ckks.on_slots("ckks.mod_raise")
def mod_raise(
    config: CkksConfig,
    x: CiphertextType,
    into: EncapsulationKeyType,
    back: DecapsulationKeyType,
    *,
    scale: float,
) -> CiphertextType:
    """x's coefficients plus the base times small integers, on all primes and declared at `scale`.

    The integers are small because x is under the sparse secret while its modulus grows.
    """
    served(ckks.relinearized(x), into)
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
    """The key of type `to`, from the secret into the sparse one or back."""
    if not isinstance(to, EncapsulationKeyType | DecapsulationKeyType) or sparse != NoiseType(()):
        raise StateError(f"expected one sparse secret, and its key; found {to.describe()}")
    rows = replace(secret.poly, primes=uniform.primes)
    return rlwe.hide_digits.infer(config, (rows, uniform, noise, rows), {"to": to})[0]


@sparse_key.expands
def _(b: Builder, secret: Ref, uniform: Ref, noise: Ref, sparse: Ref, to: SwitchingKeyType) -> Ref:
    secrets = row_views.on_rows(b, secret, to.primes), rns.embedding(b, sparse, primes=to.primes)
    source, target = secrets if isinstance(to, EncapsulationKeyType) else reversed(secrets)
    return rlwe.hide_digits(b, target, uniform, noise, source, to=to)
