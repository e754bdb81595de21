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
    """For an error from the compiler, the last valid Compilation before that stage, or None."""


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
    """A Program cannot be linked, as when no backend is installed or none takes an operation."""


class BudgetError(LinkError):
    """A memory budget of a `Residency` is too small for the work."""

    least_budgets: dict[str, int]
    """The bytes that would be enough, for each kind of budget, such as "keys"."""


class SpecializationMiss(RingloomError):
    """A compiled function was called with a kind of arguments that it was not prepared for."""


class ExecutionError(RingloomError):
    """A run failed for a reason other than its operands.

    A kernel, a spill file or another rank failed, or a server refused or gave no answer.
    """


class FormatError(RingloomError):
    """A file, its bytes or a Program's text is malformed."""


class NotSupportedError(RingloomError, NotImplementedError, AttributeError):
    """`ringloom.compat` does not implement this name or option of OpenFHE or fideslib.

    This is also a `NotImplementedError` and an `AttributeError`.
    """


class PrecisionWarning(UserWarning):
    """A message or a result may be less precise than its scale suggests."""


class PurposeWarning(UserWarning):
    """Data may have been passed as the wrong input or result.

    Either a ciphertext was made for another input, result or model than the one that it is used
    for, or a DataFrame lacks an expected column name and is read by position.
    """


class PluginWarning(UserWarning):
    """An installed plugin is broken or incompatible, and was left out."""


def printable(text: str) -> str:
    """Return a user's name or path for an error message, with any control characters escaped."""
    return text if text.isprintable() else repr(text)


# The `ringloom` command sets this while it runs, so that `advice` suggests its options.
in_command: ContextVar[bool] = ContextVar("in_command", default=False)


def advice(*, python: str, command: str) -> str:
    """Return the wording of a remedy that suits the user.

    That is `command` while the `ringloom` command runs, and `python` when Ringloom is a library.
    """
    return command if in_command.get() else python
