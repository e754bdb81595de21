"""The loop that runs a linked Program over a table of tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ringloom.errors import ExecutionError, RingloomError
from ringloom.values.watching import active_watcher


@dataclass(slots=True)
class Step:
    """A kernel call, or, with no `buffers`, a view.

    Each of `buffers` makes a result, or is the slot of an operand that the result overwrites.
    """

    label: str
    function: Callable[..., Any]
    operands: tuple[int, ...]
    results: tuple[int, ...]
    buffers: tuple[Callable[[], torch.Tensor] | int, ...] = ()
    frees: tuple[int, ...] = ()

    def run(self, slots: list[Any]) -> None:
        try:
            if self.buffers:
                results = [slots[b] if isinstance(b, int) else b() for b in self.buffers]
                self.function(*[slots[slot] for slot in self.operands], *results)
                for slot, result in zip(self.results, results, strict=True):
                    slots[slot] = result
            else:
                slots[self.results[0]] = self.function(slots[self.operands[0]])
        except (RingloomError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise ExecutionError(f"{self.label} failed: {error}") from error
        for slot in self.frees:
            slots[slot] = None


@dataclass(frozen=True)
class Schedule:
    """`slots` starts with the inputs' places, and holds the constants."""

    slots: list[Any]
    steps: list[Step]
    outputs: list[int]
    peak_bytes: int

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if watcher := active_watcher.get():
            watcher.on_call(self, inputs)
        slots = self.slots.copy()
        slots[: len(inputs)] = map(with_unit_stride, inputs)
        for step in self.steps:
            step.run(slots)
        return [slots[slot] for slot in self.outputs]


def with_unit_stride(tensor: torch.Tensor) -> torch.Tensor:
    """Kernels take any strides but that of the last axis."""
    return tensor if tensor.is_contiguous() or tensor.stride(-1) == 1 else tensor.contiguous()
