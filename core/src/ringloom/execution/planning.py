"""Plans a Program whose values may be evicted: what each step holds, and when each is next used."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ringloom.backend import host
from ringloom.backend.constants import ENCODINGS
from ringloom.backend.linker import Linker
from ringloom.backend.planner import Planner
from ringloom.backend.rearranging import View
from ringloom.backend.schedule import Step
from ringloom.backend.selection import Answer, Lowered
from ringloom.execution.entries import Entry
from ringloom.execution.splitting import KINDS, kind_of
from ringloom.ir import Node, Program, Ref
from ringloom.ir.structure import leaves
from ringloom.ops import layout
from ringloom.values.provenance import leading_corner
from ringloom.values.storage import Resident, Storage
from ringloom.values.types import ValueType

_LOOKAHEAD = 16  # steps

Unmade = Callable[[ValueType, Callable[[], torch.Tensor]], Entry]


@dataclass
class Task:
    """A step on whole buffers. An operand is a buffer's slot, and the views that lead from it."""

    step: Step
    operands: list[tuple[int, tuple[View, ...]]]
    soon: list[int] = field(default_factory=list)  # what the next step of each kind reads


@dataclass
class Plan:
    """`slots` starts with the inputs' places. `uses` has, by slot, the tasks that read it."""

    slots: list[Storage | None]
    sizes: list[int]
    kinds: list[str | None]
    tasks: list[Task]
    outputs: list[int]
    uses: Mapping[int, list[int]]
    least_budgets: dict[str, int]
    peak_bytes: int


@dataclass(frozen=True)
class Signature:
    """The types that decide the budgets. A shard's own Program has only their bare parts."""

    inputs: Sequence[ValueType]
    materials: Mapping[str, ValueType]
    outputs: Sequence[ValueType]

    @classmethod
    def of(cls, program: Program) -> "Signature":
        materials = {symbol: ref.type for symbol, ref in program.materials.items()}
        inputs, outputs = program.input_refs, leaves(program.outputs)
        return cls([ref.type for ref in inputs], materials, [ref.type for ref in outputs])


class EvictingPlanner(Planner):
    """Only encodings are made ahead, and nothing is overwritten, so the accounts see every byte."""

    def __init__(self, lowered: Lowered, linker: Linker, unmade: Unmade) -> None:
        super().__init__(lowered, linker.device, linker.allocating.allocate, linker.constants)
        self._unmade = unmade
        self._types: dict[int, ValueType] = {}
        self._encodings: dict[int, tuple[Node, torch.Tensor]] = {}

    def plan_for(self, materials: Mapping[str, Any], signature: Signature) -> Plan:
        schedule, config = self.plan(materials, False), self._lowered.config
        types = [self._types[slot] for slot in range(len(schedule.slots))]
        declared = [*signature.inputs, *(signature.materials[s] for s in self._lowered.materials)]
        meanings = dict(enumerate(types)) | dict(enumerate(declared))
        meanings |= zip(schedule.outputs, signature.outputs, strict=True)
        kinds = [None if b.secret else kind_of(meanings[s]) for s, b in enumerate(self._buffer_of)]
        sizes = [
            getattr(x, "nbytes", 0) or t.nbytes(config)
            for x, t in zip(schedule.slots, types, strict=True)
        ]
        # Two symbols may share one storage.
        first = {
            id(x): slot for slot, x in reversed(list(enumerate(schedule.slots))) if x is not None
        }
        paths: dict[int, tuple[int, tuple[View, ...]]] = {}
        for slot, (storage, wanted) in enumerate(zip(schedule.slots, types, strict=True)):
            corner = functools.partial(leading_corner, shape=wanted.shape(config))
            paths[slot] = (
                first.get(id(storage), slot),
                (corner,) if isinstance(storage, Entry) else (),
            )
        tasks, uses = [], defaultdict(list)
        for step in schedule.steps:
            if step.buffers or step.exchange:
                tasks.append(Task(step, [paths[slot] for slot in step.operands]))
                for root in {root for root, _ in tasks[-1].operands}:
                    uses[root].append(len(tasks) - 1)
            else:
                root, views = paths[step.operands[0]]
                paths[step.results[0]] = root, (*views, step.function)
        least = dict.fromkeys(KINDS, 0)
        following: dict[str, tuple[int, list[int]]] = {}
        for time, task in reversed(list(enumerate(tasks))):
            task.soon = [
                s for at, reads in following.values() if at - time <= _LOOKAHEAD for s in reads
            ]
            roots, totals = {root for root, _ in task.operands}, Counter[str]()
            for slot in (*roots, *task.step.results):
                if kind := kinds[slot]:
                    totals[kind] += sizes[slot]
            following |= {kind: (time, [s for s in roots if kinds[s] == kind]) for kind in totals}
            least = {kind: max(least[kind], totals[kind]) for kind in KINDS}
        return Plan(
            schedule.slots,
            sizes,
            kinds,
            tasks,
            schedule.outputs,
            dict(uses),
            least,
            schedule.peak_bytes,
        )

    def _fold(self, node: Node, answer: Answer | None, operands: tuple[int, ...]) -> bool:
        (result, *_), source = node.results, node
        if node.operation is layout.pick and operands[0] in self._encodings:
            source, message = self._encodings[operands[0]]
            message = message[list(node.attributes["indices"])]
        elif node.operation in ENCODINGS:
            message = self._tensors[operands[0]].load()
        elif host.runs_on_host(node.operation):
            compute = host.at_link_time(node, self._constants)
            self._new_constant(
                result, Resident(compute(*(self._tensors[x].load() for x in operands)))
            )
            return True
        else:
            return False
        encode = functools.partial(
            self._constants.encode, result.type, source.attributes["scale"], message
        )
        self._encodings[self._new_constant(result, self._unmade(result.type, encode))] = (
            source,
            message,
        )
        return True

    def _overwritable(self, call: Any, dying: Any) -> None:
        return None

    def _new_slot(self, ref: Ref, buffer: Any) -> int:
        slot = super()._new_slot(ref, buffer)
        self._types[slot] = ref.type
        return slot
