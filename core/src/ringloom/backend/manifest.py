"""The record of what linking chose."""

from collections import Counter
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Choice:
    """Who took an operation. With `backend` None it was expanded, and its parts follow."""

    operation: str
    backend: str | None
    refusals: tuple[str, ...]
    source: str | None


@dataclass(frozen=True)
class Manifest:
    """`peak_bytes` is the most that results and intermediates hold at once, scratch aside."""

    device: torch.device
    choices: tuple[Choice, ...]
    peak_bytes: int
    runners: tuple[str, ...] = ()
    shards: int = 0

    @property
    def backends(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(choice.backend for choice in self.choices if choice.backend))

    def __str__(self) -> str:
        lines = [f"device {self.device}, peak buffers {self.peak_bytes / 2**20:.1f} MiB"]
        lines += [f"one of {self.shards} shards"] * bool(self.shards)
        lines += [f"runner {name}" for name in self.runners]
        counts = Counter((c.operation, c.backend or "expanded", c.refusals) for c in self.choices)
        for (operation, backend, refusals), count in counts.items():
            reasons = f" ({'; '.join(refusals)})" if refusals else ""
            lines.append(f"{count:5} x {operation}: {backend}{reasons}")
        return "\n".join(lines)
