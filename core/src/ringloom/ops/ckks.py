"""The CKKS operations that need no key: encoding, sums, products, rescaling and batching.

The components of a ciphertext x are written x0, x1 and, before relinearization, x2. Operations that
are defined with `ntt_operation` accept operands in either domain and return the NTT domain. The
batch axes of two operands broadcast. Unless a docstring says otherwise, the result has the depth
and the scale of x. The standard scale of a depth is `config.scale_at(depth)`, at which messages are
encoded there by default.
"""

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
    """Emit the NTT of x if it is a ciphertext or plaintext in the coefficient domain.

    Any other operand is returned as it is.
    """
    return to_ntt(b, x) if isinstance(x.type, SlotsType) and x.type.domain != Domain.NTT else x


# Changing a scale multiplies by a rounded integer. That counts as precise if the integer exceeds
# `config.default_scale / SCALE_SLACK`, so a scale within this factor of its depth's standard scale
# can be changed precisely.
SCALE_SLACK = 2.0**12

# Like `@operation`, but ciphertext and plaintext operands are first brought into the NTT domain.
ntt_operation = functools.partial(operation, coerce=in_ntt_domain)


@operation("ckks.to_ntt")
def to_ntt(config: CkksConfig, x: SlotsType) -> SlotsType:
    """Return x in the NTT domain. If x is there already, nothing is computed."""
    return replace(x, domain=Domain.NTT)


@to_ntt.expands
def _(b: Builder, x: Ref) -> Ref:
    return x if x.type.domain == Domain.NTT else rns.ntt(b, x)


@operation("ckks.to_coefficients")
def to_coefficients(config: CkksConfig, x: SlotsType) -> SlotsType:
    """Return x in the coefficient domain. If x is there already, nothing is computed."""
    return replace(x, domain=Domain.COEFFICIENT)


@to_coefficients.expands
def _(b: Builder, x: Ref) -> Ref:
    return rns.inverse_ntt(b, x) if x.type.domain == Domain.NTT else x


@operation("ckks.encode")
def encode(config: CkksConfig, message: MessageType, *, depth: int, scale: float) -> PlaintextType:
    """Return the plaintext that encodes `message` at `depth` and `scale`, in the NTT domain.

    Encoding runs on the host. A message that is a material, a constant bound to the Program, is
    encoded only once, when the Program is linked.
    """
    return PlaintextType.at(config, message.axes[:-1], depth, require_usable_scale(config, scale))


@operation("ckks.embed")
def embed(config: CkksConfig, x: IntegerType, *, depth: int, scale: float) -> PlaintextType:
    """Return the plaintext at `depth`, in the NTT domain, whose coefficients are the integers x.

    The integers already include the factor `scale`, which is only recorded in the result's type.
    """
    return PlaintextType.at(config, x.axes, depth, require_usable_scale(config, scale))


@embed.expands
def _(b: Builder, x: Ref, *, depth: int, scale: float) -> Ref:
    return rns.embedding(b, x, primes=b.config.primes_at(depth))


@ntt_operation("ckks.add")
def add(config: CkksConfig, x: CiphertextType, y: CiphertextType) -> CiphertextType:
    """Return x + y, for ciphertexts at the same depth and scale.

    Either may be a product with three components, and the result then has three too.
    """
    return _sum_type(x, y, max(x.components, y.components))


@add.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    return _componentwise(b, rns.add, x, y)


@ntt_operation("ckks.subtract")
def subtract(config: CkksConfig, x: CiphertextType, y: CiphertextType) -> CiphertextType:
    """Return x - y, for ciphertexts at the same depth and scale.

    Either may be a product with three components, and the result then has three too.
    """
    return _sum_type(x, y, max(x.components, y.components))


@subtract.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    return _componentwise(b, rns.subtract, x, y)


@ntt_operation("ckks.negate")
def negate(config: CkksConfig, x: CiphertextType) -> CiphertextType:
    """Return -x."""
    return x


@negate.expands
def _(b: Builder, x: Ref) -> Ref:
    return rns.times(b, x, -1)


@ntt_operation("ckks.add_plaintext")
def add_plaintext(config: CkksConfig, x: CiphertextType, y: PlaintextType) -> CiphertextType:
    """Return (x0 + y, x1, ...), for a plaintext y at the depth and scale of x."""
    return _sum_type(x, y, x.components)


@add_plaintext.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    first, *rest = row_views.parts(b, row_views.on_batch(b, x, _common_batch(x, y)))
    return row_views.stack(b, rns.add(b, first, y), *rest, axis=0)


