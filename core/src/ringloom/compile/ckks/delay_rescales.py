"""The pass for lazy relinearization and rescaling, which does both once for a sum of products.

To finish a value is to apply the relinearization, the rescale or both that it still needs.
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
    have the same scale and no other use. The new Program rounds less often, so the results' bits
    may change.

    The pass works on CKKS operations, from `AssignScales` or `capture_eager`. The report's `merged`
    counts the additions and subtractions that it changed.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        delayer = _Delayer(compilation)
        return delayer.rewrite(delayer.rule), Report(stats={"merged": delayer.merged})


@dataclass(frozen=True)
class _Unfinished:
    """A value as it is before its relinearization and its rescale.

    `make` returns the value's Ref in the new Program, and first emits the product if need be.
    `scale` is the value's scale. `key` is the relinearization key, or None if the value needs no
    relinearization, and `rescales` tells whether the value needs a rescale.
    """

    make: Callable[[], Ref]
    scale: float
    key: Ref | None
    rescales: bool


class _Delayer(Rewriter):
    """Defers each relinearization and rescale, in case a later sum can add the unfinished value."""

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
        """Apply the addition or subtraction `node` to unfinished values, and defer the finishing.

        Return None, which leaves the node as it is, unless both values are unfinished and one
        relinearization and rescale can serve both.
        """
        if not (x and y and x.rescales == y.rescales and same_scale(x.scale, y.scale)):
            return None
        if (x.key and y.key and x.key is not y.key) or node.results[0].type.components != 2:
            return None
        self.merged += 1
        total = node.operation(self.builder, x.make(), y.make())
        return self._defer(node, _Unfinished(lambda: total, x.scale, x.key or y.key, x.rescales))

    def _starting_from(self, old: Ref, key: Ref | None, rescales: bool) -> _Unfinished:
        """Return the new Program's copy of `old` as an `_Unfinished` with `key` and `rescales`."""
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
