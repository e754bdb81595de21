"""RNS operations that change a polynomial's basis of primes, and sums of products.

A hybrid key switch of a polynomial x modulo Q has three steps. Each is an operation of its own, so
that several rotations can share some of them:

1. `mod_up` cuts the limbs of x into groups, called digits, and extends each digit to the modulus
   QP, where P is the product of the special primes. The results are the raised digits.
2. `key_product` multiplies each raised digit by its part of the key, and sums the products.
3. `mod_down` divides the sum by P, which also shrinks the key's noise.

A row is one limb, and a run is a sequence of consecutive limbs.
"""

import functools
import math
from dataclasses import replace

from ringloom.config import CkksConfig
from ringloom.config.chain import split_digits
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ops import rns, row_views
from ringloom.values.types import Domain, PolyType, Primes, SwitchingKeyType


@operation("rns.sum_products")
def sum_products(config: CkksConfig, *factors: PolyType) -> PolyType:
    """Return x_0 y_0 + x_1 y_1 + ..., where `factors` lists all the x_i and then all the y_i.

    All are polynomials on the same primes in the NTT domain, as is the result. Their leading axes
    broadcast.
    """
    if len(factors) % 2:
        raise StateError(f"expected pairs of factors, found {len(factors)} operands")
    return rns.require_domain(rns.pointwise_type(*factors), Domain.NTT)