@ntt_operation("ckks.add_scalar")
def add_scalar(config: CkksConfig, x: CiphertextType, *, value: complex) -> CiphertextType:
    """Return x with `value` added to every slot, as round(`value` times x's scale)."""
    check_capacity(config, math.hypot(value.real, value.imag), x.depth, x.scale)
    return x


@add_scalar.expands
def _(b: Builder, x: Ref, *, value: complex) -> Ref:
    first, *rest = row_views.parts(b, x)
    scalars = rns.constant(b.config, x.type.primes, *_rounded(value, x.type.scale))
    return row_views.stack(b, rns.add_scalars(b, first, scalars=scalars), *rest, axis=0)


@ntt_operation("ckks.multiply_scalar")
def multiply_scalar(
    config: CkksConfig, x: CiphertextType, *, value: complex, scale: float
) -> CiphertextType:
    """Return x with every slot multiplied by `value`, as round(`value` times `scale`).

    The result's scale is x's scale times `scale`. It is not rescaled.
    """
    if scale < 1:
        raise ParameterError(f"the constant's scale must be at least 1, found {scale}")
    check_capacity(config, math.hypot(value.real, value.imag), x.depth, scale)
    result = CiphertextType.at(config, x.axes, x.depth, x.scale * scale)
    real, imaginary = (part / Fraction(scale) for part in _rounded(value, scale))
    is_imprecise = abs(complex(real, imaginary) - value) > 2.0**-20 * abs(value)
    if is_imprecise and scale < 2 * config.N:
        raise ParameterError(
            f"at scale {show_scale(scale)} the constant {value} would round to "
            f"{complex(real, imaginary)}. Give it a larger scale, or leave the scale out"
        )
    return result


@multiply_scalar.expands
def _(b: Builder, x: Ref, *, value: complex, scale: float) -> Ref:
    scalars = rns.constant(b.config, x.type.primes, *_rounded(value, scale))
    return rns.multiply_scalars(b, x, scalars=scalars)


@ntt_operation("ckks.multiply_plaintext")
def multiply_plaintext(config: CkksConfig, x: CiphertextType, y: PlaintextType) -> CiphertextType:
    """Return (x0 y, x1 y, ...), for a plaintext y at the depth of x.

    The result's scale is the product of the operands' scales. It is not rescaled.
    """
    return _product_type(config, x, y, x.components)


@multiply_plaintext.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    return rns.multiply(b, row_views.on_batch(b, x, _common_batch(x, y)), y)


@ntt_operation("ckks.sum_plaintext_products")
def sum_plaintext_products(config: CkksConfig, *factors: SlotsType) -> CiphertextType:
    """Return x_0 y_0 + x_1 y_1 + ..., where `factors` lists the ciphertexts x_i and then the y_i.

    The y_i are plaintexts. All operands are at one depth, and all products must have the same
    scale, which is the result's. It is not rescaled.
    """
    half = len(factors) // 2
    xs = [x for x in factors[:half] if isinstance(x, CiphertextType)]
    ys = [y for y in factors[half:] if isinstance(y, PlaintextType)]
    if not len(xs) == len(ys) == len(factors) / 2:
        raise StateError(
            "expected some ciphertexts and then as many plaintexts, found "
            f"{[type(x).__name__ for x in factors]!s:.200}"
        )
    if len({x.components for x in xs}) > 1:
        raise StateError("some of the ciphertexts are products that need relinearizing first")
    terms = (_product_type(config, x, y, x.components) for x, y in zip(xs, ys, strict=True))
    return functools.reduce(lambda x, y: _sum_type(x, y, x.components), terms)


@sum_plaintext_products.expands
def _(b: Builder, *factors: Ref) -> Ref:
    half, batch = len(factors) // 2, _common_batch(*factors)
    spread = [row_views.on_batch(b, x, batch) for x in factors[:half]]
    return basis.sum_products(b, *spread, *factors[half:])


@ntt_operation("ckks.multiply")
def multiply(config: CkksConfig, x: CiphertextType, y: CiphertextType) -> CiphertextType:
    """Return the three-component product (x0 y0, x0 y1 + x1 y0, x1 y1) of two ciphertexts.

    The operands (x0, x1) and (y0, y1) are at the same depth, which the result keeps. Its scale is
    the product of their scales. It is neither relinearized nor rescaled.
    """
    return _product_type(config, require_relinearized(x), require_relinearized(y), 3)


@multiply.expands
def _(b: Builder, x: Ref, y: Ref) -> Ref:
    (x0, x1), (y0, y1) = row_views.parts(b, x), row_views.parts(b, y)
    cross = basis.sum_products(b, x0, x1, y1, y0)
    return row_views.stack(b, rns.multiply(b, x0, y0), cross, rns.multiply(b, x1, y1), axis=0)


