"""Everything that Ringloom raises or warns about."""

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
    """The base of every Ringloom error.

    One from the compiler has the `stage` that failed and, if any, the last good `compilation`.
    """

    stage: str | None = None
    compilation: Any = None


class ParameterError(RingloomError, ValueError):
    """Parameters, a message or an argument cannot be used."""


class StateError(RingloomError, ValueError):
    """Operands do not fit the operation or each other: kind, depth, scale, key or device."""


class CaptureError(RingloomError):
    """A function does something that a Program cannot record."""


class TransformError(RingloomError):
    """A Program cannot be transformed as asked."""


class MaterialError(RingloomError):
    """A key or weight is missing, or contradicts its description."""


class LinkError(RingloomError):
    """No installed backend can run an operation."""


class BudgetError(LinkError):
    """A Residency's budget is too small. `least_budgets` has the bytes that would do, by kind."""

    least_budgets: dict[str, int]


class SpecializationMiss(RingloomError):
    """A compiled callable was not prepared for these inputs."""


class ExecutionError(RingloomError):
    """A kernel, a spill file or another rank failed."""


class FormatError(RingloomError):
    """Stored data or Program text is malformed."""


class NotSupportedError(RingloomError, NotImplementedError, AttributeError):
    """`ringloom.compat` lacks a name or an option of the library that it stands for."""


class PrecisionWarning(UserWarning):
    """A message will lose more precision than its scale suggests, or a result may have."""


class PurposeWarning(UserWarning):
    """A request or reply is used as another input or result than the one it was made as."""


class PluginWarning(UserWarning):
    """An installed plugin is broken or incompatible, and was left out."""


def printable(text: str) -> str:
    """Return a user's name or path for a message, escaped if a terminal might obey it."""
    return text if text.isprintable() else repr(text)


in_command: ContextVar[bool] = ContextVar("in_command", default=False)


def advice(*, python: str, command: str) -> str:
    """Return the remedy that the reader can follow: Python code, or the `ringloom` command."""
    return command if in_command.get() else python
