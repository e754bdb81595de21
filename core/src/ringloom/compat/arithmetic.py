"""Sums and products slot by slot, and the calls that change a ciphertext's level."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ringloom.compat.context import Context
from ringloom.compat.keywords import also_named
from ringloom.compat.levels import State
from ringloom.compat.values import Ciphertext, Plaintext
from ringloom.config.arguments import as_complex, as_complexes, as_integer, as_items
from ringloom.errors import ParameterError

RELINEARIZATION = "relinearization", "EvalMultKeyGen"

_two_operands = also_named(
    "ciphertext1 ciphertext2",
    "ciphertext plaintext",
    "plaintext ciphertext",
    "ciphertext scalar",
    "scalar ciphertext",
)


class Arithmetic(Context):
    """Of two operands one is a ciphertext, and the other a ciphertext, plaintext or number.

    An `InPlace` form puts the result in its first ciphertext. A `Mutable` form, which in OpenFHE
    may change the levels of its operands, leaves them alone. A `NoCheck` form checks all the same.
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
        x = self._own("EvalNegate", ciphertext, Ciphertext)
        return Ciphertext(self, self._engine.negate(x._value), x._state, x._slots)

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
        """Multiply by an integer, which takes no level."""
        x = self._own("EvalMultNoCheck", ciphertext, Ciphertext)
        value = self._engine.multiply_scalar(x._value, as_integer(scalar, "scalar"), scale=1)
        return Ciphertext(self, value, x._state, x._slots)

    def EvalMultNoRelin(self, ciphertext1: Ciphertext, ciphertext2: Ciphertext) -> Ciphertext:
        """Return a product of three polynomials. Sums of these need only one relinearization."""
        x, y = self._all_own("EvalMultNoRelin", [ciphertext1, ciphertext2])
        state = self._levels.checked(self._levels.of_product(x._state, y._state), "EvalMultNoRelin")
        value = self._evaluator(x, *_relinearizing(x, y)).product(x._value, y._value)
        return Ciphertext(self, value, state, max(x._slots, y._slots))

    EvalMultNoRelinNoCheck = EvalMultNoRelin

    def ComposedEvalMult(self, ciphertext1: Ciphertext, ciphertext2: Ciphertext) -> Ciphertext:
        return self.Rescale(self.EvalMult(ciphertext1, ciphertext2))

    def Relinearize(self, ciphertext: Ciphertext) -> Ciphertext:
        x = self._own("Relinearize", ciphertext, Ciphertext)
        if x._value.type.components == 2:
            return x.Clone()
        return Ciphertext(self, self._relinearized(x), x._state, x._slots)

    def RelinearizeInPlace(self, ciphertext: Ciphertext) -> None:
        _overwrite(self.Relinearize(ciphertext), ciphertext)

    def EvalAddMany(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        return _in_pairs(self.EvalAdd, self._all_own("EvalAddMany", ciphertextVec))

    def EvalAddManyInPlace(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        """Put the sum in the first ciphertext, and return a copy."""
        terms = self._all_own("EvalAddManyInPlace", ciphertextVec)
        terms[0]._become(self.EvalAddMany(terms))
        return terms[0].Clone()

    def EvalMultMany(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        return _in_pairs(self.EvalMult, self._all_own("EvalMultMany", ciphertextVec))

    def EvalLinearWSum(
        self, ciphertextVec: Sequence[Ciphertext], constantVec: Sequence[complex]
    ) -> Ciphertext:
        weights = as_complexes(constantVec, "the constants")
        return self.Rescale(self._sum_of_products("EvalLinearWSum", ciphertextVec, weights))

    def EvalLinearWSumMutable(
        self, constantsVec: Sequence[complex], ciphertextVec: Sequence[Ciphertext]
    ) -> Ciphertext:
        return self.EvalLinearWSum(ciphertextVec, constantsVec)

    def Rescale(self, ciphertext: Ciphertext) -> Ciphertext:
        x = self._own("Rescale", ciphertext, Ciphertext)
        return self._copy(x, self._levels.rescaled(x._state))

    def RescaleInPlace(self, ciphertext: Ciphertext) -> None:
        x = self._own("Rescale", ciphertext, Ciphertext)
        x._state = self._levels.rescaled(x._state)

    def LevelReduce(
        self, ciphertext: Ciphertext, evalKey: Any = None, levels: int = 1
    ) -> Ciphertext:
        """As in OpenFHE, this has an effect only under FIXEDMANUAL."""
        x, count = self._own("LevelReduce", ciphertext, Ciphertext), as_integer(levels, "levels", 0)
        state = State(x._state.level + count * self._levels.is_manual, x._state.degree)
        return self._copy(x, self._levels.checked(state, "LevelReduce"))

    def LevelReduceInPlace(
        self, ciphertext: Ciphertext, evalKey: Any = None, levels: int = 1
    ) -> None:
        _overwrite(self.LevelReduce(ciphertext, evalKey, levels), ciphertext)

    def Compress(
        self, ciphertext: Ciphertext, towersLeft: int = 1, noiseScaleDeg: int = 1
    ) -> Ciphertext:
        """Drop the levels that are no longer needed, which makes the ciphertext smaller."""
        x = self._own("Compress", ciphertext, Ciphertext)
        degree = as_integer(noiseScaleDeg, "noiseScaleDeg", 1)
        kept = self._levels.from_towers(as_integer(towersLeft, "towersLeft", degree), "towersLeft")
        state = self._levels.checked(self._levels.compressed(x._state, kept, degree), "Compress")
        value = self._evaluator(x).at_depth(x._value, self._levels.depth(state))
        return Ciphertext(self, value, state, x._slots)

    def _binary(self, call: str, method: str, x: Any, y: Any) -> Ciphertext:
        first, other = (x, y) if isinstance(x, Ciphertext) else (y, x)
        first, multiplies = self._own(call, first, Ciphertext), method == "multiply"
        operand: Any
        if isinstance(other, Ciphertext | Plaintext):
            state, slots = self._own(call, other, type(other))._state, other._slots
        else:
            state, slots = State(0, 1), 1
            operand = complex(self._admitted(as_complex(other, f"{call}: the other operand")))
        combine = self._levels.of_product if multiplies else self._levels.of_sum
        state = self._levels.checked(combine(first._state, state), call)
        if isinstance(other, Ciphertext | Plaintext):
            operand = (
                other._value if isinstance(other, Ciphertext) else other._at(first._value.depth)
            )
        needs = [RELINEARIZATION] * (multiplies and isinstance(other, Ciphertext))
        operands = (first._value, operand) if first is x else (operand, first._value)
        value = getattr(self._evaluator(first, *needs), method)(*operands)
        return Ciphertext(self, value, state, max(first._slots, slots))

    def _sum_of_products(self, call: str, ciphertexts: Any, factors: Any) -> Ciphertext:
        terms, factors = self._all_own(call, ciphertexts), as_items(factors, "the factors")
        if len(terms) != len(factors):
            raise ParameterError(
                f"{call}: {len(terms)} ciphertexts need as many factors, found {len(factors)}"
            )
        return functools.reduce(self.EvalAdd, map(self.EvalMult, terms, factors))

    def _all_own(self, call: str, ciphertexts: Any) -> list[Ciphertext]:
        if not (items := as_items(ciphertexts, f"{call}: the ciphertexts")):
            raise ParameterError(f"{call}: expected one or more ciphertexts")
        return [self._own(call, x, Ciphertext) for x in items]

    def _relinearized(self, x: Ciphertext) -> Any:
        """Return x's value with two polynomials, and rescaled."""
        return self._evaluator(x, *_relinearizing(x)).settled(x._value)


def _relinearizing(*ciphertexts: Ciphertext) -> list[tuple[str, str]]:
    return [RELINEARIZATION for x in ciphertexts if x._value.type.components == 3]


def _overwrite(result: Ciphertext, *operands: Any) -> None:
    next(x for x in operands if isinstance(x, Ciphertext))._become(result)


def _in_pairs(combine: Callable[[Any, Any], Ciphertext], items: list[Ciphertext]) -> Ciphertext:
    queue = collections.deque(items if items[1:] else [items[0].Clone()])
    while len(queue) > 1:
        queue.append(combine(queue.popleft(), queue.popleft()))
    return queue[0]