@ntt_operation("ckks.rescale")
def rescale(config: CkksConfig, x: CiphertextType) -> CiphertextType:
    """Return the ciphertext x divided by its last group of primes, rounded to nearest.

    The result is one depth later, so it lacks those primes, and its scale is divided by their
    product.
    """
    return rescaled_type(config, x)


@rescale.expands
def _(b: Builder, x: Ref) -> Ref:
    return basis.mod_down(b, x, keep=b.config.primes_at(x.type.depth + 1))


@ntt_operation("ckks.drop")
def drop(config: CkksConfig, x: SlotsType, *, depth: int) -> SlotsType:
    """Return x at the same or a later `depth`, by leaving out limbs. The scale does not change."""
    if not x.depth <= depth <= config.max_depth:
        raise StateError(
            f"a value at depth {x.depth} can drop to depths {x.depth} to {config.max_depth}, "
            f"not to {depth}"
        )
    return x.at(config, x.axes, depth, x.scale)


@drop.expands
def _(b: Builder, x: Ref, *, depth: int) -> Ref:
    return row_views.on_rows(b, x, b.config.primes_at(depth))


@ntt_operation("ckks.move")
def move(config: CkksConfig, x: SlotsType, *, depth: int, scale: float) -> SlotsType:
    """Return x's message at the same or a later `depth`, and at `scale`.

    It multiplies x by an integer. If no integer reaches `scale` precisely enough, it multiplies by
    a larger one and divides by some of the primes that `depth` lacks, as a rescale does.
    """
    if not x.depth <= depth <= config.max_depth:
        raise StateError(
            f"matching the scales needs depth {depth}, but a value at depth {x.depth} can reach "
            f"only the depths from {x.depth} up to max_depth {config.max_depth}. Use a deeper "
            "chain, or encode at one scale"
        )
    _plan_move(config, x, depth, require_usable_scale(config, scale))
    return x.at(config, x.axes, depth, scale)


@move.expands
def _(b: Builder, x: Ref, *, depth: int, scale: float) -> Ref:
    start, factor = _plan_move(b.config, x.type, depth, scale)
    x = row_views.on_rows(b, x, b.config.primes_at(start))
    x = x if factor == 1 else rns.times(b, x, factor)
    return x if start == depth else basis.mod_down(b, x, keep=b.config.primes_at(depth))


def _plan_move(config: CkksConfig, x: SlotsType, depth: int, scale: float) -> tuple[int, int]:
    """Return `(start, factor)` for a `ckks.move` of x to `depth` and `scale`.

    The move drops x to the depth `start`, multiplies it by the integer `factor`, and divides it by
    the primes between `start` and `depth`. An earlier start makes the factor larger, so that
    rounding it does less harm, but leaves more limbs to compute on. The latest start that is
    precise enough is chosen.
    """
    for start in range(depth, x.depth - 1, -1):
        divisor = math.prod(config.primes_at(start)[len(config.primes_at(depth)) :])
        factor = Fraction(scale) * divisor / Fraction(x.scale)
        is_whole = abs(round(factor) / factor - 1) < 2.0**-48
        if is_whole or factor > config.default_scale / SCALE_SLACK:
            return start, round(factor)
    raise StateError(
        f"{x.describe()} cannot reach scale {show_scale(scale)} at depth {depth} without losing "
        "precision. Encode it at the scale of its depth"
    )


@operation("ckks.stack")
def stack(config: CkksConfig, *items: SlotsType) -> SlotsType:
    """Return a copy of the operands, stacked along a new first batch axis.

    They must agree in kind, shape, depth and scale. If their domains differ, the result is in the
    NTT domain.
    """
    result = stacked(items)
    row_views.checked_axes(result.axes)
    return result


@stack.expands
def _(b: Builder, *items: Ref) -> Ref:
    if len({item.type.domain for item in items}) > 1:
        items = tuple(in_ntt_domain(b, item) for item in items)
    return row_views.stack(b, *items, axis=items[0].type.batch_start)


@operation("ckks.take")
def take(config: CkksConfig, x: CiphertextType, *, index: int) -> CiphertextType:
    """Return the ciphertext at position `index` of x's first batch axis, in the domain of x."""
    if not x.batch or not 0 <= index < x.batch[0]:
        raise StateError(f"the batch shape {list(x.batch)} has no position {index}")
    return replace(x, axes=(x.components, *x.batch[1:]))


@take.expands
def _(b: Builder, x: Ref, *, index: int) -> Ref:
    return row_views.select(b, x, axis=1, index=index)


