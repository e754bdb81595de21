"""Operations on slots that switch keys: relinearization, rotation and conjugation."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ops import basis, ckks, rns, row_views
from ringloom.ops.ckks import on_slots
from ringloom.values.types import (
    CiphertextType,
    ConjugationKeyType,
    DecapsulationKeyType,
    Domain,
    EncapsulationKeyType,
    PolyType,
    Primes,
    RelinearizationKeyType,
    RotationKeyType,
    SwitchingKeyType,
)


@on_slots("ckks.relinearize")
def relinearize(
    config: CkksConfig, x: CiphertextType, key: RelinearizationKeyType
) -> CiphertextType:
    """(x0, x1) + switch(x2), where switch is mod-up, key product and mod-down."""
    if x.components != 3:
        raise StateError("expected a product with 3 components, found 2: it needs no relinearizing")
    return replace(served(x, key), axes=(2, *x.batch))


@relinearize.expands
def _(b: Builder, x: Ref, key: Ref) -> Ref:
    x0, x1, x2 = row_views.parts(b, x)
    y0, y1 = _switch(b, raise_digits(b, x2, key), key)
    return row_views.stack(b, rns.add(b, x0, y0), rns.add(b, x1, y1), axis=0)


@on_slots("ckks.multiply_relinearize_rescale")
def multiply_relinearize_rescale(
    config: CkksConfig, x: CiphertextType, y: CiphertextType, key: RelinearizationKeyType
) -> CiphertextType:
    """The three steps in turn. A backend may merge the two divisions, as the bits are equal."""
    ckks.require_depth_left(config, x)
    (product,) = ckks.multiply.infer(config, (x, y), {})
    assert isinstance(product, CiphertextType)
    return ckks.rescaled(config, replace(served(product, key), axes=(2, *product.batch)))


@multiply_relinearize_rescale.expands
def _(b: Builder, x: Ref, y: Ref, key: Ref) -> Ref:
    return ckks.rescale(b, relinearize(b, ckks.multiply(b, x, y), key))


@on_slots("ckks.rotate")
def rotate(config: CkksConfig, x: CiphertextType, key: RotationKeyType) -> CiphertextType:
    """The automorphism of (x0, 0) + switch(x1) that gives `torch.roll(slots, key.step)`."""
    return served(ckks.relinearized(x), key)


@on_slots("ckks.rotate_many")
def rotate_many(
    config: CkksConfig, x: CiphertextType, *keys: RotationKeyType
) -> list[CiphertextType]:
    """`ckks.rotate` with each key, bit for bit, sharing one mod-up."""
    if not keys:
        raise StateError("expected one or more rotation keys")
    return [served(ckks.relinearized(x), key) for key in keys]


@on_slots("ckks.conjugate")
def conjugate(config: CkksConfig, x: CiphertextType, key: ConjugationKeyType) -> CiphertextType:
    """As `ckks.rotate`, with the automorphism X -> 1/X."""
    return served(ckks.relinearized(x), key)


@on_slots("ckks.switch_key")
def switch_key(config: CkksConfig, x: CiphertextType, key: SwitchingKeyType) -> CiphertextType:
    """(x0, 0) + switch(x1), into a bootstrap's sparse secret or back."""
    if not isinstance(key, EncapsulationKeyType | DecapsulationKeyType):
        raise StateError(f"expected a key into the sparse secret or back, found {key.describe()}")
    return served(ckks.relinearized(x), key)


@switch_key.expands
@rotate.expands
@rotate_many.expands
@conjugate.expands
def _(b: Builder, x: Ref, *keys: Ref) -> Sequence[Ref]:
    x0, x1 = row_views.parts(b, x)
    raised = raise_digits(b, x1, keys[0])
    return [_switch_and_permute(b, x0, raised, key) for key in keys]


