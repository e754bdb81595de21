"""`Schedule`, the list of kernel calls that a linked Program runs, and the loop that runs it.

A run keeps its tensors in a list, and an index into that list is called a register. Each step reads
its operands from registers and puts its results into others.
"""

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

PausingRun = Generator[tuple[Node, list[torch.Tensor]], torch.Tensor, list[Storage]]
"""A run of one shard's Program, as a generator that pauses at each exchange with other shards.

It yields the exchange's node and operands, is sent the gathered tensor, and returns the outputs.
"""


@dataclass(slots=True)
class Step:
    """One kernel call, view or exchange between shards.

    - `label` describes the step in error messages.
    - `function` is the kernel. For a view, it takes the operand and returns the view.
    - `operands` and `results` are registers.
    - `buffers` has an item for each result: a function that allocates it, or the register of an
      operand that it overwrites. It is empty for a view.
    - `frees` has the registers to clear afterwards, because no later step reads them.
    - `exchange` is the step's node if it gathers data from other shards, and otherwise None.
    """

    label: str
    function: Callable[..., Any]
    operands: tuple[int, ...]
    results: tuple[int, ...]
    buffers: tuple[Callable[[], torch.Tensor] | int, ...] = ()
    frees: tuple[int, ...] = ()
    exchange: Node | None = None

    def run(self, registers: list[Any]) -> None:
        """Run the step on `registers`, which it updates."""
        # A whole step may take only 5 us, so this avoids the function call of a comprehension.
        tensors = []
        for register in self.operands:
            tensors.append(registers[register])
        if not self.buffers:
            return self.finish(registers, [self.function(*tensors)])
        for position, buffer in enumerate(self.buffers):
            result = registers[buffer] if isinstance(buffer, int) else buffer()
            registers[self.results[position]] = result
            tensors.append(result)
        self.fill(tensors)
        for register in self.frees:
            registers[register] = None

    def allocate_results(self, registers: Sequence[Any]) -> list[torch.Tensor]:
        """Return a tensor for each result, which is either new or an operand from `registers`."""
        return [registers[b] if isinstance(b, int) else b() for b in self.buffers]

    def fill(self, tensors: list[torch.Tensor]) -> None:
        """Call the kernel on `tensors`, which are the operands followed by the results.

        A failure becomes an ExecutionError, except for Ringloom's own errors and a lack of memory.
        """
        try:
            self.function(*tensors)
        except (RingloomError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise ExecutionError(f"{self.label} failed: {error}") from error

    def finish(self, registers: list[Any], results: list[torch.Tensor]) -> None:
        """Put finished results into their registers, and clear the registers listed in `frees`."""
        for register, result in zip(self.results, results, strict=True):
            registers[register] = result
        for register in self.frees:
            registers[register] = None


@dataclass(frozen=True)
class Schedule:
    """The steps of a linked Program. Calling it with the input tensors returns the output tensors.

    - `registers` holds the constants, and None elsewhere. Each run copies this list, and puts its
      inputs into the first registers.
    - `outputs` has the registers of the outputs.
    - `peak_bytes` is the most memory that the steps' results take at one time.
    - `gpu` is the device if that is a CUDA device, and otherwise None.
    """

    registers: list[Any]
    steps: list[Step]
    outputs: list[int]
    peak_bytes: int
    gpu: torch.device | None = None
    _known_streams: set[Any] = field(default_factory=set)

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        registers = self._start(inputs)
        for step in with_progress(self.steps, "running"):
            step.run(registers)
        return [registers[register] for register in self.outputs]

    def stepwise(self, inputs: Sequence[Storage]) -> PausingRun:
        """Run as a generator that pauses at each exchange, so that shards can run in lockstep."""
        registers = self._start([storage.load() for storage in inputs])
        for step in with_progress(self.steps, "running"):
            if step.exchange:
                gathered = yield step.exchange, [registers[x] for x in step.operands]
                step.finish(registers, [gathered])
                del gathered  # Only the register may keep the tensor alive.
            else:
                step.run(registers)
        return [Resident(registers[register]) for register in self.outputs]

    def _start(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        """Return the registers for a new run, with the inputs in place."""
        if watcher := active_watcher.get():
            watcher.on_call(self, inputs)
        if self.gpu:
            # An input or a constant may be freed while this run is still queued on a stream other
            # than the one that made it. Recording the stream keeps torch from reusing the memory.
            stream = note_use(inputs, self.gpu)
            if stream not in self._known_streams:
                note_use((x for x in self.registers if x is not None), self.gpu)
                self._known_streams.add(stream)
        registers = self.registers.copy()
        registers[: len(inputs)] = map(with_unit_stride, inputs)
        return registers


def run_without_exchanges(run: PausingRun) -> list[Storage]:
    """Drive `run` to its end and return its outputs. Raise if it pauses for an exchange."""
    try:
        next(run)
    except StopIteration as end:
        results: list[Storage] = end.value
        return results
    run.close()
    refuse_exchange()


def refuse_exchange(*tensors: torch.Tensor) -> NoReturn:
    """Raise the error for an exchange that is reached with no other shards to take part."""
    raise ExecutionError(
        "this is the Program of one shard, which cannot run without the others. Link the whole "
        "Program, with the sharding in the backend's workspace"
    )


def with_unit_stride(tensor: torch.Tensor) -> torch.Tensor:
    """Return `tensor`, or a copy if its last axis lacks the stride of 1 that kernels need."""
    return tensor if tensor.is_contiguous() or tensor.stride(-1) == 1 else tensor.contiguous()
