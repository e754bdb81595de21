"""The ciphertext operations that need a key switch: relinearization, rotation and conjugation.

Below, x0, x1 and x2 are the components of the ciphertext x. switch(c) is the pair of polynomials
that results from the mod-up of c, the key product and the mod-down, which `basis.py` defines. A
rotation or conjugation applies its automorphism after the key switch, so that several of them can
share one mod-up. That sharing is called hoisting.

Some parameters have a short key switch, in which a ciphertext with few primes left uses only the
last few special primes. P then stands for the product of those, and the others are called skipped.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ops import basis, ckks, rns, row_views
from ringloom.ops.ckks import ntt_operation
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


@ntt_operation("ckks.relinearize")
def relinearize(
    config: CkksConfig, x: CiphertextType, key: RelinearizationKeyType
) -> CiphertextType:
    """Return the two-component ciphertext (x0, x1) + switch(x2), for a product x = (x0, x1, x2).

    switch is the key switch with the relinearization key: mod-up, key product and mod-down. The
    result has the depth and the scale of x.
    """
    if x.components != 3:
        raise StateError("expected a product with 3 components, found 2: it needs no relinearizing")
    return replace(require_key_serves(x, key), axes=(2, *x.batch))


@relinearize.expands
def _(b: Builder, x: Ref, key: Ref) -> Ref:
    x0, x1, x2 = row_views.parts(b, x)
    y0, y1 = _finish_switch(b, raise_digits(b, x2, key), key)
    return row_views.stack(b, rns.add(b, x0, y0), rns.add(b, x1, y1), axis=0)


@ntt_operation("ckks.multiply_relinearize_rescale")
def multiply_relinearize_rescale(
    config: CkksConfig, x: CiphertextType, y: CiphertextType, key: RelinearizationKeyType
) -> CiphertextType:
    """Return the product of the ciphertexts x and y, relinearized and then rescaled.

    The result has two components and is one depth later. Its scale is the product of the operands'
    scales, divided by the primes that the rescale removes. A backend may merge the key switch's
    division with the rescale's, since that gives the same bits.
    """
    ckks.require_depth_left(config, x)
    (product,) = ckks.multiply.infer(config, (x, y), {})
    assert isinstance(product, CiphertextType)
    return ckks.rescaled_type(
        config, replace(require_key_serves(product, key), axes=(2, *product.batch))
    )


@multiply_relinearize_rescale.expands
def _(b: Builder, x: Ref, y: Ref, key: Ref) -> Ref:
    return ckks.rescale(b, relinearize(b, ckks.multiply(b, x, y), key))


@ntt_operation("ckks.rotate")
def rotate(config: CkksConfig, x: CiphertextType, key: RotationKeyType) -> CiphertextType:
    """Return the ciphertext x with its slots rotated by the key's step, as `torch.roll` would.

    For x = (x0, x1), it applies the automorphism X -> X^(5^-step) to (x0, 0) + switch(x1), where
    switch is the key switch with `key`. The result has the depth and the scale of x.
    """
    return require_key_serves(ckks.require_relinearized(x), key)


@ntt_operation("ckks.rotate_many")
def rotate_many(
    config: CkksConfig, x: CiphertextType, *keys: RotationKeyType
) -> list[CiphertextType]:
    """Return a list with one rotation of the ciphertext x for each key.

    The rotations are hoisted, which means that they share one mod-up of x. Each has the same bits
    as a single rotation with its key.
    """
    if not keys:
        raise StateError("expected one or more rotation keys")
    return [require_key_serves(ckks.require_relinearized(x), key) for key in keys]


@ntt_operation("ckks.conjugate")
def conjugate(config: CkksConfig, x: CiphertextType, key: ConjugationKeyType) -> CiphertextType:
    """Return the ciphertext x with every slot replaced by its complex conjugate.

    For x = (x0, x1), it applies the automorphism X -> 1/X to (x0, 0) + switch(x1), where switch is
    the key switch with `key`. The result has the depth and the scale of x.
    """
    return require_key_serves(ckks.require_relinearized(x), key)


@ntt_operation("ckks.switch_key")
def switch_key(config: CkksConfig, x: CiphertextType, key: SwitchingKeyType) -> CiphertextType:
    """Return (x0, 0) + switch(x1): the same message, encrypted under another secret.

    `key` leads either from the secret key to a bootstrap's sparse secret, or back. The result has
    the depth and the scale of x.
    """
    if not isinstance(key, EncapsulationKeyType | DecapsulationKeyType):
        raise StateError(f"expected an encapsulation or decapsulation key, found {key.describe()}")
    return require_key_serves(ckks.require_relinearized(x), key)


@switch_key.expands
@rotate.expands
@rotate_many.expands
@conjugate.expands
def _(b: Builder, x: Ref, *keys: Ref) -> Sequence[Ref]:
    x0, x1 = row_views.parts(b, x)
    raised = raise_digits(b, x1, keys[0])
    return [_switch_and_permute(b, x0, raised, key) for key in keys]


@ntt_operation("ckks.rotation_digits")
def rotation_digits(config: CkksConfig, x: CiphertextType) -> PolyType:
    """Return the mod-up of x1, which all rotations of x can share, even those of later calls.

    The result is `[digit, *batch, limb, N]` modulo QP, for use by `ckks.rotate_with_digits`. Its
    limbs of Q are already multiplied by 1/P, which saves each rotation that part of its mod-down.
    """
    key = RotationKeyType.of(config, ckks.require_relinearized(x).depth)
    rows = config.special_primes_for(x.primes) + x.primes
    return PolyType(row_views.checked_axes((len(key.digits), *x.batch)), rows, Domain.NTT)


@rotation_digits.expands
def _(b: Builder, x: Ref) -> Ref:
    raised = _mod_up_for_switch(b, row_views.parts(b, x)[1], b.config.p_moduli, b.config.digits)
    return _rows_of_q_times_p(b, raised, exponent=-1)


@ntt_operation("ckks.rotate_with_digits")
def rotate_with_digits(
    config: CkksConfig, x: CiphertextType, digits: PolyType, key: RotationKeyType
) -> CiphertextType:
    """Return the same bits as `ckks.rotate`, given `digits`, the `ckks.rotation_digits` of x."""
    if [digits] != list(rotation_digits.infer(config, [x], {})):
        raise StateError(
            f"expected the rotation digits of {x.describe()}, found {digits.describe()}"
        )
    return require_key_serves(x, key)


@rotate_with_digits.expands
def _(b: Builder, x: Ref, digits: Ref, key: Ref) -> Ref:
    raised = _rows_of_q_times_p(b, digits, exponent=1)
    return _switch_and_permute(b, row_views.parts(b, x)[0], raised, key)


def _rows_of_q_times_p(b: Builder, x: Ref, exponent: int) -> Ref:
    """Emit x with its limbs of Q multiplied by P^exponent, and its limbs of P unchanged."""
    special = _special_primes_of(b, x)
    factors = [1 if q in special else pow(math.prod(special), exponent, q) for q in x.type.primes]
    return rns.multiply_scalars(b, x, scalars=tuple((factor, factor) for factor in factors))


def require_key_serves(x: CiphertextType, key: SwitchingKeyType) -> CiphertextType:
    """Return x, after checking that `key` was made for x's depth or an earlier one."""
    if x.depth < key.depth:
        raise StateError(
            f"the ciphertext is at depth {x.depth}, but this is {key.describe()}. Make the key "
            f"with depth={x.depth}, or drop the ciphertext to depth {key.depth}"
        )
    return x


