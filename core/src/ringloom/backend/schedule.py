"""The loop that runs a linked Program over a table of tensors."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch

from ringloom.errors import ExecutionError, RingloomError
from ringloom.ir import Node
from ringloom.progress import with_progress
from ringloom.values.storage import Resident, Storage
from ringloom.values.streams import note_use
from ringloom.values.watching import active_watcher

Exchanges = Generator[tuple[Node, list[torch.Tensor]], torch.Tensor, list[Storage]]
"""A run that stops at each exchange with its operands, and is sent the result."""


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
    exchange: Node | None = None

    def run(self, slots: list[Any]) -> None:
        """Loops and not comprehensions, which cost a call each: a step may take 5 us in all."""
        tensors = []
        for slot in self.operands:
            tensors.append(slots[slot])
        if not self.buffers:
            return self.finish(slots, [self.function(*tensors)])
        for position, buffer in enumerate(self.buffers):
            result = slots[buffer] if isinstance(buffer, int) else buffer()
            slots[self.results[position]] = result
            tensors.append(result)
        self.fill(tensors)
        for slot in self.frees:
            slots[slot] = None

    def allocated(self, slots: Sequence[Any]) -> list[torch.Tensor]:
        return [slots[b] if isinstance(b, int) else b() for b in self.buffers]

    def fill(self, tensors: list[torch.Tensor]) -> None:
        """`tensors` are the operands and then the results."""
        try:
            self.function(*tensors)
        except (RingloomError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise ExecutionError(f"{self.label} failed: {error}") from error

    def finish(self, slots: list[Any], results: list[torch.Tensor]) -> None:
        for slot, result in zip(self.results, results, strict=True):
            slots[slot] = result
        for slot in self.frees:
            slots[slot] = None


@dataclass(frozen=True)
class Schedule:
    """`slots` starts with the inputs' places, and holds the constants.

    On a GPU, `gpu` is the device. A constant or an input may be freed while a run is still queued
    on a stream other than the one that made it, so each run tells torch of its stream.
    """

    slots: list[Any]
    steps: list[Step]
    outputs: list[int]
    peak_bytes: int
    gpu: torch.device | None = None
    _known_streams: set[Any] = field(default_factory=set)

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        slots = self._start(inputs)
        for step in with_progress(self.steps, "running"):
            step.run(slots)
        return [slots[slot] for slot in self.outputs]

    def stepwise(self, inputs: Sequence[Storage]) -> Exchanges:
        slots = self._start([storage.load() for storage in inputs])
        for step in with_progress(self.steps, "running"):
            if step.exchange:
                step.finish(slots, [(yield step.exchange, [slots[x] for x in step.operands])])
            else:
                step.run(slots)
        return [Resident(slots[slot]) for slot in self.outputs]

    def _start(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        if watcher := active_watcher.get():
            watcher.on_call(self, inputs)
        if self.gpu:
            stream = note_use(inputs, self.gpu)
            if stream not in self._known_streams:
                note_use((x for x in self.slots if x is not None), self.gpu)
                self._known_streams.add(stream)
        slots = self.slots.copy()
        slots[: len(inputs)] = map(with_unit_stride, inputs)
        return slots


def run_alone(run: Exchanges) -> list[Storage]:
    try:
        next(run)
    except StopIteration as end:
        results: list[Storage] = end.value
        return results
    run.close()
    refuse_alone()


def refuse_alone(*tensors: torch.Tensor) -> NoReturn:
    raise ExecutionError("this is the Program of one shard, which cannot run without the others")


def with_unit_stride(tensor: torch.Tensor) -> torch.Tensor:
    """Kernels take any strides but that of the last axis."""
    return tensor if tensor.is_contiguous() or tensor.stride(-1) == 1 else tensor.contiguous()
