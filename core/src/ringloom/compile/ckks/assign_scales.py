"""The pass that turns packed tensor operations into CKKS operations.

The ordinary `Evaluator` already chooses scales and inserts rescales, so the pass reuses it. It
calls the Evaluator on placeholder ciphertexts that have a depth and a scale but no data, and
records the operations that result.

A packed vector is held in one ciphertext or, if it is longer than the slots, in several. These are
called its parts. For a model of tables, a block of rows runs together, and `lanes` is the number of
rows in the block. A `Depths` has the depth planned for each node, and each linear map's rotations.

A bootstrap's `bound` is the largest magnitude that its input may have. The range check is an extra
ciphertext in the first result. It is a sum of terms, each of which grows large if the input of an
activation leaves its interval, or that of a bootstrap exceeds its bound. The client tests that sum,
as `levels/range_check.py` explains.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ringloom.compile.ckks.linear_emission import LinearEmission, emit_rotate_and_add
from ringloom.compile.ckks.pass_recorder import PassRecorder
from ringloom.compile.ckks.table_program import join_block_programs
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
    """Turns packed tensor operations into CKKS operations, each with its depth and scale.

    It adds the rescales and relinearizations, declares the evaluation keys as unbound materials,
    and emits the range check if `check_ranges` was given. For a model of tables, it emits the
    operations once for each block size, which is the number of rows that run together. Each input
    and the result then become a tuple with an item for each block size.

    It needs the layouts from `Pack` and the parameters from `SelectParameters`. The report has the
    `depth` of the deepest result and, for tables, a line with the work of each block size.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        if not has_encrypted_tensors(compilation.program):
            return compilation, Report()
        if not (compilation.interface and compilation.program.config):
            missing = "CKKS parameters" if compilation.interface else "slot layouts"
            raise TransformError(
                f"the Program has no {missing} yet. Run Pack and SelectParameters first"
            )
        config = compilation.program.config
        plans = block_plans(compilation, Depths(compilation, config.num_slots, config.max_depth))
        programs = [_emit_program(compilation, compilation.interface, plan) for plan in plans]
        result = (
            join_block_programs(programs, plans) if Declared.of(compilation).tables else programs[0]
        )
        depth = max(ref.type.depth for ref in leaves(result.program.outputs))
        blocks = result.interface.blocks if result.interface else ()
        decisions = tuple(f"a block of {b.rows} rows: about {b.work} key switches" for b in blocks)
        return result, Report(stats={"depth": depth}, decisions=decisions)


def _emit_program(compilation: Compilation, interface: Interface, depths: Depths) -> Compilation:
    """Return the CKKS Program for one block size, with the ciphertext types in its Interface."""
    emitter = _Emitter(compilation, interface, depths)
    try:
        with recorded_by(emitter.recorder):
            result = emitter.rewrite(emitter.rule, emitter.output)
    except StateError as error:
        raise TransformError(str(error)) from error
    ports = iter(emitter.result_ports)
    outputs = map_leaves(lambda _: next(ports), interface.outputs)
    result.interface = replace(interface, inputs=emitter.ports, outputs=outputs)
    return result


