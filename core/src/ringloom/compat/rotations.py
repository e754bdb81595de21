"""The CryptoContext's calls for rotations, conjugation and other automorphisms, and their keys.

OpenFHE numbers automorphisms in two ways:

- A rotation index k moves the values k slots to the left, so it is Ringloom's step -k. The special
  index 2N - 1 conjugates.
- An automorphism's index i, its Galois element, stands for X -> X^i. That is the rotation by k if i
  is 5^k modulo 2N, and that rotation with a conjugation if i is -5^k.
"""

import functools
import warnings
from collections.abc import Iterable
from typing import Any

from ringloom.compat.arithmetic import Arithmetic
from ringloom.compat.context import Context, NeededKey
from ringloom.compat.values import Ciphertext, EvalKeyMap, PrivateKey
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer, as_integers
from ringloom.errors import ParameterError
from ringloom.ops import key_switching
from ringloom.values.keys import RotationKey
from ringloom.values.types import reduced_step


class Rotations(Arithmetic):
    """The layer of a CryptoContext that rotates and conjugates."""

    def EvalRotateKeyGen(self, privateKey: PrivateKey, indexList: Iterable[int]) -> None:
        secret, indexes = self._native_secret(privateKey), as_integers(indexList, "indexList")
        for index in indexes:
            if is_identity(self._config, index) or has_key_for_index(self, secret.key_id, index):
                continue
            if is_conjugation(self._config, index):
                key: Any = self.runtime.engine.create_conjugation_key(
                    secret, device=self.runtime.device
                )
            else:
                key = self.runtime.engine.create_rotation_key(
                    -index, secret, device=self.runtime.device
                )
            self.add_keys([key])

    def EvalRotate(self, ciphertext: Ciphertext, index: int) -> Ciphertext:
        x, index = self._checked("EvalRotate", ciphertext, Ciphertext), as_integer(index, "index")
        if is_identity(self._config, index):
            return x.Clone()
        indexes = self._rotation_sequence(x.GetKeyTag(), index)
        evaluator = self._evaluator(x, *(key_for_index(self._config, k) for k in indexes))
        value = x.native
        for k in indexes:
            if is_conjugation(self._config, k):
                value = evaluator.conjugate(value)
            else:
                value = evaluator.rotate(value, -k)
        return Ciphertext(self, value, x.level_state, x.slot_count)

    def EvalRotateInPlace(self, ciphertext: Ciphertext, index: int) -> None:
        result = self.EvalRotate(ciphertext, index)
        ciphertext.overwrite_with(result)

    def EvalFastRotationPrecompute(self, ciphertext: Ciphertext) -> Ciphertext:
        """Return the ciphertext together with its key-switching digits, for hoisted rotations."""
        x = self._checked("EvalFastRotationPrecompute", ciphertext, Ciphertext)
        shared = Ciphertext(self, x.native, x.level_state, x.slot_count)
        if x.native.type.components == 2:
            shared.hoisted_digits = self.runtime.engine.dispatcher.apply(
                key_switching.rotation_digits, x.native
            )
        return shared

    def EvalFastRotation(
        self, ciphertext: Ciphertext, index: int, m: Any = None, digits: Any = None
    ) -> Ciphertext:
        """Rotate with the `digits` that `EvalFastRotationPrecompute` returned.

        The cyclotomic order `m` may be left out, so that the digits are the third argument. If the
        digits are those of another ciphertext, this is an ordinary rotation.
        """
        order = m
        if digits is None:
            order, digits = None, m
        x, shared = (self._checked("EvalFastRotation", y, Ciphertext) for y in (ciphertext, digits))
        if order not in (None, self.GetCyclotomicOrder()):
            raise ParameterError(
                f"m must be the cyclotomic order {self.GetCyclotomicOrder()}, found {m}"
            )
        name = key_for_index(self._config, as_integer(index, "index")).name
        key = self.keys_by_tag[x.GetKeyTag()].get(name)
        has_digits = shared.native is x.native and shared.hoisted_digits is not None
        if not (has_digits and isinstance(key, RotationKey)):
            return self.EvalRotate(x, index)
        operands = x.native, shared.hoisted_digits, key
        value = self.runtime.engine.dispatcher.apply(key_switching.rotate_with_digits, *operands)
        return Ciphertext(self, value, x.level_state, x.slot_count)

    def FindAutomorphismIndex(self, idx: int) -> int:
        index = as_integer(idx, "idx")
        if is_conjugation(self._config, index):
            return index
        return pow(5, index, self.GetCyclotomicOrder())

    def FindAutomorphismIndices(self, idxList: Iterable[int]) -> list[int]:
        return [self.FindAutomorphismIndex(index) for index in as_integers(idxList, "idxList")]

    def EvalAutomorphismKeyGen(
        self, privateKey: PrivateKey, indexList: Iterable[int]
    ) -> EvalKeyMap:
        elements = as_integers(indexList, "indexList")
        indexes = [
            index
            for element in elements
            for index in indexes_of_automorphism(self._config, element)
        ]
        return self._key_map_for(privateKey, indexes)

    def EvalAutomorphism(
        self, ciphertext: Ciphertext, i: int, evalKeyMap: EvalKeyMap
    ) -> Ciphertext:
        x = self._checked("EvalAutomorphism", ciphertext, Ciphertext)
        self._add_missing_keys("EvalAutomorphism", evalKeyMap)
        return functools.reduce(self.EvalRotate, indexes_of_automorphism(self._config, i) or [0], x)

    def _rotation_sequence(self, tag: str, index: int) -> list[int]:
        """Return the rotation indexes to apply in turn, in order to rotate by `index`.

        Normally that is `index` alone. But OpenFHE's bootstrap keys are ordinary rotation keys, so
        a program that has made them may rotate by indexes for which it never asked for a key. If
        the secret key `tag` has bootstrap keys and a key for index 1, such a rotation is composed
        from the indexes that have keys, largest first, with a warning.
        """
        has_own_key = has_key_for_index(self, tag, index) or is_conjugation(self._config, index)
        if has_own_key or not (self._has_bootstrap_keys(tag) and has_key_for_index(self, tag, 1)):
            return [index]
        slots = self._config.num_slots
        keys = self.keys_by_tag[tag].values()
        sizes = [-key.step % slots for key in keys if isinstance(key, RotationKey)]
        indexes, remaining = [], index % slots
        for size in sorted(sizes, reverse=True):
            count, remaining = divmod(remaining, size)
            indexes += [size] * count
        warnings.warn(
            f"the rotation by {index} has no key of its own, so it is composed of {len(indexes)} "
            f"rotations. Call EvalRotateKeyGen with index {index} to do it in one",
            stacklevel=3,
        )
        return indexes

    def _has_bootstrap_keys(self, tag: str) -> bool:
        """Tell whether the secret key `tag` has bootstrap keys. `Bootstrapping` overrides this."""
        return False

    def _key_map_for(self, private_key: PrivateKey, indexes: list[int]) -> EvalKeyMap:
        """Return a map of the keys for these rotation indexes, after making the missing ones."""
        self.EvalRotateKeyGen(private_key, indexes)
        keys = self.keys_by_tag[private_key.GetKeyTag()]
        names = {
            key_for_index(self._config, index).name
            for index in indexes
            if not is_identity(self._config, index)
        }
        return EvalKeyMap(self, [keys[name] for name in sorted(names)])

    def _add_missing_keys(self, call: str, key_map: EvalKeyMap | None) -> None:
        """Add the keys of a caller's map that the context lacks, as when it came from a file."""
        if key_map is not None:
            keys = self._checked(call, key_map, EvalKeyMap).ordinary_keys
            self.add_keys(
                [key for key in keys if key.type.name not in self.keys_by_tag[key.key_id]]
            )


