"""Runs a one-operation Program so that its result lands in its first operand."""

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
    """`link(overwrite_first)` gives the executable, which is returned once it has run."""
    executable = link(data.is_contiguous() and not any(_partly_shared(data, x) for x in others))
    if any(size > 1 and not step for size, step in zip(data.shape, data.stride(), strict=True)):
        raise StateError(f"{name}: an expanded tensor cannot be changed in place")
    if watcher := active_watcher.get():
        watcher.on_overwrite(data)
    (result,) = executable.call([data, *others])
    if result is not data:
        with torch.inference_mode():  # which may write to tensors from either mode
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
    """Give an overwritten value its new type, and forget what described its old contents."""
    target.type = result
    target.seeds = ()
    target.packing = None
    target.purpose = None


def _partly_shared(target: torch.Tensor, other: torch.Tensor) -> bool:
    if other is target:
        return False
    start, storage = target.data_ptr(), other.untyped_storage()
    return start < storage.data_ptr() + storage.nbytes() and (
        storage.data_ptr() < start + target.nbytes
    )
