"""Planning of a Program whose values may be evicted between its steps.

The plan says which buffers each step needs in memory, and when each buffer is used next, so that a
run can evict and prefetch well. As in `backend/schedule.py`, a register is an index into a run's
list of values. Here that list holds `Storage` objects in place of tensors, and most of them are
entries. A value's kind (keys, plaintexts or ciphertexts) names the budget that it counts against.
A task's position is its index in `Plan.tasks`, and a constant is a value known at link time.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ringloom.backend import host
from ringloom.backend.constants import ENCODINGS
from ringloom.backend.linker import Linker
from ringloom.backend.planner import Buffer, PlannedCall, Planner
from ringloom.backend.rearranging import View
from ringloom.backend.schedule import Schedule, Step
from ringloom.backend.selection import KernelChoice, Selection
from ringloom.ir import Node, Program, Ref
from ringloom.ir.structure import leaves
from ringloom.memory_budgets.entries import Entry
from ringloom.memory_budgets.kinds import KINDS, kind_of
from ringloom.memory_budgets.store import Store
from ringloom.ops import row_views
from ringloom.ops.linear_maps.operations import lane_diagonals, map_diagonals
from ringloom.values.provenance import leading_corner
from ringloom.values.storage import Recomputed, Resident, Storage
from ringloom.values.types import ValueType

# For each kind of value, a task prefetches for the next task that uses that kind, if that task is
# at most this many positions later.
_LOOKAHEAD = 16

# The register of a whole buffer, called the root, and the views to apply to that buffer in turn.
Operand = tuple[int, tuple[View, ...]]


@dataclass
class Task:
    """One step of a Plan: a kernel call, or an exchange of data between shards.

    Only a whole buffer can be evicted, so views have no task of their own. Instead, each of
    `operands` names a whole buffer and the views to take of it. `to_prefetch` has the registers
    that this task should start to load for later tasks.
    """

    step: Step
    operands: list[Operand]
    to_prefetch: list[int] = field(default_factory=list)

    @property
    def reads(self) -> set[int]:
        """The registers of the whole buffers that the task reads."""
        return {root for root, _ in self.operands}


@dataclass
class Plan:
    """The tasks of a Program, and what a run needs to know to keep them within the budgets.

    - `registers` has the storage of each constant, and None elsewhere. The inputs go into the first
      registers.
    - `sizes` and `kinds` have each register's bytes and kind. A kind of None counts against no
      budget.
    - `outputs` has the registers of the outputs.
    - `uses` maps a register to the positions of the tasks that read it, in order.
    - `key_reads` has a pair (position of a task, register of a key) for each use of a key, in
      order.
    - `least_budgets` has, for each kind, the smallest budget under which every task fits.
    - `peak_bytes` is the most memory that the tasks' results would take at once with no eviction.
    """

    registers: list[Storage | None]
    sizes: list[int]
    kinds: list[str | None]
    tasks: list[Task]
    outputs: list[int]
    uses: Mapping[int, list[int]]
    key_reads: list[tuple[int, int]]
    least_budgets: dict[str, int]
    peak_bytes: int


@dataclass(frozen=True)
class BudgetTypes:
    """The types that decide which budget each input, material and output counts against.

    They are normally the Program's own types. But in a distributed run each shard has only some
    limbs of a key, and its Program may give those a PolyType, which would count as a ciphertext. A
    Sharding therefore passes the types that the values had before they were divided.
    """

    inputs: Sequence[ValueType]
    materials: Mapping[str, ValueType]
    outputs: Sequence[ValueType]

    @classmethod
    def of(cls, program: Program) -> "BudgetTypes":
        """Return the Program's own types."""
        materials = {symbol: ref.type for symbol, ref in program.materials.items()}
        inputs, outputs = program.input_refs, leaves(program.outputs)
        return cls([ref.type for ref in inputs], materials, [ref.type for ref in outputs])


