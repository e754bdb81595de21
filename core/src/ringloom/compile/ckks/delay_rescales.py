"""Adds products up first, so that a sum is relinearized and rescaled once."""

from collections.abc import Callable
from dataclasses import dataclass

from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import use_counts
from ringloom.compile.rewriting import Replacement, Rewriter
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ops import ckks, key_switching
from ringloom.values.types import same_scale


@dataclass(frozen=True)
class DelayRescales:
    def __call__(self, compilation: Compilation) -> Outcome:
        delayer = _Delayer(compilation)
        return delayer.rewrite(delayer.rule), Report(stats={"merged": delayer.merged})


@dataclass(frozen=True)
class _Owed:
    """A value before the steps that it still owes: a relinearization with `key`, and a rescale."""

    make: Callable[[], Ref]
    scale: float
    key: Ref | None
    rescales: bool


class _Delayer(Rewriter):
    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.merged = 0
        self._uses = use_counts(self.program)
        self._owed: dict[int, _Owed] = {}

    def rule(self, node: Node) -> Replacement:
        if node.implementation is not None or not node.operands:
            return None
        b, (x, *others) = self.builder, node.operands
        match node.operation:
            case key_switching.multiply_relinearize_rescale:
                first, second, key = (self[ref] for ref in node.operands)
                scale = first.type.scale * second.type.scale
                self._owe(node, _Owed(lambda: ckks.multiply(b, first, second), scale, key, True))
                return lambda: b.copy(node, [first, second, key])[0]
            case key_switching.relinearize:
                return self._settle(node, self._plain(x, self[others[0]], False))
            case ckks.rescale:
                if (inner := self._owed.get(x.index)) and not inner.rescales:
                    return self._settle(node, _Owed(inner.make, inner.scale, inner.key, True))
                return self._settle(node, self._plain(x, None, True))
            case ckks.add | ckks.subtract:
                return self._sum(node, self._owed.get(x.index), self._owed.get(others[0].index))
        return None

    def _sum(self, node: Node, x: _Owed | None, y: _Owed | None) -> Replacement:
        if not (x and y and x.rescales == y.rescales and same_scale(x.scale, y.scale)):
            return None
        if (x.key and y.key and x.key is not y.key) or node.results[0].type.components != 2:
            return None
        self.merged += 1
        total = node.operation(self.builder, x.make(), y.make())
        return self._settle(node, _Owed(lambda: total, x.scale, x.key or y.key, x.rescales))

    def _plain(self, old: Ref, key: Ref | None, rescales: bool) -> _Owed:
        ref = self[old]
        return _Owed(lambda: ref, ref.type.scale, key, rescales)

    def _owe(self, node: Node, owed: _Owed) -> None:
        if self._uses[node.results[0].index] == 1:
            self._owed[node.results[0].index] = owed

    def _settle(self, node: Node, owed: _Owed) -> Replacement:
        def settled() -> Ref:
            x = owed.make()
            x = key_switching.relinearize(self.builder, x, owed.key) if owed.key else x
            return ckks.rescale(self.builder, x) if owed.rescales else x

        self._owe(node, owed)
        return settled
