"""Numbers as callers hold them (NumPy scalars, one-element tensors), made plain."""

import cmath
import operator
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ringloom.errors import ParameterError


def as_integer(value: Any, name: str, low: int | None = None, high: int | None = None) -> int:
    """Return `value` as an int within `low` and `high`, both included."""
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
    if isinstance(values, str | bytes | Mapping) or not is_sequence(values):
        raise _unexpected(name, "a sequence", values)
    return list(values)


def as_integers(values: Any, name: str) -> tuple[int, ...]:
    return tuple(as_integer(value, f"each of {name}") for value in as_items(values, name))


def as_complex(value: Any, name: str) -> complex:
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
    number = as_complex(value, name)
    if number.imag:
        raise _unexpected(name, "real", value)
    return number.real


def as_device(device: Any) -> torch.device:
    """Return a device that exists here, spelt as the `device` of its tensors is."""
    try:
        return torch.empty(0, device=torch.device(device)).device
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise ParameterError(f"device {device!r} cannot be used: {error}") from error


def is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def _unexpected(name: str, expected: str, found: Any) -> ParameterError:
    huge = isinstance(found, int) and found.bit_length() > 256
    shown = f"an integer of {found.bit_length()} bits" if huge else reprlib.repr(found)
    return ParameterError(f"{name} must be {expected}, found {shown}")
