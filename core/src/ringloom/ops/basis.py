"""Composites over rows of primes: the parts of a key switch, which rotations can share."""

import functools
import math
from dataclasses import replace

from ringloom.config import CkksConfig
from ringloom.config.chain import split_digits
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ops import layout, rns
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
    axes = layout.bounded((len(split_digits(x.primes, digits)), *x.axes))
    return PolyType(axes, rns.known(config, special + x.primes), Domain.NTT)


@mod_up.expands
def _(b: Builder, x: Ref, *, special: Primes, digits: tuple[int, ...]) -> Ref:
    coefficients, basis = rns.inverse_ntt(b, x), special + x.type.primes
    raised = [
        rns.convert(b, layout.on_rows(b, coefficients, digit), primes=basis)
        for digit in split_digits(x.type.primes, digits)
    ]
    return rns.ntt(b, layout.stack(b, *raised, axis=0))


@operation("rns.key_product")
def key_product(config: CkksConfig, raised: PolyType, key: SwitchingKeyType) -> PolyType:
    """The sum over j of raised digit j times the key's digit j, as `[2, *axes, limb, N]`."""
    rns.require_domain(raised, Domain.NTT)
    digits = len(key.runs(raised.primes[len(key.special_primes) :]))
    if key.primes[: len(raised.primes)] != raised.primes or raised.axes[:1] != (digits,):
        raise StateError(f"the digits were not raised for {key.describe()}")
    return replace(raised.poly, axes=(2, *raised.axes[1:]))


@key_product.expands
def _(b: Builder, raised: Ref, key: Ref) -> Ref:
    digits, key = layout.parts(b, raised), layout.on_rows(b, key, raised.type.primes)
    pairs = [layout.select(b, key, axis=1, index=index) for index in range(len(digits))]
    return sum_products(b, *digits, *(layout.on_batch(b, p, raised.type.axes[1:]) for p in pairs))


@operation("rns.mod_down")
def mod_down(config: CkksConfig, x: PolyType, *, keep: tuple[int, ...]) -> PolyType:
    """x divided by the product of its primes outside the run `keep`, rounded to nearest.

    The rounding is exact, so one division by P and a rescale's primes equals the two in turn.
    """
    layout.row_span(x.primes, keep)
    if keep == x.primes:
        raise StateError("expected at least one prime to divide by")
    return replace(x.poly, primes=keep)


@mod_down.expands
def _(b: Builder, x: Ref, *, keep: Primes) -> Ref:
    span = layout.row_span(x.type.primes, keep)
    ends = [run for run in (x.type.primes[: span.start], x.type.primes[span.stop :]) if run]
    views = [layout.rows(b, x, primes=run) for run in ends]
    dropped = layout.join(b, *views) if views[1:] else views[0]
    if x.type.domain == Domain.NTT:
        remainder = rns.ntt(b, rns.convert(b, rns.inverse_ntt(b, dropped), primes=keep))
    else:
        remainder = rns.convert(b, dropped, primes=keep)
    divisor = math.prod(dropped.type.primes)
    inverses = tuple((pow(divisor, -1, q),) * 2 for q in keep)
    multiple = rns.subtract(b, layout.rows(b, x, primes=keep), remainder)
    return rns.multiply_scalars(b, multiple, scalars=inverses)


@operation("rns.mixed_radix")
def mixed_radix(config: CkksConfig, x: PolyType) -> PolyType:
    """Row i holds, modulo q_i, the balanced digit d_i of x = d_0 + q_0 (d_1 + q_1 (...))."""
    return rns.require_domain(x, Domain.COEFFICIENT).poly


@mixed_radix.expands
def _(b: Builder, x: Ref) -> Ref:
    digits = []
    while x.type.primes[1:]:
        digits.append(layout.rows(b, x, primes=x.type.primes[:1]))
        x = mod_down(b, x, keep=x.type.primes[1:])
    return layout.join(b, *digits, x)
