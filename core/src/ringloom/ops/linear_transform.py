"""Linear transforms by baby steps and giant steps, doubly hoisted: sums stay over QP."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ringloom.config import CkksConfig
from ringloom.config.bootstrap_plan import base_depth
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ops import basis, ckks, rns, row_views
from ringloom.ops.hoisting import Terms, hoisted_sums, numbered, raised_rotate
from ringloom.ops.key_switching import served
from ringloom.values.types import (
    CiphertextType,
    DiagonalsType,
    RotationKeyType,
    ValueType,
    reduced_step,
)


@ckks.on_slots("ckks.linear_transform")
def linear_transform(
    config: CkksConfig,
    x: CiphertextType,
    diagonals: DiagonalsType,
    *keys: RotationKeyType,
    steps: Terms,
    scale: float,
) -> CiphertextType:
    """The sum of roll(diagonal * roll(x, baby), giant), rescaled and declared to be at `scale`.

    `steps[i]` is (giant, baby) for diagonal i. The keys are those that `transform_steps` lists.
    """
    if len(steps) != diagonals.axes[0]:
        raise StateError("expected a giant step and a baby step for each diagonal")
    return _transformed(config, x, keys, steps, scale)


@linear_transform.expands
def _(b: Builder, x: Ref, diagonals: Ref, *keys: Ref, steps: Terms, scale: float) -> Ref:
    by_step = {key.type.step: key for key in keys}
    return _giant_steps(b, _baby_steps(b, x, diagonals, by_step, steps), by_step, x.type.depth)


@ckks.on_slots("ckks.sum_transforms")
def sum_transforms(
    config: CkksConfig, *operands: ValueType, counts: tuple[int, ...], steps: Terms, scale: float
) -> CiphertextType:
    """A sum of `ckks.linear_transform`s, which share their giant steps and their rescale.

    The operands are the ciphertexts, then the diagonals of each, and then the keys. Transform i has
    the next `counts[i]` of the `steps`. All the products must be at one scale.
    """
    xs, diagonals, keys = split_operands(operands, len(counts))
    if not counts or len(diagonals) != len(counts) or min(counts) < 1 or sum(counts) != len(steps):
        raise StateError("expected a ciphertext, diagonals and a run of steps for each transform")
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
        raise StateError("expected a giant step and a baby step for each diagonal")
    return _transformed(config, xs[0], keys, steps, scale)


@sum_transforms.expands
def _(b: Builder, *operands: Ref, counts: tuple[int, ...], steps: Terms, scale: float) -> Ref:
    xs, diagonals, keys = split_operands(operands, len(counts))
    by_step = {key.type.step: key for key in keys}
    sums: dict[int, Ref] = {}
    for x, weights, own in zip(xs, diagonals, split_steps(steps, counts), strict=True):
        for giant, part in _baby_steps(b, x, weights, by_step, own).items():
            sums[giant] = rns.add(b, sums[giant], part) if giant in sums else part
    return _giant_steps(b, sums, by_step, xs[0].type.depth)


def split_operands(operands: Sequence[Any], count: int) -> tuple[Sequence[Any], ...]:
    """Return the ciphertexts, the diagonals and the keys of a sum of `count` transforms."""
    return operands[:count], operands[count : 2 * count], operands[2 * count :]


def split_steps(steps: Terms, counts: Sequence[int]) -> list[Terms]:
    ends = itertools.accumulate(counts, initial=0)
    return [steps[start:end] for start, end in itertools.pairwise(ends)]


def _transformed(
    config: CkksConfig, x: Any, keys: Sequence[RotationKeyType], steps: Terms, scale: float
) -> CiphertextType:
    """Check the depth, the steps and the keys of a transform of x, and return its result's type."""
    if x.depth == base_depth(config):  # a bootstrap's transform may go on below max_depth
        ckks.require_depth_left(config, x)
    if any(len(pair) != 2 for pair in steps):
        raise StateError("expected a giant step and a baby step for each diagonal")
    if missing := transform_steps(config, steps) - {key.step for key in keys}:
        raise StateError(f"the rotation keys for steps {sorted(missing)} are missing")
    for key in keys:
        served(ckks.relinearized(x), key)
    return CiphertextType.at(config, x.axes, x.depth + 1, ckks.usable_scale(config, scale))


def _baby_steps(
    b: Builder, x: Ref, diagonals: Ref, keys: Mapping[int, Ref], steps: Terms
) -> dict[int, Ref]:
    """Emit the weighted sum of x's baby steps for each giant step, over QP."""
    giants, babies = (numbered(column) for column in zip(*steps, strict=True))
    turns = numbered(baby for baby in babies if baby)
    terms = tuple((giants[giant], turns.get(baby, -1)) for giant, baby in steps)
    operands = [x, diagonals, *(keys[reduced_step(b.config, baby)] for baby in turns)]
    return dict(zip(giants, b.emit(hoisted_sums, operands, {"terms": terms}), strict=True))


def _giant_steps(b: Builder, sums: dict[int, Ref], keys: Mapping[int, Ref], depth: int) -> Ref:
    """Rotate each sum by its giant step, add them up, and divide by P and the depth's primes."""
    for giant, nearer in _horner(sums):
        x0, x1 = row_views.parts(b, sums.pop(giant))
        key = keys[reduced_step(b.config, giant - nearer)]
        turned = raised_rotate(b, x0, basis.mod_down(b, x1, keep=b.config.primes_at(depth)), key)
        sums[nearer] = rns.add(b, turned, sums[nearer]) if nearer in sums else turned
    return basis.mod_down(b, sums[0], keep=b.config.primes_at(depth + 1))


def transform_steps(config: CkksConfig, steps: Terms) -> set[int]:
    """Return the rotations that a transform with these (giant, baby) steps needs keys for."""
    gaps = (giant - nearer for giant, nearer in _horner(giant for giant, _ in steps))
    return {reduced_step(config, step) for step in (*gaps, *(baby for _, baby in steps if baby))}


def _horner(giants: Iterable[int]) -> list[tuple[int, int]]:
    """Pair each giant step with the next one toward 0, so that evenly spaced ones share a key."""
    ordered = sorted({0, *giants})
    below, above = ordered[: ordered.index(0) + 1], ordered[ordered.index(0) :]
    return [*itertools.pairwise(below), *itertools.pairwise(reversed(above))]
