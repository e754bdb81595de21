"""Rotations, conjugation and the other automorphisms, with their keys."""

import functools
import warnings
from collections.abc import Iterable
from typing import Any

from ringloom.compat.arithmetic import Arithmetic
from ringloom.compat.values import Ciphertext, EvalKeyMap, PrivateKey
from ringloom.config.arguments import as_integer, as_integers
from ringloom.errors import ParameterError
from ringloom.ops import key_switching
from ringloom.values.keys import RotationKey
from ringloom.values.types import reduced_step


class Rotations(Arithmetic):
    """A positive index moves the values to the left. As in OpenFHE, index 2N - 1 conjugates.

    The automorphism X -> X^i is a rotation by k if i is 5^k, and also conjugates if i is -5^k.
    """

    def EvalRotateKeyGen(self, privateKey: PrivateKey, indexList: Iterable[int]) -> None:
        secret, indexes = self._secret(privateKey), as_integers(indexList, "indexList")
        for index in indexes:
            if self._is_identity(index) or self._has_key(secret.key_id, index):
                continue
            if self._conjugates(index):
                key: Any = self._engine.create_conjugation_key(secret, device=self._device)
            else:
                key = self._engine.create_rotation_key(-index, secret, device=self._device)
            self._add_keys([key])

    def EvalRotate(self, ciphertext: Ciphertext, index: int) -> Ciphertext:
        x, index = self._own("EvalRotate", ciphertext, Ciphertext), as_integer(index, "index")
        if self._is_identity(index):
            return x.Clone()
        steps = self._steps_to(x.GetKeyTag(), index)
        evaluator, value = self._evaluator(x, *map(self._key_for, steps)), x._value
        for step in steps:
            if self._conjugates(step):
                value = evaluator.conjugate(value)
            else:
                value = evaluator.rotate(value, -step)
        return Ciphertext(self, value, x._state, x._slots)

    def EvalRotateInPlace(self, ciphertext: Ciphertext, index: int) -> None:
        result = self.EvalRotate(ciphertext, index)
        ciphertext._become(result)

    def EvalFastRotationPrecompute(self, ciphertext: Ciphertext) -> Ciphertext:
        """Return the same ciphertext together with its digits, which its rotations can share."""
        x = self._own("EvalFastRotationPrecompute", ciphertext, Ciphertext)
        shared = Ciphertext(self, x._value, x._state, x._slots)
        if x._value.type.components == 2:
            shared._digits = self._engine.dispatcher.apply(key_switching.rotation_digits, x._value)
        return shared

    def EvalFastRotation(
        self, ciphertext: Ciphertext, index: int, m: Any = None, digits: Any = None
    ) -> Ciphertext:
        """With the digits of another ciphertext, this is an ordinary rotation."""
        order, digits = (None, m) if digits is None else (m, digits)
        x, shared = (self._own("EvalFastRotation", y, Ciphertext) for y in (ciphertext, digits))
        if order not in (None, self.GetCyclotomicOrder()):
            raise ParameterError(f"m must be the cyclotomic order {self.GetCyclotomicOrder()}: {m}")
        key = self._keys[x.GetKeyTag()].get(self._key_for(as_integer(index, "index"))[0])
        has_digits = shared._value is x._value and shared._digits is not None
        if not (has_digits and isinstance(key, RotationKey)):
            return self.EvalRotate(x, index)
        operands = x._value, shared._digits, key
        value = self._engine.dispatcher.apply(key_switching.rotate_with_digits, *operands)
        return Ciphertext(self, value, x._state, x._slots)

    def FindAutomorphismIndex(self, idx: int) -> int:
        index = as_integer(idx, "idx")
        return index if self._conjugates(index) else pow(5, index, self.GetCyclotomicOrder())

    def FindAutomorphismIndices(self, idxList: Iterable[int]) -> list[int]:
        return [self.FindAutomorphismIndex(index) for index in as_integers(idxList, "idxList")]

    def EvalAutomorphismKeyGen(
        self, privateKey: PrivateKey, indexList: Iterable[int]
    ) -> EvalKeyMap:
        elements = as_integers(indexList, "indexList")
        return self._key_map_for(privateKey, [k for i in elements for k in self._indexes_of(i)])

    def EvalAutomorphism(
        self, ciphertext: Ciphertext, i: int, evalKeyMap: EvalKeyMap
    ) -> Ciphertext:
        x = self._own("EvalAutomorphism", ciphertext, Ciphertext)
        self._take_keys("EvalAutomorphism", evalKeyMap)
        return functools.reduce(self.EvalRotate, self._indexes_of(i) or [0], x)

    def _conjugates(self, index: int) -> bool:
        return index == self.GetCyclotomicOrder() - 1

    def _is_identity(self, index: int) -> bool:
        return index % self._config.num_slots == 0

    def _key_for(self, index: int) -> tuple[str, str]:
        """Return the name of the key for a rotation index, and the call that makes it."""
        if self._conjugates(index):
            return "conjugation", f"EvalAutomorphismKeyGen with index {index}"
        step = reduced_step(self._config, -index)
        return f"rotation_{step}", f"EvalRotateKeyGen with index {index}"

    def _has_key(self, tag: str, index: int) -> bool:
        return self._key_for(index)[0] in self._keys[tag]

    def _indexes_of(self, element: int) -> list[int]:
        """Return the rotation indexes that make up an automorphism."""
        order = self.GetCyclotomicOrder()
        if (element := as_integer(element, "an automorphism's index", 1, order - 1)) % 2 == 0:
            raise ParameterError(f"an automorphism's index must be odd, found {element}")
        conjugates = element % 4 == 3  # as every power of 5 is 1 modulo 4
        steps = _logarithms_of_five(order)[order - element if conjugates else element]
        return [index for index in (steps, order - 1 if conjugates else 0) if index]

    def _steps_to(self, tag: str, index: int) -> list[int]:
        """Return the indexes to rotate by in turn, which is `index` alone unless its key is absent.

        OpenFHE's bootstrap keys are ordinary rotation keys, so its programs can use them for any
        of many indexes. Here such a rotation is composed from the keys that exist.
        """
        has_own_key = self._has_key(tag, index) or self._conjugates(index)
        if has_own_key or not (self._has_bootstrap_keys(tag) and self._has_key(tag, 1)):
            return [index]
        slots = self._config.num_slots
        keys = self._keys[tag].values()
        sizes = [-key.step % slots for key in keys if isinstance(key, RotationKey)]
        steps, remaining = [], index % slots
        for size in sorted(sizes, reverse=True):
            count, remaining = divmod(remaining, size)
            steps += [size] * count
        warnings.warn(
            f"the rotation by {index} has no key of its own, so it takes {len(steps)} others. "
            f"Call EvalRotateKeyGen with index {index} to make it one",
            stacklevel=3,
        )
        return steps

    def _has_bootstrap_keys(self, tag: str) -> bool:
        return False

    def _key_map_for(self, private_key: PrivateKey, indexes: list[int]) -> EvalKeyMap:
        """Make the keys that the context lacks, and return those of these indexes."""
        self.EvalRotateKeyGen(private_key, indexes)
        keys = self._keys[private_key.GetKeyTag()]
        names = {self._key_for(index)[0] for index in indexes if not self._is_identity(index)}
        return EvalKeyMap(self, [keys[name] for name in sorted(names)])

    def _take_keys(self, call: str, key_map: EvalKeyMap | None) -> None:
        """Add the keys of a map, which may have come from a file, unless the context has them."""
        if key_map is not None:
            keys = self._own(call, key_map, EvalKeyMap)._keys
            self._add_keys([key for key in keys if key.type.name not in self._keys[key.key_id]])


@functools.cache
def _logarithms_of_five(order: int) -> dict[int, int]:
    return {pow(5, exponent, order): exponent for exponent in range(order // 4)}
