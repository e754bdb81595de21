"""What the caller of `lower` asked for, which passes find in the workspace."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ringloom.config import CkksConfig
from ringloom.ir import Compilation
from ringloom.ir.port import Range
from ringloom.values.types import CiphertextType

GOAL_KEY = "goal"


@dataclass(frozen=True)
class Goal:
    """`states` gives, by name, the inputs that come from `encrypt_message` and not a Client.

    With `saves_depth`, the passes spend no depth to save work or memory. The other fields are
    the arguments of `lower`. A goal that is None need not hold.
    """

    config: CkksConfig | None = None
    precision_bits: float | None = 12
    releases: int = 0
    states: Mapping[str, CiphertextType] = field(default_factory=dict)
    relative_bits: float | None = None
    agreement: float | None = None
    may_bootstrap: bool = True
    key_size: str = "fast"
    check_ranges: bool = False
    saves_depth: bool = False
    parties: int = 1

    @staticmethod
    def of(compilation: Compilation) -> "Goal":
        goal: Goal = compilation.workspace.get(GOAL_KEY) or Goal()
        return goal

    def tolerance(self, ends: Range | None) -> float:
        """Return the largest error of a result with this range, which may be infinite."""
        absolute = math.inf if self.precision_bits is None else 2.0**-self.precision_bits
        if self.relative_bits is None or ends is None:
            return float(absolute)
        return float(min(absolute, extent(ends) * 2.0**-self.relative_bits))

    def __str__(self) -> str:
        asked = {
            name: getattr(self, name) for name in ("precision_bits", "relative_bits", "agreement")
        }
        text = " and ".join(
            f"{name}={value:g}" for name, value in asked.items() if value is not None
        )
        if self.releases:
            text += f" with releases={self.releases}"
        return f"{text} and parties={self.parties}" if self.parties > 1 else text


def extent(ends: Range) -> float:
    """Return the width of a range. A single value stands for a range of its own size, or of 1."""
    return (ends[1] - ends[0]) or abs(ends[1]) or 1.0
