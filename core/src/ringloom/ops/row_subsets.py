"""Key products on any subset of the limbs, for Programs that are split by limb over devices.

Each device, or shard, holds only some limbs (rows) of every key and computes only those limbs of a
result. A key here is therefore just a `PolyType`, `[2, digit, limb, N]`, on exactly the limbs of
the result, with those of special primes first. The addends of `switch_rows` and the ciphertext of
`hoisted_rows` have no special primes, so they hold only the result's last limbs, those of Q. On a
shard with no limb of Q, those operands are omitted.
"""

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ops import basis, hoisting, rns, row_views
from ringloom.values.types import Axes, DiagonalsType, Domain, PolyType, Primes


@operation("rns.switch_rows")
def switch_rows(
    config: CkksConfig,
    x: PolyType,
    key: PolyType,
    *addends: PolyType,
    digits: tuple[int, ...],
    factor: int,
    element: int,
) -> PolyType:
    """Return a key product on the limbs of `key`, plus addends, followed by an automorphism.

    x is the polynomial to switch, in the coefficient domain. It is cut into digits, of `digits[j]`
    limbs each, which are extended to the primes of `key`. `factor` times `addends[c]` is added to
    component c of the key product, for up to two addends. The automorphism is X -> X^element. The
    result is `[2, *x.axes, limb, N]` in the NTT domain, with no mod-down.
    """
    basis.extend.infer(config, [x], {"digits": digits, "primes": key.primes})
    _check_key(config, key, len(digits), key.primes, element)
    if len(addends) > 2:
        raise StateError(
            f"expected at most 2 addends, one for each component, found {len(addends)}"
        )
    for addend in addends:
        _check_last_rows(addend, x.axes, key.primes)
    return PolyType(row_views.checked_axes((2, *x.axes)), key.primes, Domain.NTT)


@switch_rows.expands
def _(
    b: Builder, x: Ref, key: Ref, *addends: Ref, digits: tuple[int, ...], factor: int, element: int
) -> Ref:
    raised = basis.extend(b, x, digits=digits, primes=key.type.primes)
    padded_addends = [_multiply_and_pad(b, addend, key.type.primes, factor) for addend in addends]
    return _key_product_and_permute(b, raised, key, padded_addends, element)


@operation("rns.hoisted_rows")
def hoisted_rows(
    config: CkksConfig,
    diagonals: DiagonalsType,
    raised: PolyType,
    *keys_and_x: PolyType,
    elements: tuple[int, ...],
    terms: hoisting.Terms,
    factor: int,
) -> list[PolyType]:
    """Compute `rns.hoisted_sums` on only those limbs that `diagonals` has.

    `raised` is the mod-up of the ciphertext's second component, on those limbs. `keys_and_x` lists
    a key for each Galois element in `elements` and then, if any of those limbs belongs to Q, the
    ciphertext x itself. `factor` is P, the product of the special primes by which the mod-down will
    divide. `terms` is as in `rns.hoisted_sums`.
    """
    keys, rest = keys_and_x[: len(elements)], keys_and_x[len(elements) :]
    rns.require_domain(raised, Domain.NTT)
    if len(keys) < len(elements) or len(rest) > 1:
        raise StateError(
            f"expected a key for each of {len(elements)} automorphisms and at most one ciphertext, "
            f"found {len(keys_and_x)} keys and ciphertexts in all"
        )
    if not raised.axes:
        raise StateError("expected raised digits [digit, *batch, limb, N], found no digit axis")
    if raised.primes != diagonals.primes:
        raise StateError(
            f"the raised digits are on the primes {raised.primes}, but the diagonals are on "
            f"{diagonals.primes}"
        )
    for key, element in zip(keys, elements, strict=True):
        _check_key(config, key, raised.axes[0], raised.primes, element)
    axes = row_views.checked_axes((2, *raised.axes[1:]))
    for x in rest:
        _check_last_rows(x, axes, raised.primes)
    return hoisting.sum_types(axes, diagonals, len(keys), terms)


@hoisted_rows.expands
def _(
    b: Builder,
    diagonals: Ref,
    raised: Ref,
    *keys_and_x: Ref,
    elements: tuple[int, ...],
    terms: hoisting.Terms,
    factor: int,
) -> list[Ref]:
    primes = raised.type.primes
    if len(keys_and_x) > len(elements):
        x = _multiply_and_pad(b, keys_and_x[-1], primes, factor)
    else:
        x = row_views.zeros(b, like=PolyType((2, *raised.type.axes[1:]), primes, Domain.NTT))
    addends = row_views.parts(b, x)[:1]
    pairs = zip(keys_and_x, elements, strict=False)
    rotations = [
        _key_product_and_permute(b, raised, key, addends, element) for key, element in pairs
    ]
    return hoisting.weighted_sums(b, [*rotations, x], diagonals, terms)


def _key_product_and_permute(
    b: Builder, raised: Ref, key: Ref, addends: list[Ref], element: int
) -> Ref:
    """Emit the key product, add `addends[c]` to its component c, and apply the automorphism."""
    parts = row_views.parts(b, basis.digits_times_key(b, raised, key))
    for component, addend in enumerate(addends):
        parts[component] = rns.add(b, parts[component], addend)
    return rns.apply_automorphism(b, row_views.stack(b, *parts, axis=0), element)


def _multiply_and_pad(b: Builder, x: Ref, primes: Primes, factor: int) -> Ref:
    """Emit `factor` times x on `primes`, with zeros on the leading primes that x lacks."""
    scaled = x if factor == 1 else rns.times(b, x, factor)
    if not (missing_primes := primes[: -len(x.type.primes)]):
        return scaled
    return row_views.join(
        b, row_views.zeros(b, like=PolyType(x.type.axes, missing_primes, Domain.NTT)), scaled
    )


def _check_key(
    config: CkksConfig, key: PolyType, digits: int, primes: Primes, element: int
) -> None:
    """Check the key's number of digits, its primes and its domain, and the Galois `element`."""
    if key.poly != PolyType((2, digits), primes, Domain.NTT):
        raise StateError(
            f"expected a key of {digits} digits, with axes {[2, digits]}, in the NTT domain and on "
            f"the primes {primes}; found {key.poly}"
        )
    rns.automorphism.infer(config, [key], {"element": element})


def _check_last_rows(x: PolyType, axes: Axes, primes: Primes) -> None:
    """Check that x has these `axes`, is in the NTT domain, and is on a suffix of `primes`."""
    if x.poly != PolyType(axes, primes[-len(x.primes) :], Domain.NTT):
        raise StateError(
            f"expected an operand with axes {list(axes)} in the NTT domain, on the last rows of "
            f"the key, whose primes are {primes}; found {x.poly}"
        )
