"""Turns packed tensors into ciphertexts, by running the Evaluator on values that have no data."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ringloom.compile.ckks.linear_emission import LinearEmission, rotated_and_added
from ringloom.compile.ckks.replaying import Replay
from ringloom.compile.ckks.table_program import joined
from ringloom.compile.declared import Declared
from ringloom.compile.goal import Goal
from ringloom.compile.levels import range_check
from ringloom.compile.levels.block_sizes import block_plans
from ringloom.compile.levels.bootstraps import recipe_for
from ringloom.compile.levels.depths import Depths
from ringloom.compile.packing.plans import RotateAndAddPlan
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import is_linear
from ringloom.compile.rewriting import Replacement, Rewriter, has_encrypted_tensors
from ringloom.errors import StateError, TransformError
from ringloom.ir import Compilation, Interface, Node, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.port import Port
from ringloom.ir.structure import leaves, map_leaves
from ringloom.ops import ckks, tensor
from ringloom.ops.bootstrapping.operation import bootstrap
from ringloom.ops.linear_maps.structure import stored
from ringloom.ops.linear_maps.views import Spread
from ringloom.ops.polynomial import double_angle
from ringloom.values.slots import Ciphertext
from ringloom.values.storage import recorded_by
from ringloom.values.types import (
    Axes,
    CiphertextType,
    RelinearizationKeyType,
    RotationKeyType,
    SwitchingKeyType,
)

Parts = list[Ciphertext]


@dataclass(frozen=True)
class AssignScales:
    def __call__(self, compilation: Compilation) -> Outcome:
        if not has_encrypted_tensors(compilation.program):
            return compilation, Report()
        if not (compilation.interface and compilation.program.config):
            raise TransformError("this needs layouts and parameters. Run Pack and SelectParameters")
        config = compilation.program.config
        plans = block_plans(compilation, Depths(compilation, config.num_slots, config.max_depth))
        parts = [_emitted(compilation, compilation.interface, plan) for plan in plans]
        result = joined(parts, plans) if Declared.of(compilation).tables else parts[0]
        depth = max(ref.type.depth for ref in leaves(result.program.outputs))
        blocks = result.interface.blocks if result.interface else ()
        decisions = tuple(f"a block of {b.rows} rows: about {b.work} key switches" for b in blocks)
        return result, Report(stats={"depth": depth}, decisions=decisions)


def _emitted(compilation: Compilation, interface: Interface, depths: Depths) -> Compilation:
    scheduler = _Scheduler(compilation, interface, depths)
    try:
        with recorded_by(scheduler.replay):
            result = scheduler.rewrite(scheduler.rule, scheduler.output)
    except StateError as error:
        raise TransformError(str(error)) from error
    ports = iter(scheduler.result_ports)
    outputs = map_leaves(lambda _: next(ports), interface.outputs)
    result.interface = replace(interface, inputs=scheduler.ports, outputs=outputs)
    return result


class _Scheduler(Rewriter):
    """A packed vector is a list of ciphertexts. Those that no result needs are left dead."""

    def __init__(self, compilation: Compilation, interface: Interface, depths: Depths) -> None:
        super().__init__(compilation)
        self.ports: dict[str, Port] = dict(interface.inputs)
        self.result_ports: list[Port] = []
        self._config, self._goal = self.program.config, Goal.of(compilation)
        self._depths, self._has_tables = depths, bool(Declared.of(compilation).tables)
        self._checks: Parts = []
        self._unchecked_bootstraps = range_check.unchecked_bootstraps(self._depths)
        self.replay = Replay(self, self._config.min_depth if self._depths.bootstraps else 0)
        self._evaluator, self._slots = self.replay.evaluator, depths.row_slots
        self._apply = self._evaluator.engine.dispatcher.apply
        self._results = iter(leaves(interface.outputs))
        self._parts: dict[int, Parts] = {}

    def copy_input(self, name: str) -> None:
        old, port, config = self.program.inputs[name], self.ports[name], self.program.config
        if port.layout is None:
            return super().copy_input(name)
        fresh = CiphertextType.at(config, (2, *self._batch(port)), 0, config.scale_at(0))
        state = self._goal.states.get(name, fresh)
        self.ports[name] = replace(port, type=state)
        refs = [self.builder.input(name, state)]
        for size in state.batch:
            refs = [ckks.take(self.builder, x, index=i) for x in refs for i in range(size)]
        if len(refs) != port.layout.ciphertexts(self._slots):
            raise StateError(
                f"input {name!r} of shape {list(port.shape)} is not {state.describe()}"
            )
        parts = [self._evaluator.finish_product(name, self.replay.placeholder(ref)) for ref in refs]
        zeros = self._evaluator.multiply(parts[0], 0)
        self._parts[old.index] = parts + [zeros] * (self._count(old) - len(parts))

    def rule(self, node: Node) -> Replacement:
        if not is_encrypted_tensor(result := node.results[0]):
            return None
        x, count = node.operands[0], self._count(result)
        if node.operation is tensor.bootstrap:
            parts = self._refreshed(self._parts[x.index], node.attributes["bound"])
            if self._goal.check_ranges and result.index in self._unchecked_bootstraps:
                self._check_bound(parts, node.attributes["bound"])
        elif node.operation is tensor.within:
            parts = self._parts[x.index]
        elif is_linear(node):
            parts = self._linear(node)
        elif node.operation is tensor.approximate:
            parts = [
                self._polynomial(y, node.attributes["stages"])
                for y in self._operand(node, x, count)
            ]
        else:
            operands = (self._operand(node, ref, count) for ref in node.operands)
            parts = list(
                map(getattr(self._evaluator, node.name.removeprefix("tensor.")), *operands)
            )
        self._parts[result.index] = parts
        return ()

    def output(self, old: Ref) -> Ref:
        port, b = next(self._results), self.builder
        parts = self._parts[old.index][: port.layout.ciphertexts(self._slots)]
        batch = self._batch(port)
        if self._checks:
            port = replace(port, checks=len(self._checks))
            parts = self._at_one_depth(
                [*parts, functools.reduce(self._evaluator.add, self._checks)]
            )
            batch, self._checks = (len(parts),), []
        refs = [self.replay.ref(part) for part in parts]
        for size in reversed(batch):
            refs = [ckks.stack(b, *refs[at : at + size]) for at in range(0, len(refs), size)]
        self.result_ports.append(replace(port, type=refs[0].type))
        return refs[0]

    def _batch(self, port: Port) -> Axes:
        assert port.layout is not None
        if self._has_tables:
            return (port.layout.ciphertexts(self._slots),)
        return port.batch(self._slots)

    def _count(self, old: Ref) -> int:
        return max(int(old.type.size) // self._slots, 1)

    def _operand(self, node: Node, old: Ref, count: int) -> Sequence[Any]:
        if old.type.encrypted and self._depths.bootstraps:
            return [self._moved(x, self._depths.entry(node)) for x in self._parts[old.index]]
        if old.type.encrypted:
            return self._parts[old.index]
        if (number := self.constants.number(old)) is not None:
            return [number] * count
        vector, size, lanes = self[old], old.type.size, self._depths.lanes
        if lanes > 1:
            vector = self.linear(vector, Spread((size, 1), (size, lanes)), (size * lanes,))
        messages = (tensor.slots(self.builder, vector, part=part) for part in range(count))
        return [self.replay.placeholder(message) for message in messages]

    def _polynomial(self, x: Ciphertext, stages: Sequence[Sequence[float]]) -> Ciphertext:
        if self._goal.check_ranges and (doublings := range_check.doublings(stages)):
            self._check(x, doublings)
        y = functools.reduce(self._evaluator.chebyshev, stages, x)
        return self._evaluator.multiply(x, y) if len(stages) > 1 else y

    def _check_bound(self, refreshed: Parts, bound: float) -> None:
        limit = recipe_for(self._config, self._depths, self._goal, bound).bound
        doublings = range_check.bootstrap_doublings(self._config.max_depth)
        for x in refreshed:
            self._check(self._evaluator.multiply(x, 1 / limit), doublings)

    def _check(self, x: Ciphertext, doublings: int) -> None:
        """Add a term to the range check, which is at most 1 while `x` is within [-1, 1]."""
        for _ in range(doublings):
            x = self._apply(double_angle, x, self._evaluator.keys.relinearization)
        self._checks.append(x)

    def _moved(self, x: Ciphertext, depth: int) -> Ciphertext:
        if x.depth >= depth:
            return x
        moved: Ciphertext = self._apply(
            ckks.move, x, depth=depth, scale=self._config.scale_at(depth)
        )
        return moved

    def _at_one_depth(self, parts: Parts) -> Parts:
        return [self._moved(x, max(part.depth for part in parts)) for x in parts]

    def _linear(self, node: Node) -> Parts:
        plan, parts = self._depths.plans[node.results[0].index], self._parts[node.operands[0].index]
        if isinstance(plan, RotateAndAddPlan):
            return rotated_and_added(self._evaluator, plan, parts, self._depths.lanes)
        if self._depths.bootstraps and plan.depth:
            # The weights make up for the scale, so the operand only has to lose its primes.
            entry, drop = self._depths.entry(node), self._evaluator.engine.drop_to_depth
            parts = [drop(x, entry) if x.depth < entry else x for x in parts]
        structure, _ = stored(self.constants.new_linear_map(node))
        emission = LinearEmission(
            self.builder, self.replay, plan, structure, self._goal.key_size, self._depths.lanes
        )
        return emission.applied(parts, [self[ref] for ref in node.operands[1:]])

    def _refreshed(self, parts: Parts, bound: float) -> Parts:
        """Two ciphertexts at a time, which share most of a bootstrap's work."""
        b, replay = self.builder, self.replay
        recipe = recipe_for(self._config, self._depths, self._goal, bound)
        keys = [replay.ref(self._key(key)) for key in recipe.required_keys]
        results: list[Ref] = []
        for start in range(0, len(parts), 2):
            pair = [replay.ref(x) for x in self._at_one_depth(parts[start : start + 2])]
            if pair[1:]:
                both = bootstrap(b, ckks.stack(b, *pair), *keys, **recipe.attributes)
                results += [ckks.take(b, both, index=index) for index in (0, 1)]
            else:
                results.append(bootstrap(b, pair[0], *keys, **recipe.attributes))
        return list(map(replay.placeholder, results))

    def _key(self, wanted: SwitchingKeyType) -> Any:
        if isinstance(wanted, RotationKeyType):
            return self._evaluator.keys.rotation(wanted.step)
        if isinstance(wanted, RelinearizationKeyType):
            return self._evaluator.keys.relinearization
        return self.replay.key(wanted)
