"""Sums over the slots of one ciphertext, with their keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ringloom.circuits.slot_sum import doubling_steps
from ringloom.compat.keywords import also_named
from ringloom.compat.options import power_of_two
from ringloom.compat.rotations import Rotations
from ringloom.compat.values import Ciphertext, EvalKeyMap, Plaintext, PrivateKey, PublicKey
from ringloom.config.arguments import as_integer
from ringloom.errors import ParameterError


def radix_steps(count: int, radix: int = 4) -> list[int]:
    """Return the rotations with which both libraries sum `count` terms, `radix` at a time."""
    steps: list[int] = []
    size = 1
    while size < count:
        steps += range(size, min(radix * size, count), size)
        size *= radix
    return steps


class Sums(Rotations):
    """A matrix is stored row by row."""

    def EvalSumKeyGen(self, privateKey: PrivateKey) -> None:
        self.EvalRotateKeyGen(privateKey, radix_steps(self.GetBatchSize()))

    def EvalSum(self, ciphertext: Ciphertext, batchSize: int) -> Ciphertext:
        """Slot i gets the sum of `batchSize` values from i on, or a few more, as in OpenFHE."""
        count = _terms_in_sum(as_integer(batchSize, "batchSize", 1))
        return self._sum("EvalSum", ciphertext, count, 1, f"EvalSumKeyGen on a batch of {count}")

    @also_named("ciphertext1 ciphertext2 batchSize", "ciphertext plaintext batchSize")
    def EvalInnerProduct(
        self, x: Ciphertext, y: Ciphertext | Plaintext, batchSize: int
    ) -> Ciphertext:
        return self.EvalSum(self.EvalMult(x, y), batchSize)

    def EvalSumRowsKeyGen(
        self, privateKey: PrivateKey, publicKey: Any = None, rowSize: int = 0, subringDim: int = 0
    ) -> EvalKeyMap:
        """`publicKey` is unused, and may be left out of the positional arguments."""
        if not isinstance(publicKey, PublicKey | None):
            rowSize, subringDim = publicKey, rowSize or subringDim
        steps = radix_steps(self._row_count(rowSize, subringDim))
        return self._key_map_for(privateKey, [rowSize * step for step in steps])

    def EvalSumRows(
        self,
        ciphertext: Ciphertext,
        numRows: int,
        evalSumKeyMap: EvalKeyMap | None = None,
        subringDim: int = 0,
    ) -> Ciphertext:
        """Add up the rows of the whole ring. In spite of its name, `numRows` is a row's length."""
        self._take_keys("EvalSumRows", evalSumKeyMap)
        count, remedy = self._row_count(numRows, subringDim), f"EvalSumRowsKeyGen with {numRows}"
        return self._sum("EvalSumRows", ciphertext, count, numRows, remedy)

    def EvalSumColsKeyGen(self, privateKey: PrivateKey) -> EvalKeyMap:
        steps = radix_steps(self.GetBatchSize())
        return self._key_map_for(privateKey, [*steps, *(-step for step in steps)])

    def EvalSumCols(
        self, ciphertext: Ciphertext, numCols: int, evalSumKeyMap: EvalKeyMap | None = None
    ) -> Ciphertext:
        """Every slot gets the sum of its row. This takes a level."""
        self._take_keys("EvalSumCols", evalSumKeyMap)
        columns = as_integer(numCols, "numCols", 1)
        count = _terms_in_sum(columns)
        remedy = f"EvalSumColsKeyGen on a batch of {count}"
        sums = self._sum("EvalSumCols", ciphertext, count, 1, remedy)
        return self._sum("EvalSumCols", self._keep_every(sums, columns), count, -1, remedy)

    def EvalMerge(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        """Slot i gets the first value of ciphertext i. It needs the rotation key for -i."""
        firsts = [self._keep_every(x, x._slots) for x in self._all_own("EvalMerge", ciphertextVec)]
        return self.EvalAddMany([self.EvalRotate(x, -place) for place, x in enumerate(firsts)])

    def _sum(self, call: str, x: Ciphertext, count: int, stride: int, remedy: str) -> Ciphertext:
        x, stride = self._own(call, x, Ciphertext), as_integer(stride, "stride")
        steps = (step * stride for step in doubling_steps(count) if step.bit_count() == 1)
        needs = [(self._key_for(step)[0], remedy) for step in steps]
        value = self._evaluator(x, *needs).sum_slots(x._value, count, stride)
        return Ciphertext(self, value, x._state, x._slots)

    def _keep_every(self, x: Ciphertext, distance: int) -> Ciphertext:
        """Zero all the slots but those whose number is a multiple of `distance`."""
        mask = (np.arange(x._slots) % distance == 0).astype(float)
        return self.EvalMult(x, self.MakeCKKSPackedPlaintext(mask, slots=x._slots))

    def _row_count(self, row_size: int, subring: int) -> int:
        order = as_integer(subring, "subringDim", 0, self.GetCyclotomicOrder())
        slots = (order or self.GetCyclotomicOrder()) // 4
        if slots.bit_count() != 1:
            raise ParameterError(f"subringDim must be 0 or a power of two from 4 on, found {order}")
        # Rows of any other length would wrap around the ring, and mix the columns.
        return slots // power_of_two(
            as_integer(row_size, "a row's length", 1, slots), "a row's length"
        )


def _terms_in_sum(count: int) -> int:
    """OpenFHE rounds a count up to a multiple of the largest power of four below it."""
    unit: int = 4 ** (max((count - 1).bit_length() - 1, 0) // 2)
    return ((count - 1) // unit + 1) * unit
