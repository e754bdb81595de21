"""The noise model: the variance that each packed operation adds to the real part of a slot.

Variances are in units of the message, so they fall with the square of the scale. A "rounding" is
the noise that one rescale adds. `analysis/walk.py` carries these variances through the Program.

A linear map's "plan", from `packing/plans.py`, lists its rotations. Most maps are sums of rotations
times diagonals, with one "block" for each pair of an operand ciphertext and a result ciphertext. A
"shift" is a further rotation, of a block's operand (its source) or of its result (its target).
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
# the mismatch that is tolerated when two scales are treated as equal.
_FLOAT_ERROR = 2.0**-49


class Noise:
    """The `walk.NoiseModel` of a packed Program with the given `depths`, at the given `scale`.

    - `key_noise_ratio` is the variance that a switching key's own error adds, as a multiple of a
      rounding's.
    - `of_bootstrap` returns the error of a bootstrap, given the bound on its values.
    - `covers_public_key` assumes that inputs are encrypted with the public key, which is noisier
      than the secret key.
    - `parties` is the number of holders of a joint key, whose secret is the sum of theirs.
      Decryption multiplies rounding errors by the secret, so their variance is `parties` times
      as large.

    The attribute `rounding` is the variance of one rescale, and `bound_of_rounding` is `TAIL`
    standard deviations of that noise.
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
        # Encoding a vector rounds each of its N coefficients to an integer.
        self._encoding_noise = degree * self._integer_rounding

    def of_input(self, port: Port, size: float) -> float:
        """Return the variance of a freshly encrypted input whose magnitude is `size`.

        Encryption with the public key adds one rounding, and with the secret key far less. The
        smaller noise is assumed only if `covers_public_key` is false and the input's layout shows
        that a Client encrypted it. An input in the layout of `encrypt_message` may come from that
        method instead, which can use either key.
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
                # This map sums rotated copies of its operand. Each copy carries at most one key
                # switch's noise, so that noise is counted as part of the operand.
                return self._key_switch_noise if plan.steps else 0.0
            # Some rotations come before the product with the diagonals, which then multiplies their
            # noise. Those are the source shifts and, if `plan.depth` is 1, the baby steps of the
            # baby-step giant-step method. A baby step adds only its key's error.
            return self._key_noise * plan.depth + self._of_shifts(plan.source_shifts())
        if ref.index in depths.of_value and depths.of_value[ref.index] < depths.entry(node):
            # The operand must first move to the node's depth, by a product with a rounded constant
            # and a rescale.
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
                # An unencrypted operand is rounded when it is encoded. In a product, that error is
                # multiplied by the other operand. A product with no rescale has an integer factor,
                # which is exact.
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

        `shifts` lists each ciphertext's shifts in order, from 0. Each is reached by one rotation
        from the one before, so the last shift of the longest list has the most noise.
        """
        return self._key_switch_noise * (max(map(len, shifts.values()), default=1) - 1)

    def _of_matrix(self, plan: Plan, size: float) -> float:
        """Return the variance that a linear map adds to the noisiest ciphertext of its result.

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
        # The map ends by adding up `plan.copies` partial sums, which takes further rotations.
        return plan.copies * largest + (plan.copies - 1) * self._key_switch_noise
