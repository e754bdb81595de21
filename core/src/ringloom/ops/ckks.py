"""Arithmetic on slots that needs no key. Results are in the NTT domain."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from ringloom.config import CkksConfig
from ringloom.errors import ParameterError, StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import Operation, operation
from ringloom.ops import basis, rns, row_views
from ringloom.values.encoding import check_capacity
from ringloom.values.types import (
    Axes,
    CiphertextType,
    Domain,
    IntegerType,
    MessageType,
    PlaintextType,
    SlotsType,
    same_scale,
    show_scale,
    stacked,
)


def in_ntt_domain(b: Builder, x: Ref) -> Ref:
    """The coercion by which every operation accepts either domain."""
    return to_ntt(b, x) if isinstance(x.type, SlotsType) and x.type.domain != Domain.NTT else x


SCALE_SLACK = 2.0**12  # a scale within this factor of its depth's can be moved precisely

on_slots = functools.partial(operation, coerce=in_ntt_domain)


@operation("ckks.to_ntt")
def to_ntt(config: CkksConfig, x: SlotsType) -> SlotsType:
    return replace(x, domain=Domain.NTT)


@to_ntt.expands
def _(b: Builder, x: Ref) -> Ref:
    return x if x.type.domain == Domain.NTT else rns.ntt(b, x)


@operation("ckks.to_coefficients")
def to_coefficients(config: CkksConfig, x: SlotsType) -> SlotsType:
    return replace(x, domain=Domain.COEFFICIENT)


@to_coefficients.expands
def _(b: Builder, x: Ref) -> Ref:
    return rns.inverse_ntt(b, x) if x.type.domain == Domain.NTT else x


@operation("ckks.encode")
def encode(config: CkksConfig, message: MessageType, *, depth: int, scale: float) -> PlaintextType:
    """The plaintext of a message, made on the host: once, when linking, if it is a material."""
    return PlaintextType.at(config, message.axes[:-1], depth, usable_scale(config, scale))


@operation("ckks.embed")
def embed(config: CkksConfig, x: IntegerType, *, depth: int, scale: float) -> PlaintextType:
    """The plaintext whose coefficients are x."""
    return PlaintextType.at(config, x.axes, depth, usable_scale(config, scale))


@embed.expands
def _(b: Builder, x: Ref, *, depth: int, scale: float) -> Ref:
    return rns.embedding(b, x, primes=b.config.primes_at(depth))


@on_slots("ckks.add")
def add(config: CkksConfig, x: CiphertextType, y: CiphertextType) -> CiphertextType:
    """x + y. A product that is not yet relinearized may be either operand."""
    return _sum_type(x, y, max(x.components, y.components))


@add.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    return _componentwise(b, rns.add, x, y)


@on_slots("ckks.subtract")
def subtract(config: CkksConfig, x: CiphertextType, y: CiphertextType) -> CiphertextType:
    """x - y."""
    return _sum_type(x, y, max(x.components, y.components))


@subtract.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    return _componentwise(b, rns.subtract, x, y)


@on_slots("ckks.negate")
def negate(config: CkksConfig, x: CiphertextType) -> CiphertextType:
    return x


@negate.expands
def _(b: Builder, x: Ref) -> Ref:
    return rns.times(b, x, -1)


@on_slots("ckks.add_plaintext")
def add_plaintext(config: CkksConfig, x: CiphertextType, y: PlaintextType) -> CiphertextType:
    """Adds y to component 0."""
    return _sum_type(x, y, x.components)


@add_plaintext.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    first, *rest = row_views.parts(b, row_views.on_batch(b, x, _batch(x, y)))
    return row_views.stack(b, rns.add(b, first, y), *rest, axis=0)


@on_slots("ckks.add_scalar")
def add_scalar(config: CkksConfig, x: CiphertextType, *, value: complex) -> CiphertextType:
    """Adds `value`, rounded at x's scale, to every slot."""
    check_capacity(config, math.hypot(value.real, value.imag), x.depth, x.scale)
    return x


