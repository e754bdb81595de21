"""Key products on any subset of the primes, such as the rows that one shard holds.

A key is a plain polynomial here, `[2, digit, limb, N]` on exactly the rows of the result. An
operand that exists only over Q has the last of those rows, and is left out where there is none.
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
    """The key product of the coefficients x, plus `factor` times an addend on each component.

    The automorphism `element` follows.
    """
    basis.extend.infer(config, [x], {"digits": digits, "primes": key.primes})
    _check_key(config, key, len(digits), key.primes, element)
    if len(addends) > 2:
        raise StateError(f"expected an addend for each of 2 components, found {len(addends)}")
    for addend in addends:
        _check_last_rows(addend, x.axes, key.primes)
    return PolyType(row_views.bounded((2, *x.axes)), key.primes, Domain.NTT)


@switch_rows.expands
def _(
    b: Builder, x: Ref, key: Ref, *addends: Ref, digits: tuple[int, ...], factor: int, element: int
) -> Ref:
    raised = basis.extend(b, x, digits=digits, primes=key.type.primes)
    lifted = [_lifted(b, addend, key.type.primes, factor) for addend in addends]
    return _switched(b, raised, key, lifted, element)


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
    """`rns.hoisted_sums`, given the raised digits, a key for each element and then x itself.

    `factor` is P.
    """
    keys, rest = keys_and_x[: len(elements)], keys_and_x[len(elements) :]
    rns.require_domain(raised, Domain.NTT)
    if (
        len(keys) < len(elements)
        or rest[1:]
        or not raised.axes
        or raised.primes != diagonals.primes
    ):
        raise StateError("expected digits on the diagonals' rows, and a key for each automorphism")
    for key, element in zip(keys, elements, strict=True):
        _check_key(config, key, raised.axes[0], raised.primes, element)
    axes = row_views.bounded((2, *raised.axes[1:]))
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
        x = _lifted(b, keys_and_x[-1], primes, factor)
    else:
        x = row_views.zeros(b, like=PolyType((2, *raised.type.axes[1:]), primes, Domain.NTT))
    addends = row_views.parts(b, x)[:1]
    pairs = zip(keys_and_x, elements, strict=False)
    babies = [_switched(b, raised, key, addends, element) for key, element in pairs]
    return hoisting.weighted_sums(b, [*babies, x], diagonals, terms)


def _switched(b: Builder, raised: Ref, key: Ref, addends: list[Ref], element: int) -> Ref:
    parts = row_views.parts(b, basis.digits_times_key(b, raised, key))
    for component, addend in enumerate(addends):
        parts[component] = rns.add(b, parts[component], addend)
    return rns.permuted(b, row_views.stack(b, *parts, axis=0), element)


def _lifted(b: Builder, x: Ref, primes: Primes, factor: int) -> Ref:
    """Return `factor` times x, with zeros on the leading primes that x lacks."""
    scaled = x if factor == 1 else rns.times(b, x, factor)
    if not (lacking := primes[: -len(x.type.primes)]):
        return scaled
    return row_views.join(
        b, row_views.zeros(b, like=PolyType(x.type.axes, lacking, Domain.NTT)), scaled
    )


def _check_key(
    config: CkksConfig, key: PolyType, digits: int, primes: Primes, element: int
) -> None:
    if key.poly != PolyType((2, digits), primes, Domain.NTT):
        raise StateError(f"expected a key of {digits} digits on the result's rows")
    rns.automorphism.infer(config, [key], {"element": element})


def _check_last_rows(x: PolyType, axes: Axes, primes: Primes) -> None:
    if x.poly != PolyType(axes, primes[-len(x.primes) :], Domain.NTT):
        raise StateError(f"expected an operand with axes {list(axes)} on the last rows of the key")
