"""The pass for lazy relinearization and rescaling, which does both once for a sum of products.

To finish a product is to relinearize and rescale it.
"""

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
    """Adds products first, and then relinearizes and rescales their sum once.

    For `a * b + c * d` that saves a key switch and a rescale. The pass applies where both terms
    have the same scale and no other use. It rounds less often, so the results' bits may change.

    The pass works on CKKS operations, from `AssignScales` or `capture_eager`. The report's `merged`
    counts the additions and subtractions that it changed.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        delayer = _Delayer(compilation)
        return delayer.rewrite(delayer.rule), Report(stats={"merged": delayer.merged})


@dataclass(frozen=True)
class _Unfinished:
    """A value as it is before its relinearization and its rescale.

    `make` emits that value, whose scale is `scale`. `key` is the relinearization key if it needs
    relinearizing, and `rescales` tells whether it needs a rescale.
    """

    make: Callable[[], Ref]
    scale: float
    key: Ref | None
    rescales: bool


class _Delayer(Rewriter):
    """Defers each relinearization and rescale, in case a sum can take over the unfinished value."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.merged = 0
        self._uses = use_counts(self.program)
        self._unfinished: dict[int, _Unfinished] = {}

    def rule(self, node: Node) -> Replacement:
        if node.implementation is not None or not node.operands:
            return None
        b, (x, *others) = self.builder, node.operands
        match node.operation:
            case key_switching.multiply_relinearize_rescale:
                first, second, key = (self[ref] for ref in node.operands)
                scale = first.type.scale * second.type.scale
                self._remember(
                    node, _Unfinished(lambda: ckks.multiply(b, first, second), scale, key, True)
                )
                return lambda: b.copy(node, [first, second, key])[0]
            case key_switching.relinearize:
                return self._defer(node, self._starting_from(x, self[others[0]], False))
            case ckks.rescale:
                if (inner := self._unfinished.get(x.index)) and not inner.rescales:
                    return self._defer(node, _Unfinished(inner.make, inner.scale, inner.key, True))
                return self._defer(node, self._starting_from(x, None, True))
            case ckks.add | ckks.subtract:
                return self._sum(
                    node, self._unfinished.get(x.index), self._unfinished.get(others[0].index)
                )
        return None

    def _sum(self, node: Node, x: _Unfinished | None, y: _Unfinished | None) -> Replacement:
        """Combine two unfinished values if they can be finished together, or return None."""
        if not (x and y and x.rescales == y.rescales and same_scale(x.scale, y.scale)):
            return None
        if (x.key and y.key and x.key is not y.key) or node.results[0].type.components != 2:
            return None
        self.merged += 1
        total = node.operation(self.builder, x.make(), y.make())
        return self._defer(node, _Unfinished(lambda: total, x.scale, x.key or y.key, x.rescales))

    def _starting_from(self, old: Ref, key: Ref | None, rescales: bool) -> _Unfinished:
        """Return the new Program's copy of `old`, as a value that still needs these steps."""
        ref = self[old]
        return _Unfinished(lambda: ref, ref.type.scale, key, rescales)

    def _remember(self, node: Node, unfinished: _Unfinished) -> None:
        """Keep the node's unfinished result for a later node, if the result has only one use."""
        if self._uses[node.results[0].index] == 1:
            self._unfinished[node.results[0].index] = unfinished

    def _defer(self, node: Node, unfinished: _Unfinished) -> Replacement:
        """Remember the unfinished result, and return a function that finishes it on demand."""

        def finish() -> Ref:
            x = unfinished.make()
            x = key_switching.relinearize(self.builder, x, unfinished.key) if unfinished.key else x
            return ckks.rescale(self.builder, x) if unfinished.rescales else x

        self._remember(node, unfinished)
        return finish