@add_scalar.expands
def _(b: Builder, x: Ref, *, value: complex) -> Ref:
    first, *rest = row_views.parts(b, x)
    scalars = rns.constant(b.config, x.type.primes, *_rounded(value, x.type.scale))
    return row_views.stack(b, rns.add_scalars(b, first, scalars=scalars), *rest, axis=0)


@on_slots("ckks.multiply_scalar")
def multiply_scalar(
    config: CkksConfig, x: CiphertextType, *, value: complex, scale: float
) -> CiphertextType:
    """Multiplies every slot by `value`, rounded at `scale`. The scales multiply."""
    if scale < 1:
        raise ParameterError(f"the constant's scale must be at least 1, found {scale}")
    check_capacity(config, math.hypot(value.real, value.imag), x.depth, scale)
    result = CiphertextType.at(config, x.axes, x.depth, x.scale * scale)
    real, imaginary = (part / Fraction(scale) for part in _rounded(value, scale))
    rough = abs(complex(real, imaginary) - value) > 2.0**-20 * abs(value)
    if rough and scale < 2 * config.N:
        raise ParameterError(
            f"at scale {show_scale(scale)} the constant {value} would round to "
            f"{complex(real, imaginary)}. Give it a larger scale, or leave the scale out"
        )
    return result


@multiply_scalar.expands
def _(b: Builder, x: Ref, *, value: complex, scale: float) -> Ref:
    scalars = rns.constant(b.config, x.type.primes, *_rounded(value, scale))
    return rns.multiply_scalars(b, x, scalars=scalars)


@on_slots("ckks.multiply_plaintext")
def multiply_plaintext(config: CkksConfig, x: CiphertextType, y: PlaintextType) -> CiphertextType:
    """Multiplies each component by y. The scales multiply."""
    return _product_type(config, x, y, x.components)


@multiply_plaintext.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    return rns.multiply(b, row_views.on_batch(b, x, _batch(x, y)), y)


@on_slots("ckks.sum_plaintext_products")
def sum_plaintext_products(config: CkksConfig, *factors: SlotsType) -> CiphertextType:
    """x_0 y_0 + x_1 y_1 + ..., given all the ciphertexts and then all the plaintexts."""
    half = len(factors) // 2
    xs = [x for x in factors[:half] if isinstance(x, CiphertextType)]
    ys = [y for y in factors[half:] if isinstance(y, PlaintextType)]
    if not len(xs) == len(ys) == len(factors) / 2:
        raise StateError("expected some ciphertexts and then as many plaintexts")
    if len({x.components for x in xs}) > 1:
        raise StateError("some of the ciphertexts are products that need relinearizing first")
    terms = (_product_type(config, x, y, x.components) for x, y in zip(xs, ys, strict=True))
    return functools.reduce(lambda x, y: _sum_type(x, y, x.components), terms)


@sum_plaintext_products.expands
def _(b: Builder, *factors: Ref) -> Ref:
    half, batch = len(factors) // 2, _batch(*factors)
    spread = [row_views.on_batch(b, x, batch) for x in factors[:half]]
    return basis.sum_products(b, *spread, *factors[half:])


@on_slots("ckks.multiply")
def multiply(config: CkksConfig, x: CiphertextType, y: CiphertextType) -> CiphertextType:
    """(x0 y0, x0 y1 + x1 y0, x1 y1). The scales multiply."""
    return _product_type(config, relinearized(x), relinearized(y), 3)


@multiply.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    (x0, x1), (y0, y1) = row_views.parts(b, x), row_views.parts(b, y)
    cross = basis.sum_products(b, x0, x1, y1, y0)
    return row_views.stack(b, rns.multiply(b, x0, y0), cross, rns.multiply(b, x1, y1), axis=0)


@on_slots("ckks.rescale")
def rescale(config: CkksConfig, x: CiphertextType) -> CiphertextType:
    """Divides x and its scale by the last group of primes, rounding to nearest."""
    return rescaled(config, x)


