"""Rotations whose results stay over QP, so that a sum of them needs only one mod-down."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Node, Ref
from ringloom.ir.operation import operation
from ringloom.ops import basis, ckks, rns, row_views
from ringloom.ops.key_switching import raise_digits, served, times_key
from ringloom.values.types import (
    Axes,
    CiphertextType,
    DiagonalsType,
    Domain,
    MessageType,
    PolyType,
    RotationKeyType,
)

Terms = tuple[tuple[int, ...], ...]


@operation("ckks.encode_diagonals")
def encode_diagonals(
    config: CkksConfig, message: MessageType, *, depth: int, scale: float
) -> DiagonalsType:
    """Each row of a `[diagonal, period]` material, repeated over all slots. Linking computes it."""
    if len(message.axes) != 2 or message.axes[1].bit_count() != 1 or not 1 <= scale < 2.0**500:
        raise StateError("expected diagonals whose period is a power of two, and a usable scale")
    return DiagonalsType.of(config, message.axes[0], depth, message.axes[1])


@operation("rns.hoisted_sums")
def hoisted_sums(
    config: CkksConfig,
    x: CiphertextType,
    diagonals: DiagonalsType,
    *keys: RotationKeyType,
    terms: Terms,
) -> list[PolyType]:
    """Sums of diagonals times P times rotations of x, over QP and with no mod-down.

    `terms[i]` is (sum, key) for diagonal i. Key -1 stands for x itself.
    """
    rns.require_domain(ckks.relinearized(x), Domain.NTT)
    for key in keys:
        served(x, key)
    if diagonals.primes != config.special_primes_for(x.primes) + x.primes:
        raise StateError(f"the diagonals were not encoded for depth {x.depth}")
    return sum_types(x.axes, diagonals, len(keys), terms)


def sum_types(axes: Axes, diagonals: DiagonalsType, keys: int, terms: Terms) -> list[PolyType]:
    """Check the terms of hoisted sums, and return the type of each sum."""
    pairs = len(terms) == diagonals.axes[0] and all(len(term) == 2 for term in terms)
    if not pairs or len(set(terms)) < len(terms) or not all(-1 <= k < keys for _, k in terms):
        raise StateError("expected a distinct pair of a sum and a key for each diagonal")
    sums = {number for number, _ in terms}
    if sums != set(range(len(sums))):
        raise StateError("the sums must be numbered from 0")
    return [PolyType(axes, diagonals.primes, Domain.NTT)] * len(sums)


@hoisted_sums.expands
def _(b: Builder, x: Ref, diagonals: Ref, *keys: Ref, terms: Terms) -> list[Ref]:
    special = b.config.special_primes_for(x.type.primes)  # on whose rows P x is zero
    zeros = row_views.zeros(b, like=PolyType(x.type.axes, special, Domain.NTT))
    lifted = row_views.join(b, zeros, rns.times(b, x, math.prod(special)))
    x0 = row_views.parts(b, lifted)[0]
    raised = [raise_digits(b, row_views.parts(b, x)[1], key) for key in keys[:1]]
    babies = [*(_turned(b, x0, raised[0], key) for key in keys), lifted]
    return weighted_sums(b, babies, diagonals, terms)


def weighted_sums(b: Builder, babies: Sequence[Ref], diagonals: Ref, terms: Terms) -> list[Ref]:
    sums = []
    for wanted in range(1 + max(number for number, _ in terms)):
        indices = [index for index, (number, _) in enumerate(terms) if number == wanted]
        weights = [row_views.repeat(b, diagonals, index=index) for index in indices]
        sums.append(basis.sum_products(b, *(babies[terms[i][1]] for i in indices), *weights))
    return sums


def partial_sums(
    b: Builder, node: Node, operands: Sequence[Any], keys: Iterable[int]
) -> dict[int, Ref]:
    """Emit the terms of a `hoisted_sums` that use these keys, and return the sums that have any."""
    wanted, terms = set(keys), node.attributes["terms"]
    if not (indices := [index for index, (_, key) in enumerate(terms) if key in wanted]):
        return {}
    sums = numbered(terms[index][0] for index in indices)
    used = numbered(terms[index][1] for index in indices if terms[index][1] >= 0)
    renumbered = [(sums[terms[index][0]], used.get(terms[index][1], -1)) for index in indices]
    diagonals = (
        row_views.pick(b, operands[1], indices=indices) if terms[len(indices) :] else operands[1]
    )
    chosen = [operands[0], diagonals, *(operands[2 + key] for key in used)]
    results = b.emit(
        hoisted_sums, chosen, {"terms": renumbered}, implementation=node.implementation
    )
    return dict(zip(sums, results, strict=True))


@operation("rns.raised_rotate")
def raised_rotate(config: CkksConfig, x0: PolyType, x1: PolyType, key: RotationKeyType) -> PolyType:
    """The automorphism of (x0, 0) + the key product of x1, where x0 and the result are over QP."""
    rows = key.special_primes_for(config, x1.primes) + x1.primes
    is_served = key.primes[len(key.special_primes) :][: len(x1.primes)] == x1.primes
    if x0.poly != PolyType(x1.axes, rows, Domain.NTT) or x1.domain != Domain.NTT or not is_served:
        raise StateError(f"expected a polynomial over QP and one over Q, for {key.describe()}")
    return PolyType(row_views.bounded((2, *x0.axes)), x0.primes, Domain.NTT)


@raised_rotate.expands
def _(b: Builder, x0: Ref, x1: Ref, key: Ref) -> Ref:
    return _turned(b, x0, raise_digits(b, x1, key), key)


def numbered(steps: Iterable[int]) -> dict[int, int]:
    """Number the distinct steps from 0, in the order in which they first appear."""
    return {step: number for number, step in enumerate(dict.fromkeys(steps))}


def _turned(b: Builder, x0: Ref, raised: Ref, key: Ref) -> Ref:
    y0, y1 = row_views.parts(b, times_key(b, raised, key))
    switched = row_views.stack(b, rns.add(b, x0, y0), y1, axis=0)
    return rns.automorphism(b, switched, element=key.type.galois_element(b.config))
