"""Ringloom's Evaluator, extended to the unrelinearized products of `EvalMultNoRelin`."""

from typing import Any

from ringloom.circuits.evaluator import Evaluator
from ringloom.values.slots import Ciphertext
from ringloom.values.types import same_scale


class LazyEvaluator(Evaluator):
    """A product keeps its three components, and its scale, while it is added to others like it.

    Any other operation relinearizes it before the rescale, which keeps the rounding error small.
    Without the key for that, linear operations go on with three components.
    """

    def product(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self.engine.multiply(*self._for_product(self.settled(x), self.settled(y)))

    def add(self, x: Any, y: Any) -> Ciphertext:
        return self.engine.add(x, y) if _are_like_products(x, y) else super().add(x, y)

    def subtract(self, x: Any, y: Any) -> Ciphertext:
        return self.engine.subtract(x, y) if _are_like_products(x, y) else super().subtract(x, y)

    def settled(self, x: Ciphertext) -> Ciphertext:
        return self.finish_product("the operand", x)

    def at_depth(self, x: Ciphertext, depth: int) -> Ciphertext:
        """Return a copy of x at `depth`. If x has to move there, it gets that depth's scale."""
        x = self.settled(x)
        if x.depth == depth:
            return self.engine.drop_to_depth(x, depth)
        moved: Ciphertext = self._move(x, depth, self.config.scale_at(depth))
        return moved

    def _relinearized(self, x: Ciphertext) -> Ciphertext:
        has_key = any(key.type.name == "relinearization" for key in self.keys)
        return super()._relinearized(x) if has_key else x


def _are_like_products(x: Any, y: Any) -> bool:
    if not all(isinstance(z, Ciphertext) and z.type.components == 3 for z in (x, y)):
        return False
    return bool(x.depth == y.depth and same_scale(x.scale, y.scale))
