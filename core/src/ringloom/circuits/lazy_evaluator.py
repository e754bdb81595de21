"""An Evaluator with lazy relinearization, for OpenFHE's `EvalMultNoRelin`."""

from typing import Any

from ringloom.circuits.evaluator import Evaluator
from ringloom.values.slots import Ciphertext
from ringloom.values.types import same_scale


class LazyEvaluator(Evaluator):
    """An Evaluator that can add up products before it relinearizes and rescales them.

    A product from `multiply_without_relinearizing` keeps its three components and its scale while
    it is added to others of the same depth and scale. Any other operation first relinearizes it and
    then rescales it, an order that keeps the rounding error small. If there is no relinearization
    key, linear operations go on with three components.
    """

    def multiply_without_relinearizing(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        """Return `x * y` with three components, and not rescaled."""
        x, y = self._aligned_for_product(self.finished(x), self.finished(y))
        return self.engine.multiply(x, y)

    def add(self, x: Any, y: Any) -> Ciphertext:
        return self.engine.add(x, y) if _are_aligned_products(x, y) else super().add(x, y)

    def subtract(self, x: Any, y: Any) -> Ciphertext:
        return self.engine.subtract(x, y) if _are_aligned_products(x, y) else super().subtract(x, y)

    def finished(self, x: Ciphertext) -> Ciphertext:
        """Return `x` relinearized, if there is a key for that, and rescaled if it needs to be."""
        return self.finish_product("the operand", x)

    def at_depth(self, x: Ciphertext, depth: int) -> Ciphertext:
        """Return a copy of `finished(x)` at `depth`, with the standard scale if it had to move."""
        x = self.finished(x)
        if x.depth == depth:
            return self.engine.drop_to_depth(x, depth)
        moved: Ciphertext = self._move(x, depth, self.config.scale_at(depth))
        return moved

    def _relinearized(self, x: Ciphertext) -> Ciphertext:
        has_key = any(key.type.name == "relinearization" for key in self.keys)
        return super()._relinearized(x) if has_key else x


def _are_aligned_products(x: Any, y: Any) -> bool:
    """Tell whether `x` and `y` are ciphertexts of three components, at one depth and scale."""
    if not all(isinstance(z, Ciphertext) and z.type.components == 3 for z in (x, y)):
        return False
    return bool(x.depth == y.depth and same_scale(x.scale, y.scale))
