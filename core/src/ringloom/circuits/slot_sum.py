"""Sums of neighbouring slots, by doubling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer
from ringloom.errors import ParameterError
from ringloom.values.slots import Ciphertext
from ringloom.values.types import RotationKeyType

if TYPE_CHECKING:
    from ringloom.circuits.evaluator import Evaluator


class SlotSum:
    """`evaluator.sum_slots(x, count, stride)`, as a circuit that declares its keys.

    Where it has the key for a third step, it does two doublings as three hoisted rotations.
    """

    def __init__(self, config: Any, count: int, stride: int = 1, *, depth: int = 0) -> None:
        self.config = CkksConfig.parse(config)
        self._count = as_integer(count, "count", 1)
        self._stride = as_integer(stride, "stride")
        if not 0 < self._count * abs(self._stride) < self.config.num_slots + abs(self._stride):
            raise ParameterError(
                f"{count} terms with stride {stride} must be distinct slots among "
                f"{self.config.num_slots}"
            )
        self.required_keys = tuple(
            RotationKeyType.of(self.config, depth, -size * self._stride)
            for size in doubling_steps(self._count)
        )

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        engine, keys, size = evaluator.engine, evaluator.keys, 1
        block, total = evaluator.rotate(x, 0), None  # `block` sums `size` terms
        fourfold = set(_fourfold_sizes(self._count))
        while True:
            step = -size * self._stride
            if self._count & size:
                total = block if total is None else engine.add(block, evaluator.rotate(total, step))
            if 2 * size > self._count and total is not None:
                return total
            radix = 4 if size in fourfold and keys.has_rotation(3 * step, block.depth) else 2
            turns = [keys.rotation(k * step) for k in range(1, radix)]
            for turned in engine.rotate_many_with_keys(block, turns):
                block = engine.add_(turned, block)
            size *= radix


def doubling_steps(count: int) -> list[int]:
    """Return the rotations, in strides, that sum `count` terms. The powers of two are enough."""
    sizes = [1 << bit for bit in range((as_integer(count, "count", 1) - 1).bit_length())]
    return [*sizes, *(3 * size for size in _fourfold_sizes(count))]


def _fourfold_sizes(count: int) -> Iterator[int]:
    size = 1
    while 4 * size <= count:
        if count & 2 * size:
            size *= 2
        else:
            yield size
            size *= 4
