"""The CryptoContext's calls that sum over the slots of a ciphertext, and that make their keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ringloom.circuits.doubling import doubling_steps
from ringloom.compat.context import NeededKey
from ringloom.compat.keywords import also_named
from ringloom.compat.options import power_of_two
from ringloom.compat.rotations import Rotations, key_for_index
from ringloom.compat.values import Ciphertext, EvalKeyMap, Plaintext, PrivateKey, PublicKey
from ringloom.config.arguments import as_integer
from ringloom.errors import ParameterError


def radix_steps(count: int, radix: int = 4) -> list[int]:
    """Return the rotation indexes with which OpenFHE and FIDESlib sum `count` terms.

    Each stage of their sum adds up `radix` partial sums. For example, 16 terms at radix 4 take the
    indexes 1, 2, 3, 4, 8 and 12.
    """
    steps: list[int] = []
    size = 1
    while size < count:
        steps += range(size, min(radix * size, count), size)
        size *= radix
    return steps


class Sums(Rotations):
    """The layer of a CryptoContext that sums over slots.

    The calls for rows and columns see the slots as a matrix that is stored row by row.
    """

    def EvalSumKeyGen(self, privateKey: PrivateKey) -> None:
        self.EvalRotateKeyGen(privateKey, radix_steps(self.GetBatchSize()))

    def EvalSum(self, ciphertext: Ciphertext, batchSize: int) -> Ciphertext:
        """Return a ciphertext whose slot i is the sum of `batchSize` values from slot i on.

        As in OpenFHE, a count that is no power of two may be rounded up: 5 sums 8 values.
        """
        count = _rounded_term_count(as_integer(batchSize, "batchSize", 1))
        return self._sum("EvalSum", ciphertext, count, 1, f"EvalSumKeyGen on a batch of {count}")

    @also_named("ciphertext1 ciphertext2 batchSize", "ciphertext plaintext batchSize")
    def EvalInnerProduct(
        self, x: Ciphertext, y: Ciphertext | Plaintext, batchSize: int
    ) -> Ciphertext:
        return self.EvalSum(self.EvalMult(x, y), batchSize)

    def EvalSumRowsKeyGen(
        self, privateKey: PrivateKey, publicKey: Any = None, rowSize: int = 0, subringDim: int = 0
    ) -> EvalKeyMap:
        """Make and return the keys for `EvalSumRows`, for rows of `rowSize` values.

        `publicKey` is unused, and may be left out of the positional arguments.
        """
        if not isinstance(publicKey, PublicKey | None):
            # The caller left `publicKey` out, so each positional argument is one place early.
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
        """Add up the rows, so that each slot gets the sum of its column.

        In spite of its name, `numRows` is the length of a row. The matrix spans all the ring's
        slots, and not only one batch. If `subringDim` is given, it spans `subringDim / 4` slots.
        """
        self._add_missing_keys("EvalSumRows", evalSumKeyMap)
        count, remedy = self._row_count(numRows, subringDim), f"EvalSumRowsKeyGen with {numRows}"
        return self._sum("EvalSumRows", ciphertext, count, numRows, remedy)

    def EvalSumColsKeyGen(self, privateKey: PrivateKey) -> EvalKeyMap:
        steps = radix_steps(self.GetBatchSize())
        return self._key_map_for(privateKey, [*steps, *(-step for step in steps)])

    def EvalSumCols(
        self, ciphertext: Ciphertext, numCols: int, evalSumKeyMap: EvalKeyMap | None = None
    ) -> Ciphertext:
        """Add up the columns, so that each slot gets the sum of its row. This takes a level."""
        self._add_missing_keys("EvalSumCols", evalSumKeyMap)
        columns = as_integer(numCols, "numCols", 1)
        count = _rounded_term_count(columns)
        remedy = f"EvalSumColsKeyGen on a batch of {count}"
        sums = self._sum("EvalSumCols", ciphertext, count, 1, remedy)
        return self._sum("EvalSumCols", self._keep_every(sums, columns), count, -1, remedy)

    def EvalMerge(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        """Return a ciphertext whose slot i is the first value of ciphertext i.

        This takes a level, and needs the rotation key for each index -i.
        """
        firsts = [
            self._keep_every(x, x.slot_count)
            for x in self._checked_ciphertexts("EvalMerge", ciphertextVec)
        ]
        return self.EvalAddMany([self.EvalRotate(x, -i) for i, x in enumerate(firsts)])

    def _sum(self, call: str, x: Ciphertext, count: int, stride: int, remedy: str) -> Ciphertext:
        """Return the sums of `count` slots that are `stride` apart.

        `call` is the OpenFHE call to name in errors. If a key is missing, the error tells the
        caller to make the call `remedy`.
        """
        x, stride = self._checked(call, x, Ciphertext), as_integer(stride, "stride")
        steps = (step * stride for step in doubling_steps(count) if step.bit_count() == 1)
        needed = [NeededKey(key_for_index(self._config, step).name, remedy) for step in steps]
        value = self._evaluator(x, *needed).sum_slots(x.native, count, stride)
        return Ciphertext(self, value, x.level_state, x.slot_count)

    def _keep_every(self, x: Ciphertext, distance: int) -> Ciphertext:
        """Zero all the slots but those whose position is a multiple of `distance`."""
        mask = (np.arange(x.slot_count) % distance == 0).astype(float)
        return self.EvalMult(x, self.MakeCKKSPackedPlaintext(mask, slots=x.slot_count))

    def _row_count(self, row_size: int, subring: int) -> int:
        """Return how many rows of `row_size` fill the subring of cyclotomic order `subring`.

        A `subring` of 0 stands for the whole ring.
        """
        order = as_integer(subring, "subringDim", 0, self.GetCyclotomicOrder())
        slots = (order or self.GetCyclotomicOrder()) // 4
        if slots.bit_count() != 1:
            raise ParameterError(f"subringDim must be 0 or a power of two from 4 on, found {order}")
        length = as_integer(row_size, "a row's length", 1, slots)
        # Rows whose length is no power of two would wrap around the ring, and mix the columns.
        return slots // power_of_two(length, "a row's length")


def _rounded_term_count(count: int) -> int:
    """Return the number of terms that OpenFHE sums when it is asked for `count`.

    OpenFHE rounds `count` up to a multiple of the largest power of four that is below `count`.
    """
    unit: int = 4 ** (max((count - 1).bit_length() - 1, 0) // 2)
    return ((count - 1) // unit + 1) * unit
