"""Polynomials by Paterson-Stockmeyer, in the least depth, with exact scales and late relinearizing.

A part is computed at the depth and scale that its consumer names, so nothing is ever aligned: the
integer weights of a linear combination absorb each power's own scale.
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
from ringloom.ops.key_switching import multiply_relinearize_rescale, relinearize, served
from ringloom.values.messages import MAX_MAGNITUDE
from ringloom.values.types import CiphertextType, Domain, PolyType, RelinearizationKeyType

MAX_DEGREE = 4095

Coefficients = tuple[complex, ...]
Pairs = list[tuple[Ref, Ref]]
Weights = list[tuple[Ref, complex]]


@operation("rns.combine")
def combine(
    config: CkksConfig, *xs: PolyType, weights: rns.Scalars, constant: rns.Scalars
) -> PolyType:
    """The sum of each x times its row scalars, plus `constant` on component 0.

    `weights` lists the scalars of the first operand's rows, then those of the second, and so on.
    """
    result = rns.require_domain(rns.pointwise(*xs), Domain.NTT)
    rows = len(result.primes)
    if any(x.axes != result.axes for x in xs) or not result.axes or len(weights) != rows * len(xs):
        raise StateError("expected operands of one shape, with components, and weights for each")
    for scalars in (constant, *(weights[at : at + rows] for at in range(0, len(weights), rows))):
        rns.with_scalars(result, scalars)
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
    """addend + x_0 y_0 + x_1 y_1 + ... at `depth`, with one relinearization and one rescale."""
    like = served(CiphertextType.at(config, addend.axes, depth, 1.0), key)
    ckks.require_depth_left(config, like)
    alike = all(x.poly == like.poly for x in (addend, *factors)) and like.axes[:1] == (2,)
    if not alike or not factors or len(factors) % 2:
        raise StateError(f"expected an addend and pairs of factors, all like {like.describe()}")
    return PolyType(like.axes, config.primes_at(depth + 1), Domain.NTT)


@multiply_add.expands
def _(b: Builder, key: Ref, addend: Ref, *factors: Ref, depth: int) -> Ref:
    product = basis.sum_tensor_products(b, addend, *factors, addends=1)
    product = row_views.cast(
        b, product, to=CiphertextType.at(b.config, product.type.axes, depth, 1.0)
    )
    return basis.mod_down(b, relinearize(b, product, key), keep=b.config.primes_at(depth + 1))


@ckks.on_slots("ckks.polynomial")
def polynomial(
    config: CkksConfig,
    x: CiphertextType,
    *key: RelinearizationKeyType,
    coefficients: Coefficients,
    chebyshev: int,
) -> CiphertextType:
    """A series in the powers of x or, with `chebyshev`, in T_k(x), lowest coefficient first.

    It uses ceil(log2(degree + 1)) depths, and ends at that depth's own scale. Degrees from 2 on
    need the key.
    """
    degree = len(_trimmed(coefficients)) - 1
    if degree > MAX_DEGREE or any(
        max(abs(c.real), abs(c.imag)) > MAX_MAGNITUDE for c in coefficients
    ):
        raise StateError(f"the degree is at most {MAX_DEGREE}, and a coefficient at most 2^53")
    depth = ckks.relinearized(x).depth + degree.bit_length()
    if depth > config.max_depth:
        raise StateError(
            f"degree {degree} needs {degree.bit_length()} depths, but the ciphertext is at depth "
            f"{x.depth} of {config.max_depth}. Use a chain of depth {depth}"
        )
    if degree > 1:
        if len(key) != 1 or not near_own_scale(config, x, degree):
            raise StateError("expected one key, and a ciphertext near the scale of its depth")
        served(x, key[0])
    return CiphertextType.at(config, x.axes, depth, config.scale_at(depth))


@polynomial.expands
def _(b: Builder, x: Ref, *key: Ref, coefficients: Coefficients, chebyshev: int) -> Ref:
    series = _trimmed(coefficients)
    evaluation = _Evaluation(b, x, key, bool(chebyshev), len(series) - 1)
    depth = x.type.depth + (len(series) - 1).bit_length()
    if len(series) == 1:
        return evaluation.combination([], series[0], depth, b.config.scale_at(depth))
    return evaluation.series(series, depth, b.config.scale_at(depth))


@ckks.on_slots("ckks.double_angle")
def double_angle(
    config: CkksConfig, x: CiphertextType, key: RelinearizationKeyType
) -> CiphertextType:
    """2 x^2 - 1, in one depth."""
    (square,) = multiply_relinearize_rescale.infer(config, (x, x, key), {})
    assert isinstance(square, CiphertextType)
    return square


@double_angle.expands
def _(b: Builder, x: Ref, key: Ref) -> Ref:
    return _Evaluation(b, x, [key], True, 2).power(2)


def near_own_scale(config: CkksConfig, x: CiphertextType, degree: int) -> bool:
    """A power of degree k is off its depth's scale by k times as many bits as x is."""
    return degree * abs(math.log2(x.scale / config.scale_at(x.depth))) < 4


