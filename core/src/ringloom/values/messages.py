"""Converts a user's numbers, lists, arrays and tensors to validated float64 or complex128 arrays.

A message is the cleartext that is encoded into the slots. In the functions here, `context` names
the call or the input at the start of an error message.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ringloom.config import CkksConfig
from ringloom.errors import ParameterError

Message = NDArray[Any]
ShapeCheck = Callable[[tuple[int, ...]], None] | None

# The largest absolute value in a message. Beyond it, a float64 cannot hold every integer.
MAX_MAGNITUDE = 2.0**53
MAX_BATCH_AXES = 8
_NUMBERS = numbers.Number, np.bool_


def as_message(config: CkksConfig, message: Any) -> Message:
    """Return `message` as a finite array of shape `[]`, or `[*batch, count]` with count <= N/2."""
    return as_array(message, "encode", functools.partial(check_message_shape, config))


def as_real_array(value: Any, context: str, check_shape: ShapeCheck = None) -> NDArray[np.float64]:
    """Return `value` as `as_array` does, but as float64. Nonzero imaginary parts are refused."""
    array = as_array(value, context, check_shape)
    if np.iscomplexobj(array) and array.imag.any():
        raise ParameterError(f"{context}: expected real numbers, found complex ones")
    return array.real


def as_array(value: Any, context: str, check_shape: ShapeCheck = None) -> Message:
    """Return `value` as a finite float64 or complex128 array, or raise a `ParameterError`.

    `check_shape` is called with the shape, and may raise. If `value` is itself a tensor or a
    numeric array, that check comes before any copy, so a huge broadcast view is refused without
    being allocated. Lists and arrays of objects are converted first.
    """
    if check_shape and isinstance(value, torch.Tensor) and not value.is_nested:
        check_shape(tuple(value.shape))
    try:
        array = np.asarray(_without_tensors(value, MAX_BATCH_AXES + 1))
        if array.dtype == object and all(isinstance(x, _NUMBERS) for x in array.flat):
            array = array.astype(np.complex128)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ParameterError(f"{context}: this is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biufc":
        raise ParameterError(
            f"{context}: expected a tensor, array or list of numbers, found "
            f"{type(value).__name__} with elements of type {array.dtype}"
        )
    if check_shape:
        check_shape(array.shape)
    array = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)
    if not np.isfinite(array).all():
        at = tuple(np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist())
        raise ParameterError(
            f"{context}: values must be finite, found {np.atleast_1d(array)[at]} at index "
            f"{list(at)}"
        )
    return array


def check_message_shape(config: CkksConfig, shape: tuple[int, ...]) -> None:
    """Raise a `ParameterError` unless `shape` is `[]`, or `[*batch, count]` that fits the slots."""
    if shape and shape[-1] > config.num_slots:
        raise ParameterError(
            f"encode: {shape[-1]} values do not fit {config.num_slots} slots. Split them over a "
            "batch axis, or use parameters with more slots"
        )
    if len(shape) > MAX_BATCH_AXES + 1:
        raise ParameterError(
            f"encode: a message has at most {MAX_BATCH_AXES} batch axes before its slots, found "
            f"shape {list(shape)}. Merge some of them"
        )
    if 0 in shape[:-1]:
        raise ParameterError(
            "encode: a message may have batch axes, but none of them empty; found shape "
            f"{list(shape)}"
        )


def _without_tensors(message: Any, nesting: int) -> Any:
    """Replace each tensor by a NumPy array, in lists and tuples up to `nesting` levels deep."""
    if isinstance(message, torch.Tensor):
        wide = torch.complex128 if message.is_complex() else torch.float64
        return message.detach().to("cpu").to_dense().to(wide).numpy(force=True)
    if np.ma.is_masked(message):
        raise ValueError("it has masked entries; fill them first")
    nested = isinstance(message, list | tuple) and not set(map(type, message)) <= {int, float}
    return [_without_tensors(x, nesting - 1) for x in message] if nested and nesting else message