@ntt_operation("ckks.sum_batch")
def sum_batch(config: CkksConfig, x: CiphertextType, *, axis: int) -> CiphertextType:
    """Return the sum of x over the batch axis `axis`, which the result lacks."""
    if not -len(x.batch) <= axis < len(x.batch):
        raise StateError(
            f"the batch shape {list(x.batch)} has no axis {axis}. "
            "Ciphertext.stack_batch adds a batch axis"
        )
    position = 1 + axis % len(x.batch)  # Axis 0 is the component axis.
    return replace(x, axes=x.axes[:position] + x.axes[position + 1 :])


@sum_batch.expands
def _(b: Builder, x: Ref, *, axis: int) -> Ref:
    items = row_views.parts(b, x, 1 + axis % len(x.type.batch))
    return functools.reduce(lambda total, item: rns.add(b, total, item), items)


def require_usable_scale(config: CkksConfig, scale: float) -> float:
    """Return `scale`, after checking that it is at least 2N.

    Rounding the coefficients once can move a slot by about N / `scale`, so a smaller scale would
    leave no precision.
    """
    if scale < 2 * config.N:
        raise StateError(
            f"a scale of {show_scale(scale)} would be lost in rounding; expected at least "
            f"2N = {2 * config.N}"
        )
    return scale


def require_relinearized(x: CiphertextType) -> CiphertextType:
    """Return x, after checking that it has two components."""
    if x.components != 2:
        raise StateError(
            f"expected 2 components, found a product with {x.components}. Relinearize it first"
        )
    return x


def require_depth_left(config: CkksConfig, x: SlotsType) -> None:
    """Raise a StateError if x is at the last depth, where it cannot be rescaled."""
    if x.depth >= config.max_depth:
        raise StateError(
            f"no rescale is left: the ciphertext is at depth {x.depth}, and max_depth is "
            f"{config.max_depth}. Use a deeper chain, such as CkksConfig.for_depth({x.depth + 1})"
        )


def rescaled_type(config: CkksConfig, x: CiphertextType) -> CiphertextType:
    """Return the type of x after one rescale, or raise a StateError if x cannot be rescaled."""
    require_depth_left(config, x)
    scale = x.scale / math.prod(config.group_at(x.depth))
    # If only floating-point rounding separates the scale from the next depth's standard scale, use
    # the standard scale. Otherwise every later squaring would double that difference.
    if same_scale(scale, config.scale_at(x.depth + 1)):
        scale = config.scale_at(x.depth + 1)
    try:
        require_usable_scale(config, scale)
    except StateError as error:
        raise StateError(
            f"from depth {x.depth} of {config.max_depth}, {error}. Rescale once after each "
            "product. To reach a later depth without a product, use drop_to_depth"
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
    """Return the type of x + y, after checking that their depths and scales agree."""
    _require_one_depth(x, y)
    if not same_scale(x.scale, y.scale):
        raise StateError(
            f"expected operands at one scale, found {show_scale(x.scale)} and "
            f"{show_scale(y.scale)}. Encode at the ciphertext's scale, or rescale the product"
        )
    return replace(
        x, axes=row_views.checked_axes((components, *row_views.broadcast(x.batch, y.batch)))
    )


def _product_type(
    config: CkksConfig, x: CiphertextType, y: SlotsType, components: int
) -> CiphertextType:
    """Return the type of x times y, after checking that their depths agree."""
    _require_one_depth(x, y)
    axes = row_views.checked_axes((components, *row_views.broadcast(x.batch, y.batch)))
    return CiphertextType.at(config, axes, x.depth, x.scale * y.scale)


def _common_batch(*operands: Ref) -> Axes:
    """Return the batch shape to which the operands broadcast."""
    return row_views.broadcast(*(operand.type.batch for operand in operands))


def _componentwise(b: Builder, combine: Operation, x: Ref, y: Ref) -> Ref:
    """Emit x + y or x - y, where `combine` is `rns.add` or `rns.subtract`.

    If only one operand has a third component, the missing component counts as zero.
    """
    batch = _common_batch(x, y)
    x, y = row_views.on_batch(b, x, batch), row_views.on_batch(b, y, batch)
    if x.type.axes == y.type.axes:
        return combine(b, x, y)
    xs, ys = row_views.parts(b, x), row_views.parts(b, y)
    if len(xs) > 2:
        last = xs[2]
    elif combine is rns.add:
        last = ys[2]
    else:
        last = rns.times(b, ys[2], -1)
    return row_views.stack(b, combine(b, xs[0], ys[0]), combine(b, xs[1], ys[1]), last, axis=0)


def _rounded(value: complex, scale: float) -> Sequence[int]:
    """Return the real and imaginary parts of `value` times `scale`, each rounded exactly."""
    return [round(Fraction(part) * Fraction(scale)) for part in (value.real, value.imag)]
