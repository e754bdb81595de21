"""Tracks attention masks through a trace, to keep their huge values out of encrypted tensors.

Attention computes `softmax(scores + mask)`, where the mask holds values such as -1e9 or minus
infinity. Such values are too large to add to a ciphertext. So the Program's softmax and logsumexp
take the mask as a separate public operand, called the offset.

An encrypted value has a public addend if it is a sum e + p, where e is encrypted and p is public.
This module notes which values have one. When such a value reaches a softmax,
`operators/attention.py` splits it into the scores e and the offset p.

A possible mask is a public input, a constant with an element of magnitude 1,000 or more, or a
public value that is computed from either. An encrypted value that has a possible mask as its addend
is recorded as a possible mask too.

Minus infinity is stored as the finite number `MASKED`. That gives correct results only as an
offset, so a value that may hold minus infinity is refused unless it can still become an offset.
"""

from collections.abc import Sequence

import numpy as np
import torch

from ringloom.errors import CaptureError
from ringloom.ir import Ref
from ringloom.ops.tensor import MASKED
from ringloom.values.sparse import Floats

LOWEST = -(2.0**53)  # A constant below this, such as finfo.min, stands for minus infinity.
_MIN_MASK_MAGNITUDE = 1e3  # This is low enough to catch -1e4, which models often mask with.

# An addend can still be split off after these operations, because each is linear:
# f(e + p) = f(e) + f(p). For `multiply`, that helps only if the other factor is public. The result
# of one of the `ADDITIONS` keeps any addend, but the result of one of the `MOVES` keeps an addend
# only if it is a possible mask.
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
        if values.size and max(values.max(), -values.min()) >= _MIN_MASK_MAGNITUDE:
            self._possible_masks.add(x.index)

    def note_operation(self, name: str, operands: Sequence[Ref], result: Ref) -> None:
        """Pass what is known about the operands' masks on to the result of `tensor.<name>`.

        Raise a `CaptureError` if an operand may hold minus infinity, and could no longer become an
        offset after this operation. A softmax or logsumexp accepts any mask, and passes none on.
        """
        if name in ("softmax", "logsumexp"):
            return
        encrypted = [x for x in operands if x.type.encrypted]
        # `carried` has the operands whose masks pass into the result. A gather's second operand is
        # only its indices. `within` declares a range, and returns its operand unchanged.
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
        # After one of the `MOVES`, an addend that is no possible mask, such as a bias, stays in the
        # encrypted scores. Splitting it off might leave scores with a wider range.
        is_added = name in ADDITIONS and any(
            self.has_addend(x) or not x.type.encrypted for x in operands
        )
        if encrypted and (may_hold_mask or is_added):
            self._values_with_addend.add(result.index)


def without_infinity(value: object) -> tuple[object, bool]:
    """Return a constant with `MASKED` in place of minus infinity, and whether it had any.

    Every number below `LOWEST` counts as minus infinity.
    """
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