class _Evaluation:
    def __init__(
        self, b: Builder, x: Ref, key: Sequence[Ref], chebyshev: bool, degree: int
    ) -> None:
        self._b, self._x, self._key, self._chebyshev = b, x, key, chebyshev
        self._baby_steps = 1 << max(degree.bit_length() // 2, 1)
        self._powers = {1: x}

    def series(self, coefficients: list[complex], depth: int, scale: float) -> Ref:
        """Return a series of degree 1 or more, at exactly this depth and scale."""
        wide = scale * self._divisor(depth - 1)
        pairs: Pairs = []
        weights: Weights = []
        while (degree := len(coefficients) - 1) and (
            degree >= self._baby_steps or self._x.type.depth + (degree - 1).bit_length() >= depth
        ):
            giant = 1 << degree.bit_length() - 1
            power, (quotient, coefficients) = self.power(giant), self._divide(coefficients, giant)
            if quotient[1:]:
                pairs.append((self.series(quotient, depth - 1, wide / power.type.scale), power))
            else:
                weights.append((power, quotient[0]))
        weights += [(self.power(k), c) for k, c in enumerate(coefficients) if k and c]
        return self._finish(pairs, weights, coefficients[0], depth - 1, wide)

    def combination(self, weights: Weights, constant: complex, depth: int, scale: float) -> Ref:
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

    def _finish(
        self, pairs: Pairs, weights: Weights, constant: complex, depth: int, scale: float
    ) -> Ref:
        """Add up products, weighted powers and a constant at `depth` and `scale`, and rescale."""
        b, config = self._b, self._b.config
        CiphertextType.at(config, self._x.type.axes, depth, scale)  # which must fit the modulus
        total = self.combination(weights, constant, depth, scale)
        if pairs:
            sides = [x for side in zip(*pairs, strict=True) for x in side]
            factors = [row_views.on_rows(b, x, total.type.primes) for x in sides]
            total = multiply_add(b, *self._key, total, *factors, depth=depth)
        else:
            total = basis.mod_down(b, total, keep=config.primes_at(depth + 1))
        scale = ckks.usable_scale(config, scale / self._divisor(depth))
        return row_views.cast(
            b, total, to=CiphertextType.at(config, total.type.axes, depth + 1, scale)
        )

    def power(self, k: int) -> Ref:
        """x^(i + j) = x^i x^j, and T_(i + j) = 2 T_i T_j - T_(i - j)."""
        if k not in self._powers:
            i = 1 << (k - 1).bit_length() - 1
            pair, gap = (self.power(i), self.power(k - i)), 2 * i - k
            state = pair[0].type.depth, pair[0].type.scale * pair[1].type.scale
            if self._chebyshev:
                weights: Weights = [(self.power(gap), -1)] if gap else []
                self._powers[k] = self._finish([pair] * 2, weights, 0 if gap else -1, *state)
            else:
                self._powers[k] = self._finish([pair], [], 0, *state)
        return self._powers[k]

    def _divide(self, series: list[complex], giant: int) -> tuple[list[complex], list[complex]]:
        quotient, remainder = series[giant:], series[:giant]
        if self._chebyshev:
            for j in range(1, len(quotient)):
                remainder[giant - j] -= quotient[j]
                quotient[j] *= 2
        return quotient, _trimmed(remainder)

    def _divisor(self, depth: int) -> int:
        return math.prod(self._b.config.group_at(depth))


def _trimmed(coefficients: Sequence[complex]) -> list[complex]:
    last = max((k for k, value in enumerate(coefficients) if value), default=0)
    return list(coefficients[: last + 1]) or [0j]
