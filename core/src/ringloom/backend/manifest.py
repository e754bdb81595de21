"""`Manifest`, the record of what linking chose."""

from collections import Counter
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Choice:
    """What linking did with one operation.

    - `operation` is the operation's name.
    - `backend` names the backend that took it. It is None if the operation was expanded into
      simpler ones, whose Choices follow.
    - `refusals` has the name and the reason of each backend that declined it.
    - `source` is the line of the user's code that it came from, if that is known.
    """

    operation: str
    backend: str | None
    refusals: tuple[str, ...]
    source: str | None


@dataclass(frozen=True)
class Manifest:
    """A record of how an Executable was linked. Print it for a summary.

    - `device` is where the Executable runs.
    - `choices` has an item for each operation that was offered to the backends, in order. An item
      has the `operation`, the `backend` that took it (None if it was expanded), the other backends'
      `refusals`, and the `source` line.
    - `peak_bytes` is the most memory that results and intermediate values take at one time. It
      leaves out inputs, keys, weights and the kernels' scratch memory.
    - `runners` has the names of the runners that wrap the Executable, outermost first.
    - `shards` is the number of shards, or 0 with no sharding. With shards, the other fields
      describe the first shard of this process.
    """

    device: torch.device
    choices: tuple[Choice, ...]
    peak_bytes: int
    runners: tuple[str, ...] = ()
    shards: int = 0

    @property
    def backends(self) -> tuple[str, ...]:
        """The names of the backends that took any operation, in order of first use."""
        return tuple(dict.fromkeys(choice.backend for choice in self.choices if choice.backend))

    def __str__(self) -> str:
        lines = [f"device {self.device}, peak buffers {self.peak_bytes / 2**20:.1f} MiB"]
        if self.shards:
            lines.append(f"one of {self.shards} shards")
        lines += [f"runner {name}" for name in self.runners]
        counts = Counter((c.operation, c.backend or "expanded", c.refusals) for c in self.choices)
        for (operation, backend, refusals), count in counts.items():
            reasons = f" ({'; '.join(refusals)})" if refusals else ""
            lines.append(f"{count:5} x {operation}: {backend}{reasons}")
        return "\n".join(lines)