@rescale.expands
def _(b: Builder, x: Ref) -> Ref:
    return basis.mod_down(b, x, keep=b.config.primes_at(x.type.depth + 1))


@on_slots("ckks.drop")
def drop(config: CkksConfig, x: SlotsType, *, depth: int) -> SlotsType:
    """Leaves out the rows that `depth` no longer has. The scale stays."""
    if not x.depth <= depth <= config.max_depth:
        raise StateError(
            f"a value at depth {x.depth} can drop to depths {x.depth} to {config.max_depth}, "
            f"not to {depth}"
        )
    return x.at(config, x.axes, depth, x.scale)


@drop.expands
def _(b: Builder, x: Ref, *, depth: int) -> Ref:
    return row_views.on_rows(b, x, b.config.primes_at(depth))


@on_slots("ckks.move")
def move(config: CkksConfig, x: SlotsType, *, depth: int, scale: float) -> SlotsType:
    """The same slots at `depth` and `scale`: a product by an integer, then a rescale if need be."""
    if not x.depth <= depth <= config.max_depth:
        raise StateError(
            f"matching the scales needs depth {depth}, but a value at depth {x.depth} can reach "
            f"only up to max_depth {config.max_depth}. Use a deeper chain, or encode at one scale"
        )
    _route(config, x, depth, usable_scale(config, scale))
    return x.at(config, x.axes, depth, scale)


@move.expands
def _(b: Builder, x: Ref, *, depth: int, scale: float) -> Ref:
    start, factor = _route(b.config, x.type, depth, scale)
    x = row_views.on_rows(b, x, b.config.primes_at(start))
    x = x if factor == 1 else rns.times(b, x, factor)
    return x if start == depth else basis.mod_down(b, x, keep=b.config.primes_at(depth))


def _route(config: CkksConfig, x: SlotsType, depth: int, scale: float) -> tuple[int, int]:
    """Return the latest depth to start from, and the factor, that reach `scale` precisely."""
    for start in range(depth, x.depth - 1, -1):
        divisor = math.prod(config.primes_at(start)[len(config.primes_at(depth)) :])
        factor = Fraction(scale) * divisor / Fraction(x.scale)
        if (
            abs(round(factor) / factor - 1) < 2.0**-48
            or factor > config.default_scale / SCALE_SLACK
        ):
            return start, round(factor)
    raise StateError(
        f"{x.describe()} cannot reach scale {show_scale(scale)} at depth {depth} without losing "
        "precision. Encode it at the scale of its depth"
    )


@operation("ckks.stack")
def stack(config: CkksConfig, *items: SlotsType) -> SlotsType:
    """The operands along a new first batch axis."""
    result = stacked(items)
    row_views.bounded(result.axes)
    return result


@stack.expands
def _(b: Builder, *items: Ref) -> Ref:
    if len({item.type.domain for item in items}) > 1:
        items = tuple(in_ntt_domain(b, item) for item in items)
    return row_views.stack(b, *items, axis=items[0].type.batch_start)


@operation("ckks.take")
def take(config: CkksConfig, x: CiphertextType, *, index: int) -> CiphertextType:
    """One position on the first batch axis."""
    if not x.batch or not 0 <= index < x.batch[0]:
        raise StateError(f"the batch shape {list(x.batch)} has no position {index}")
    return replace(x, axes=(x.components, *x.batch[1:]))


@take.expands
def _(b: Builder, x: Ref, *, index: int) -> Ref:
    return row_views.select(b, x, axis=1, index=index)


@on_slots("ckks.sum_batch")
def sum_batch(config: CkksConfig, x: CiphertextType, *, axis: int) -> CiphertextType:
    """The sum over one batch axis."""
    if not -len(x.batch) <= axis < len(x.batch):
        raise StateError(
            f"the batch shape {list(x.batch)} has no axis {axis}. Ciphertext.stack_batch makes one"
        )
    at = 1 + axis % len(x.batch)
    return replace(x, axes=x.axes[:at] + x.axes[at + 1 :])