@sum_products.expands
def _(b: Builder, *factors: Ref) -> Ref:
    pairs = zip(factors[: len(factors) // 2], factors[len(factors) // 2 :], strict=True)
    return functools.reduce(lambda x, y: rns.add(b, x, y), (rns.multiply(b, *p) for p in pairs))


@operation("rns.sum_tensor_products")
def sum_tensor_products(config: CkksConfig, *pairs: PolyType, addends: int) -> PolyType:
    """Return the sum of the products (x0 y0, x0 y1 + x1 y0, x1 y1) of several operands x and y.

    Each operand is a pair of polynomials, such as (x0, x1). `pairs` lists all the x and then all
    the y. If `addends` is 1 rather than 0, one more operand comes before them, and is added to the
    first two components of the sum. Every operand is `[2, *batch, limb, N]` in the NTT domain, and
    the result is `[3, *batch, limb, N]`.
    """
    first = rns.require_domain(pairs[0].poly, Domain.NTT)
    if any(x.poly != first for x in pairs):
        found = [f"axes {list(x.axes)} on primes {x.primes} ({x.domain})" for x in pairs]
        raise StateError(
            "expected operands that all have the same axes, primes and domain, found "
            f"{', '.join(dict.fromkeys(found))}"
        )
    if first.axes[:1] != (2,):
        raise StateError(f"expected operands with 2 components, found axes {list(first.axes)}")
    if addends not in (0, 1):
        raise StateError(f"addends must be 0 or 1, found {addends}")
    factors = len(pairs) - addends
    if not factors or factors % 2:
        raise StateError(f"expected one or more pairs of factors, found {factors} factors")
    return replace(first, axes=row_views.checked_axes((3, *first.axes[1:])))


@sum_tensor_products.expands
def _(b: Builder, *pairs: Ref, addends: int) -> Ref:
    half = (len(pairs) + addends) // 2
    x0, x1 = zip(*(row_views.parts(b, x) for x in pairs[addends:half]), strict=True)
    y0, y1 = zip(*(row_views.parts(b, y) for y in pairs[half:]), strict=True)
    sums = [sum_products(b, *x0, *y0), sum_products(b, *x0, *x1, *y1, *y0)]
    if addends:
        sums = [rns.add(b, x, z) for x, z in zip(sums, row_views.parts(b, pairs[0]), strict=True)]
    return row_views.stack(b, *sums, sum_products(b, *x1, *y1), axis=0)


@operation("rns.mod_up")
def mod_up(
    config: CkksConfig, x: PolyType, *, special: tuple[int, ...], digits: tuple[int, ...]
) -> PolyType:
    """Return the digits of x, each extended to the primes `special` followed by all of x's primes.

    This is the first step of a key switch. Digit j is x modulo the next `digits[j]` of its primes,
    as a centred integer, and `digits` may cover more primes than x has. x is `[*axes, limb, N]` and
    the result is `[digit, *axes, limb, N]`, both in the NTT domain.
    """
    rns.require_domain(x, Domain.NTT)
    if sum(digits) < len(x.primes) or min(digits) < 1:
        raise StateError(
            f"digits {digits} do not cover {len(x.primes)} rows with nonempty groups: expected "
            f"sizes of 1 or more, whose sum is at least {len(x.primes)}"
        )
    axes = row_views.checked_axes((len(split_digits(x.primes, digits)), *x.axes))
    return PolyType(axes, rns.require_known_primes(config, special + x.primes), Domain.NTT)


@mod_up.expands
def _(b: Builder, x: Ref, *, special: Primes, digits: tuple[int, ...]) -> Ref:
    sizes = tuple(map(len, split_digits(x.type.primes, digits)))
    return extend(b, rns.inverse_ntt(b, x), digits=sizes, primes=special + x.type.primes)


@operation("rns.extend")
def extend(
    config: CkksConfig, x: PolyType, *, digits: tuple[int, ...], primes: tuple[int, ...]
) -> PolyType:
    """Return the digits of x, each converted to `primes`, in the NTT domain.

    This is `rns.mod_up` for an x in the coefficient domain, and for any target primes. `digits`
    holds the number of limbs in each digit, and must add up to exactly the limbs of x.
    """
    rns.require_domain(x, Domain.COEFFICIENT)
    if sum(digits) != len(x.primes) or min(digits) < 1:
        raise StateError(
            f"digits {digits} do not add up to {len(x.primes)} rows in nonempty groups: expected "
            f"sizes of 1 or more, whose sum is exactly {len(x.primes)}"
        )
    return PolyType(
        row_views.checked_axes((len(digits), *x.axes)),
        rns.require_known_primes(config, primes),
        Domain.NTT,
    )


@extend.expands
def _(b: Builder, x: Ref, *, digits: tuple[int, ...], primes: Primes) -> Ref:
    runs = split_digits(x.type.primes, digits)
    raised = [rns.convert(b, row_views.on_rows(b, x, run), primes=primes) for run in runs]
    return rns.ntt(b, row_views.stack(b, *raised, axis=0))


@operation("rns.key_product")
def key_product(config: CkksConfig, raised: PolyType, key: SwitchingKeyType) -> PolyType:
    """Return the inner product of the digits `raised`, which come from a mod-up, with a key.

    This is the second step of a key switch: the sum over j of digit j times the key's pair of
    polynomials for digit j. `raised` is `[digit, *axes, limb, N]` and the result is
    `[2, *axes, limb, N]`, both modulo QP and in the NTT domain.
    """
    rns.require_domain(raised, Domain.NTT)
    digits = len(key.runs(raised.primes[len(key.special_primes) :]))
    if key.primes[: len(raised.primes)] != raised.primes or raised.axes[:1] != (digits,):
        raise StateError(
            f"the digits were not raised for {key.describe()}: expected {digits} digits on the "
            f"key's first primes, found axes {list(raised.axes)} on the primes {raised.primes}"
        )
    return replace(raised.poly, axes=(2, *raised.axes[1:]))


def digits_times_key(b: Builder, raised: Ref, key: Ref) -> Ref:
    """Emit the key product from simpler operations, on the primes that `raised` has.

    Unlike for `key_product`, those may be any run of the key's primes, and the key's type may be a
    `PolyType` that is not a `SwitchingKeyType`.
    """
    digits, key = row_views.parts(b, raised), row_views.on_rows(b, key, raised.type.primes)
    pairs = [row_views.select(b, key, axis=1, index=index) for index in range(len(digits))]
    return sum_products(
        b, *digits, *(row_views.on_batch(b, p, raised.type.axes[1:]) for p in pairs)
    )


key_product.expands(digits_times_key)


@operation("rns.mod_down")
def mod_down(config: CkksConfig, x: PolyType, *, keep: tuple[int, ...]) -> PolyType:
    """Return x divided by the product of its primes outside `keep`, rounded to nearest.

    `keep` lists consecutive primes of x. The result is on those primes, in the domain of x. This is
    the last step of a key switch, and also a rescale. The rounding is exact, so one division by
    both the special primes and a rescale's primes gives the same bits as the two divisions in turn.
    """
    row_views.row_span(x.primes, keep)
    if keep == x.primes:
        raise StateError("expected at least one prime to divide by")
    return replace(x.poly, primes=keep)


@mod_down.expands
def _(b: Builder, x: Ref, *, keep: Primes) -> Ref:
    if x.type.domain == Domain.NTT:
        return mod_down_and_permute(b, x, keep, element=1)
    dropped = _rows_outside(b, x, keep)
    remainder = rns.convert(b, dropped, primes=keep)
    return _quotient(b, row_views.rows(b, x, primes=keep), remainder, dropped.type.primes)


@operation("rns.divide_out")
def divide_out(config: CkksConfig, dropped: PolyType, kept: PolyType, *, element: int) -> PolyType:
    """Return some limbs of a mod-down, followed by the automorphism X -> X^element.

    The operands are limbs of one polynomial. `dropped` has the limbs of all the primes to divide
    by, in the coefficient domain. `kept` has any of the other limbs, in the NTT domain. The result
    has the primes and the domain of `kept`, so devices that hold different limbs can each compute
    their own limbs of the quotient.
    """
    rns.require_domain(dropped, Domain.COEFFICIENT)
    if dropped.axes != kept.axes:
        raise StateError(
            f"expected rows of one polynomial, found axes {list(dropped.axes)} and "
            f"{list(kept.axes)}"
        )
    if shared := set(dropped.primes) & set(kept.primes):
        raise StateError(f"the primes {sorted(shared)} cannot be both dropped and kept")
    rns.automorphism.infer(config, [kept], {"element": element})
    return kept.poly


@divide_out.expands
def _(b: Builder, dropped: Ref, kept: Ref, *, element: int) -> Ref:
    remainder = rns.ntt(b, rns.convert(b, dropped, primes=kept.type.primes))
    return rns.apply_automorphism(b, _quotient(b, kept, remainder, dropped.type.primes), element)


def mod_down_and_permute(b: Builder, x: Ref, keep: Primes, element: int) -> Ref:
    """Emit the mod-down of x to the primes `keep`, and then the automorphism X -> X^element.

    x and the result are in the NTT domain.
    """
    dropped = rns.inverse_ntt(b, _rows_outside(b, x, keep))
    return divide_out(b, dropped, row_views.rows(b, x, primes=keep), element=element)


def _rows_outside(b: Builder, x: Ref, keep: Primes) -> Ref:
    """Emit the limbs of x before and after the run `keep`, as one polynomial."""
    span = row_views.row_span(x.type.primes, keep)
    ends = [run for run in (x.type.primes[: span.start], x.type.primes[span.stop :]) if run]
    views = [row_views.rows(b, x, primes=run) for run in ends]
    return row_views.join(b, *views) if len(views) > 1 else views[0]


def _quotient(b: Builder, kept: Ref, remainder: Ref, dropped: Primes) -> Ref:
    """Emit (`kept` - `remainder`) / D, where D is the product of the primes `dropped`.

    `kept` has some limbs of a polynomial, and `remainder` is that polynomial's centred remainder
    modulo D, on the same primes. The division is therefore exact.
    """
    inverses = tuple((pow(math.prod(dropped), -1, q),) * 2 for q in kept.type.primes)
    return rns.multiply_scalars(b, rns.subtract(b, kept, remainder), scalars=inverses)


@operation("rns.mixed_radix")
def mixed_radix(config: CkksConfig, x: PolyType) -> PolyType:
    """Return the balanced mixed-radix digits d_i of x = d_0 + q_0 (d_1 + q_1 (d_2 + ...)).

    Limb i of the result holds d_i, which lies in (-q_i/2, q_i/2), as a residue modulo q_i. Both x
    and the result are in the coefficient domain. Decoding sums these digits to recover each
    coefficient.
    """
    return rns.require_domain(x, Domain.COEFFICIENT).poly


@mixed_radix.expands
def _(b: Builder, x: Ref) -> Ref:
    digits = []
    while len(x.type.primes) > 1:
        digits.append(row_views.rows(b, x, primes=x.type.primes[:1]))
        x = mod_down(b, x, keep=x.type.primes[1:])
    return row_views.join(b, *digits, x)
