"""Composites over rows of primes: the parts of a key switch, which rotations can share."""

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
    """x_0 y_0 + x_1 y_1 + ..., given all the x and then all the y."""
    if len(factors) % 2:
        raise StateError(f"expected pairs of factors, found {len(factors)} operands")
    return rns.require_domain(rns.pointwise(*factors), Domain.NTT)


@sum_products.expands
def _(b: Builder, *factors: Ref) -> Ref:
    pairs = zip(factors[: len(factors) // 2], factors[len(factors) // 2 :], strict=True)
    return functools.reduce(lambda x, y: rns.add(b, x, y), (rns.multiply(b, *p) for p in pairs))


@operation("rns.sum_tensor_products")
def sum_tensor_products(config: CkksConfig, *pairs: PolyType, addends: int) -> PolyType:
    """The sum of (x0 y0, x0 y1 + x1 y0, x1 y1), given all the x and then all the y.

    With `addends` of 1, the first operand is added to the first two components.
    """
    like = rns.require_domain(pairs[0].poly, Domain.NTT)
    factors = len(pairs) - addends
    is_alike = all(x.poly == like for x in pairs) and like.axes[:1] == (2,)
    if not is_alike or addends not in (0, 1) or not factors or factors % 2:
        raise StateError("expected pairs of factors and at most one addend, with 2 components each")
    return replace(like, axes=row_views.bounded((3, *like.axes[1:])))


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
    """Each digit of x, a run of `digits[j]` rows, converted to `special` and all of x's primes.

    The digits form a new first axis.
    """
    rns.require_domain(x, Domain.NTT)
    if sum(digits) < len(x.primes) or min(digits) < 1:
        raise StateError(f"digits {digits} do not cover {len(x.primes)} rows")
    axes = row_views.bounded((len(split_digits(x.primes, digits)), *x.axes))
    return PolyType(axes, rns.known(config, special + x.primes), Domain.NTT)


@mod_up.expands
def _(b: Builder, x: Ref, *, special: Primes, digits: tuple[int, ...]) -> Ref:
    sizes = tuple(map(len, split_digits(x.type.primes, digits)))
    return extend(b, rns.inverse_ntt(b, x), digits=sizes, primes=special + x.type.primes)


@operation("rns.extend")
def extend(
    config: CkksConfig, x: PolyType, *, digits: tuple[int, ...], primes: tuple[int, ...]
) -> PolyType:
    """As `rns.mod_up`, from coefficients and onto any `primes`. The digits cover x exactly."""
    rns.require_domain(x, Domain.COEFFICIENT)
    if sum(digits) != len(x.primes) or min(digits) < 1:
        raise StateError(f"digits {digits} do not add up to {len(x.primes)} rows")
    return PolyType(
        row_views.bounded((len(digits), *x.axes)), rns.known(config, primes), Domain.NTT
    )


@extend.expands
def _(b: Builder, x: Ref, *, digits: tuple[int, ...], primes: Primes) -> Ref:
    runs = split_digits(x.type.primes, digits)
    raised = [rns.convert(b, row_views.on_rows(b, x, run), primes=primes) for run in runs]
    return rns.ntt(b, row_views.stack(b, *raised, axis=0))


@operation("rns.key_product")
def key_product(config: CkksConfig, raised: PolyType, key: SwitchingKeyType) -> PolyType:
    """The sum over j of raised digit j times the key's digit j, as `[2, *axes, limb, N]`."""
    rns.require_domain(raised, Domain.NTT)
    digits = len(key.runs(raised.primes[len(key.special_primes) :]))
    if key.primes[: len(raised.primes)] != raised.primes or raised.axes[:1] != (digits,):
        raise StateError(f"the digits were not raised for {key.describe()}")
    return replace(raised.poly, axes=(2, *raised.axes[1:]))


def digits_times_key(b: Builder, raised: Ref, key: Ref) -> Ref:
    digits, key = row_views.parts(b, raised), row_views.on_rows(b, key, raised.type.primes)
    pairs = [row_views.select(b, key, axis=1, index=index) for index in range(len(digits))]
    return sum_products(
        b, *digits, *(row_views.on_batch(b, p, raised.type.axes[1:]) for p in pairs)
    )


key_product.expands(digits_times_key)


@operation("rns.mod_down")
def mod_down(config: CkksConfig, x: PolyType, *, keep: tuple[int, ...]) -> PolyType:
    """x divided by the product of its primes outside the run `keep`, rounded to nearest.

    The rounding is exact, so one division by P and a rescale's primes equals the two in turn.
    """
    row_views.row_span(x.primes, keep)
    if keep == x.primes:
        raise StateError("expected at least one prime to divide by")
    return replace(x.poly, primes=keep)


@mod_down.expands
def _(b: Builder, x: Ref, *, keep: Primes) -> Ref:
    if x.type.domain == Domain.NTT:
        return divided_under(b, x, keep, element=1)
    dropped = _rows_outside(b, x, keep)
    remainder = rns.convert(b, dropped, primes=keep)
    return _quotient(b, row_views.rows(b, x, primes=keep), remainder, dropped.type.primes)


@operation("rns.divide_out")
def divide_out(config: CkksConfig, dropped: PolyType, kept: PolyType, *, element: int) -> PolyType:
    """As `rns.mod_down`, given the dropped rows as coefficients and any of the kept rows.

    The automorphism `element` follows.
    """
    rns.require_domain(dropped, Domain.COEFFICIENT)
    if dropped.axes != kept.axes or set(dropped.primes) & set(kept.primes):
        raise StateError("expected distinct rows of one polynomial")
    rns.automorphism.infer(config, [kept], {"element": element})
    return kept.poly


@divide_out.expands
def _(b: Builder, dropped: Ref, kept: Ref, *, element: int) -> Ref:
    remainder = rns.ntt(b, rns.convert(b, dropped, primes=kept.type.primes))
    return rns.permuted(b, _quotient(b, kept, remainder, dropped.type.primes), element)


def divided_under(b: Builder, x: Ref, keep: Primes, element: int) -> Ref:
    """Emit the mod-down of x, which is in the NTT domain, and then an automorphism."""
    dropped = rns.inverse_ntt(b, _rows_outside(b, x, keep))
    return divide_out(b, dropped, row_views.rows(b, x, primes=keep), element=element)


def _rows_outside(b: Builder, x: Ref, keep: Primes) -> Ref:
    span = row_views.row_span(x.type.primes, keep)
    ends = [run for run in (x.type.primes[: span.start], x.type.primes[span.stop :]) if run]
    views = [row_views.rows(b, x, primes=run) for run in ends]
    return row_views.join(b, *views) if views[1:] else views[0]


def _quotient(b: Builder, kept: Ref, remainder: Ref, dropped: Primes) -> Ref:
    inverses = tuple((pow(math.prod(dropped), -1, q),) * 2 for q in kept.type.primes)
    return rns.multiply_scalars(b, rns.subtract(b, kept, remainder), scalars=inverses)


@operation("rns.mixed_radix")
def mixed_radix(config: CkksConfig, x: PolyType) -> PolyType:
    """Row i holds, modulo q_i, the balanced digit d_i of x = d_0 + q_0 (d_1 + q_1 (...))."""
    return rns.require_domain(x, Domain.COEFFICIENT).poly


@mixed_radix.expands
def _(b: Builder, x: Ref) -> Ref:
    digits = []
    while x.type.primes[1:]:
        digits.append(row_views.rows(b, x, primes=x.type.primes[:1]))
        x = mod_down(b, x, keep=x.type.primes[1:])
    return row_views.join(b, *digits, x)