def raise_digits(b: Builder, x: Ref, key: Ref) -> Ref:
    """Emit the mod-up of the polynomial x, for a key switch with `key`."""
    return _mod_up_for_switch(b, x, key.type.special_primes, key.type.digits)


def divide_by_skipped_primes(b: Builder, x: Ref, skipped: Primes) -> Ref:
    """Emit x divided, modulo Q, by the product of the special primes `skipped`.

    A key encrypts the secret that it switches from, multiplied by all the special primes. A short
    key switch divides by only those in use, so x is divided by the skipped ones beforehand.
    """
    if not skipped:
        return x
    return rns.times(b, x, pow(math.prod(skipped), -1, math.prod(x.type.primes)))


def times_key(b: Builder, raised: Ref, key: Ref) -> Ref:
    """Emit the key product, using only the limbs of `key` that the digits `raised` have."""
    if raised.type.primes[0] == key.type.primes[0]:
        return basis.key_product(b, raised, key)
    # A short key switch skips the key's first limbs, which `rns.key_product` cannot do.
    return basis.digits_times_key(b, raised, key)


def _mod_up_for_switch(b: Builder, x: Ref, special: Primes, digits: tuple[int, ...]) -> Ref:
    """Emit the mod-up of the polynomial x, for a key with these `special` primes and `digits`.

    x is raised onto only those special primes that a key switch at x's depth uses.
    """
    used = len(b.config.special_primes_for(x.type.primes))
    x = divide_by_skipped_primes(b, x, special[:-used])
    return basis.mod_up(b, x, special=special[-used:], digits=digits)


def _special_primes_of(b: Builder, x: Ref) -> Primes:
    """Return those primes of x that are special primes."""
    return tuple(prime for prime in x.type.primes if prime in b.config.p_moduli)


def _switch_and_permute(b: Builder, x0: Ref, raised: Ref, key: Ref) -> Ref:
    """Emit the key's automorphism of (x0, 0) + switch(x1), where `raised` is the mod-up of x1."""
    y0, y1 = _finish_switch(b, raised, key)
    switched = row_views.stack(b, rns.add(b, x0, y0), y1, axis=0)
    return rns.automorphism(b, switched, element=key.type.galois_element(b.config))


def _finish_switch(b: Builder, raised: Ref, key: Ref) -> list[Ref]:
    """Emit the key product of the digits `raised` and the mod-down, and return both components."""
    keep = raised.type.primes[len(_special_primes_of(b, raised)) :]
    return row_views.parts(b, basis.mod_down(b, times_key(b, raised, key), keep=keep))
