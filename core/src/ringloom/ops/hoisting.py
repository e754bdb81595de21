"""Rotations that leave out their mod-down: the building blocks of a linear transform.

A key switch ends with a mod-down, which divides by the special modulus P. Without it, the result is
P times the rotated ciphertext, modulo QP, and is said to be over QP. Such results can be multiplied
by plaintexts and added, so that a whole sum needs only one mod-down. Sharing the mod-up among the
rotations as well is known as double hoisting. `linear_transform.py` builds matrix products from
these operations.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Node, Ref
from ringloom.ir.operation import operation
from ringloom.ops import basis, ckks, rns, row_views
from ringloom.ops.key_switching import raise_digits, require_key_serves, times_key
from ringloom.values.types import (
    Axes,
    CiphertextType,
    DiagonalsType,
    Domain,
    MessageType,
    PolyType,
    RotationKeyType,
)

# A pair of integers for each diagonal. In an attribute named `terms` the pair is (index of the sum,
# index of the key), and in one named `steps` it is (giant step, baby step).
Terms = tuple[tuple[int, ...], ...]


@operation("ckks.encode_diagonals")
def encode_diagonals(
    config: CkksConfig, message: MessageType, *, depth: int, scale: float
) -> DiagonalsType:
    """Return a matrix's diagonals, encoded at `scale` as plaintexts over QP for `depth`.

    `message` is a constant `[diagonal, period]`, and each diagonal is repeated to fill the slots.
    The encoding is computed once, when the Program is linked.
    """
    if len(message.axes) != 2 or message.axes[1].bit_count() != 1:
        raise StateError(
            "expected diagonals [diagonal, period] whose period is a power of two, found shape "
            f"{list(message.axes)}"
        )
    if not 1 <= scale < 2.0**500:
        raise StateError(f"the diagonals' scale must be at least 1 and below 2^500, found {scale}")
    return DiagonalsType.of(config, message.axes[0], depth, message.axes[1])


@operation("rns.hoisted_sums")
def hoisted_sums(
    config: CkksConfig,
    x: CiphertextType,
    diagonals: DiagonalsType,
    *keys: RotationKeyType,
    terms: Terms,
) -> list[PolyType]:
    """Return several sums of diagonals times rotations of x, each over QP with no mod-down.

    `terms[i] = (j, k)` means that sum j includes diagonal i times the rotation of x with `keys[k]`.
    A k of -1 stands for x itself. All rotations share one mod-up. Each result has the axes of x,
    and is P times too large until its mod-down.
    """
    rns.require_domain(ckks.require_relinearized(x), Domain.NTT)
    for key in keys:
        require_key_serves(x, key)
    if diagonals.primes != config.special_primes_for(x.primes) + x.primes:
        raise StateError(f"the diagonals were not encoded for depth {x.depth}")
    return sum_types(x.axes, diagonals, len(keys), terms)


def sum_types(axes: Axes, diagonals: DiagonalsType, keys: int, terms: Terms) -> list[PolyType]:
    """Check the `terms` of hoisted sums, and return each sum's type. `keys` is the key count."""
    if len(terms) != diagonals.axes[0] or any(len(term) != 2 for term in terms):
        raise StateError(
            f"terms must have a pair (sum, key) for each of the {diagonals.axes[0]} diagonals, "
            f"found {terms!s:.100}"
        )
    if len(set(terms)) < len(terms):
        raise StateError("terms must be distinct, but two diagonals have the same sum and key")
    if not all(-1 <= key < keys for _, key in terms):
        raise StateError(f"a term's key must be -1, for no rotation, or an index below {keys}")
    sums = {number for number, _ in terms}
    if sums != set(range(len(sums))):
        raise StateError(f"the sums must be numbered from 0 with no gap, found {sorted(sums)}")
    return [PolyType(axes, diagonals.primes, Domain.NTT)] * len(sums)


@hoisted_sums.expands
def _(b: Builder, x: Ref, diagonals: Ref, *keys: Ref, terms: Terms) -> list[Ref]:
    # `lifted` is P x over QP, which is zero modulo each special prime.
    special = b.config.special_primes_for(x.type.primes)
    zeros = row_views.zeros(b, like=PolyType(x.type.axes, special, Domain.NTT))
    lifted = row_views.join(b, zeros, rns.times(b, x, math.prod(special)))
    x0 = row_views.parts(b, lifted)[0]
    rotations = []
    if keys:
        raised = raise_digits(b, row_views.parts(b, x)[1], keys[0])
        rotations = [_rotate_over_qp(b, x0, raised, key) for key in keys]
    return weighted_sums(b, [*rotations, lifted], diagonals, terms)


