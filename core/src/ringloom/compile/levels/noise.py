"""The variance that each packed operation adds to the real part of a slot."""

import math
from collections import defaultdict
from collections.abc import Callable

from ringloom.compile.analysis.polynomial_gains import rounding_gain
from ringloom.compile.levels.depths import Depths
from ringloom.compile.packing.plans import MatrixPlan, Plan, RotateAndAddPlan
from ringloom.compile.queries import is_linear
from ringloom.ir import Node, Ref
from ringloom.ir.port import Port
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation
from ringloom.ops.bootstrapping.error_model import Error
from ringloom.ops.noise import ERROR_VARIANCE, TAIL, joint_relinearization_gain, rounding_variance

_DOUBLE = 2.0**-49  # the relative error of an FFT, and of two scales that count as equal


class Noise:
    """`key_share` is the noise that a switching key adds, in roundings.

    `of_bootstrap` gives the error of a bootstrap by its bound. A joint secret of n `parties` has
    n times the variance of one secret, and so has each rounding that it multiplies.
    """

    def __init__(
        self,
        depths: Depths,
        scale: float,
        key_share: float,
        of_bootstrap: Callable[[float], Error],
        covers_public_key: bool = True,
        parties: int = 1,
    ) -> None:
        self._covers_public_key = covers_public_key
        self.constants = depths.constants
        self._bootstrap_error = of_bootstrap
        self._depths, degree = depths, 2 * depths.slots
        self._unit = 1 / 12 / scale**2  # of one rounded integer
        self.rounding = parties * rounding_variance(degree) / scale**2
        self._from_key = key_share * self.rounding
        if parties > 1:  # A product is relinearized at the square of the scale, and then rescaled.
            self.rounding += self._from_key * joint_relinearization_gain(degree, parties) / scale**2
        self.bound_of_rounding = TAIL * math.sqrt(self.rounding)
        self._key_switch = self.rounding + self._from_key
        self._encoding = degree * self._unit

    def of_input(self, port: Port, size: float) -> float:
        """Encryption with the public key leaves a rounding, and with the secret key far less.

        An input in the layout of `encrypt_message` may always come from either.
        """
        fresh = self.rounding
        is_from_a_client = self._depths.lanes > 1 or port.tag(self._depths.slots)
        if is_from_a_client and not self._covers_public_key:
            fresh = 12 * ERROR_VARIANCE * self._encoding / 2
        return fresh + self._encoding + (_DOUBLE * size) ** 2

    def of_operand(self, node: Node, ref: Ref, size: float) -> float:
        depths = self._depths
        if is_linear(node):
            plan = depths.plans[node.results[0].index]
            if isinstance(plan, RotateAndAddPlan):  # at most one key switch for each term
                return self._key_switch * bool(plan.steps)
            # The baby steps' keys and the shifts come before the weights apply.
            return self._from_key * plan.depth + self._of_shifts(plan, True)
        if ref.index in depths.of:
            moves = depths.of[ref.index] < depths.entry(node)
            return float(moves) * (self.rounding + self._unit * size**2)
        return 0.0

    def of_result(self, node: Node, sizes: list[float], size: float) -> float:
        cancels = node.operation in (tensor.add, tensor.subtract)
        depths, variance = self._depths, (_DOUBLE * max([size, *sizes * cancels])) ** 2
        if is_linear(node):
            return variance + self._of_matrix(depths.plans[node.results[0].index], sizes[0])
        if node.operation is tensor.approximate:
            return variance + self.rounding * rounding_gain(Approximation(**node.attributes)) ** 2
        rescales = depths.of[node.results[0].index] > depths.entry(node)
        for ref, other in zip(node.operands, reversed(sizes), strict=True):
            if ref.index not in depths.of:
                encoded = self._unit if ref.type.size == 1 else self._encoding
                variance += encoded * (
                    rescales * other**2 if node.operation is tensor.multiply else 1
                )
        return variance + rescales * self.rounding

    def of_bootstrap(self, bound: float) -> Error:
        """Return the error of a bootstrap that takes values up to `bound`."""
        return self._bootstrap_error(bound)

    def _of_shifts(self, plan: MatrixPlan, is_before: bool) -> float:
        return self._key_switch * (max(map(len, plan.shifts(is_before).values()), default=1) - 1)

    def _of_matrix(self, plan: Plan, size: float) -> float:
        if isinstance(plan, RotateAndAddPlan):
            return 0.0
        totals: dict[int, float] = defaultdict(float)
        for block in plan.blocks:
            if plan.depth:
                period = block.stretched_period(self._depths.lanes)
                encoded = 2 * period * self._unit * len(block.steps) * size**2
                variance = self.rounding + encoded
            else:
                weights = (
                    c for step, c in zip(block.steps, block.numbers or (), strict=True) if step
                )
                variance = self._key_switch * sum(c**2 for c in weights)
            totals[block.target] += variance
        largest = max(totals.values(), default=0) + self._of_shifts(plan, False)
        return plan.copies * largest + (plan.copies - 1) * self._key_switch