class _Emitter(Rewriter):
    """Replaces each encrypted vector by a list of ciphertexts, and each operation by CKKS ones.

    It computes every part of every vector, and leaves it to `RemoveDeadCode` to drop the parts that
    no result needs. After the rewrite, `ports` and `result_ports` describe the inputs and results
    with their ciphertext types.
    """

    def __init__(self, compilation: Compilation, interface: Interface, depths: Depths) -> None:
        super().__init__(compilation)
        self.ports: dict[str, Port] = dict(interface.inputs)
        self.result_ports: list[Port] = []
        self._config, self._goal = self.program.config, Goal.of(compilation)
        self._depths, self._has_tables = depths, bool(Declared.of(compilation).tables)
        self._checks: Parts = []
        self._unchecked_bootstraps = range_check.unchecked_bootstraps(self._depths)
        self.recorder = PassRecorder(self, self._config.min_depth if self._depths.bootstraps else 0)
        self._evaluator, self._slots = self.recorder.evaluator, depths.row_slots
        self._apply = self._evaluator.engine.dispatcher.apply
        self._results = iter(leaves(interface.outputs))
        self._parts: dict[int, Parts] = {}

    def copy_input(self, name: str) -> None:
        """Declare an encrypted input as one batch of ciphertexts, and split it into its parts."""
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
                f"input {name!r} of shape {list(port.shape)} needs "
                f"{port.layout.ciphertexts(self._slots)} ciphertexts, but the argument has "
                f"{len(refs)}: it is {state.describe()}"
            )
        parts = [
            self._evaluator.finish_product(name, self.recorder.placeholder(ref)) for ref in refs
        ]
        # The parts after the last element hold only zeros. The client does not send them, so they
        # are made here.
        zeros = self._evaluator.multiply(parts[0], 0)
        self._parts[old.index] = parts + [zeros] * (self._part_count(old) - len(parts))

    def rule(self, node: Node) -> Replacement:
        if not is_encrypted_tensor(result := node.results[0]):
            return None
        x, count = node.operands[0], self._part_count(result)
        if node.operation is tensor.bootstrap:
            parts = self._bootstrap_parts(self._parts[x.index], node.attributes["bound"])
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
            # The Evaluator's add, subtract and multiply have the names of these operations.
            method = getattr(self._evaluator, node.name.removeprefix("tensor."))
            parts = list(map(method, *operands))
        self._parts[result.index] = parts
        return ()

    def output(self, old: Ref) -> Ref:
        """Stack a result's parts into one batch. The first result also carries any range check."""
        port, b = next(self._results), self.builder
        parts = self._parts[old.index][: port.layout.ciphertexts(self._slots)]
        batch = self._batch(port)
        if self._checks:
            port = replace(port, checks=len(self._checks))
            parts = self._at_one_depth(
                [*parts, functools.reduce(self._evaluator.add, self._checks)]
            )
            batch, self._checks = (len(parts),), []
        refs = [self.recorder.ref(part) for part in parts]
        for size in reversed(batch):
            refs = [ckks.stack(b, *refs[at : at + size]) for at in range(0, len(refs), size)]
        self.result_ports.append(replace(port, type=refs[0].type))
        return refs[0]

    def _batch(self, port: Port) -> Axes:
        """Return the batch shape of the ciphertext that holds an input or a result."""
        assert port.layout is not None
        if self._has_tables:
            return (port.layout.ciphertexts(self._slots),)
        return port.batch(self._slots)

    def _part_count(self, old: Ref) -> int:
        return max(int(old.type.size) // self._slots, 1)

    def _operand(self, node: Node, old: Ref, count: int) -> Sequence[Any]:
        """Return the operand `old` of an elementwise node, as one item for each of `count` parts.

        The items are ciphertexts if `old` is encrypted, numbers if it is a constant scalar, and
        otherwise messages. In a Program with bootstraps, ciphertexts first move to the depth
        planned for the node.
        """
        if old.type.encrypted and self._depths.bootstraps:
            return [
                self._moved_to_depth(x, self._depths.entry(node)) for x in self._parts[old.index]
            ]
        if old.type.encrypted:
            return self._parts[old.index]
        if (number := self.constants.number(old)) is not None:
            return [number] * count
        vector, size, lanes = self[old], old.type.size, self._depths.lanes
        if lanes > 1:
            vector = self.linear(vector, Spread((size, 1), (size, lanes)), (size * lanes,))
        messages = (tensor.slots(self.builder, vector, part=part) for part in range(count))
        return [self.recorder.placeholder(message) for message in messages]

    def _polynomial(self, x: Ciphertext, stages: Sequence[Sequence[float]]) -> Ciphertext:
        """Evaluate an activation's polynomial, and add its term to the range check if there is one.

        `stages` has the coefficients of Chebyshev series, which are applied in turn. One series is
        the whole polynomial. Several approximate a step function, which is then multiplied by `x`
        to give a ReLU.
        """
        if self._goal.check_ranges and (doublings := range_check.doublings(stages)):
            self._add_check(x, doublings)
        y = functools.reduce(self._evaluator.chebyshev, stages, x)
        return self._evaluator.multiply(x, y) if len(stages) > 1 else y

    def _check_bound(self, bootstrapped: Parts, bound: float) -> None:
        """Add a term to the range check for each part of a bootstrap's result.

        The term tests the part against the bound that the bootstrap really uses, which may have
        been raised above the requested `bound`.
        """
        limit = recipe_for(self._config, self._depths, self._goal, bound).bound
        doublings = range_check.bootstrap_doublings(self._config.max_depth)
        for x in bootstrapped:
            self._add_check(self._evaluator.multiply(x, 1 / limit), doublings)

    def _add_check(self, x: Ciphertext, doublings: int) -> None:
        """Add the Chebyshev polynomial T_(2^doublings)(x) to the range check, as one more term.

        Each doubling maps x to 2 * x^2 - 1. The term's magnitude is at most 1 while `x` is in
        [-1, 1], and grows quickly outside.
        """
        for _ in range(doublings):
            x = self._apply(double_angle, x, self._evaluator.keys.relinearization)
        self._checks.append(x)

    def _moved_to_depth(self, x: Ciphertext, depth: int) -> Ciphertext:
        """Return `x` at `depth` and that depth's default scale, or unchanged if already as deep."""
        if x.depth >= depth:
            return x
        moved: Ciphertext = self._apply(
            ckks.move, x, depth=depth, scale=self._config.scale_at(depth)
        )
        return moved

    def _at_one_depth(self, parts: Parts) -> Parts:
        return [self._moved_to_depth(x, max(part.depth for part in parts)) for x in parts]

    def _linear(self, node: Node) -> Parts:
        """Emit a linear map by its planned rotations, and return the parts of its result."""
        plan, parts = self._depths.plans[node.results[0].index], self._parts[node.operands[0].index]
        if isinstance(plan, RotateAndAddPlan):
            return emit_rotate_and_add(self._evaluator, plan, parts, self._depths.lanes)
        if self._depths.bootstraps and plan.depth:
            # Bring the operand to its planned depth by dropping primes. Its scale need not be
            # corrected, because the weights are encoded at a scale that makes up for it.
            entry, drop = self._depths.entry(node), self._evaluator.engine.drop_to_depth
            parts = [drop(x, entry) if x.depth < entry else x for x in parts]
        structure, _ = stored(self.constants.new_linear_map(node))
        emission = LinearEmission(
            self.builder, self.recorder, plan, structure, self._goal.key_size, self._depths.lanes
        )
        return emission.emit(parts, [self[ref] for ref in node.operands[1:]])

    def _bootstrap_parts(self, parts: Parts, bound: float) -> Parts:
        """Bootstrap the parts in pairs. Their slots are real, so a pair shares most of the work."""
        b, recorder = self.builder, self.recorder
        recipe = recipe_for(self._config, self._depths, self._goal, bound)
        keys = [recorder.ref(self._key(key)) for key in recipe.required_keys]
        results: list[Ref] = []
        for start in range(0, len(parts), 2):
            pair = [recorder.ref(x) for x in self._at_one_depth(parts[start : start + 2])]
            if pair[1:]:
                both = bootstrap(b, ckks.stack(b, *pair), *keys, **recipe.attributes)
                results += [ckks.take(b, both, index=index) for index in (0, 1)]
            else:
                results.append(bootstrap(b, pair[0], *keys, **recipe.attributes))
        return list(map(recorder.placeholder, results))

    def _key(self, wanted: SwitchingKeyType) -> Any:
        """Return the placeholder of a bootstrap's key, the same one that other operations use."""
        if isinstance(wanted, RotationKeyType):
            return self._evaluator.keys.rotation(wanted.step)
        if isinstance(wanted, RelinearizationKeyType):
            return self._evaluator.keys.relinearization
        return self.recorder.key(wanted)
