"""The evaluation of a polynomial on a ciphertext, by the Paterson-Stockmeyer method.

A series in the powers x^k, or in the Chebyshev polynomials T_k(x), is divided by x^g or T_g(x). The
giant step g is the largest power of two that does not exceed the degree. The quotient and the
remainder are then evaluated recursively, until a series is short enough to be a linear combination
of the low powers, the baby steps. Degree d uses ceil(log2(d + 1)) depths, which is the least
possible.

Scales are managed exactly. The recursion tells each part the depth and the scale that it must come
out at, and the part reaches that scale by adjusting the integer weights of its linear combination.
So no separate step is ever needed to match the scales of two operands. Products that are added up
share one relinearization and one rescale.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ops import basis, ckks, rns, row_views
from ringloom.ops.key_switching import multiply_relinearize_rescale, relinearize, require_key_serves
from ringloom.values.messages import MAX_MAGNITUDE
from ringloom.values.types import (
    CiphertextType,
    Domain,
    PolyType,
    RelinearizationKeyType,
    show_scale,
)

MAX_DEGREE = 4095

Coefficients = tuple[complex, ...]
Pairs = list[tuple[Ref, Ref]]  # Each item holds two ciphertexts to multiply.
Weights = list[tuple[Ref, complex]]  # Each item holds a ciphertext and its coefficient.


@operation("rns.combine")
def combine(
    config: CkksConfig, *xs: PolyType, weights: rns.Scalars, constant: rns.Scalars
) -> PolyType:
    """Return the linear combination w_0 x_0 + w_1 x_1 + ..., plus `constant` on component 0.

    Each weight is given as `rns.Scalars`, a pair of residues for each limb, and `weights`
    concatenates those of all the operands. The operands and the result have the same axes and
    primes, and are in the NTT domain.
    """
    result = rns.require_domain(rns.pointwise_type(*xs), Domain.NTT)
    rows = len(result.primes)
    if any(x.axes != result.axes for x in xs) or not result.axes:
        raise StateError(
            "expected operands of one shape, with the components on the first axis, found axes "
            f"{[list(x.axes) for x in xs]!s:.100}"
        )
    if len(weights) != rows * len(xs):
        raise StateError(
            f"expected weights for {rows} rows of each of {len(xs)} operands, found {len(weights)}"
        )
    for scalars in (constant, *(weights[at : at + rows] for at in range(0, len(weights), rows))):
        rns.require_row_scalars(result, scalars)
    return result


@combine.expands
def _(b: Builder, *xs: Ref, weights: rns.Scalars, constant: rns.Scalars) -> Ref:
    rows = len(constant)
    terms = (
        rns.multiply_scalars(b, x, scalars=weights[i * rows :][:rows]) for i, x in enumerate(xs)
    )
    first, *rest = row_views.parts(b, functools.reduce(lambda x, y: rns.add(b, x, y), terms))
    return row_views.stack(b, rns.add_scalars(b, first, scalars=constant), *rest, axis=0)


@operation("rns.multiply_add")
def multiply_add(
    config: CkksConfig,
    key: RelinearizationKeyType,
    addend: PolyType,
    *factors: PolyType,
    depth: int,
) -> PolyType:
    """Return addend + x_0 y_0 + x_1 y_1 + ..., with one relinearization and one rescale.

    `factors` lists all the x_i and then all the y_i. They and `addend` are two-component
    ciphertexts at `depth`, and the result is one depth later. Their type is `PolyType`, which
    records no scale, so the caller must see to it that the scales of the terms agree.
    """
    expected = require_key_serves(CiphertextType.at(config, addend.axes, depth, 1.0), key)
    ckks.require_depth_left(config, expected)
    if any(x.poly != expected.poly for x in (addend, *factors)) or expected.axes[:1] != (2,):
        raise StateError(
            "expected operands of one shape with 2 components, in the NTT domain and on the "
            f"primes of depth {depth}"
        )
    if not factors or len(factors) % 2:
        raise StateError(f"expected one or more pairs of factors, found {len(factors)} factors")
    return PolyType(expected.axes, config.primes_at(depth + 1), Domain.NTT)


@multiply_add.expands
def _(b: Builder, key: Ref, addend: Ref, *factors: Ref, depth: int) -> Ref:
    product = basis.sum_tensor_products(b, addend, *factors, addends=1)
    product = row_views.cast(
        b, product, to=CiphertextType.at(b.config, product.type.axes, depth, 1.0)
    )
    return basis.mod_down(b, relinearize(b, product, key), keep=b.config.primes_at(depth + 1))


@ckks.ntt_operation("ckks.polynomial")
def polynomial(
    config: CkksConfig,
    x: CiphertextType,
    *key: RelinearizationKeyType,
    coefficients: Coefficients,
    chebyshev: int,
) -> CiphertextType:
    """Return the sum over k of `coefficients[k]` times x^k, slot by slot.

    If `chebyshev` is nonzero, the Chebyshev polynomial T_k(x) takes the place of x^k. The result is
    ceil(log2(degree + 1)) depths later, at that depth's standard scale, `config.scale_at(depth)`. A
    degree of 2 or more needs the relinearization key, and an x for which `near_own_scale` holds.
    """
    degree = len(_trim_zeros(coefficients)) - 1
    if degree > MAX_DEGREE:
        raise StateError(f"the degree must be at most {MAX_DEGREE}, found {degree}")
    for c in coefficients:
        if max(abs(c.real), abs(c.imag)) > MAX_MAGNITUDE:
            raise StateError(
                "the real and the imaginary part of a coefficient must be at most 2^53 in "
                f"magnitude, found {c:.3g}"
            )
    depth = ckks.require_relinearized(x).depth + degree.bit_length()
    if depth > config.max_depth:
        raise StateError(
            f"degree {degree} needs {degree.bit_length()} depths, but the ciphertext is at depth "
            f"{x.depth} of {config.max_depth}. Use a chain of depth {depth}"
        )
    if degree > 1:
        if len(key) != 1:
            raise StateError(f"degree {degree} needs one relinearization key, found {len(key)}")
        if not near_own_scale(config, x, degree):
            raise StateError(
                f"degree {degree} needs a ciphertext near the scale of its depth, which is "
                f"{show_scale(config.scale_at(x.depth))}; found {show_scale(x.scale)}. Bring it to "
                "that scale first, as an Evaluator does"
            )
        require_key_serves(x, key[0])
    return CiphertextType.at(config, x.axes, depth, config.scale_at(depth))


@polynomial.expands
def _(b: Builder, x: Ref, *key: Ref, coefficients: Coefficients, chebyshev: int) -> Ref:
    series = _trim_zeros(coefficients)
    evaluation = _Evaluation(b, x, key, bool(chebyshev), len(series) - 1)
    depth = x.type.depth + (len(series) - 1).bit_length()
    if len(series) == 1:
        return evaluation.combination([], series[0], depth, b.config.scale_at(depth))
    return evaluation.series(series, depth, b.config.scale_at(depth))


@ckks.ntt_operation("ckks.double_angle")
def double_angle(
    config: CkksConfig, x: CiphertextType, key: RelinearizationKeyType
) -> CiphertextType:
    """Return 2 x^2 - 1, which takes cos(a) to cos(2a), slot by slot.

    The result has the depth and the scale of x squared and rescaled.
    """
    (square,) = multiply_relinearize_rescale.infer(config, (x, x, key), {})
    assert isinstance(square, CiphertextType)
    return square


@double_angle.expands
def _(b: Builder, x: Ref, key: Ref) -> Ref:
    return _Evaluation(b, x, [key], True, 2).power(2)


def near_own_scale(config: CkksConfig, x: CiphertextType, degree: int) -> bool:
    """Tell whether x's scale is close enough to its depth's standard scale for this `degree`.

    If x's scale is b bits from `config.scale_at(x.depth)`, the scale of x^k is off by k b bits. The
    scale of the highest power must be off by less than 4 bits.
    """
    return degree * abs(math.log2(x.scale / config.scale_at(x.depth))) < 4


class _Evaluation:
    """Emits the evaluation of series whose variable is the ciphertext x, and caches x's powers.

    A power means x^k or, with `chebyshev`, T_k(x). `key` holds the relinearization key, and may be
    empty for a `degree` below 2.
    """

    def __init__(
        self, b: Builder, x: Ref, key: Sequence[Ref], chebyshev: bool, degree: int
    ) -> None:
        self._b, self._x, self._key, self._chebyshev = b, x, key, chebyshev
        self._baby_step_limit = 1 << max(degree.bit_length() // 2, 1)
        self._powers = {1: x}

    def series(self, coefficients: list[complex], depth: int, scale: float) -> Ref:
        """Emit a series of degree 1 or more, with its result at exactly `depth` and `scale`."""
        sum_scale = scale * self._divisor(depth - 1)  # The terms are added before the last rescale.
        pairs: Pairs = []
        weights: Weights = []
        while self._needs_division(len(coefficients) - 1, depth):
            degree = len(coefficients) - 1
            giant = 1 << (degree.bit_length() - 1)
            power = self.power(giant)
            quotient, coefficients = self._divide(coefficients, giant)
            if len(quotient) > 1:
                factor = self.series(quotient, depth - 1, sum_scale / power.type.scale)
                pairs.append((factor, power))
            else:
                weights.append((power, quotient[0]))
        weights += [(self.power(k), c) for k, c in enumerate(coefficients) if k and c]
        return self._sum_and_rescale(pairs, weights, coefficients[0], depth - 1, sum_scale)

    def _needs_division(self, degree: int, depth: int) -> bool:
        """Tell whether a series of `degree`, whose result must be at `depth`, has to be divided.

        A linear combination of powers is not enough if the highest power is beyond the baby steps,
        or is computed too late to leave a depth for the product with its coefficient.
        """
        if degree == 0:
            return False
        power_depth: int = self._x.type.depth + (degree - 1).bit_length()
        return degree >= self._baby_step_limit or power_depth >= depth

    def combination(self, weights: Weights, constant: complex, depth: int, scale: float) -> Ref:
        """Emit `constant` plus the weighted ciphertexts, at `depth` and `scale`, with no rescale.

        Each coefficient is multiplied by `scale` over its ciphertext's scale and then rounded, so
        that all terms arrive at `scale`.
        """
        b, primes = self._b, self._b.config.primes_at(depth)

        def scalars(value: complex, factor: Fraction) -> rns.Scalars:
            parts = (round(Fraction(part) * factor) for part in (value.real, value.imag))
            return rns.constant(b.config, primes, *parts)

        weights = weights or [(self._x, 0j)]
        rows = [scalars(value, Fraction(scale) / Fraction(x.type.scale)) for x, value in weights]
        return combine(
            b,
            *(row_views.on_rows(b, x, primes) for x, _ in weights),
            weights=tuple(row for operand in rows for row in operand),
            constant=scalars(constant, Fraction(scale)),
        )

    def _sum_and_rescale(
        self, pairs: Pairs, weights: Weights, constant: complex, depth: int, scale: float
    ) -> Ref:
        """Emit the rescaled sum of the products `pairs`, the terms `weights` and `constant`.

        `depth` and `scale` are those of the sum before its rescale.
        """
        b, config = self._b, self._b.config
        # Making this type raises an error if the scale does not fit the modulus at this depth.
        CiphertextType.at(config, self._x.type.axes, depth, scale)
        total = self.combination(weights, constant, depth, scale)
        if pairs:
            sides = [x for side in zip(*pairs, strict=True) for x in side]
            factors = [row_views.on_rows(b, x, total.type.primes) for x in sides]
            total = multiply_add(b, *self._key, total, *factors, depth=depth)
        else:
            total = basis.mod_down(b, total, keep=config.primes_at(depth + 1))
        scale = ckks.require_usable_scale(config, scale / self._divisor(depth))
        return row_views.cast(
            b, total, to=CiphertextType.at(config, total.type.axes, depth + 1, scale)
        )

    def power(self, k: int) -> Ref:
        """Return the power k of x, and emit it first if it is not cached.

        With k = i + j, where i is the largest power of two below k, it uses x^k = x^i x^j or
        T_k = 2 T_i T_j - T_(i - j).
        """
        if k not in self._powers:
            i = 1 << ((k - 1).bit_length() - 1)
            j = k - i
            left, right = self.power(i), self.power(j)
            pairs: Pairs = [(left, right)]
            weights: Weights = []
            constant = 0
            if self._chebyshev:
                pairs *= 2  # Adding the product twice gives the factor 2.
                if i == j:
                    constant = -1  # T_0 is 1.
                else:
                    weights = [(self.power(i - j), -1)]
            depth, scale = left.type.depth, left.type.scale * right.type.scale
            self._powers[k] = self._sum_and_rescale(pairs, weights, constant, depth, scale)
        return self._powers[k]

    def _divide(self, series: list[complex], giant: int) -> tuple[list[complex], list[complex]]:
        """Return the quotient and the remainder of `series` divided by the power `giant` of x.

        In the Chebyshev basis this uses T_(giant + j) = 2 T_giant T_j - T_(giant - j).
        """
        quotient, remainder = series[giant:], series[:giant]
        if self._chebyshev:
            for j in range(1, len(quotient)):
                remainder[giant - j] -= quotient[j]
                quotient[j] *= 2
        return quotient, _trim_zeros(remainder)

    def _divisor(self, depth: int) -> int:
        """Return the product of the primes that a rescale at `depth` divides by."""
        return math.prod(self._b.config.group_at(depth))


def _trim_zeros(coefficients: Sequence[complex]) -> list[complex]:
    """Return the coefficients without their trailing zeros, but always at least one."""
    last = max((k for k, value in enumerate(coefficients) if value), default=0)
    return list(coefficients[: last + 1]) or [0j]
