"""Validates the arguments that users pass, and converts them to plain Python values.

Users may pass a NumPy scalar or a one-element tensor wherever a number is expected. The `as_`
functions return an `int`, `float` or `complex` for these, or raise a `ParameterError`. Their `name`
is what that error calls the argument.
"""

import cmath
import operator
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ringloom.errors import ParameterError


def as_integer(value: Any, name: str, low: int | None = None, high: int | None = None) -> int:
    """Return `value` as an int from `low` to `high` inclusive. Bools and floats are refused."""
    if isinstance(value, bool):
        raise _unexpected(name, "an integer", value)
    try:
        number = operator.index(value)
    except TypeError:
        raise _unexpected(name, "an integer", value) from None
    if (low is not None and number < low) or (high is not None and number > high):
        raise _unexpected(name, f"at least {low}" if high is None else f"{low} to {high}", number)
    return number


def as_items(values: Any, name: str) -> list[Any]:
    """Return the items of an iterable as a list. Strings, bytes and mappings are refused."""
    if isinstance(values, str | bytes | Mapping) or not is_sequence(values):
        raise _unexpected(name, "a sequence", values)
    return list(values)


def as_integers(values: Any, name: str) -> tuple[int, ...]:
    return tuple(as_integer(value, f"each of {name}") for value in as_items(values, name))


def as_complex(value: Any, name: str) -> complex:
    """Return `value` as a finite complex number. Strings are refused."""
    if isinstance(value, str):
        raise _unexpected(name, "a number", value)
    try:
        number = complex(value.detach() if isinstance(value, torch.Tensor) else value)
    except (TypeError, ValueError, OverflowError):
        raise _unexpected(name, "one finite number", value) from None
    if not cmath.isfinite(number):
        raise _unexpected(name, "finite", value)
    return number


def as_complexes(values: Any, name: str) -> tuple[complex, ...]:
    return tuple(as_complex(value, f"each of {name}") for value in as_items(values, name))


def as_real(value: Any, name: str) -> float:
    """Return `value` as a finite float. A complex number passes if its imaginary part is 0."""
    number = as_complex(value, name)
    if number.imag:
        raise _unexpected(name, "real", value)
    return number.real


def as_device(device: Any) -> torch.device:
    """Return `device` as a `torch.device`, after checking that torch can make a tensor on it.

    The result compares equal to the `device` of such a tensor: "cuda" becomes "cuda:0", if that is
    the current GPU.
    """
    try:
        return torch.empty(0, device=torch.device(device)).device
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise ParameterError(f"device {device!r} cannot be used: {error}") from error


def is_sequence(value: Any) -> bool:
    """Return whether `value` is iterable. An array or tensor with no axes counts as a scalar."""
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def _unexpected(name: str, expected: str, found: Any) -> ParameterError:
    """Return the error "`name` must be `expected`, found ...", with a long value abbreviated."""
    huge = isinstance(found, int) and found.bit_length() > 256
    shown = f"an integer of {found.bit_length()} bits" if huge else reprlib.repr(found)
    return ParameterError(f"{name} must be {expected}, found {shown}")
