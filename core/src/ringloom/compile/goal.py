"""The options that the caller gave to `lower`, which passes read from the workspace."""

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
    """What lowering must achieve, and the limits within which it may choose.

    `config`, `precision_bits`, `relative_bits`, `agreement`, `releases`, `check_ranges` and
    `parties` are the arguments of `lower` with those names. A precision goal that is None is not
    required. `may_bootstrap` stands for `bootstraps="auto"`, and `key_size` is the argument `keys`.

    Two fields are set by the compiler itself:

    - `states` has, by input name, the type (depth, scale and batch shape) of each ciphertext that
      `fc.compile` was called with, if those came from `encrypt_message` and not from a Client.
    - `saves_depth` is true on the second attempt, after the given chain proved too short. The
      passes then prefer less depth to less work or memory.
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
        """Return the goal in a Compilation's workspace, or the default goal if it has none."""
        goal: Goal = compilation.workspace.get(GOAL_KEY) or Goal()
        return goal

    def tolerance(self, ends: Range | None) -> float:
        """Return the largest error allowed for a result whose range is `ends`.

        The tolerance is infinite if neither `precision_bits` nor `relative_bits` applies.
        """
        absolute = math.inf if self.precision_bits is None else 2.0**-self.precision_bits
        if self.relative_bits is None or ends is None:
            return float(absolute)
        return float(min(absolute, extent(ends) * 2.0**-self.relative_bits))

    def __str__(self) -> str:
        """Return the goal as an error message quotes it, such as `precision_bits=12`."""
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
    """Return the width of a range, or for a range of one value its magnitude, or 1 for (0, 0)."""
    return (ends[1] - ends[0]) or abs(ends[1]) or 1.0