@on_slots("ckks.rotation_digits")
def rotation_digits(config: CkksConfig, x: CiphertextType) -> PolyType:
    """The mod-up of x1, which all rotations of x can share, even those of later calls.

    Its rows of Q are divided by P, which saves each rotation that part of its mod-down.
    """
    key = RotationKeyType.of(config, ckks.relinearized(x).depth)
    rows = config.special_primes_for(x.primes) + x.primes
    return PolyType(row_views.bounded((len(key.digits), *x.batch)), rows, Domain.NTT)


@rotation_digits.expands
def _(b: Builder, x: Ref) -> Ref:
    raised = _raised_for(b, row_views.parts(b, x)[1], b.config.p_moduli, b.config.digits)
    return _rows_of_q_times_p(b, raised, exponent=-1)


@on_slots("ckks.rotate_with_digits")
def rotate_with_digits(
    config: CkksConfig, x: CiphertextType, digits: PolyType, key: RotationKeyType
) -> CiphertextType:
    """`ckks.rotate`, bit for bit, given the `ckks.rotation_digits` of x."""
    if [digits] != list(rotation_digits.infer(config, [x], {})):
        raise StateError(f"expected the rotation digits of {x.describe()}")
    return served(x, key)


@rotate_with_digits.expands
def _(b: Builder, x: Ref, digits: Ref, key: Ref) -> Ref:
    raised = _rows_of_q_times_p(b, digits, exponent=1)
    return _switch_and_permute(b, row_views.parts(b, x)[0], raised, key)


def _rows_of_q_times_p(b: Builder, x: Ref, exponent: int) -> Ref:
    special = _special_rows(b, x)
    factors = [1 if q in special else pow(math.prod(special), exponent, q) for q in x.type.primes]
    return rns.multiply_scalars(b, x, scalars=tuple((factor, factor) for factor in factors))


def served(x: CiphertextType, key: SwitchingKeyType) -> CiphertextType:
    if x.depth < key.depth:
        raise StateError(
            f"the ciphertext is at depth {x.depth}, but this is {key.describe()}. Make the key "
            f"with depth={x.depth}, or drop the ciphertext to depth {key.depth}"
        )
    return x


def raise_digits(b: Builder, x: Ref, key: Ref) -> Ref:
    """Emit the mod-up of x, onto the special primes that its switch with this key uses."""
    return _raised_for(b, x, key.type.special_primes, key.type.digits)


def over_skipped_primes(b: Builder, x: Ref, skipped: Primes) -> Ref:
    """Emit x divided by these primes modulo Q, as `SwitchingKeyType.skipped_primes` explains."""
    if not skipped:
        return x
    return rns.times(b, x, pow(math.prod(skipped), -1, math.prod(x.type.primes)))


def times_key(b: Builder, raised: Ref, key: Ref) -> Ref:
    """Emit the key product, on those rows of the key that the raised digits have."""
    if raised.type.primes[0] == key.type.primes[0]:
        return basis.key_product(b, raised, key)
    return basis.digits_times_key(b, raised, key)


def _raised_for(b: Builder, x: Ref, special: Primes, digits: tuple[int, ...]) -> Ref:
    used = len(b.config.special_primes_for(x.type.primes))
    x = over_skipped_primes(b, x, special[:-used])
    return basis.mod_up(b, x, special=special[-used:], digits=digits)


def _special_rows(b: Builder, x: Ref) -> Primes:
    return tuple(prime for prime in x.type.primes if prime in b.config.p_moduli)


def _switch_and_permute(b: Builder, x0: Ref, raised: Ref, key: Ref) -> Ref:
    y0, y1 = _switch(b, raised, key)
    switched = row_views.stack(b, rns.add(b, x0, y0), y1, axis=0)
    return rns.automorphism(b, switched, element=key.type.galois_element(b.config))


def _switch(b: Builder, raised: Ref, key: Ref) -> list[Ref]:
    keep = raised.type.primes[len(_special_rows(b, raised)) :]
    return row_views.parts(b, basis.mod_down(b, times_key(b, raised, key), keep=keep))
