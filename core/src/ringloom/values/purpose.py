"""Labels that say which input or result of which compiled model a ciphertext represents.

Two inputs of a model often have the same shape, depth and scale, so swapping them would silently
give a wrong result. Each encrypted input and result therefore carries a `Purpose`, and its receiver
compares that with the expected `Purpose`. This guards against mistakes, not against forgery.
"""

import inspect
import warnings
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from ringloom.errors import PurposeWarning, StateError


class Role(StrEnum):
    """Whether a ciphertext goes into a model or comes out of it."""

    INPUT = "input"
    RESULT = "result"


@dataclass(frozen=True)
class Purpose:
    """Names one input or result of a compiled model.

    `interface` is the fingerprint (hash) of the model's Interface. `name` is the argument's name
    for an input, and a path such as `result[0]` for a result.
    """

    interface: str
    role: Role
    name: str

    def __str__(self) -> str:
        return f"{self.role} {self.name!r} of interface {self.interface}"


class OnMismatch(Enum):
    """What to do when a ciphertext's `Purpose` is not the input or result that it is used as."""

    WARN = auto()
    REFUSE = auto()
    # An executable with this setting checks no purposes, and gives its results none.
    IGNORE = auto()

    @classmethod
    def of(cls, strict: bool) -> "OnMismatch":
        return cls.REFUSE if strict else cls.WARN

    def check(self, context: str, found: Purpose | None, expected: Purpose) -> None:
        """Warn, raise a `StateError` or do nothing if `found` is not the `expected` purpose.

        A ciphertext with no purpose, such as one from an Engine, always passes. `context` starts
        the message.
        """
        if found is None or found == expected or self is OnMismatch.IGNORE:
            return
        if found.interface != expected.interface:
            advice = "Check that the client and the server have the same version of the same model"
        else:
            advice = "Check the order of the ciphertexts or files"
        finding = f"{context}: expected {expected}, found a ciphertext made as {found}. {advice}"
        if self is OnMismatch.REFUSE:
            raise StateError(finding)
        warnings.warn(finding, PurposeWarning, stacklevel=first_level_outside_ringloom())


def first_level_outside_ringloom() -> int:
    """Return the `stacklevel` that makes the caller's warning point at the user's own code.

    Python shows a warning only once for each source line. A warning that pointed at a line of
    Ringloom would therefore be hidden for all later calls.
    """
    level = 0
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("ringloom."):
        frame = frame.f_back
        level += 1
    return level
