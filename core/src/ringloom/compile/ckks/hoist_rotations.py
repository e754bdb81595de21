"""The pass that lets several rotations of one ciphertext share its decomposition into digits."""

from collections import defaultdict
from dataclasses import dataclass

from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import producers
from ringloom.compile.rewriting import Replacement, Rewriter
from ringloom.ir import Compilation, Node, Report
from ringloom.ops import key_switching

# The most rotations in one group, whose results are all in memory together.
_MOST_AT_ONCE = 32


@dataclass(frozen=True)
class HoistRotations:
    """Groups the rotations of one ciphertext into `rotate_many`, which shares one mod-up.

    The results' bits do not change. The pass works on CKKS operations, from `AssignScales` or
    `capture_eager`. The report counts the `groups`, and the `rotations` in them.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        computed, by_operand = producers(compilation.program), defaultdict(list)
        for node in compilation.program.operations:
            is_candidate = node.operation is key_switching.rotate and node.implementation is None
            # A whole group is emitted where its first rotation stood. A key that another node
            # computes may not exist by then, so a rotation with such a key joins no group.
            if is_candidate and node.operands[1].index not in computed:
                by_operand[node.operands[0].index].append(node)
        groups = [
            group
            for nodes in by_operand.values()
            for start in range(0, len(nodes), _MOST_AT_ONCE)
            if len(group := nodes[start : start + _MOST_AT_ONCE]) > 1
        ]
        group_of = {id(node): group for group in groups for node in group}
        new = Rewriter(compilation)

        def hoist(node: Node) -> Replacement:
            if (group := group_of.get(id(node))) is None:
                return None
            if node is group[0]:
                operands = [new[node.operands[0]], *(new[item.operands[1]] for item in group)]
                results = new.builder.emit(key_switching.rotate_many, operands)
                for item, result in zip(group, results, strict=True):
                    new[item.results[0]] = result
            return ()

        stats = {"groups": len(groups), "rotations": len(group_of)}
        return new.rewrite(hoist) if groups else compilation, Report(stats=stats)
