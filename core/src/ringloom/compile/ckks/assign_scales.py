"""Turns packed tensors into ciphertexts, by running the Evaluator on values that have no data."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ringloom.circuits import LinearTransform
from ringloom.compile.ckks.replaying import Replay
from ringloom.compile.diagonals import MatrixPlan
from ringloom.compile.goal import Goal
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Made, Rewriter, has_encrypted_tensors
from ringloom.errors import StateError, TransformError
from ringloom.ir import Compilation, Interface, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.interface import Port
from ringloom.ir.structure import leaves, map_leaves
from ringloom.ops import ckks, tensor
from ringloom.values.slots import Ciphertext
from ringloom.values.storage import recorded_by
from ringloom.values.types import CiphertextType

Parts = list[Ciphertext]


@dataclass(frozen=True)
class AssignScales:
    def __call__(self, compilation: Compilation) -> Outcome:
        if not has_encrypted_tensors(compilation.program):
            return compilation, Report()
        if not (compilation.interface and compilation.program.config):
            raise TransformError("this needs layouts and parameters. Run Pack and SelectParameters")
        scheduler = _Scheduler(compilation, compilation.interface)
        try:
            with recorded_by(scheduler.replay):
                result = scheduler.rewrite(scheduler.rule, scheduler.output)
        except StateError as error:
            raise TransformError(str(error)) from error
        states = iter(leaves(result.program.outputs))
        outputs = map_leaves(
            lambda port: replace(port, type=next(states).type), compilation.interface.outputs
        )
        result.interface = replace(compilation.interface, inputs=scheduler.ports, outputs=outputs)
        return result, Report(stats={"depth": max(port.type.depth for port in leaves(outputs))})


class _Scheduler(Rewriter):
    """A packed vector is a list of ciphertexts. Those that no result needs are left dead."""

    def __init__(self, compilation: Compilation, interface: Interface) -> None:
        super().__init__(compilation)
        self.ports: dict[str, Port] = dict(interface.inputs)
        self.replay = Replay(self)
        self._evaluator, self._slots = self.replay.evaluator, self.program.config.num_slots
        self._results = iter(leaves(interface.outputs))
        self._parts: dict[int, Parts] = {}

    def copy_input(self, name: str) -> None:
        old, port, config = self.program.inputs[name], self.ports[name], self.program.config
        if port.layout is None:
            return super().copy_input(name)
        fresh = CiphertextType.at(config, (2, *port.batch(self._slots)), 0, config.scale_at(0))
        state = Goal.of(self.old).states.get(name, fresh)
        self.ports[name] = replace(port, type=state)
        refs = [self.builder.input(name, state)]
        for size in state.batch:
            refs = [ckks.take(self.builder, x, index=i) for x in refs for i in range(size)]
        if len(refs) != port.layout.ciphertexts(self._slots):
            raise StateError(
                f"input {name!r} of shape {list(port.shape)} is not {state.describe()}"
            )
        parts = [self._evaluator._settled(name, self.replay.value(ref)) for ref in refs]
        zeros = self._evaluator.multiply(parts[0], 0)
        self._parts[old.index] = parts + [zeros] * (self._count(old) - len(parts))

    def rule(self, node: Node) -> Made:
        if not is_encrypted_tensor(result := node.results[0]):
            return None
        evaluator, x = self._evaluator, node.operands[0]
        if node.operation is tensor.linear:
            parts = self._linear(
                MatrixPlan(self.constants.matrix(node), self._slots), self._parts[x.index]
            )
        elif node.operation is tensor.approximate:
            parts = [
                self._polynomial(part, node.attributes["stages"]) for part in self._parts[x.index]
            ]
        else:
            operands = (self._operand(ref, self._count(result)) for ref in node.operands)
            parts = list(map(getattr(evaluator, node.name.removeprefix("tensor.")), *operands))
        self._parts[result.index] = parts
        return ()

    def output(self, old: Ref) -> Ref:
        port, b = next(self._results), self.builder
        parts = self._parts[old.index][: port.layout.ciphertexts(self._slots)]
        refs = [self.replay.ref(part) for part in parts]
        for size in reversed(port.batch(self._slots)):
            refs = [ckks.stack(b, *refs[at : at + size]) for at in range(0, len(refs), size)]
        return refs[0]

    def _count(self, old: Ref) -> int:
        return max(int(old.type.size) // self._slots, 1)

    def _operand(self, old: Ref, count: int) -> Sequence[Any]:
        if old.type.encrypted:
            return self._parts[old.index]
        if (number := self.constants.number(old)) is not None:
            return [number] * count
        messages = (tensor.slots(self.builder, self[old], part=part) for part in range(count))
        return [self.replay.value(message) for message in messages]

    def _polynomial(self, x: Ciphertext, stages: Sequence[Sequence[float]]) -> Ciphertext:
        y = functools.reduce(self._evaluator.chebyshev, stages, x)
        return self._evaluator.multiply(x, y) if len(stages) > 1 else y

    def _linear(self, plan: MatrixPlan, parts: Parts) -> Parts:
        plan.check_size()
        evaluator, totals = self._evaluator, dict[int, Ciphertext]()
        for number, block in enumerate(plan.blocks):
            x = parts[block.source]
            if plan.factors is None:
                terms = [
                    LinearTransform(block.diagonals(plan.length), evaluator.config, 0)(evaluator, x)
                ]
            else:
                terms = [
                    self._rotated(x, plan.span, *item) for item in plan.factors[number].items()
                ]
            terms += [totals[block.target]] if block.target in totals else []
            totals[block.target] = functools.reduce(evaluator.add, terms)
        if plan.copies > 1:
            totals = {
                at: evaluator.sum_slots(x, plan.copies, plan.height) for at, x in totals.items()
            }
        zeros = evaluator.multiply(next(iter(totals.values()), parts[0]), 0)
        return [totals.get(target, zeros) for target in range(plan.targets)]

    def _rotated(self, x: Ciphertext, span: int, step: int, factor: int) -> Ciphertext:
        x = self._evaluator.rotate(x, span // 2 - (span // 2 - step) % span) if step else x
        return x if factor == 1 else self._evaluator.multiply(x, factor)
