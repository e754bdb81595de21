"""The noise model: the variance that each packed operation adds to the real part of a slot.

Variances are in units of the message, so they fall with the square of the scale. A "rounding" is
the noise that one rescale adds. `analysis/walk.py` carries these variances through the Program.
"""

import math
from collections import defaultdict
from collections.abc import Callable

from ringloom.compile.analysis.polynomial_gains import rounding_gain
from ringloom.compile.levels.depths import Depths
from ringloom.compile.packing.plans import Plan, RotateAndAddPlan
from ringloom.compile.queries import is_linear
from ringloom.ir import Node, Ref
from ringloom.ir.port import Port
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation
from ringloom.ops.bootstrapping.error_model import Error
from ringloom.ops.noise import ERROR_VARIANCE, TAIL, joint_relinearization_gain, rounding_variance

# The relative error from floating point. It covers the FFT of encoding, which runs in doubles, and
# the difference between two scales that count as equal.
_FLOAT_ERROR = 2.0**-49


class Noise:
    """The `walk.NoiseModel` of a packed Program with the given `depths`, at the given `scale`.

    - `key_noise_ratio` is the variance that a switching key's own error adds, as a multiple of a
      rounding's.
    - `of_bootstrap` returns the error of a bootstrap, given the bound on its values.
    - `covers_public_key` assumes that inputs are encrypted with the public key, which is noisier.
    - `parties` is the number of holders of a joint key. The sum of n secrets has n times the
      variance of one, and so has each rounding error that the secret multiplies.

    The attribute `rounding` is the variance of one rescale, and `bound_of_rounding` a tail bound on
    that noise.
    """

    def __init__(
        self,
        depths: Depths,
        scale: float,
        key_noise_ratio: float,
        of_bootstrap: Callable[[float], Error],
        covers_public_key: bool = True,
        parties: int = 1,
    ) -> None:
        self._covers_public_key = covers_public_key
        self.constants = depths.constants
        self._bootstrap_error = of_bootstrap
        self._depths, degree = depths, 2 * depths.slots
        # The variance of rounding one scaled number to an integer.
        self._integer_rounding = 1 / 12 / scale**2
        self.rounding = parties * rounding_variance(degree) / scale**2
        self._key_noise = key_noise_ratio * self.rounding
        # A joint relinearization key is much noisier than a rotation key. Its noise is added at the
        # square of the scale, so the rescale that follows divides it by the scale again.
        if parties > 1:
            self.rounding += (
                self._key_noise * joint_relinearization_gain(degree, parties) / scale**2
            )
        self.bound_of_rounding = TAIL * math.sqrt(self.rounding)
        self._key_switch_noise = self.rounding + self._key_noise
        self._encoding_noise = degree * self._integer_rounding

    def of_input(self, port: Port, size: float) -> float:
        """Return the variance of a freshly encrypted input whose magnitude is `size`.

        Encryption with the public key adds one rounding, and with the secret key far less. The
        smaller noise is assumed only if `covers_public_key` is false and the input must come from a
        Client. An input in the layout of `encrypt_message` may have been encrypted with either key.
        """
        fresh = self.rounding
        is_from_a_client = self._depths.lanes > 1 or port.tag(self._depths.slots)
        if is_from_a_client and not self._covers_public_key:
            fresh = 12 * ERROR_VARIANCE * self._encoding_noise / 2
        return fresh + self._encoding_noise + (_FLOAT_ERROR * size) ** 2

    def of_operand(self, node: Node, ref: Ref, size: float) -> float:
        """Return the variance that `ref`, of magnitude `size`, gains before `node` uses it."""
        depths = self._depths
        if is_linear(node):
            plan = depths.plans[node.results[0].index]
            if isinstance(plan, RotateAndAddPlan):
                # The result has at most one key switch's noise for each term that it sums.
                return self._key_switch_noise if plan.steps else 0.0
            # The baby steps' keys and the rotations in `source_shifts` add their noise before the
            # weights multiply the operand.
            return self._key_noise * plan.depth + self._of_shifts(plan.source_shifts())
        if ref.index in depths.of_value and depths.of_value[ref.index] < depths.entry(node):
            # Moving to a later depth multiplies by a rounded constant, and rescales.
            return self.rounding + self._integer_rounding * size**2
        return 0.0

    def of_result(self, node: Node, sizes: list[float], size: float) -> float:
        """Return the variance that `node` adds to its result.

        `sizes` has the magnitude of each operand, and `size` is the magnitude of the result.
        """
        depths, largest = self._depths, size
        if node.operation in (tensor.add, tensor.subtract):
            # Operands may cancel, so the floating-point error is relative to the largest of the
            # operands and the result.
            largest = max(size, *sizes)
        variance = (_FLOAT_ERROR * largest) ** 2
        if is_linear(node):
            return variance + self._of_matrix(depths.plans[node.results[0].index], sizes[0])
        if node.operation is tensor.approximate:
            return variance + self.rounding * rounding_gain(Approximation(**node.attributes)) ** 2
        rescales = depths.of_value[node.results[0].index] > depths.entry(node)
        for ref, other in zip(node.operands, reversed(sizes), strict=True):
            if ref.index not in depths.of_value:
                # A public operand is rounded when it is encoded. In a product, that error is
                # multiplied by the other operand, unless the factor is an integer and so exact.
                encoded = self._integer_rounding if ref.type.size == 1 else self._encoding_noise
                if node.operation is not tensor.multiply:
                    variance += encoded
                elif rescales:
                    variance += encoded * other**2
        return variance + self.rounding if rescales else variance

    def of_bootstrap(self, bound: float) -> Error:
        """Return the error of a bootstrap that takes values up to `bound`."""
        return self._bootstrap_error(bound)

    def _of_shifts(self, shifts: dict[int, list[int]]) -> float:
        """Return the variance from a plan's `source_shifts` or `target_shifts`.

        A ciphertext is rotated from each of its shifts to the next, so the longest list decides.
        """
        return self._key_switch_noise * (max(map(len, shifts.values()), default=1) - 1)

    def _of_matrix(self, plan: Plan, size: float) -> float:
        """Return the variance that a linear map adds to its noisiest ciphertext.

        `size` is the operand's magnitude, which multiplies the rounding errors of the weights.
        """
        if isinstance(plan, RotateAndAddPlan):
            return 0.0
        totals: dict[int, float] = defaultdict(float)
        for block in plan.blocks:
            if plan.depth:
                period = block.stretched_period(self._depths.lanes)
                encoded = 2 * period * self._integer_rounding * len(block.steps) * size**2
                variance = self.rounding + encoded
            else:
                weights = (
                    c for step, c in zip(block.steps, block.scalars or (), strict=True) if step
                )
                variance = self._key_switch_noise * sum(c**2 for c in weights)
            totals[block.target] += variance
        largest = max(totals.values(), default=0) + self._of_shifts(plan.target_shifts())
        return plan.copies * largest + (plan.copies - 1) * self._key_switch_noise
