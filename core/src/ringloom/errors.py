"""Ringloom's exceptions and warnings, and two functions that help to word their messages."""

from contextvars import ContextVar
from typing import Any

__all__ = [
    "BudgetError",
    "CaptureError",
    "ExecutionError",
    "FormatError",
    "LinkError",
    "MaterialError",
    "NotSupportedError",
    "ParameterError",
    "PluginWarning",
    "PrecisionWarning",
    "PurposeWarning",
    "RingloomError",
    "SpecializationMiss",
    "StateError",
    "TransformError",
]


class RingloomError(Exception):
    """The base class of every Ringloom exception."""

    stage: str | None = None
    """For an error from the compiler, the stage that failed, such as "pass select_parameters"."""

    compilation: Any = None
    """For an error from the compiler, the last valid Compilation before `stage`, or None."""


class ParameterError(RingloomError, ValueError):
    """CKKS parameters, a message or another argument cannot be used. This is a `ValueError`."""


class StateError(RingloomError, ValueError):
    """Operands do not suit the operation or each other. This is a `ValueError`.

    For example, they differ in kind, depth, scale, parameters, secret key or device.
    """


class CaptureError(RingloomError):
    """A function that is being captured does something that a Program cannot record."""


class TransformError(RingloomError):
    """A compiler pass failed, or could not meet its goals for this Program."""


class MaterialError(RingloomError):
    """A key or a weight is missing, or is not what the Program or the call expects."""


class LinkError(RingloomError):
    """A Program cannot be linked, for example because no backend accepts one of its operations."""


class BudgetError(LinkError):
    """A memory budget of a `Residency` is too small for one step of a Program."""

    least_budgets: dict[str, int]
    """The smallest budgets that would work, in bytes, by kind of value, such as "keys"."""


class SpecializationMiss(RingloomError):
    """A function from `fc.compile` was not prepared for these arguments.

    This is raised only with `on_miss="error"`. By default the function is compiled for them.
    """


class ExecutionError(RingloomError):
    """A run failed for a reason other than its operands.

    For example, a kernel or another process of a distributed run failed, a memory budget had no
    room left, an evicted value could not be written or read, or a server refused or gave no answer.
    """


class FormatError(RingloomError):
    """Serialized data, in a file or as bytes, or a Program's text is malformed."""


class NotSupportedError(RingloomError, NotImplementedError, AttributeError):
    """`ringloom.compat` does not implement this name or option of OpenFHE or fideslib.

    This is also a `NotImplementedError` and an `AttributeError`.
    """


class PrecisionWarning(UserWarning):
    """A message or a result may be less precise than expected.

    For example, a message mixes very large and small values, or an input is unlike the samples that
    its model was compiled with.
    """


class PurposeWarning(UserWarning):
    """Data may have been passed as the wrong input or result.

    Either a ciphertext that was made for one input, result or model is used for another, or a
    DataFrame or CSV file lacks an expected column name and is read by position.
    """


class PluginWarning(UserWarning):
    """An installed plugin is broken or incompatible, and was left out."""


def printable(text: str) -> str:
    """Return a user's name or path for an error message, with any control characters escaped."""
    return text if text.isprintable() else repr(text)


# True while the `ringloom` command runs, so that `advice` suggests command-line options.
in_command: ContextVar[bool] = ContextVar("in_command", default=False)


def advice(*, python: str, command: str) -> str:
    """Return one of two wordings of a remedy, for use in an error message.

    That is `command` while the `ringloom` command runs, and `python` when Ringloom is a library.
    """
    return command if in_command.get() else python
