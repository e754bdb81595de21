"""`Compilation`, a Program with its weights and keys, and `Report`, a compiler pass's summary."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ringloom.ir.interface import Interface
from ringloom.ir.program import Program
from ringloom.values.types import PublicKeyType, SwitchingKeyType


@dataclass(frozen=True)
class Report:
    """A summary of what one compiler pass did. Printing it shows each item on one line."""

    name: str = ""
    """The name of the pass."""

    stats: Mapping[str, Any] = field(default_factory=dict)
    """The figures that the pass counted or measured, by name."""

    diagnostics: tuple[str, ...] = ()
    """The pass's remarks and warnings, one line each."""

    decisions: tuple[str, ...] = ()
    """The choices that the pass made, one line each."""

    def __str__(self) -> str:
        """Return the pass's name, followed by a line for each stat, diagnostic and decision."""
        counts = [f"{name}: {_readable(value)}" for name, value in self.stats.items()]
        lines = [f"  {line}" for line in (*counts, *self.diagnostics, *self.decisions)]
        return "\n".join([self.name or "report", *lines])


def _readable(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


@dataclass(eq=False, repr=False)
class Compilation:
    """A Program together with the tensors of its weights and keys.

    Capture returns one, each compiler pass transforms one, and linking turns one into an
    Executable.
    """

    program: Program
    """The calculation."""

    material_bindings: dict[str, torch.Tensor] = field(default_factory=dict)
    """The tensor of each weight or key that is bound so far, by its name in the Program.

    This is a plain dict, to which you may assign.
    """

    workspace: dict[str, Any] = field(default_factory=dict)
    """Python objects for passes and backends. They belong to this process, and are not saved."""

    device: torch.device | str = "cpu"
    """The device to link for, if no keys, plaintexts or ciphertexts are bound.

    Otherwise linking uses the device that the bound ones are on.
    """

    reports: tuple[Report, ...] = ()
    """A Report for each pass that has run, in order."""

    interface: Interface | None = None
    """What a Client needs to encrypt the inputs and decrypt the results.

    It is None until a Program of encrypted tensors has been lowered.
    """

    def without_keys(self) -> "Compilation":
        """Return a copy for another client: it shares the weights, and has no keys bound."""
        keys = {
            symbol
            for symbol, ref in self.program.materials.items()
            if isinstance(ref.type, SwitchingKeyType | PublicKeyType)
        }
        weights = {s: data for s, data in self.material_bindings.items() if s not in keys}
        return replace(self, material_bindings=weights, workspace=dict(self.workspace))

    def __repr__(self) -> str:
        return f"<Compilation of {self.program}, {len(self.material_bindings)} bound>"
