"""Works out the depth at which each operation of a packed Program runs, on a given ring.

A value's depth is the number of rescales since it was encrypted or bootstrapped. Values are
identified by their `Ref.index`. A "step" here is an operation, and not the amount of a rotation. A
"table" is an input with any number of rows, several of which share each ciphertext.
"""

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

# The workspace key of a cache of linear maps' plans, which the passes of one lowering share.
PLANS_KEY = "matrix plans"


@dataclass(frozen=True)
class Step:
    """One operation on encrypted values.

    `operands` are the indices of its distinct encrypted operands, and `result` is the index of its
    result. `depth` is the number of depths that the operation uses. `work` is its estimated time,
    where one key switch takes 1.
    """

    node: Node
    operands: tuple[int, ...]
    result: int
    depth: int
    work: float


class Depths:
    """The depths and work of a packed Program's operations, on a ring with `slots` slots.

    An operation runs at the earliest depth that it can. But if the Program has bootstraps and fits
    a given `max_depth`, it runs at the latest depth possible, where ciphertexts and weights have
    the fewest primes.

    - `steps` has the operations on encrypted values in order, and `bootstraps` those that
      bootstrap.
    - `of_value` has the depth of each encrypted value, and `parts` its number of ciphertexts.
    - `inputs` has the depth at which each encrypted input arrives, and `outputs` lists the indices
      of the Program's results.
    - `plans` has the plan of each linear map's rotations, by the map's result.
    - `deepest` is the number of depths that the modulus chain must have.
    - `lanes` is the number of a table's rows that run together, or 1 without a table. By default it
      is the most for which every vector fits one ciphertext.
    - `row_slots` is the number of slots that each of those rows has in a ciphertext. The plans are
      made for that many slots.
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
        self.of_value: dict[int, int] = dict(self.inputs)
        self._entries: dict[int, int] = {}
        for step in self.steps:
            self._run_at(step, max(self.of_value[index] for index in step.operands))
        # A bootstrap resets the depth, so with bootstraps the deepest value need not be a result.
        counted = self.of_value if self.bootstraps else self.outputs
        self.deepest = max(self.of_value[index] for index in counted)
        if self.bootstraps and max_depth is not None and self.deepest <= max_depth:
            self._run_late(max_depth)

    @property
    def is_split(self) -> bool:
        """Whether any value takes more than one ciphertext."""
        return max(self.parts.values()) > 1

    @property
    def least_possible(self) -> int:
        """An optimistic estimate of the depth needed after lowering with `Goal.saves_depth`.

        It assumes that linear maps and products by unencrypted values use no depth, and that each
        polynomial uses half of its present depth.
        """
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
        """Record that `step` takes its operands at the depth `entry`."""
        self._entries[step.result] = entry
        self.of_value[step.result] = (
            0 if step.node.operation is tensor.bootstrap else entry + step.depth
        )

    def _run_late(self, max_depth: int) -> None:
        """Move each step to the latest depth at which all its users can still run."""
        latest: dict[int, int] = {}
        for step in reversed(self.steps):
            is_bootstrap = step.node.operation is tensor.bootstrap
            end = max_depth if is_bootstrap else latest.get(step.result, max_depth)
            self._run_at(step, end - step.depth)
            for index in step.operands:
                latest[index] = min(latest.get(index, max_depth), end - step.depth)

    def _step(self, node: Node) -> Step:
        """Return a node's Step, and record its result's entries in `parts` and `plans`."""
        result = node.results[0]
        parts = self.parts[result.index] = self._parts_of(result.type.size)
        depth, work = depth_of(node, self.constants), 0.0
        if is_linear(node):
            plan = self.plans[result.index] = self._plan(node)
            depth, work = plan.depth, plan.work
        elif node.operation is tensor.approximate:
            # A Chebyshev series of n terms takes about 2 * sqrt(n) products of ciphertexts.
            work = parts * sum(2 * math.sqrt(len(stage)) for stage in node.attributes["stages"])
        elif node.operation is tensor.multiply:
            work = parts
        operands = dict.fromkeys(ref.index for ref in node.operands if is_encrypted_tensor(ref))
        return Step(node, tuple(operands), result.index, depth, work)

    def _plan(self, node: Node) -> Plan:
        """Return the plan of a linear node, from the cache if the same map was planned before.

        The cache's key has the `id` of each weight tensor. That identifies the weights, because
        compiler passes never copy the tensors in `material_bindings`. The cache holds the tensors
        too, which keeps their ids from being reused.
        """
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
    """Return the most rows of a table for which every vector fits one ciphertext.

    The result is 1 if the Program has no table, or if even a single row does not fit.
    """
    if not Declared.of(compilation).tables:
        return 1
    program = compilation.program
    refs = (*program.input_refs, *(node.results[0] for node in program.operations))
    return max(slots // max(int(ref.type.size) for ref in refs if is_encrypted_tensor(ref)), 1)
