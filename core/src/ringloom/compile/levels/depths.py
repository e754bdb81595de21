"""The depth of each value of a packed Program, by the Evaluator's rules."""

from ringloom.compile.diagonals import MatrixPlan
from ringloom.compile.goal import Goal
from ringloom.compile.rewriting import Constants
from ringloom.ir import Compilation, Node
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.structure import leaves
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation


class Depths:
    """`work` estimates the time in key switches, and `plans` has each linear map's, by result."""

    def __init__(self, compilation: Compilation, slots: int) -> None:
        program, self.slots = compilation.program, slots
        self.constants = Constants(compilation)
        states = Goal.of(compilation).states
        self.of = {
            ref.index: states[name].depth if name in states else 0
            for name, ref in program.inputs.items()
            if is_encrypted_tensor(ref)
        }
        self.plans: dict[int, MatrixPlan] = {}
        self.work, self.is_split = 1.0, any(ref.type.size > slots for ref in program.input_refs)
        for node in program.operations:
            if is_encrypted_tensor(result := node.results[0]):
                self.of[result.index] = self.entry(node) + self._used_by(node)
                self.is_split |= result.type.size > slots
        self.deepest = max(self.of[ref.index] for ref in leaves(program.outputs))

    def entry(self, node: Node) -> int:
        return max(self.of.get(ref.index, 0) for ref in node.operands)

    def _used_by(self, node: Node) -> int:
        count = max(node.results[0].type.size // self.slots, 1)
        if node.operation is tensor.linear:
            plan = MatrixPlan(self.constants.matrix(node), self.slots)
            self.plans[node.results[0].index] = plan
            self.work += plan.work
            return plan.depth
        if node.operation is tensor.approximate:
            self.work += count * sum(2 * len(stage) ** 0.5 for stage in node.attributes["stages"])
        else:
            self.work += count * (node.operation is tensor.multiply)
        return depth_of(node, self.constants)


def depth_of(node: Node, constants: Constants) -> int:
    """Return the depths that a node uses. A linear map counts as one, though some need none."""
    if node.operation is tensor.multiply:
        numbers = map(constants.number, node.operands)
        return int(not any(number is not None and number.is_integer() for number in numbers))
    if node.operation is tensor.approximate:
        return Approximation(**node.attributes).depth
    return int(node.operation is tensor.linear)