def conjugation_index(config: CkksConfig) -> int:
    """Return 2N - 1, the rotation index that stands for conjugation."""
    return 2 * config.N - 1


def is_conjugation(config: CkksConfig, index: int) -> bool:
    return index == conjugation_index(config)


def is_identity(config: CkksConfig, index: int) -> bool:
    """Tell whether the rotation by `index` leaves every slot in place, and so needs no key."""
    return index % config.num_slots == 0


def key_for_index(config: CkksConfig, index: int) -> NeededKey:
    """Return the name of the key that the rotation index needs, and the call that makes it."""
    if is_conjugation(config, index):
        return NeededKey("conjugation", f"EvalAutomorphismKeyGen with index {index}")
    step = reduced_step(config, -index)
    return NeededKey(f"rotation_{step}", f"EvalRotateKeyGen with index {index}")


def has_key_for_index(context: Context, tag: str, index: int) -> bool:
    """Tell whether `context` holds the key of a rotation index, for the secret key `tag`."""
    return key_for_index(context.runtime.config, index).name in context.keys_by_tag[tag]


def indexes_of_automorphism(config: CkksConfig, element: int) -> list[int]:
    """Return the rotation indexes that make up X -> X^element: a rotation, a conjugation or both.

    The list is empty for the identity.
    """
    order = 2 * config.N
    element = as_integer(element, "an automorphism's index", 1, order - 1)
    if element % 2 == 0:
        raise ParameterError(f"an automorphism's index must be odd, found {element}")
    # Every power of 5 is 1 modulo 4, so an element that is 3 modulo 4 is minus a power of 5.
    conjugates = element % 4 == 3
    rotation = _logarithms_of_five(order)[order - element if conjugates else element]
    indexes = [rotation] if rotation else []
    if conjugates:
        indexes.append(conjugation_index(config))
    return indexes


@functools.cache
def _logarithms_of_five(order: int) -> dict[int, int]:
    """Map each power of 5 modulo `order` to its exponent."""
    return {pow(5, exponent, order): exponent for exponent in range(order // 4)}
