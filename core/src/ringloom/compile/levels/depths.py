"""The depth rules of packed tensor operations, and the depth at which each one runs."""

import math
from dataclasses import dataclass
from typing import Any

from ringloom.compile.declared import Declared
from ringloom.compile.goal import Goal
from ringloom.compile.packing.plans import Plan, plan_for
from ringloom.compile.queries import Constants, depth_of, is_linear
from ringloom.ir import Compilation, Node
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.structure import leaves
from ringloom.ops import tensor

PLANS_KEY = "matrix plans"  # in the workspace: those made so far, for later passes


@dataclass(frozen=True)
class Step:
    """An operation on encrypted values: the depths that it uses, and its work in key switches."""

    node: Node
    operands: tuple[int, ...]
    result: int
    depth: int
    work: float


class Depths:
    """`of` has the depth of each encrypted value, and `plans` the plan of each map by its result.

    An operation runs as early as it can. In a Program with bootstraps, it runs as late as it can
    within `max_depth`, where ciphertexts and weights have the fewest primes.

    A table's block has `lanes` rows, by default the most for which no vector is cut. Plans count
    in `row_slots`, the slots of a ciphertext that each row has.
    """

    def __init__(
        self,
        compilation: Compilation,
        slots: int,
        max_depth: int | None = None,
        lanes: int | None = None,
    ) -> None:
        program, states = compilation.program, Goal.of(compilation).states
        self.slots, self.constants = slots, Constants(compilation)
        self.lanes = lanes or _lanes_of_whole_vectors(compilation, slots)
        self.row_slots = slots // self.lanes
        self._known_plans: dict[Any, Any] = compilation.workspace.get(PLANS_KEY, {})
        self._bindings = compilation.material_bindings
        self.inputs = {
            ref.index: states[name].depth if name in states else 0
            for name, ref in program.inputs.items()
            if is_encrypted_tensor(ref)
        }
        self.outputs = [ref.index for ref in leaves(program.outputs)]
        self.plans: dict[int, Plan] = {}
        self.parts = {ref.index: self._parts_of(ref.type.size) for ref in program.input_refs}
        self.steps = [
            self._step(n) for n in program.operations if is_encrypted_tensor(n.results[0])
        ]
        self.bootstraps = [step for step in self.steps if step.node.operation is tensor.bootstrap]
        self.of: dict[int, int] = dict(self.inputs)
        self._entries: dict[int, int] = {}
        for step in self.steps:
            self._run_at(step, max(self.of[index] for index in step.operands))
        self.deepest = max(self.of[i] for i in (self.of if self.bootstraps else self.outputs))
        if self.bootstraps and max_depth is not None and self.deepest <= max_depth:
            self._run_late(max_depth)

    @property
    def is_split(self) -> bool:
        return max(self.parts.values()) > 1

    @property
    def least_possible(self) -> int:
        """The depth if no linear map used any, and each polynomial half of its own."""
        reached: dict[int, int] = dict(self.inputs)
        for step in self.steps:
            node = step.node
            is_fixed = not is_linear(node) and all(map(is_encrypted_tensor, node.operands))
            used = step.depth if is_fixed else 0
            if node.operation is tensor.approximate:
                used //= 2
            reached[step.result] = max(reached[index] for index in step.operands) + used
        return max(reached[index] for index in self.outputs)

    def entry(self, node: Node) -> int:
        """Return the depth at which a node takes its operands."""
        return self._entries[node.results[0].index]

    def _run_at(self, step: Step, entry: int) -> None:
        self._entries[step.result] = entry
        self.of[step.result] = 0 if step.node.operation is tensor.bootstrap else entry + step.depth

    def _run_late(self, max_depth: int) -> None:
        latest: dict[int, int] = {}
        for step in reversed(self.steps):
            is_bootstrap = step.node.operation is tensor.bootstrap
            end = max_depth if is_bootstrap else latest.get(step.result, max_depth)
            self._run_at(step, end - step.depth)
            for index in step.operands:
                latest[index] = min(latest.get(index, max_depth), end - step.depth)

    def _step(self, node: Node) -> Step:
        result = node.results[0]
        parts = self.parts[result.index] = self._parts_of(result.type.size)
        depth, work = depth_of(node, self.constants), 0.0
        if is_linear(node):
            plan = self.plans[result.index] = self._plan(node)
            depth, work = plan.depth, plan.work
        elif node.operation is tensor.approximate:
            work = parts * sum(2 * math.sqrt(len(stage)) for stage in node.attributes["stages"])
        elif node.operation is tensor.multiply:
            work = parts
        operands = dict.fromkeys(ref.index for ref in node.operands if is_encrypted_tensor(ref))
        return Step(node, tuple(operands), result.index, depth, work)

    def _plan(self, node: Node) -> Plan:
        """Passes keep the bound tensors, so their identities tell which maps are the same."""
        arrays = [
            self._bindings.get(self.constants.symbols.get(r.index, "")) for r in node.operands[1:]
        ]
        key = self.row_slots, node.operands[0].type, *node.attributes.values(), *map(id, arrays)
        if key not in self._known_plans:
            self._known_plans[key] = (
                plan_for(self.constants.new_linear_map(node), self.row_slots),
                arrays,
            )
        plan: Plan = self._known_plans[key][0]
        return plan

    def _parts_of(self, size: int) -> int:
        return max(size // self.row_slots, 1)


def _lanes_of_whole_vectors(compilation: Compilation, slots: int) -> int:
    if not Declared.of(compilation).tables:
        return 1
    program = compilation.program
    refs = (*program.input_refs, *(node.results[0] for node in program.operations))
    return max(slots // max(int(ref.type.size) for ref in refs if is_encrypted_tensor(ref)), 1)