class EvictingPlanner(Planner):
    """A Planner that produces a Plan, and whose constants are `Storage` objects, not tensors.

    It differs from the ordinary planner in two ways, so that the budgets count every byte. No
    backend kernel runs at link time, as its result would stay in memory uncounted. The only results
    that are folded into constants are clear tensors, and the plaintexts that are encoded from them.
    And no result overwrites an operand.
    """

    def __init__(self, selection: Selection, linker: Linker, store: Store) -> None:
        super().__init__(selection, linker.device, linker.memory_backend.allocate, linker.constants)
        self._store = store
        self._types: dict[int, ValueType] = {}
        # For the register of each encoding: the node that encodes, and its clear message.
        self._encodings: dict[int, tuple[Node, Storage]] = {}
        self._snapshots: dict[int, Storage] = {}  # The results of `_snapshot`, by register.

    def plan_for(self, materials: Mapping[str, Any], budget_types: BudgetTypes) -> Plan:
        """Return the Plan, given the storage of each material by symbol."""
        schedule = self.plan(materials, overwrite_first=False)
        kinds = self._kinds(schedule, budget_types)
        config = self.selection.config
        sizes = [
            x.nbytes if isinstance(x, Entry) else self._types[register].nbytes(config)
            for register, x in enumerate(schedule.registers)
        ]
        tasks = self._tasks(schedule)
        _plan_prefetches(tasks, kinds)
        return Plan(
            registers=schedule.registers,
            sizes=sizes,
            kinds=kinds,
            tasks=tasks,
            outputs=schedule.outputs,
            uses=_uses(tasks),
            key_reads=[
                (position, register)
                for position, task in enumerate(tasks)
                for register in sorted(task.reads)
                if kinds[register] == "keys"
            ],
            least_budgets=_least_budgets(tasks, kinds, sizes),
            peak_bytes=schedule.peak_bytes,
        )

    def _kinds(self, schedule: Schedule, budget_types: BudgetTypes) -> list[str | None]:
        """Return each register's kind, or None if it counts against no budget.

        That is so for a value that depends on a secret, and for the types that `kind_of` exempts,
        such as public keys and clear tensors.
        """
        # The first registers are those of the inputs and then of the materials.
        declared = [
            *budget_types.inputs,
            *(budget_types.materials[s] for s in self.selection.materials),
        ]
        value_types = self._types | dict(enumerate(declared))
        value_types |= zip(schedule.outputs, budget_types.outputs, strict=True)
        return [
            None if buffer.secret else kind_of(value_types[register])
            for register, buffer in enumerate(self.buffer_of)
        ]

    def _tasks(self, schedule: Schedule) -> list[Task]:
        """Return a Task for each step that is not a view. Views become part of the operands."""
        # Two constants may share one storage. Both then use the first one's register.
        first_register: dict[int, int] = {}
        operands: dict[int, Operand] = {}
        for register, storage in enumerate(schedule.registers):
            root = register if storage is None else first_register.setdefault(id(storage), register)
            # An entry may hold a larger key than the Program needs, so a view trims each axis.
            shape = self._types[register].shape(self.selection.config)
            trim = functools.partial(leading_corner, shape=shape)
            operands[register] = root, (trim,) if isinstance(storage, Entry) else ()
        tasks = []
        for step in schedule.steps:
            if step.buffers or step.exchange:
                tasks.append(Task(step, [operands[register] for register in step.operands]))
            else:
                root, views = operands[step.operands[0]]
                operands[step.results[0]] = root, (*views, step.function)
        return tasks

    def fold_constant(
        self, node: Node, chosen: KernelChoice | None, operands: tuple[int, ...]
    ) -> bool:
        """Turn a node with constant operands into a constant if possible, and tell whether it was.

        - An encoding becomes an entry that encodes on demand. So does a `row_views.pick`, which
          selects some of the diagonals of an encoding.
        - A linear map's clear diagonals are recomputed at each use, as they are far larger than the
          map's weights.
        - Any other operation on clear tensors is computed now.
        """
        result = node.results[0]
        source = node  # This is the node that does the encoding.
        message: Storage
        if node.operation is row_views.pick and operands[0] in self._encodings:
            # The picked diagonals are encoded from their messages, so the whole set is not loaded.
            source, whole = self._encodings[operands[0]]
            message = Recomputed(lambda: whole.load()[list(node.attributes["indices"])])
        elif node.operation in ENCODINGS:
            message = self._snapshot(operands[0])
        elif node.operation in (map_diagonals, lane_diagonals):
            weights = [self._snapshot(register).load() for register in operands]
            diagonals = functools.partial(host.on_public_tensors(node), *weights)
            self.new_constant(result, Recomputed(diagonals))
            return True
        elif host.runs_on_host(node.operation):
            compute = host.at_link_time(node, self.constants)
            self.new_constant(
                result, Resident(compute(*(self.contents[x].load() for x in operands)))
            )
            return True
        else:
            return False
        make_entry = functools.partial(self._unencoded_entry, result.type)
        scale = source.attributes["scale"]
        entry = self.constants.deferred_encoding(
            result.type, scale, message, self._store, make_entry
        )
        self._encodings[self.new_constant(result, entry)] = source, message
        return True

    def _snapshot(self, register: int) -> Storage:
        """Return a private copy of a clear constant, as the user may later change a bound tensor.

        A `Recomputed` constant is returned as it is, because its weights are copies already.
        """
        storage: Storage = self.contents[register]
        if isinstance(storage, Recomputed):
            return storage
        if register not in self._snapshots:
            self._snapshots[register] = Resident(storage.load().detach().clone())
        return self._snapshots[register]

    def _unencoded_entry(self, value_type: ValueType, encode: Callable[[], torch.Tensor]) -> Entry:
        """Return a plaintext entry with no data yet, which calls `encode` when it is first used."""
        config = self.selection.config
        shape, dtype = value_type.shape(config), value_type.dtype(config)
        entry = self._store.empty_entry("plaintexts", shape, dtype, self.device)
        entry.remake = encode
        return entry

    def operand_to_overwrite(self, call: PlannedCall, dying: list[Buffer]) -> None:
        """Return None, since under a budget every result gets its own entry."""
        return None

    def new_register(self, ref: Ref, buffer: Buffer) -> int:
        register = super().new_register(ref, buffer)
        self._types[register] = ref.type
        return register