@sum_batch.expands
def _(b: Builder, x: Ref, *, axis: int) -> Ref:
    items = row_views.parts(b, x, 1 + axis % len(x.type.batch))
    return functools.reduce(lambda total, item: rns.add(b, total, item), items)


def usable_scale(config: CkksConfig, scale: float) -> float:
    """One rounding moves a slot by up to about N / scale, so a smaller scale holds nothing."""
    if scale < 2 * config.N:
        raise StateError(
            f"a scale of {show_scale(scale)} would be lost in rounding; expected at least "
            f"2N = {2 * config.N}"
        )
    return scale


def relinearized(x: CiphertextType) -> CiphertextType:
    if x.components != 2:
        raise StateError(
            f"expected 2 components, found a product with {x.components}. Relinearize it first"
        )
    return x


def require_depth_left(config: CkksConfig, x: SlotsType) -> None:
    if x.depth >= config.max_depth:
        raise StateError(
            f"no rescale is left: the ciphertext is at depth {x.depth}, and max_depth is "
            f"{config.max_depth}. Use a deeper chain, such as CkksConfig.for_depth({x.depth + 1})"
        )


def rescaled(config: CkksConfig, x: CiphertextType) -> CiphertextType:
    require_depth_left(config, x)
    scale = x.scale / math.prod(config.group_at(x.depth))
    if same_scale(
        scale, config.scale_at(x.depth + 1)
    ):  # or each square would double a last-place error
        scale = config.scale_at(x.depth + 1)
    try:
        usable_scale(config, scale)
    except StateError as error:
        raise StateError(
            f"from depth {x.depth} of {config.max_depth}, {error}. Rescale once after each "
            "product; drop_to_depth moves on without one"
        ) from None
    return CiphertextType.at(config, x.axes, x.depth + 1, scale)


def _require_one_depth(x: SlotsType, y: SlotsType) -> None:
    if x.depth != y.depth:
        raise StateError(
            f"expected operands at one depth, found depth {x.depth} and depth {y.depth}. Bring "
            f"both to depth {max(x.depth, y.depth)}: with drop_to_depth before a product, and by "
            "multiply_scalar(x, 1.0) and a rescale before a sum. An Evaluator does this itself"
        )


def _sum_type(x: CiphertextType, y: SlotsType, components: int) -> CiphertextType:
    _require_one_depth(x, y)
    if not same_scale(x.scale, y.scale):
        raise StateError(
            f"expected operands at one scale, found {show_scale(x.scale)} and "
            f"{show_scale(y.scale)}. Encode at the ciphertext's scale, or rescale the product"
        )
    return replace(x, axes=row_views.bounded((components, *row_views.broadcast(x.batch, y.batch))))


def _product_type(
    config: CkksConfig, x: CiphertextType, y: SlotsType, components: int
) -> CiphertextType:
    _require_one_depth(x, y)
    axes = row_views.bounded((components, *row_views.broadcast(x.batch, y.batch)))
    return CiphertextType.at(config, axes, x.depth, x.scale * y.scale)


def _batch(*operands: Ref) -> Axes:
    return row_views.broadcast(*(operand.type.batch for operand in operands))


def _componentwise(b: Builder, combine: Operation, x: Ref, y: Ref) -> Ref:
    batch = _batch(x, y)
    x, y = row_views.on_batch(b, x, batch), row_views.on_batch(b, y, batch)
    if x.type.axes == y.type.axes:
        return combine(b, x, y)
    xs, ys = row_views.parts(b, x), row_views.parts(b, y)
    last = xs[2] if xs[2:] else ys[2] if combine is rns.add else rns.times(b, ys[2], -1)
    return row_views.stack(b, combine(b, xs[0], ys[0]), combine(b, xs[1], ys[1]), last, axis=0)


def _rounded(value: complex, scale: float) -> Sequence[int]:
    return [round(Fraction(part) * Fraction(scale)) for part in (value.real, value.imag)]
