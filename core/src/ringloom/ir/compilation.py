"""A Program together with the data that is bound to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ringloom.ir.interface import Interface
from ringloom.ir.program import Program
from ringloom.values.types import PublicKeyType, SwitchingKeyType


@dataclass(frozen=True)
class Report:
    """What one pass counted, what it had to say, and what it chose."""

    name: str = ""
    stats: Mapping[str, Any] = field(default_factory=dict)
    diagnostics: tuple[str, ...] = ()
    decisions: tuple[str, ...] = ()

    def __str__(self) -> str:
        """The pass's name, and below it a line for each count, diagnostic and decision."""
        counts = [f"{name}: {_readable(value)}" for name, value in self.stats.items()]
        lines = [f"  {line}" for line in (*counts, *self.diagnostics, *self.decisions)]
        return "\n".join([self.name or "report", *lines])


def _readable(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


@dataclass(eq=False, repr=False)
class Compilation:
    """`material_bindings` is a plain dict from symbol to tensor.

    `workspace` holds live objects, which belong to this process. `device` is where the Program
    will run if no bound tensor says otherwise. `interface` is what a Client needs, once a Program
    of encrypted tensors has been lowered.
    """

    program: Program
    material_bindings: dict[str, torch.Tensor] = field(default_factory=dict)
    workspace: dict[str, Any] = field(default_factory=dict)
    device: torch.device | str = "cpu"
    reports: tuple[Report, ...] = ()
    interface: Interface | None = None

    def without_keys(self) -> "Compilation":
        """Return a copy for the next client, with the weights bound and no key."""
        keys = {
            symbol
            for symbol, ref in self.program.materials.items()
            if isinstance(ref.type, SwitchingKeyType | PublicKeyType)
        }
        weights = {s: data for s, data in self.material_bindings.items() if s not in keys}
        return replace(self, material_bindings=weights, workspace=dict(self.workspace))

    def __repr__(self) -> str:
        return f"<Compilation of {self.program}, {len(self.material_bindings)} bound>"
