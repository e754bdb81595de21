"""Common subexpression elimination."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Rewriter
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ops import ckks, key_switching, tensor

_COMMUTATIVE = (
    tensor.add,
    tensor.multiply,
    ckks.add,
    ckks.multiply,
    key_switching.multiply_relinearize_rescale,
)


@dataclass(frozen=True)
class ShareSubexpressions:
    """Merges nodes that have the same operation, operands and attributes into one.

    It works at any stage. Constants with equal contents count as the same operand, and the operands
    of an elementwise sum or product match in either order. The report's `shared` counts the nodes
    removed.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        new = Rewriter(compilation)
        made: dict[object, tuple[Ref, ...]] = {}
        # Constants are compared by a hash of their contents. Hashing is skipped for a constant
        # whose type is unique among the materials.
        contents: dict[int, object] = {}
        types = Counter(ref.type for ref in compilation.program.materials.values())
        for symbol, ref in compilation.program.materials.items():
            is_bound = ref in new.constants and symbol in compilation.material_bindings
            if is_bound and types[ref.type] > 1:
                digest = hashlib.sha256(np.ascontiguousarray(new.constants[ref]).data).digest()
                contents[ref.index] = ref.type.axes, digest

        def share(node: Node) -> tuple[Ref, ...]:
            operands = tuple(contents.get(ref.index) or new[ref].index for ref in node.operands)
            if node.operation in _COMMUTATIVE:
                operands = (frozenset(operands[:2]), *operands[2:])
            key = node.operation, operands, *node.attributes.values(), node.implementation
            if key not in made:
                made[key] = new.copied(node)
            return made[key]

        result = new.rewrite(share)
        return result, Report(stats={"shared": len(compilation.program.operations) - len(made)})
