"""Runs a Program of one operation in place, so that its result replaces its first operand."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ringloom.backend import Executable
from ringloom.errors import StateError
from ringloom.values.types import ValueType
from ringloom.values.value import Value
from ringloom.values.watching import active_watcher


def call_in_place(
    name: str,
    link: Callable[[bool], Executable],
    data: torch.Tensor,
    others: Sequence[torch.Tensor],
) -> Executable:
    """Run the operation `name` on `data` and `others`, and leave the result in `data`.

    `link(overwrite_first)` must return the linked operation. `overwrite_first` is true if a kernel
    may write straight into `data`. For that, `data` must be contiguous, and each of `others` must
    either be `data` itself or not overlap it. If the result is a new tensor, it is copied into
    `data`. Return the executable that ran.
    """
    overwrite_first = data.is_contiguous() and not any(_may_overlap(data, x) for x in others)
    executable = link(overwrite_first)
    if any(size > 1 and not step for size, step in zip(data.shape, data.stride(), strict=True)):
        raise StateError(
            f"{name}: an expanded tensor cannot be changed in place, as its elements share "
            "memory. Use the form without the final underscore"
        )
    if watcher := active_watcher.get():
        watcher.on_overwrite(data)
    (result,) = executable.call([data, *others])
    if result is not data:
        # Inference mode can write both to ordinary tensors and to those made in inference mode.
        with torch.inference_mode():
            data.copy_(result)
    return executable


def check_fits_in_place(name: str, target: ValueType, result: ValueType) -> None:
    """Check that the result of the operation `name` has the shape of the operand it replaces."""
    if result.axes != target.axes:
        raise StateError(
            f"{name}: a result with axes {list(result.axes)} does not fit in place of "
            f"{list(target.axes)}. Use the form without the final underscore"
        )


def mark_overwritten(target: Value[Any], result: ValueType) -> None:
    """Give an overwritten value the type `result`, and forget what described its old contents."""
    target.type = result
    target.seeds = ()
    target.packing = None
    target.purpose = None
    target.rows = None


def _may_overlap(target: torch.Tensor, other: torch.Tensor) -> bool:
    """Tell whether `other` is a different tensor whose storage overlaps `target`'s memory."""
    if other is target:
        return False
    start, storage = target.data_ptr(), other.untyped_storage()
    return start < storage.data_ptr() + storage.nbytes() and (
        storage.data_ptr() < start + target.nbytes
    )