def _uses(tasks: list[Task]) -> dict[int, list[int]]:
    """Return, for each register, the positions of the tasks that read it."""
    uses = defaultdict(list)
    for position, task in enumerate(tasks):
        for register in task.reads:
            uses[register].append(position)
    return dict(uses)


def _plan_prefetches(tasks: list[Task], kinds: list[str | None]) -> None:
    """Fill in each task's `to_prefetch`.

    For each kind, a task looks for the next task that reads or writes a value of that kind. If that
    later task is within `_LOOKAHEAD` positions, its operands of that kind are prefetched.
    """
    # For each kind: that later task's position, and the registers of the kind that it reads.
    following: dict[str, tuple[int, list[int]]] = {}
    for position, task in reversed(list(enumerate(tasks))):
        task.to_prefetch = [
            register
            for later, registers in following.values()
            if later - position <= _LOOKAHEAD
            for register in registers
        ]
        reads = task.reads
        for kind in dict.fromkeys(kinds[register] for register in (*reads, *task.step.results)):
            if kind:
                reads_of_kind = [register for register in reads if kinds[register] == kind]
                following[kind] = position, reads_of_kind


def _least_budgets(tasks: list[Task], kinds: list[str | None], sizes: list[int]) -> dict[str, int]:
    """Return, for each kind, the most bytes that one task reads and writes."""
    least = dict.fromkeys(KINDS, 0)
    for task in tasks:
        totals: Counter[str | None] = Counter()
        for register in (*task.reads, *task.step.results):
            totals[kinds[register]] += sizes[register]
        least = {kind: max(least[kind], totals[kind]) for kind in KINDS}
    return least
