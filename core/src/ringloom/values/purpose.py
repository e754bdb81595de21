"""What a request or a reply is for, and the check that it is used for that."""

import sys
import warnings
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from types import FrameType

from ringloom.errors import PurposeWarning, StateError


class Role(StrEnum):
    INPUT = "input"
    RESULT = "result"


@dataclass(frozen=True)
class Purpose:
    """One input or result of the Interface whose fingerprint is `interface`.

    An input's `name` is its argument's. A result's is its place, such as `result[0]`.
    """

    interface: str
    role: Role
    name: str

    def __str__(self) -> str:
        return f"{self.role} {self.name!r} of interface {self.interface}"


class OnMismatch(Enum):
    """What happens when a ciphertext is used for something other than its purpose."""

    WARN = auto()
    REFUSE = auto()
    IGNORE = auto()  # for a Program that no Client talks to, whose results get no purpose either

    @classmethod
    def of(cls, strict: bool) -> "OnMismatch":
        return cls.REFUSE if strict else cls.WARN

    def check(self, context: str, found: Purpose | None, expected: Purpose) -> None:
        """A ciphertext with no purpose, such as one from an Engine, may serve any."""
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
    """Python shows a warning once for each line, so the line must be the user's."""
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("ringloom."):
        frame = frame.f_back
        level += 1
    return level
