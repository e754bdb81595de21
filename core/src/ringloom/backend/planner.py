"""The planner, which turns operations and their kernels into a Schedule.

It gives each value a register, which is an index into the list of tensors that a run works on. It
then drops unused operations, computes those that depend only on constants, lets in-place kernels
overwrite operands that are no longer needed, and frees every other buffer after its last use.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ringloom.backend import host, rearranging
from ringloom.backend.constants import Constants
from ringloom.backend.contract import Allocator, allocate_with_torch
from ringloom.backend.schedule import Schedule, Step, refuse_exchange
from ringloom.backend.selection import KernelChoice, Selection
from ringloom.ir import Node, Ref
from ringloom.ir.extraction import live_code
from ringloom.ops import row_views
from ringloom.progress import with_progress
from ringloom.values.streams import wait_until_ready
from ringloom.values.types import CiphertextType, PublicKeyType, SwitchingKeyType


@dataclass(eq=False)
class Buffer:
    """One block of memory in the plan.

    - `nbytes` is what the block adds to a run's memory. It is 0 for inputs and materials.
    - `owned` is true if a run may overwrite, free or return the block.
    - `secret` is true if its contents depend on a secret, so that it must stay out of memory pools.
    - `registers` has the register of the whole block first, and then those of its views.
    - `last_use` is the position of the last step that touches it, or infinity for an output.
    """

    nbytes: int
    owned: bool
    secret: bool
    registers: list[int] = field(default_factory=list)
    last_use: float = -1


@dataclass
class PlannedCall:
    """A Step whose results have no memory assigned yet.

    `results` has the results that need memory, so it is empty for a view. `allocate` will provide
    that memory. `in_place` says that the operation allows its result to overwrite an operand.
    """

    step: Step
    allocate: Allocator
    results: tuple[Ref, ...]
    in_place: bool


class Planner:
    """Plans one Program. Call `plan` once.

    `allocate` provides the memory of results that no backend's kernel computes. For each register,
    `contents` has its constant or None, and `buffer_of` has the Buffer that it refers to. Planning
    under a memory budget overrides `fold_constant`, `operand_to_overwrite` and `new_register`.
    """

    def __init__(
        self, selection: Selection, device: torch.device, allocate: Allocator, constants: Constants
    ) -> None:
        self.selection = selection
        self.device = device
        self.constants = constants
        self._allocate = allocate
        self._register_of: dict[int, int] = {}  # The keys are the indices of Refs.
        # The next three lists have one item for each register.
        self.contents: list[Any] = []
        self.buffer_of: list[Buffer] = []
        self._shapes: list[tuple[int, ...]] = []
        self._calls: list[PlannedCall] = []
        self._has_computed_constants = False

    def plan(self, materials: Mapping[str, torch.Tensor], overwrite_first: bool) -> Schedule:
        """Return the Schedule, given the bound tensor of each material by symbol.

        With `overwrite_first`, a run may reuse the first input's memory for a result.
        """
        for position, ref in enumerate(self.selection.inputs):
            owned = overwrite_first and position == 0
            self.new_register(ref, Buffer(0, owned=owned, secret=ref.type.is_secret))
        for symbol, ref in self.selection.materials.items():
            self.new_constant(ref, materials[symbol])
        for node, chosen in with_progress(_live_steps(self.selection), "linking"):
            self._add_node(node, chosen)
        outputs = [self._output_register(ref) for ref in self.selection.outputs]
        peak_bytes = self._assign_buffers()
        used = {register for call in self._calls for register in call.step.operands}
        constants = [
            tensor if register in used else None for register, tensor in enumerate(self.contents)
        ]
        if self._has_computed_constants:
            wait_until_ready(self.device)
        gpu = self.device if self.device.type == "cuda" else None
        return Schedule(constants, [call.step for call in self._calls], outputs, peak_bytes, gpu)

    def _add_node(self, node: Node, chosen: KernelChoice | None) -> None:
        """Compute `node` now if `fold_constant` can, and otherwise append a call for it.

        A cast needs neither, because its result shares its operand's register.
        """
        operands = tuple(self._register_of[ref.index] for ref in node.operands)
        constant = all(self.contents[register] is not None for register in operands)
        if node.operation is row_views.cast:
            self._register_of[node.results[0].index] = operands[0]
            return
        can_fold = constant and not node.operation.communicates
        if can_fold and self.fold_constant(node, chosen, operands):
            return
        self._calls.append(self._plan_call(node, chosen, operands, constant=False))

    def fold_constant(
        self, node: Node, chosen: KernelChoice | None, operands: tuple[int, ...]
    ) -> bool:
        """Try to compute a node with constant operands now, and tell whether that was done.

        `operands` has the operands' registers. The results go into new registers.
        """
        if node.operation in (row_views.repeat, row_views.zeros):
            return False  # Storing these results would take memory and save almost no work.
        if host.runs_on_host(node.operation):
            compute = host.at_link_time(node, self.constants)
            self.new_constant(node.results[0], compute(*(self.contents[x] for x in operands)))
            return True
        call = self._plan_call(node, chosen, operands, constant=True)
        if node.operation not in rearranging.VIEWS:
            call.step.buffers = tuple(
                self._allocator_of(call, ref, secret=False) for ref in call.results
            )
            self._has_computed_constants = True
        call.step.run(self.contents)
        return True

    def new_constant(self, ref: Ref, data: Any) -> int:
        """Return a new register for `ref`. The register holds `data` in every run."""
        register = self.new_register(ref, Buffer(0, owned=False, secret=False))
        self.contents[register] = data
        return register

    def _plan_call(
        self, node: Node, chosen: KernelChoice | None, operands: tuple[int, ...], constant: bool
    ) -> PlannedCall:
        """Give the node's results their registers, and return the call that computes them.

        `constant` is true if the call will run once, at link time.
        """
        if node.operation in rearranging.VIEWS:
            register = self.new_register(node.results[0], self.buffer_of[operands[0]])
            view = rearranging.VIEWS[node.operation](node)
            step = Step(node.label, view, operands, (register,))
            return PlannedCall(step, self._allocate, results=(), in_place=False)
        secret = any(self.buffer_of[register].secret for register in operands)
        results = tuple(
            self.new_register(ref, Buffer(self._nbytes(ref), owned=not constant, secret=secret))
            for ref in node.results
        )
        allocate = self._allocate
        if chosen and chosen.backend and chosen.kernel:
            label = f"{node.label}, on backend {chosen.backend.name},"
            step = Step(label, chosen.kernel, operands, results)
            allocate = chosen.backend.allocate
        elif node.operation.communicates:
            step = Step(node.label, refuse_exchange, operands, results, exchange=node)
        elif host.runs_on_host(node.operation):
            step = Step(node.label, host.at_run_time(node, self.constants), operands, results)
        else:
            step = Step(node.label, rearranging.COPIES[node.operation](node), operands, results)
        return PlannedCall(step, allocate, node.results, node.operation.in_place)

    def _output_register(self, ref: Ref) -> int:
        """Return a register for the output `ref`, whose memory no other value shares.

        An output that is an input, a constant, a view or a repeat of an earlier output is copied.
        """
        register = self._register_of[ref.index]
        buffer = self.buffer_of[register]
        is_view = buffer.registers[0] != register
        is_earlier_output = buffer.last_use == math.inf
        if not buffer.owned or is_view or is_earlier_output:
            source = register
            buffer = Buffer(self._nbytes(ref), owned=True, secret=buffer.secret)
            register = self.new_register(ref, buffer)
            step = Step("copying a result", rearranging.copy, (source,), (register,))
            self._calls.append(PlannedCall(step, self._allocate, (ref,), in_place=False))
        buffer.last_use = math.inf
        if isinstance(ref.type, CiphertextType | PublicKeyType | SwitchingKeyType):
            buffer.secret = False  # These outputs are public, although a secret went into them.
        return register

    def _assign_buffers(self) -> int:
        """Fill in each step's `buffers` and `frees`, and return the peak of live bytes."""
        for position, call in enumerate(self._calls):
            for register in (*call.step.operands, *call.step.results):
                self.buffer_of[register].last_use = max(self.buffer_of[register].last_use, position)
        live_bytes = peak = 0
        for position, call in enumerate(self._calls):
            step = call.step
            touched = {self.buffer_of[register] for register in (*step.operands, *step.results)}
            dying = [buffer for buffer in touched if buffer.last_use == position and buffer.owned]
            made = [self.buffer_of[register] for register in step.results[: len(call.results)]]
            reused = self.operand_to_overwrite(call, dying) if call.in_place else None
            if reused is None:
                pairs = zip(call.results, made, strict=True)
                step.buffers = tuple(
                    self._allocator_of(call, ref, buffer.secret) for ref, buffer in pairs
                )
            else:
                step.buffers = (reused,)
                # The operand's bytes pass to the result, so they must not be counted twice.
                live_bytes -= self.buffer_of[reused].nbytes
                self.buffer_of[reused].nbytes = 0
            live_bytes += sum(buffer.nbytes for buffer in made)
            peak = max(peak, live_bytes)
            live_bytes -= sum(buffer.nbytes for buffer in dying)
            step.frees = tuple(register for buffer in dying for register in buffer.registers)
        return peak

    def operand_to_overwrite(self, call: PlannedCall, dying: list[Buffer]) -> int | None:
        """Return the register of an operand that an in-place call may overwrite, or None.

        `dying` has the buffers that the run owns and does not use after this call. The operand must
        be one of those, have the result's shape, and not be read through a view by the same call.
        A secret result may overwrite only a secret operand.
        """
        result = self.buffer_of[call.step.results[0]]
        for register in call.step.operands:
            buffer = self.buffer_of[register]
            has_no_view = all(
                other == buffer.registers[0]
                for other in call.step.operands
                if self.buffer_of[other] is buffer
            )
            fits = self._shapes[register] == self._shapes[call.step.results[0]]
            # Memory that was not allocated for a secret may return to a pool.
            would_leak = result.secret and not buffer.secret
            if buffer in dying and has_no_view and fits and not would_leak:
                return register
        return None

    def _allocator_of(
        self, call: PlannedCall, ref: Ref, secret: bool
    ) -> Callable[[], torch.Tensor]:
        """Return a function with no arguments that allocates the tensor for the result `ref`."""
        config = self.selection.config
        shape, dtype = ref.type.shape(config), ref.type.dtype(config)
        if ref.type.on_host:
            return functools.partial(allocate_with_torch, shape, dtype, torch.device("cpu"), secret)
        return functools.partial(call.allocate, shape, dtype, self.device, secret)

    def new_register(self, ref: Ref, buffer: Buffer) -> int:
        """Return a new, empty register for `ref`. The register refers to `buffer`."""
        register = self._register_of[ref.index] = len(self.contents)
        self.contents.append(None)
        self.buffer_of.append(buffer)
        self._shapes.append(ref.type.shape(self.selection.config))
        buffer.registers.append(register)
        return register

    def _nbytes(self, ref: Ref) -> int:
        nbytes: int = ref.type.nbytes(self.selection.config)
        return nbytes


def _live_steps(selection: Selection) -> list[tuple[Node, KernelChoice | None]]:
    """Return the steps that the outputs depend on.

    Every exchange is kept too, because the other shards wait for this shard to take part in it.
    """
    nodes = [node for node, _ in selection.steps]
    live, _ = live_code(
        nodes, selection.outputs, must_keep=lambda node: node.operation.communicates
    )
    kept = set(map(id, live))
    return [(node, chosen) for node, chosen in selection.steps if id(node) in kept]
