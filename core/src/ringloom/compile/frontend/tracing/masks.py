"""Follows attention masks, whose huge values must stay out of every encrypted tensor.

A softmax takes its mask as a public offset, so a mask may be added to encrypted scores, and the
sum may be moved and scaled. Minus infinity is written as `MASKED`, which is only right there.
"""

from collections.abc import Sequence

import numpy as np
import torch

from ringloom.errors import CaptureError
from ringloom.ir import Ref
from ringloom.ops.tensor import MASKED
from ringloom.values.sparse import Floats

LOWEST = -(2.0**53)  # A constant below this, such as finfo.min, stands for minus infinity.
_LEAST_MASK = 1e3  # A constant of this magnitude may be a mask, as -1e4 is.

# A public addend of an operand of these operations is a public addend of the result.
ADDITIONS = ("add", "subtract", "reshape")
MOVES = ("gather", "cat", "roll", "multiply")


class Masks:
    """Knows which values of a trace hold minus infinity, and which have a public addend."""

    def __init__(self) -> None:
        self._infinite: set[int] = set()
        self._may_hold_mask: set[int] = set()
        self._with_addend: set[int] = set()

    def is_infinite(self, x: Ref) -> bool:
        return x.index in self._infinite

    def has_addend(self, x: Ref) -> bool:
        """Tell whether x is encrypted, and has a public addend that a softmax should take."""
        return x.index in self._with_addend

    def note_public_input(self, x: Ref) -> None:
        self._may_hold_mask.add(x.index)

    def note_constant(self, x: Ref, values: Floats, is_infinite: bool) -> None:
        if is_infinite:
            self._infinite.add(x.index)
        if values.size and max(values.max(), -values.min()) >= _LEAST_MASK:
            self._may_hold_mask.add(x.index)

    def note_operation(self, name: str, operands: Sequence[Ref], result: Ref) -> None:
        """Refuse an operation that would compute with minus infinity, or else follow it."""
        if name in ("softmax", "logsumexp"):
            return
        encrypted = [x for x in operands if x.type.encrypted]
        carried = operands
        if name == "gather":
            carried = operands[:1]
        elif name == "multiply" and encrypted:
            carried = encrypted if len(encrypted) == 1 else []
        elif name not in (*ADDITIONS, *MOVES) and (encrypted or name != "within"):
            carried = []
        if any(self.is_infinite(x) and x not in carried for x in operands):
            raise infinity_refusal()
        if any(map(self.is_infinite, carried)):
            self._infinite.add(result.index)
        may_hold_mask = any(
            x.index in self._may_hold_mask for x in (carried if encrypted else operands)
        )
        if may_hold_mask:
            self._may_hold_mask.add(result.index)
        # A small addend, such as a bias, may keep the scores small, so it stays inside a move.
        is_added = name in ADDITIONS and any(
            self.has_addend(x) or not x.type.encrypted for x in operands
        )
        if encrypted and (may_hold_mask or is_added):
            self._with_addend.add(result.index)


def without_infinity(value: object) -> tuple[object, bool]:
    """Return a constant with `MASKED` for minus infinity, and whether it had any."""
    if isinstance(value, float | np.floating) and value < LOWEST:
        return MASKED, True
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        is_masked = value.double() < LOWEST
        if is_masked.any():
            return value.double().masked_fill(is_masked, MASKED), True
    return value, False


def infinity_refusal() -> CaptureError:
    return CaptureError(
        "a value that may be minus infinity, or finfo.min, can only go into softmax or logsumexp. "
        "Use torch.softmax for attention weights. Elsewhere, mask with a finite value just below "
        "the others, or multiply by a mask of ones and zeros"
    )
