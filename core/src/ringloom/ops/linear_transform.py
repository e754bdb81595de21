"""The product of a public matrix and a ciphertext, by baby steps and giant steps.

A matrix acts as a sum of its diagonals times rotations of x. Each diagonal's offset is split into a
giant step plus a baby step (see `diagonals.py`), which gives

```text
y = sum over g of roll(sum over b of d[g, b] * roll(x, b), g)
```

Here d[g, b] is the diagonal with the offset g + b, rotated by -g.

The transform is doubly hoisted. The baby steps share one mod-up, and the inner sums stay over QP,
which means that they are not divided by the special modulus P (see `hoisting.py`). A giant step
needs a mod-down of the second component only. One last division removes both P and the primes of
the rescale.

The giant steps are applied by Horner's rule: each inner sum is rotated only as far as the next
giant step toward 0, and added to the sum there. Evenly spaced giant steps thus share one key.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ringloom.config import CkksConfig
from ringloom.config.bootstrap_plan import base_depth
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ops import basis, ckks, rns, row_views
from ringloom.ops.hoisting import Terms, hoisted_sums, number_distinct, raised_rotate
from ringloom.ops.key_switching import require_key_serves
from ringloom.values.types import (
    CiphertextType,
    DiagonalsType,
    RotationKeyType,
    ValueType,
    reduced_step,
)


@ckks.ntt_operation("ckks.linear_transform")
def linear_transform(
    config: CkksConfig,
    x: CiphertextType,
    diagonals: DiagonalsType,
    *keys: RotationKeyType,
    steps: Terms,
    scale: float,
) -> CiphertextType:
    """Return the rescaled sum over i of `roll(diagonals[i] * roll(x, baby), giant)`.

    `steps[i]` is the pair (giant, baby) of diagonal i. `keys` must include a key for each step that
    `transform_steps` returns. The result is one depth later. Encoded diagonals do not record their
    scale, so the caller gives the scale of the result as `scale`.
    """
    if len(steps) != diagonals.axes[0]:
        raise StateError(
            "expected a giant step and a baby step for each diagonal, found "
            f"{len(steps)} pairs for {diagonals.axes[0]} diagonals"
        )
    return _transform_type(config, x, keys, steps, scale)


@linear_transform.expands
def _(b: Builder, x: Ref, diagonals: Ref, *keys: Ref, steps: Terms, scale: float) -> Ref:
    by_step = {key.type.step: key for key in keys}
    return _giant_steps(b, _baby_steps(b, x, diagonals, by_step, steps), by_step, x.type.depth)


@ckks.ntt_operation("ckks.sum_transforms")
def sum_transforms(
    config: CkksConfig, *operands: ValueType, counts: tuple[int, ...], steps: Terms, scale: float
) -> CiphertextType:
    """Return a sum of `ckks.linear_transform`s, which share their giant steps and their rescale.

    `operands` lists each transform's ciphertext, then each transform's diagonals, and then the
    rotation keys. `steps` lists the (giant, baby) pairs of all transforms in turn, of which
    transform i has `counts[i]`. The ciphertexts are at one depth, and all products must be at one
    scale. The result is one depth later, at the stated `scale`.
    """
    xs, diagonals, keys = split_operands(operands, len(counts))
    if not counts or len(diagonals) != len(counts) or min(counts) < 1 or sum(counts) != len(steps):
        raise StateError(
            "expected a ciphertext, diagonals and one or more steps for each transform, found "
            f"{len(operands)} operands and {len(steps)} steps for counts {list(counts)}"
        )
    if not all(
        isinstance(x, CiphertextType) and (x.axes, x.primes) == (xs[0].axes, xs[0].primes)
        for x in xs
    ):
        raise StateError("expected ciphertexts with one shape and at one depth")
    if not all(isinstance(item, DiagonalsType) for item in diagonals):
        raise StateError("expected encoded diagonals after the ciphertexts")
    if not all(isinstance(key, RotationKeyType) for key in keys):
        raise StateError("expected rotation keys after the diagonals")
    if tuple(item.axes[0] for item in diagonals) != counts:
        raise StateError(
            "expected a giant step and a baby step for each diagonal, found "
            f"{list(counts)} pairs for {[item.axes[0] for item in diagonals]} diagonals"
        )
    return _transform_type(config, xs[0], keys, steps, scale)


@sum_transforms.expands
def _(b: Builder, *operands: Ref, counts: tuple[int, ...], steps: Terms, scale: float) -> Ref:
    xs, diagonals, keys = split_operands(operands, len(counts))
    by_step = {key.type.step: key for key in keys}
    sums: dict[int, Ref] = {}
    for x, weights, own_steps in zip(xs, diagonals, split_steps(steps, counts), strict=True):
        for giant, part in _baby_steps(b, x, weights, by_step, own_steps).items():
            sums[giant] = rns.add(b, sums[giant], part) if giant in sums else part
    return _giant_steps(b, sums, by_step, xs[0].type.depth)


def split_operands(operands: Sequence[Any], count: int) -> tuple[Sequence[Any], ...]:
    """Return the ciphertexts, the diagonals and the keys of a sum of `count` transforms."""
    return operands[:count], operands[count : 2 * count], operands[2 * count :]


def split_steps(steps: Terms, counts: Sequence[int]) -> list[Terms]:
    """Cut the `steps` of a `ckks.sum_transforms` into those of each transform."""
    ends = itertools.accumulate(counts, initial=0)
    return [steps[start:end] for start, end in itertools.pairwise(ends)]


def _transform_type(
    config: CkksConfig, x: Any, keys: Sequence[RotationKeyType], steps: Terms, scale: float
) -> CiphertextType:
    """Check the depth, the steps and the keys of a transform of x, and return its result's type."""
    # A bootstrap runs transforms beyond max_depth, so only the very end of the chain is refused.
    if x.depth == base_depth(config):
        ckks.require_depth_left(config, x)
    if any(len(pair) != 2 for pair in steps):
        raise StateError(
            f"expected a giant step and a baby step for each diagonal, found {steps!s:.100}"
        )
    if missing := transform_steps(config, steps) - {key.step for key in keys}:
        raise StateError(f"the rotation keys for steps {sorted(missing)} are missing")
    for key in keys:
        require_key_serves(ckks.require_relinearized(x), key)
    return CiphertextType.at(config, x.axes, x.depth + 1, ckks.require_usable_scale(config, scale))


