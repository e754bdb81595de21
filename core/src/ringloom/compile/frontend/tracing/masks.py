"""Tracks attention masks through a trace, to keep their huge values out of encrypted tensors.

Attention computes `softmax(scores + mask)`, where the mask holds values such as -1e9 or minus
infinity. Adding those to a ciphertext would ruin its range. So the softmax operation takes the mask
as a separate public offset. This module notes which encrypted values have a public addend, which is
a public value that was added to them. It follows a possible mask even through rearranging and
scaling. `operators/attention.py` then splits the addend off.

Minus infinity is stored as the finite number `MASKED`. That is correct only in a softmax's offset,
so any other use of it is refused.
"""

from collections.abc import Sequence

import numpy as np
import torch

from ringloom.errors import CaptureError
from ringloom.ir import Ref
from ringloom.ops.tensor import MASKED
from ringloom.values.sparse import Floats

LOWEST = -(2.0**53)  # A constant below this, such as finfo.min, stands for minus infinity.
_LEAST_MASK = 1e3  # A constant of at least this magnitude may be a mask, such as -1e4.

# A mask can be followed through these operations. Applied to an encrypted part plus a public
# addend, each gives a result that splits in the same way. For `multiply`, that holds only if the
# other factor is public. Any public addend is followed through `ADDITIONS`, which includes
# reshape, but only an addend that may be a mask is followed through `MOVES`.
ADDITIONS = ("add", "subtract", "reshape")
MOVES = ("gather", "cat", "roll", "multiply")


class Masks:
    """Knows which values of a trace may hold minus infinity, and which have a public addend."""

    def __init__(self) -> None:
        # Each set holds the `Ref.index` of its values.
        self._infinite_values: set[int] = set()
        self._possible_masks: set[int] = set()
        self._values_with_addend: set[int] = set()

    def is_infinite(self, x: Ref) -> bool:
        """Tell whether `x` may hold minus infinity, or may have it in its public addend."""
        return x.index in self._infinite_values

    def has_addend(self, x: Ref) -> bool:
        """Tell whether `x` is encrypted, with a public addend for a softmax to split off."""
        return x.index in self._values_with_addend

    def note_public_input(self, x: Ref) -> None:
        """Record a public input. Its values are unknown, so it may be a mask."""
        self._possible_masks.add(x.index)

    def note_constant(self, x: Ref, values: Floats, is_infinite: bool) -> None:
        """Record a constant with these values. `is_infinite` says that it had minus infinity."""
        if is_infinite:
            self._infinite_values.add(x.index)
        if values.size and max(values.max(), -values.min()) >= _LEAST_MASK:
            self._possible_masks.add(x.index)

    def note_operation(self, name: str, operands: Sequence[Ref], result: Ref) -> None:
        """Pass what is known about the operands' masks on to the result of `tensor.<name>`.

        Raise a `CaptureError` if an operand may hold minus infinity, and the operation cannot
        pass that operand's mask on. A softmax or logsumexp accepts any mask.
        """
        if name in ("softmax", "logsumexp"):
            return
        encrypted = [x for x in operands if x.type.encrypted]
        # These are the operands whose masks pass into the result.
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
            self._infinite_values.add(result.index)
        may_hold_mask = any(
            x.index in self._possible_masks for x in (carried if encrypted else operands)
        )
        if may_hold_mask:
            self._possible_masks.add(result.index)
        # A small addend, such as a bias, is not followed through `MOVES`, and so stays part of the
        # encrypted scores. Those scores might have a wider range without it.
        is_added = name in ADDITIONS and any(
            self.has_addend(x) or not x.type.encrypted for x in operands
        )
        if encrypted and (may_hold_mask or is_added):
            self._values_with_addend.add(result.index)


def without_infinity(value: object) -> tuple[object, bool]:
    """Return a constant with minus infinity replaced by `MASKED`, and whether it had any."""
    if isinstance(value, float | np.floating) and value < LOWEST:
        return MASKED, True
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        is_masked = value.double() < LOWEST
        if is_masked.any():
            return value.double().masked_fill(is_masked, MASKED), True
    return value, False


def infinity_refusal() -> CaptureError:
    """Return the error for a use of minus infinity outside a softmax."""
    return CaptureError(
        "a value that may be minus infinity, or finfo.min, can only go into softmax or logsumexp. "
        "Use torch.softmax for attention weights. Elsewhere, mask with a finite value just below "
        "the others, or multiply by a mask of ones and zeros"
    )