def weighted_sums(b: Builder, rotations: Sequence[Ref], diagonals: Ref, terms: Terms) -> list[Ref]:
    """Emit the sums of diagonals times rotations that `terms` describes.

    `rotations` has the rotation for each key and then the unrotated value, which the key index -1
    therefore selects.
    """
    sums = []
    for wanted in range(1 + max(number for number, _ in terms)):
        indices = [index for index, (number, _) in enumerate(terms) if number == wanted]
        weights = [row_views.repeat(b, diagonals, index=index) for index in indices]
        sums.append(basis.sum_products(b, *(rotations[terms[i][1]] for i in indices), *weights))
    return sums


def partial_sums(
    b: Builder, node: Node, operands: Sequence[Any], keys: Iterable[int]
) -> dict[int, Ref]:
    """Emit a smaller `hoisted_sums`, with only those terms of `node` that use one of `keys`.

    `node` is a `hoisted_sums`, and `operands` are the values in `b` that stand for its operands.
    `keys` are key indices as in the node's terms, so -1 selects the unrotated terms. The result
    maps the index of each of the node's sums to the sum of its selected terms. A sum with no
    selected term is left out.
    """
    wanted, terms = set(keys), node.attributes["terms"]
    indices = [index for index, (_, key) in enumerate(terms) if key in wanted]
    if not indices:
        return {}
    kept = [terms[index] for index in indices]
    sums = number_distinct(number for number, _ in kept)
    used_keys = number_distinct(key for _, key in kept if key >= 0)
    renumbered = [(sums[number], used_keys.get(key, -1)) for number, key in kept]
    diagonals = operands[1]
    if len(indices) < len(terms):
        diagonals = row_views.pick(b, diagonals, indices=indices)
    chosen = [operands[0], diagonals, *(operands[2 + key] for key in used_keys)]
    results = b.emit(
        hoisted_sums, chosen, {"terms": renumbered}, implementation=node.implementation
    )
    return dict(zip(sums, results, strict=True))


@operation("rns.raised_rotate")
def raised_rotate(config: CkksConfig, x0: PolyType, x1: PolyType, key: RotationKeyType) -> PolyType:
    """Return the rotation of a ciphertext over QP, with no mod-down: one giant step.

    `x0` is the first component, still over QP. `x1` is the second, after its mod-down to Q. The
    key product of x1's raised digits is added to (x0, 0), and the key's automorphism is applied to
    that sum. The result is `[2, *x0.axes, limb, N]` over QP.
    """
    primes = key.special_primes_for(config, x1.primes) + x1.primes
    if x0.poly != PolyType(x1.axes, primes, Domain.NTT) or x1.domain != Domain.NTT:
        raise StateError(
            "expected x0 over QP and x1 over Q, with equal axes and in the NTT domain, found "
            f"{x0.describe()} and {x1.describe()}"
        )
    if key.primes[len(key.special_primes) :][: len(x1.primes)] != x1.primes:
        raise StateError(f"{key.describe()} does not serve the {len(x1.primes)} primes of x1")
    return PolyType(row_views.checked_axes((2, *x0.axes)), x0.primes, Domain.NTT)


@raised_rotate.expands
def _(b: Builder, x0: Ref, x1: Ref, key: Ref) -> Ref:
    return _rotate_over_qp(b, x0, raise_digits(b, x1, key), key)


def number_distinct(values: Iterable[int]) -> dict[int, int]:
    """Map the distinct values to 0, 1, 2, ..., in the order in which they first appear."""
    return {value: number for number, value in enumerate(dict.fromkeys(values))}


def _rotate_over_qp(b: Builder, x0: Ref, raised: Ref, key: Ref) -> Ref:
    """Add (x0, 0) to the key product of the digits `raised`, and apply the key's automorphism."""
    y0, y1 = row_views.parts(b, times_key(b, raised, key))
    switched = row_views.stack(b, rns.add(b, x0, y0), y1, axis=0)
    return rns.automorphism(b, switched, element=key.type.galois_element(b.config))
