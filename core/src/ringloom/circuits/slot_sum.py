"""A sum over slots, as a circuit that declares its rotation keys."""

from typing import Any

from ringloom.circuits.doubling import as_count_and_stride, doubling_steps
from ringloom.circuits.evaluator import Evaluator
from ringloom.config import CkksConfig
from ringloom.values.slots import Ciphertext
from ringloom.values.types import RotationKeyType


class SlotSum:
    """A circuit that adds up `count` slots which are `stride` apart.

    Slot i of the result is `x[i] + x[i + stride] + ...`, where the indices wrap around. This is
    `evaluator.sum_slots(x, count, stride)`, and uses no depth.

    `config` is the CKKS parameters. `depth` is the earliest depth at which the circuit will run,
    and a later depth gives smaller keys.

    `required_keys` lists the rotation keys for the fastest sum, in which some rotations are
    hoisted. The keys for the steps `-stride * 2**k` alone are enough for a slower sum.
    """

    def __init__(self, config: Any, count: int, stride: int = 1, *, depth: int = 0) -> None:
        self.config = CkksConfig.parse(config)
        self._count, self._stride = as_count_and_stride(self.config, count, stride)
        self.required_keys = tuple(
            RotationKeyType.of(self.config, depth, -size * self._stride)
            for size in doubling_steps(self._count)
        )

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        """Return the sums, at the depth of `x`."""
        return evaluator.sum_slots(x, self._count, self._stride)
