"""Splitting of hoisted rotations whose keys or results would not fit the memory budgets."""

from collections import Counter
from collections.abc import Mapping

from ringloom.backend.linker import Linker
from ringloom.backend.selection import Selector
from ringloom.ir import Node, Ref
from ringloom.memory_budgets.kinds import kind_of
from ringloom.ops import hoisting, key_switching, rns
from ringloom.values import types


class SplittingSelector(Selector):
    """A Selector that halves each group of hoisted rotations until it fits or has one key.

    A Selector is the part of the linker that chooses a kernel for each node. Hoisted rotations
    share one mod-up, and need all their keys in memory at once. Each half repeats the mod-up, which
    costs time but gives the same bits.

    `budgets` maps each kind of value to its budget in bytes, or to None if it has no limit. `sizes`
    maps a material's type to the bytes of the tensor that is bound to it. That can exceed the
    type's own size, because a key may have been made for an earlier depth than the Program needs.
    """

    def __init__(
        self,
        linker: Linker,
        budgets: Mapping[str, int | None],
        sizes: Mapping[types.ValueType, int],
    ) -> None:
        super().__init__(linker.config, linker.registry, linker.device, linker.workspace)
        self._budgets = budgets
        self._sizes = sizes

    def replacement(self, node: Node) -> tuple[Ref, ...] | None:
        if node.operation is key_switching.rotate_many:
            key_count = len(node.operands) - 1
            if key_count > 1 and self._exceeded_budgets(node):
                return self._rotations_in_halves(node)
        elif node.operation is hoisting.hoisted_sums:
            key_count = len(node.operands) - 2
            exceeded = self._exceeded_budgets(node) if key_count > 1 else set()
            if len(node.results) < 3:
                # Adding up the halves holds three sums at once, so splitting a node with fewer
                # than three results would save no room for ciphertexts.
                exceeded.discard("ciphertexts")
            if exceeded:
                return self._sums_in_halves(node, key_count)
        return None

    def _rotations_in_halves(self, node: Node) -> tuple[Ref, ...]:
        """Emit a `rotate_many` as two, each with half of the keys."""
        x, *keys = node.operands
        middle = len(keys) // 2
        results: list[Ref] = []
        for half in (keys[:middle], keys[middle:]):
            results += self.emit(node.operation, [x, *half], implementation=node.implementation)
        return tuple(results)

    def _sums_in_halves(self, node: Node, key_count: int) -> tuple[Ref, ...]:
        """Emit a `hoisted_sums` as two, each with half of the keys, and add their results."""
        middle = key_count // 2
        # Key -1 stands for the terms that need no rotation.
        first = hoisting.partial_sums(self, node, node.operands, range(-1, middle))
        second = hoisting.partial_sums(self, node, node.operands, range(middle, key_count))
        both = {n: rns.add(self, first[n], second[n]) for n in first if n in second}
        sums = first | second | both
        return tuple(sums[n] for n in range(len(node.results)))

    def _exceeded_budgets(self, node: Node) -> set[str]:
        """Return the kinds whose budget cannot hold the node's operands and results."""
        totals: Counter[str | None] = Counter()
        distinct = {ref.index: ref for ref in (*node.operands, *node.results)}
        for ref in distinct.values():
            totals[kind_of(ref.type)] += self._sizes.get(ref.type) or ref.type.nbytes(self.config)
        return {
            kind
            for kind, budget in self._budgets.items()
            if budget is not None and totals[kind] > budget
        }
