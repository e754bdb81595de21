"""Splits a group of hoisted rotations whose keys or results would not fit their budgets."""

from collections import Counter
from collections.abc import Mapping

from ringloom.backend.linker import Linker
from ringloom.backend.selection import Selector
from ringloom.ir import Node, Ref
from ringloom.ops import hoisting, key_switching, rns
from ringloom.values import types

KINDS = ("keys", "plaintexts", "ciphertexts")


def kind_of(value_type: types.ValueType) -> str | None:
    """Return the budget that a type counts against. The parts of an operation are ciphertexts."""
    if isinstance(value_type, types.SwitchingKeyType):
        return "keys"
    if isinstance(value_type, types.PlaintextType | types.DiagonalsType):
        return "plaintexts"
    exempt = value_type.is_secret or isinstance(value_type, types.PublicKeyType)
    return "ciphertexts" if isinstance(value_type, types.PolyType) and not exempt else None


class SplittingSelector(Selector):
    """Each part repeats the decomposition, and the bits stay the same.

    `sizes` has the bytes of each key whose storage is larger than its type says.
    """

    def __init__(
        self,
        linker: Linker,
        budgets: Mapping[str, int | None],
        sizes: Mapping[types.ValueType, int],
    ) -> None:
        super().__init__(linker.config, linker.registry, linker.device, linker.workspace)
        self._budgets, self._sizes = budgets, sizes

    def replacement(self, node: Node) -> tuple[Ref, ...] | None:
        if node.operation is key_switching.rotate_many and node.operands[2:] and self._over(node):
            (x, *keys), name = node.operands, node.implementation
            halves = keys[: len(keys) // 2], keys[len(keys) // 2 :]
            return tuple(
                y
                for part in halves
                for y in self.emit(node.operation, [x, *part], implementation=name)
            )
        if node.operation is hoisting.hoisted_sums and node.operands[3:]:
            # Adding the parts holds three sums at once, so fewer than that gain nothing.
            over = self._over(node) - ({"ciphertexts"} if len(node.results) < 3 else set())
            if over:
                return self._in_halves(node)
        return None

    def _in_halves(self, node: Node) -> tuple[Ref, ...]:
        count = len(node.operands) - 2
        first, second = (
            hoisting.partial_sums(self, node, node.operands, keys)
            for keys in (range(-1, count // 2), range(count // 2, count))
        )
        both = {n: rns.add(self, first[n], second[n]) for n in first if n in second}
        return tuple((first | second | both)[n] for n in range(len(node.results)))

    def _over(self, node: Node) -> set[str]:
        totals: Counter[str | None] = Counter()
        for ref in {ref.index: ref for ref in (*node.operands, *node.results)}.values():
            totals[kind_of(ref.type)] += self._sizes.get(ref.type) or ref.type.nbytes(self.config)
        return {
            k for k, budget in self._budgets.items() if budget is not None and totals[k] > budget
        }
