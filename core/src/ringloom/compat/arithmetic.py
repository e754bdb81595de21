"""The CryptoContext's calls for slot-wise sums and products, and for changing levels."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ringloom.compat.context import Context, NeededKey
from ringloom.compat.keywords import also_named
from ringloom.compat.levels import LevelState
from ringloom.compat.values import Ciphertext, Plaintext, copy_with_state
from ringloom.config.arguments import as_complex, as_complexes, as_integer, as_items
from ringloom.errors import ParameterError

RELINEARIZATION = NeededKey("relinearization", "EvalMultKeyGen")

# These are the keywords of OpenFHE's overloads of a call with two operands.
_two_operands = also_named(
    "ciphertext1 ciphertext2",
    "ciphertext plaintext",
    "plaintext ciphertext",
    "ciphertext scalar",
    "scalar ciphertext",
)


class Arithmetic(Context):
    """The layer of a CryptoContext that adds, multiplies, relinearizes and rescales.

    In a call with two operands, one is a ciphertext, and the other is a ciphertext, a plaintext or
    a number. OpenFHE's variants of a call behave as follows:

    - An `InPlace` form puts the result in its first ciphertext.
    - A `Mutable` form is the same as the ordinary call. In OpenFHE it may change the levels of its
      operands, but here it does not.
    - A `NoCheck` form still checks its operands.
    """

    @_two_operands
    def EvalAdd(self, x: Any, y: Any) -> Ciphertext:
        return self._binary("EvalAdd", "add", x, y)

    @_two_operands
    def EvalSub(self, x: Any, y: Any) -> Ciphertext:
        return self._binary("EvalSub", "subtract", x, y)

    @_two_operands
    def EvalMult(self, x: Any, y: Any) -> Ciphertext:
        return self._binary("EvalMult", "multiply", x, y)

    def EvalSquare(self, ciphertext: Ciphertext) -> Ciphertext:
        return self.EvalMult(ciphertext, ciphertext)

    def EvalNegate(self, ciphertext: Ciphertext) -> Ciphertext:
        x = self._checked("EvalNegate", ciphertext, Ciphertext)
        return Ciphertext(self, self.runtime.engine.negate(x.native), x.level_state, x.slot_count)

    @_two_operands
    def EvalAddInPlace(self, x: Any, y: Any) -> None:
        _overwrite(self.EvalAdd(x, y), x, y)

    @_two_operands
    def EvalSubInPlace(self, x: Any, y: Any) -> None:
        _overwrite(self.EvalSub(x, y), x, y)

    @_two_operands
    def EvalMultInPlace(self, x: Any, y: Any) -> None:
        _overwrite(self.EvalMult(x, y), x, y)

    def EvalSquareInPlace(self, ciphertext: Ciphertext) -> None:
        _overwrite(self.EvalSquare(ciphertext), ciphertext)

    def EvalNegateInPlace(self, ciphertext: Ciphertext) -> None:
        _overwrite(self.EvalNegate(ciphertext), ciphertext)

    EvalAddMutable = EvalAdd
    EvalSubMutable = EvalSub
    EvalMultMutable = EvalMultAndRelinearize = EvalMult
    EvalSquareMutable = EvalSquare
    EvalAddMutableInPlace = EvalAddInPlaceNoCheck = EvalAddInPlace
    EvalSubMutableInPlace = EvalSubInPlace
    EvalMultMutableInPlace = EvalMultInPlace

    def EvalMultNoCheck(self, ciphertext: Ciphertext, scalar: int) -> Ciphertext:
        """Multiply by an integer, without using up a level."""
        x = self._checked("EvalMultNoCheck", ciphertext, Ciphertext)
        value = self.runtime.engine.multiply_scalar(x.native, as_integer(scalar, "scalar"), scale=1)
        return Ciphertext(self, value, x.level_state, x.slot_count)

    def EvalMultNoRelin(self, ciphertext1: Ciphertext, ciphertext2: Ciphertext) -> Ciphertext:
        """Return a product with three components. A sum of these needs only one relinearization."""
        x, y = self._checked_ciphertexts("EvalMultNoRelin", [ciphertext1, ciphertext2])
        state = self._levels.within_depth(
            self._levels.of_product(x.level_state, y.level_state), "EvalMultNoRelin"
        )
        value = self._evaluator(x, *_keys_to_relinearize(x, y)).multiply_without_relinearizing(
            x.native, y.native
        )
        return Ciphertext(self, value, state, max(x.slot_count, y.slot_count))

    EvalMultNoRelinNoCheck = EvalMultNoRelin

    def ComposedEvalMult(self, ciphertext1: Ciphertext, ciphertext2: Ciphertext) -> Ciphertext:
        return self.Rescale(self.EvalMult(ciphertext1, ciphertext2))

    def Relinearize(self, ciphertext: Ciphertext) -> Ciphertext:
        x = self._checked("Relinearize", ciphertext, Ciphertext)
        if x.native.type.components == 2:
            return x.Clone()
        return Ciphertext(self, self._relinearized(x), x.level_state, x.slot_count)

    def RelinearizeInPlace(self, ciphertext: Ciphertext) -> None:
        _overwrite(self.Relinearize(ciphertext), ciphertext)

    def EvalAddMany(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        return _reduce_as_tree(
            self.EvalAdd, self._checked_ciphertexts("EvalAddMany", ciphertextVec)
        )

    def EvalAddManyInPlace(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        """Put the sum in the first ciphertext, and return a copy."""
        terms = self._checked_ciphertexts("EvalAddManyInPlace", ciphertextVec)
        terms[0].overwrite_with(self.EvalAddMany(terms))
        return terms[0].Clone()

    def EvalMultMany(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        return _reduce_as_tree(
            self.EvalMult, self._checked_ciphertexts("EvalMultMany", ciphertextVec)
        )

    def EvalLinearWSum(
        self, ciphertextVec: Sequence[Ciphertext], constantVec: Sequence[complex]
    ) -> Ciphertext:
        """Return the sum of the ciphertexts, each multiplied by its constant."""
        weights = as_complexes(constantVec, "the constants")
        return self.Rescale(self.sum_of_products("EvalLinearWSum", ciphertextVec, weights))

    def EvalLinearWSumMutable(
        self, constantsVec: Sequence[complex], ciphertextVec: Sequence[Ciphertext]
    ) -> Ciphertext:
        return self.EvalLinearWSum(ciphertextVec, constantsVec)

    def Rescale(self, ciphertext: Ciphertext) -> Ciphertext:
        """Return a copy with the level and scale degree that OpenFHE's rescale would give.

        Ringloom rescales products automatically, so only those reported numbers change. As in
        OpenFHE, they change only under the scaling technique FIXEDMANUAL.
        """
        x = self._checked("Rescale", ciphertext, Ciphertext)
        return copy_with_state(self, x, self._levels.rescaled(x.level_state))

    def RescaleInPlace(self, ciphertext: Ciphertext) -> None:
        x = self._checked("Rescale", ciphertext, Ciphertext)
        x.level_state = self._levels.rescaled(x.level_state)

    def LevelReduce(
        self, ciphertext: Ciphertext, evalKey: Any = None, levels: int = 1
    ) -> Ciphertext:
        """Return a copy whose reported level is higher by `levels`.

        As in OpenFHE, the level changes only under the scaling technique FIXEDMANUAL.
        """
        x, count = (
            self._checked("LevelReduce", ciphertext, Ciphertext),
            as_integer(levels, "levels", 0),
        )
        state = x.level_state
        if self._levels.is_manual:
            state = LevelState(state.level + count, state.degree)
        return copy_with_state(self, x, self._levels.within_depth(state, "LevelReduce"))

    def LevelReduceInPlace(
        self, ciphertext: Ciphertext, evalKey: Any = None, levels: int = 1
    ) -> None:
        _overwrite(self.LevelReduce(ciphertext, evalKey, levels), ciphertext)

    def Compress(
        self, ciphertext: Ciphertext, towersLeft: int = 1, noiseScaleDeg: int = 1
    ) -> Ciphertext:
        """Return a smaller ciphertext, with `towersLeft` limbs as OpenFHE counts them."""
        x = self._checked("Compress", ciphertext, Ciphertext)
        degree = as_integer(noiseScaleDeg, "noiseScaleDeg", 1)
        kept = self._levels.from_towers(as_integer(towersLeft, "towersLeft", degree), "towersLeft")
        state = self._levels.within_depth(
            self._levels.compressed(x.level_state, kept, degree), "Compress"
        )
        value = self._evaluator(x).at_depth(x.native, self._levels.depth(state))
        return Ciphertext(self, value, state, x.slot_count)

    def _binary(self, call: str, method: str, x: Any, y: Any) -> Ciphertext:
        """Apply the Evaluator's `method` to two operands, and work out the result's level.

        `call` is the OpenFHE call to name in errors.
        """
        ciphertext, other = (x, y) if isinstance(x, Ciphertext) else (y, x)
        ciphertext = self._checked(call, ciphertext, Ciphertext)
        multiplies = method == "multiply"
        operand: Any
        if isinstance(other, Ciphertext | Plaintext):
            self._checked(call, other, type(other))
            state, slots = other.level_state, other.slot_count
        else:
            # A number counts as a plaintext of one slot, at level 0 and scale degree 1.
            state, slots = LevelState(0, 1), 1
            operand = complex(
                self.runtime.as_data_type(as_complex(other, f"{call}: the other operand"))
            )
        combine = self._levels.of_product if multiplies else self._levels.of_sum
        state = self._levels.within_depth(combine(ciphertext.level_state, state), call)
        if isinstance(other, Ciphertext):
            operand = other.native
        elif isinstance(other, Plaintext):
            operand = other.encoded_at(ciphertext.native.depth)
        needed = [RELINEARIZATION] if multiplies and isinstance(other, Ciphertext) else []
        operands = (ciphertext.native, operand) if ciphertext is x else (operand, ciphertext.native)
        value = getattr(self._evaluator(ciphertext, *needed), method)(*operands)
        return Ciphertext(self, value, state, max(ciphertext.slot_count, slots))

    def sum_of_products(self, call: str, ciphertexts: Any, factors: Any) -> Ciphertext:
        """Return the sum of `ciphertexts[i] * factors[i]`, for plaintexts or numbers as factors.

        `call` is the OpenFHE call to name in errors.
        """
        terms, factors = (
            self._checked_ciphertexts(call, ciphertexts),
            as_items(factors, "the factors"),
        )
        if len(terms) != len(factors):
            raise ParameterError(
                f"{call}: {len(terms)} ciphertexts need as many factors, found {len(factors)}"
            )
        return functools.reduce(self.EvalAdd, map(self.EvalMult, terms, factors))

    def _checked_ciphertexts(self, call: str, ciphertexts: Any) -> list[Ciphertext]:
        """Return the argument as a list of one or more ciphertexts that this context can use."""
        if not (items := as_items(ciphertexts, f"{call}: the ciphertexts")):
            raise ParameterError(f"{call}: expected one or more ciphertexts, found none")
        return [self._checked(call, x, Ciphertext) for x in items]

    def _relinearized(self, x: Ciphertext) -> Any:
        """Return the Ringloom ciphertext in `x`, relinearized and rescaled if it needs to be."""
        return self._evaluator(x, *_keys_to_relinearize(x)).finished(x.native)


def _keys_to_relinearize(*ciphertexts: Ciphertext) -> list[NeededKey]:
    """Return a list that asks for the relinearization key if a ciphertext has three components."""
    return [RELINEARIZATION for x in ciphertexts if x.native.type.components == 3]


def _overwrite(result: Ciphertext, *operands: Any) -> None:
    """Put `result` in the first operand that is a ciphertext."""
    next(x for x in operands if isinstance(x, Ciphertext)).overwrite_with(result)


def _reduce_as_tree(
    combine: Callable[[Any, Any], Ciphertext], items: list[Ciphertext]
) -> Ciphertext:
    """Combine the items in a balanced binary tree, so that a product takes the least depth."""
    queue = collections.deque(items if len(items) > 1 else [items[0].Clone()])
    while len(queue) > 1:
        queue.append(combine(queue.popleft(), queue.popleft()))
    return queue[0]
