"""Estimates the work and memory of CKKS operations, without running them.

An operation with no cost formula of its own is expanded into simpler ones, whose costs are added.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from ringloom.backend.constants import ENCODINGS
from ringloom.backend.rearranging import VIEWS
from ringloom.ir import Builder, Node, Program
from ringloom.ir.structure import leaves
from ringloom.ops import hoisting
from ringloom.ops.bootstrapping.operation import bootstrap
from ringloom.ops.bootstrapping.stages import fourier_diagonals
from ringloom.ops.work import direct_work


@dataclass(frozen=True)
class Footprint:
    """What one operation costs.

    - `work` is the estimated time, in units of one modular multiply-add.
    - `bootstraps` counts the ciphertexts that are bootstrapped.
    - `scratch_bytes` is the operation's peak memory beyond its operands and results.
    - `transforms` has the bytes of the encoded diagonals of each linear transform in a bootstrap.
      Equal transforms share one entry of this mapping, because linking stores them only once.
    - `weight_bytes` is the size of all other plaintexts that the operation encodes.
    """

    work: float = 0.0
    bootstraps: int = 0
    scratch_bytes: int = 0
    weight_bytes: int = 0
    transforms: Mapping[Hashable, int] = field(default_factory=dict)


class Footprints:
    """Computes footprints. It caches those of composites, by operand types and attributes."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Footprint] = {}

    def of_program(self, program: Program) -> list[Footprint]:
        """Return the footprint of each operation, in order."""
        stages: dict[int, Hashable] = {}
        footprints = []
        for node in program.operations:
            if node.operation is fourier_diagonals:
                stages[node.results[0].index] = tuple(node.attributes.values())
            if node.operation in ENCODINGS:
                footprints.append(_of_encoding(node, stages.get(node.operands[0].index)))
            else:
                footprints.append(self._of_node(node))
        return footprints

    def _of_node(self, node: Node) -> Footprint:
        work = direct_work(node)
        if work is not None:
            return Footprint(work, scratch_bytes=_raised_digits_bytes(node))
        key = node.operation, node.operand_types, *node.attributes.values()
        footprint = self._known.get(key)
        if footprint is None:
            footprint = self._known[key] = self._of_composite(node)
        return footprint

    def _of_composite(self, node: Node) -> Footprint:
        """Return the total footprint of the operations that `node` expands to."""
        expansion = _expansion_of(node)
        parts = self.of_program(expansion)
        held = live_bytes(expansion, count_inputs=False)
        result_bytes = sum(ref.type.nbytes(node.config) for ref in node.results)
        bootstraps = sum(part.bootstraps for part in parts)
        if node.operation is bootstrap:
            bootstraps = math.prod(node.operands[0].type.batch)
        return Footprint(
            work=sum(part.work for part in parts),
            bootstraps=bootstraps,
            scratch_bytes=max(peak_with_scratch(held, parts) - result_bytes, 0),
            weight_bytes=sum(part.weight_bytes for part in parts),
            transforms=shared_transforms(parts),
        )


def shared_transforms(footprints: list[Footprint]) -> dict[Hashable, int]:
    """Return the bytes of each distinct bootstrap transform in these footprints."""
    return {key: size for item in footprints for key, size in item.transforms.items()}


def peak_with_scratch(held: list[int], footprints: list[Footprint]) -> int:
    """Return the peak of live bytes plus scratch over a Program's operations.

    `held` is that Program's `live_bytes`, and `footprints` has an item for each of its operations.
    """
    pairs = zip(held, footprints, strict=True)
    return max((size + item.scratch_bytes for size, item in pairs), default=0)


def input_bytes(program: Program) -> dict[int, int]:
    """Return the bytes of each input by its index, leaving out unencoded tensors and messages."""
    refs = (ref for ref in program.input_refs if not ref.type.on_host)
    return {ref.index: ref.type.nbytes(program.config) for ref in refs}


def live_bytes(program: Program, count_inputs: bool) -> list[int]:
    """Return, for each operation, the bytes of the values that are alive while it runs.

    Inputs are counted only with `count_inputs`. Materials, the results of encoding, and unencoded
    tensors and messages are never counted. A view takes no memory, but keeps the value that it
    refers to alive.
    """
    sizes = input_bytes(program) if count_inputs else {}
    held = sum(sizes.values())
    changes = [0] * (len(program.operations) + 1)
    viewed: dict[int, int] = {}
    last_use: dict[int, int] = {}
    for at, node in enumerate(program.operations):
        if node.operation in VIEWS:
            operand = node.operands[0].index
            viewed[node.results[0].index] = viewed.get(operand, operand)
        elif node.operation not in ENCODINGS:
            for ref in node.results:
                sizes[ref.index] = 0 if ref.type.on_host else ref.type.nbytes(program.config)
                changes[at] += sizes[ref.index]
        for ref in (*node.operands, *node.results):
            last_use[viewed.get(ref.index, ref.index)] = at
    for ref in leaves(program.outputs):
        last_use.pop(viewed.get(ref.index, ref.index), None)
    for index, at in last_use.items():
        changes[at + 1] -= sizes.get(index, 0)
    totals = []
    for change in changes[:-1]:
        held += change
        totals.append(held)
    return totals


def _of_encoding(node: Node, stage: Hashable | None) -> Footprint:
    """Return the footprint of a node that encodes plaintexts.

    `stage` identifies the bootstrap transform whose diagonals the node encodes, or is None if the
    node encodes anything else.
    """
    result = node.results[0].type
    size = result.nbytes(node.config)
    if stage is None:
        return Footprint(weight_bytes=size)
    return Footprint(transforms={(stage, result, node.attributes["scale"]): size})


def _raised_digits_bytes(node: Node) -> int:
    """Return the bytes of the raised digits that the rotations of a `hoisted_sums` node share.

    The result is 0 for any other node, and for one with no rotation keys, which are its operands
    from the third on.
    """
    if node.operation is not hoisting.hoisted_sums or len(node.operands) < 3:
        return 0
    digits = len(node.operands[2].type.runs(node.operands[0].type.primes))
    one_sum: int = node.results[0].type.nbytes(node.config)
    # Each result has two components over QP, and a raised digit is as large as one of them.
    return digits * one_sum // 2


def _expansion_of(node: Node) -> Program:
    """Return a Program of the simpler operations that define a composite node."""
    builder = Builder(node.config)
    operands = builder.input("operands", list(node.operand_types))
    assert node.operation.expansion is not None
    return builder.finish(node.operation.expansion(builder, *operands, **node.attributes))
