"""What the caller of `lower` asked for, which passes find in the workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ringloom.config import CkksConfig
from ringloom.ir import Compilation
from ringloom.values.types import CiphertextType

GOAL_KEY = "goal"


@dataclass(frozen=True)
class Goal:
    """`states` gives, by name, the inputs that come from `encrypt_message` and not a Client."""

    config: CkksConfig | None = None
    precision_bits: float = 12
    releases: int = 0
    states: Mapping[str, CiphertextType] = field(default_factory=dict)

    @staticmethod
    def of(compilation: Compilation) -> "Goal":
        goal: Goal = compilation.workspace.get(GOAL_KEY) or Goal()
        return goal

    @property
    def tolerance(self) -> float:
        return float(2.0**-self.precision_bits)