def _baby_steps(
    b: Builder, x: Ref, diagonals: Ref, keys: Mapping[int, Ref], steps: Terms
) -> dict[int, Ref]:
    """Emit the inner sums over QP, and return them by their giant step.

    `keys` maps each step, reduced modulo the slot count by `reduced_step`, to its rotation key.
    """
    giants, babies = (number_distinct(column) for column in zip(*steps, strict=True))
    key_indices = number_distinct(baby for baby in babies if baby)
    terms = tuple((giants[giant], key_indices.get(baby, -1)) for giant, baby in steps)
    operands = [x, diagonals, *(keys[reduced_step(b.config, baby)] for baby in key_indices)]
    return dict(zip(giants, b.emit(hoisted_sums, operands, {"terms": terms}), strict=True))


def _giant_steps(b: Builder, sums: dict[int, Ref], keys: Mapping[int, Ref], depth: int) -> Ref:
    """Emit the rotation of each inner sum by its giant step, their total, and the rescale.

    `sums` maps giant steps to sums over QP at `depth`. This function modifies that dict.
    """
    for giant, nearer in _horner(sums):
        x0, x1 = row_views.parts(b, sums.pop(giant))
        key = keys[reduced_step(b.config, giant - nearer)]
        rotated = raised_rotate(b, x0, basis.mod_down(b, x1, keep=b.config.primes_at(depth)), key)
        sums[nearer] = rns.add(b, rotated, sums[nearer]) if nearer in sums else rotated
    return basis.mod_down(b, sums[0], keep=b.config.primes_at(depth + 1))


def transform_steps(config: CkksConfig, steps: Terms) -> set[int]:
    """Return the rotation steps that a transform with these (giant, baby) pairs needs keys for.

    They are the nonzero baby steps and the gaps between neighbouring giant steps.
    """
    gaps = (giant - nearer for giant, nearer in _horner(giant for giant, _ in steps))
    return {reduced_step(config, step) for step in (*gaps, *(baby for _, baby in steps if baby))}


def _horner(giants: Iterable[int]) -> list[tuple[int, int]]:
    """Pair each nonzero giant step with its neighbour toward 0, outermost first on each side.

    For example, the giant steps -4, 4 and 8 give (-4, 0), (8, 4) and (4, 0).
    """
    ordered = sorted({0, *giants})
    below, above = ordered[: ordered.index(0) + 1], ordered[ordered.index(0) :]
    return [*itertools.pairwise(below), *itertools.pairwise(reversed(above))]
