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
from ringloom.backend.schedule import Schedule, Step
from ringloom.backend.selection import Answer, Lowered
from ringloom.ir import Node, Program, Ref
from ringloom.ir.structure import leaves
from ringloom.memory_budgets.entries import Entry
from ringloom.memory_budgets.splitting import KINDS, kind_of
from ringloom.memory_budgets.store import Store
from ringloom.ops import row_views
from ringloom.ops.linear_maps.operations import lane_diagonals, map_diagonals
from ringloom.values.provenance import leading_corner
from ringloom.values.storage import Recomputed, Resident, Storage
from ringloom.values.types import ValueType

_LOOKAHEAD = 16  # steps

Operand = tuple[int, tuple[View, ...]]


@dataclass
class Task:
    """A step on whole buffers. An operand is a buffer's slot, and the views that lead from it."""

    step: Step
    operands: list[Operand]
    soon: list[int] = field(default_factory=list)  # what the next step of each kind reads

    @property
    def reads(self) -> set[int]:
        return {root for root, _ in self.operands}


@dataclass
class Plan:
    """`slots` starts with the inputs' places. `uses` has, by slot, the tasks that read it.

    `key_reads` has the position of a task and the slot of a key, for each use of a key in order.
    """

    slots: list[Storage | None]
    sizes: list[int]
    kinds: list[str | None]
    tasks: list[Task]
    outputs: list[int]
    uses: Mapping[int, list[int]]
    key_reads: list[tuple[int, int]]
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

    def __init__(self, lowered: Lowered, linker: Linker, store: Store) -> None:
        super().__init__(lowered, linker.device, linker.allocating.allocate, linker.constants)
        self._store = store
        self._types: dict[int, ValueType] = {}
        self._encodings: dict[int, tuple[Node, Storage]] = {}
        self._snapshots: dict[int, Storage] = {}

    def plan_for(self, materials: Mapping[str, Any], signature: Signature) -> Plan:
        schedule = self.plan(materials, False)
        kinds = self._kinds(schedule, signature)
        sizes = [
            x.nbytes if isinstance(x, Entry) else self._types[slot].nbytes(self.lowered.config)
            for slot, x in enumerate(schedule.slots)
        ]
        tasks = self._tasks(schedule)
        _look_ahead(tasks, kinds)
        return Plan(
            slots=schedule.slots,
            sizes=sizes,
            kinds=kinds,
            tasks=tasks,
            outputs=schedule.outputs,
            uses=_uses(tasks),
            key_reads=[
                (position, slot)
                for position, task in enumerate(tasks)
                for slot in sorted(task.reads)
                if kinds[slot] == "keys"
            ],
            least_budgets=_least_budgets(tasks, kinds, sizes),
            peak_bytes=schedule.peak_bytes,
        )

    def _kinds(self, schedule: Schedule, signature: Signature) -> list[str | None]:
        """Return the budget that each slot counts against. A secret counts against none."""
        declared = [*signature.inputs, *(signature.materials[s] for s in self.lowered.materials)]
        meanings = self._types | dict(enumerate(declared))
        meanings |= zip(schedule.outputs, signature.outputs, strict=True)
        return [
            None if buffer.secret else kind_of(meanings[slot])
            for slot, buffer in enumerate(self.buffer_of)
        ]

    def _tasks(self, schedule: Schedule) -> list[Task]:
        """Return the steps that compute. Each view becomes part of the operands that use it."""
        first_slot: dict[int, int] = {}  # as two constants may share one storage
        operands: dict[int, Operand] = {}
        for slot, storage in enumerate(schedule.slots):
            root = slot if storage is None else first_slot.setdefault(id(storage), slot)
            shape = self._types[slot].shape(self.lowered.config)
            corner = functools.partial(leading_corner, shape=shape)
            operands[slot] = root, (corner,) if isinstance(storage, Entry) else ()
        tasks = []
        for step in schedule.steps:
            if step.buffers or step.exchange:
                tasks.append(Task(step, [operands[slot] for slot in step.operands]))
            else:
                root, views = operands[step.operands[0]]
                operands[step.results[0]] = root, (*views, step.function)
        return tasks

    def fold(self, node: Node, answer: Answer | None, operands: tuple[int, ...]) -> bool:
        (result, *_), source = node.results, node
        message: Storage
        if node.operation is row_views.pick and operands[0] in self._encodings:
            source, whole = self._encodings[operands[0]]
            message = Recomputed(lambda: whole.load()[list(node.attributes["indices"])])
        elif node.operation in ENCODINGS:
            message = self._snapshot(operands[0])
        elif node.operation in (map_diagonals, lane_diagonals):
            weights = [self._snapshot(slot).load() for slot in operands]
            diagonals = functools.partial(host.on_public_tensors(node), *weights)
            self.new_constant(result, Recomputed(diagonals))
            return True
        elif host.runs_on_host(node.operation):
            compute = host.at_link_time(node, self.constants)
            self.new_constant(
                result, Resident(compute(*(self.tensors[x].load() for x in operands)))
            )
            return True
        else:
            return False
        keep = functools.partial(self._unmade, result.type)
        scale = source.attributes["scale"]
        entry = self.constants.deferred(result.type, scale, message, self._store, keep)
        self._encodings[self.new_constant(result, entry)] = source, message
        return True

    def _snapshot(self, slot: int) -> Storage:
        """Return a clear constant as it is now, since the caller may change a bound tensor."""
        storage: Storage = self.tensors[slot]
        if isinstance(storage, Recomputed):
            return storage
        if slot not in self._snapshots:
            self._snapshots[slot] = Resident(storage.load().detach().clone())
        return self._snapshots[slot]

    def _unmade(self, value_type: ValueType, encode: Callable[[], torch.Tensor]) -> Entry:
        config = self.lowered.config
        shape, dtype = value_type.shape(config), value_type.dtype(config)
        entry = self._store.empty_entry("plaintexts", shape, dtype, self.device)
        entry.remake = encode
        return entry

    def overwritable(self, call: Any, dying: Any) -> None:
        return None

    def new_slot(self, ref: Ref, buffer: Any) -> int:
        slot = super().new_slot(ref, buffer)
        self._types[slot] = ref.type
        return slot


def _uses(tasks: list[Task]) -> dict[int, list[int]]:
    uses = defaultdict(list)
    for time, task in enumerate(tasks):
        for slot in task.reads:
            uses[slot].append(time)
    return dict(uses)


def _look_ahead(tasks: list[Task], kinds: list[str | None]) -> None:
    """Give each task the slots to prefetch: for each kind, what its next task reads of it."""
    following: dict[str, tuple[int, list[int]]] = {}
    for time, task in reversed(list(enumerate(tasks))):
        task.soon = [
            slot for at, slots in following.values() if at - time <= _LOOKAHEAD for slot in slots
        ]
        reads = task.reads
        for kind in dict.fromkeys(kinds[slot] for slot in (*reads, *task.step.results)):
            if kind:
                following[kind] = time, [slot for slot in reads if kinds[slot] == kind]


def _least_budgets(tasks: list[Task], kinds: list[str | None], sizes: list[int]) -> dict[str, int]:
    """Return, for each kind, the most bytes that one task reads and writes."""
    least = dict.fromkeys(KINDS, 0)
    for task in tasks:
        totals: Counter[str | None] = Counter()
        for slot in (*task.reads, *task.step.results):
            totals[kinds[slot]] += sizes[slot]
        least = {kind: max(least[kind], totals[kind]) for kind in KINDS}
    return least
