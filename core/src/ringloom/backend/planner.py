"""Plans buffers at link time: what is constant, what is overwritten and when each is freed."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ringloom.backend import host, rearranging
from ringloom.backend.constants import Constants
from ringloom.backend.contract import Allocator, allocate_with_torch
from ringloom.backend.schedule import Schedule, Step, refuse_alone
from ringloom.backend.selection import Answer, Lowered
from ringloom.ir import Node, Ref
from ringloom.ir.extraction import live_code
from ringloom.ops import row_views
from ringloom.progress import with_progress
from ringloom.values.streams import wait_until_ready
from ringloom.values.types import CiphertextType, PublicKeyType, SwitchingKeyType


@dataclass(eq=False)
class _Buffer:
    """Memory, and the slots that see it: first the whole of it, then its views."""

    nbytes: int
    owned: bool  # by this run, which may overwrite or return it
    secret: bool
    slots: list[int] = field(default_factory=list)
    last_use: float = -1


@dataclass
class _Call:
    step: Step
    allocate: Allocator
    results: tuple[Ref, ...]
    in_place: bool


class Planner:
    def __init__(
        self, lowered: Lowered, device: torch.device, allocate: Allocator, constants: Constants
    ) -> None:
        self.lowered, self.device = lowered, device
        self._allocate, self.constants = allocate, constants
        self._slot_of: dict[int, int] = {}
        self.tensors: list[Any] = []
        self.buffer_of: list[_Buffer] = []
        self._shapes: list[tuple[int, ...]] = []
        self._calls: list[_Call] = []
        self._has_computed_constants = False

    def plan(self, materials: Mapping[str, torch.Tensor], overwrite_first: bool) -> Schedule:
        """With `overwrite_first`, the first input's memory may become a result."""
        for position, ref in enumerate(self.lowered.inputs):
            owned = overwrite_first and position == 0
            self.new_slot(ref, _Buffer(0, owned, ref.type.is_secret))
        for symbol, ref in self.lowered.materials.items():
            self.new_constant(ref, materials[symbol])
        for node, answer in with_progress(_needed(self.lowered), "linking"):
            self._add(node, answer)
        outputs = [self._own(ref) for ref in self.lowered.outputs]
        peak_bytes = self._assign_buffers()
        used = {slot for call in self._calls for slot in call.step.operands}
        constants = [tensor if slot in used else None for slot, tensor in enumerate(self.tensors)]
        if self._has_computed_constants:
            wait_until_ready(self.device)
        gpu = self.device if self.device.type == "cuda" else None
        return Schedule(constants, [call.step for call in self._calls], outputs, peak_bytes, gpu)

    def _add(self, node: Node, answer: Answer | None) -> None:
        operands = tuple(self._slot_of[ref.index] for ref in node.operands)
        constant = all(self.tensors[slot] is not None for slot in operands)
        if node.operation is row_views.cast:
            self._slot_of[node.results[0].index] = operands[0]
        elif node.operation.communicates or not (constant and self.fold(node, answer, operands)):
            self._calls.append(self._call(node, answer, operands, False))

    def fold(self, node: Node, answer: Answer | None, operands: tuple[int, ...]) -> bool:
        """Compute now what depends only on materials, unless that just takes up more memory."""
        if node.operation in (row_views.repeat, row_views.zeros):
            return False
        if host.runs_on_host(node.operation):
            compute = host.at_link_time(node, self.constants)
            self.new_constant(node.results[0], compute(*(self.tensors[x] for x in operands)))
            return True
        call = self._call(node, answer, operands, True)
        if node.operation not in rearranging.VIEWS:
            call.step.buffers = tuple(self._fresh(call, ref, False) for ref in call.results)
            self._has_computed_constants = True
        call.step.run(self.tensors)
        return True

    def new_constant(self, ref: Ref, data: Any) -> int:
        self.tensors[slot := self.new_slot(ref, _Buffer(0, False, False))] = data
        return slot

    def _call(
        self, node: Node, answer: Answer | None, operands: tuple[int, ...], constant: bool
    ) -> _Call:
        if node.operation in rearranging.VIEWS:
            slot = self.new_slot(node.results[0], self.buffer_of[operands[0]])
            view = rearranging.VIEWS[node.operation](node)
            return _Call(Step(node.label, view, operands, (slot,)), self._allocate, (), False)
        secret = any(self.buffer_of[slot].secret for slot in operands)
        results = tuple(
            self.new_slot(ref, _Buffer(self._nbytes(ref), not constant, secret))
            for ref in node.results
        )
        if answer and answer.backend and answer.kernel:
            label = f"{node.label}, on backend {answer.backend.name},"
            step, allocate = Step(label, answer.kernel, operands, results), answer.backend.allocate
        elif node.operation.communicates:
            step, allocate = (
                Step(node.label, refuse_alone, operands, results, exchange=node),
                self._allocate,
            )
        elif host.runs_on_host(node.operation):
            step = Step(node.label, host.at_run_time(node, self.constants), operands, results)
            allocate = self._allocate
        else:
            step = Step(node.label, rearranging.COPIES[node.operation](node), operands, results)
            allocate = self._allocate
        return _Call(step, allocate, node.results, node.operation.in_place)

    def _own(self, ref: Ref) -> int:
        """Return a slot whose memory belongs to this output alone, copying if need be."""
        slot = self._slot_of[ref.index]
        buffer = self.buffer_of[slot]
        if not buffer.owned or buffer.slots[0] != slot or buffer.last_use > 0:
            source, buffer = slot, _Buffer(self._nbytes(ref), True, buffer.secret)
            slot = self.new_slot(ref, buffer)
            step = Step("copying a result", rearranging.copy, (source,), (slot,))
            self._calls.append(_Call(step, self._allocate, (ref,), False))
        buffer.last_use = float("inf")
        buffer.secret &= not isinstance(ref.type, CiphertextType | PublicKeyType | SwitchingKeyType)
        return slot

    def _assign_buffers(self) -> int:
        """Give each result its memory and each step its frees. Return the peak of live bytes."""
        for time, call in enumerate(self._calls):
            for slot in (*call.step.operands, *call.step.results):
                self.buffer_of[slot].last_use = max(self.buffer_of[slot].last_use, time)
        live = peak = 0
        for time, call in enumerate(self._calls):
            step = call.step
            touched = {self.buffer_of[slot] for slot in (*step.operands, *step.results)}
            dying = [buffer for buffer in touched if buffer.last_use == time and buffer.owned]
            made = [self.buffer_of[slot] for slot in step.results[: len(call.results)]]
            reused = self.overwritable(call, dying) if call.in_place else None
            if reused is None:
                pairs = zip(call.results, made, strict=True)
                step.buffers = tuple(self._fresh(call, ref, buffer.secret) for ref, buffer in pairs)
            else:
                step.buffers = (reused,)
                live -= self.buffer_of[reused].nbytes
                self.buffer_of[reused].nbytes = 0
            live += sum(buffer.nbytes for buffer in made)
            peak = max(peak, live)
            live -= sum(buffer.nbytes for buffer in dying)
            step.frees = tuple(slot for buffer in dying for slot in buffer.slots)
        return peak

    def overwritable(self, call: _Call, dying: list[_Buffer]) -> int | None:
        result = self.buffer_of[call.step.results[0]]
        for slot in call.step.operands:
            buffer = self.buffer_of[slot]
            seen_whole = all(
                other == buffer.slots[0]
                for other in call.step.operands
                if self.buffer_of[other] is buffer
            )
            fits = self._shapes[slot] == self._shapes[call.step.results[0]]
            if buffer in dying and seen_whole and fits and buffer.secret >= result.secret:
                return slot
        return None

    def _fresh(self, call: _Call, ref: Ref, secret: bool) -> Callable[[], torch.Tensor]:
        config = self.lowered.config
        shape, dtype = ref.type.shape(config), ref.type.dtype(config)
        if ref.type.on_host:
            return functools.partial(allocate_with_torch, shape, dtype, torch.device("cpu"), secret)
        return functools.partial(call.allocate, shape, dtype, self.device, secret)

    def new_slot(self, ref: Ref, buffer: _Buffer) -> int:
        slot = self._slot_of[ref.index] = len(self.tensors)
        self.tensors.append(None)
        self.buffer_of.append(buffer)
        self._shapes.append(ref.type.shape(self.lowered.config))
        buffer.slots.append(slot)
        return slot

    def _nbytes(self, ref: Ref) -> int:
        nbytes: int = ref.type.nbytes(self.lowered.config)
        return nbytes


def _needed(lowered: Lowered) -> list[tuple[Node, Answer | None]]:
    """Return the steps that the results depend on, and every exchange with other shards."""
    nodes = [node for node, _ in lowered.steps]
    live, _ = live_code(nodes, lowered.outputs, must_keep=lambda node: node.operation.communicates)
    kept = set(map(id, live))
    return [(node, answer) for node, answer in lowered.steps if id(node) in kept]
