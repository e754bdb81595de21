"""OpenFHE's plaintexts, ciphertexts and keys, as wrappers of Ringloom's.

Each wrapper holds the Ringloom value as `native`, and its CryptoContext as `context`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ringloom.compat.exclusions import ExplainsMissingNames
from ringloom.compat.keywords import also_named
from ringloom.compat.levels import LevelState
from ringloom.compat.options import SCHEME, PlaintextEncodings
from ringloom.compat.runtime import Runtime
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer
from ringloom.errors import NotSupportedError, StateError
from ringloom.values import slots as slot_values
from ringloom.values.keys import EvaluationKeys
from ringloom.values.messages import Message

T = TypeVar("T")


class OwningContext(Protocol):
    """What plaintexts, ciphertexts and keys need of the CryptoContext that they belong to."""

    runtime: Runtime

    def EvalAdd(self, x: Any, y: Any) -> Ciphertext: ...

    def sum_of_products(self, call: str, ciphertexts: Any, factors: Any) -> Ciphertext: ...


class ParmType(ExplainsMissingNames):
    """The ring and its modulus Q, as `GetElementParams` returns them."""

    def __init__(self, config: CkksConfig) -> None:
        self._config = config

    def GetRingDimension(self) -> int:
        return self._config.N

    def GetCyclotomicOrder(self) -> int:
        return 2 * self._config.N

    def GetModulus(self) -> int:
        return math.prod(self._config.q_moduli)


class EncodingParams(ExplainsMissingNames):
    """The batch size and the scale's bits, as `GetEncodingParams` returns them."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def GetBatchSize(self) -> int:
        return self._runtime.batch_size

    def GetPlaintextModulus(self) -> int:
        """Return `ScalingModSize`, which OpenFHE keeps in this field for CKKS."""
        return int(self._runtime.options["ScalingModSize"])

    def GetPlaintextGenerator(self) -> int:
        """Return 0, as OpenFHE does, because CKKS has no plaintext generator."""
        return 0


class _Tagged(ExplainsMissingNames):
    """The base of keys and ciphertexts, whose tag identifies the secret key that they belong to."""

    context: OwningContext
    native: Any

    def GetCryptoContext(self) -> Any:
        """Return the `CryptoContext`, of either library, that this belongs to."""
        return self.context

    def GetKeyTag(self) -> str:
        return str(self.native.key_id)

    def SetKeyTag(self, keyTag: str) -> None:
        """Accept the tag that the value already has, and refuse any other.

        OpenFHE programs call this after `KeySwitch`, whose result here has the new tag already.
        """
        if keyTag != self.GetKeyTag():
            raise NotSupportedError(
                "a tag cannot be changed, because it is how a wrong key is noticed. KeySwitch "
                "moves a ciphertext to another secret key"
            )


class _Packed(ExplainsMissingNames):
    """The base of plaintexts and ciphertexts, which have a level, a scale degree and slots.

    - `level_state` holds the level and the scale degree, which is the power of the scale that the
      value carries. `GetLevel` reports the level times the number of OpenFHE's primes in a level.
    - `slot_count` is the number of values. They repeat over all the ring's slots.
    - `is_pinned` tells whether FIDESlib's cache must keep the value in memory. When `native` is
      replaced, as by an `InPlace` call, the new Ringloom value is pinned too.
    """

    def __init__(self, context: OwningContext, state: LevelState, slots: int) -> None:
        self.context, self.level_state, self.slot_count = context, state, slots
        self._runtime = context.runtime
        self.is_pinned = False

    def GetLevel(self) -> int:
        return self.level_state.level * self._runtime.levels.towers_per_level

    def GetEncodingType(self) -> Any:
        return PlaintextEncodings.CKKS_PACKED_ENCODING

    def GetNoiseScaleDeg(self) -> int:
        return self.level_state.degree

    def GetSlots(self) -> int:
        return self.slot_count

    def GetScalingFactor(self) -> float:
        """Return the nominal scale, which is 2^ScalingModSize to the power of the scale degree."""
        return float(2.0 ** (self._runtime.options["ScalingModSize"] * self.level_state.degree))

    def SetSlots(self, slots: int) -> None:
        """Change the number of slots that a decryption returns.

        With more slots the values repeat. With fewer, slot i is the mean of the old slots i,
        i + `slots`, i + 2 `slots` and so on.
        """
        self.slot_count = self._runtime.as_slot_count(slots)


class Plaintext(_Packed):
    """A vector of numbers, from `MakeCKKSPackedPlaintext` or from `Decrypt`.

    It is encoded when it is first used. `native` caches the encoding for the depth of its last use,
    and is None before the first use and after `UnloadFromDevice`.
    """

    def __init__(
        self,
        context: OwningContext,
        values: Message,
        state: LevelState,
        slots: int,
        precision: int | None,
    ) -> None:
        super().__init__(context, state, slots)
        # `_period` is what gets encoded. `_shown` is what the getters return, which `SetLength`
        # can cut or pad.
        self._period = np.pad(values, (0, slots - len(values)))
        self._shown = values.copy()
        self._precision = precision
        self.native: slot_values.Plaintext | None = None

    def GetLength(self) -> int:
        return len(self._shown)

    @also_named("newSize")
    def SetLength(self, length: int) -> None:
        """Change how many values the getters return. The values that are encoded do not change."""
        count = as_integer(length, "the length", 0, 1 << 17)
        kept = self._shown[:count]
        self._shown = np.pad(kept, (0, count - len(kept)))

    def GetRealPackedValue(self) -> list[float]:
        return list(map(float, self._shown.real))

    def GetCKKSPackedValue(self) -> list[complex]:
        return list(map(complex, self._shown))

    def GetRealPackedValueArray(self) -> NDArray[np.float64]:
        return np.array(self._shown.real, np.float64)

    def GetCKKSPackedValueArray(self) -> NDArray[np.complex128]:
        return np.array(self._shown, np.complex128)

    def IsGPUEncoded(self) -> bool:
        """Tell whether a GPU does the encoding's reductions and NTTs, as in fideslib_py."""
        return self._runtime.device.type == "cuda"

    def GetLogError(self) -> float:
        """Return log2(estimated error * 2^ScalingModSize). Only `REAL` data has an estimate."""
        return float(self._runtime.options["ScalingModSize"] - self.GetLogPrecision())

    def GetCKKSDataType(self) -> Any:
        return self._runtime.options["CKKSDataType"]

    def GetSchemeID(self) -> Any:
        return SCHEME.CKKSRNS_SCHEME

    def GetEncodingParams(self) -> EncodingParams:
        return EncodingParams(self._runtime)

    def GetElementRingDimension(self) -> int:
        return self._runtime.config.N

    def GetElementModulus(self) -> int:
        depth = self._runtime.levels.depth(self.level_state)
        return math.prod(self._runtime.config.primes_at(depth))

    def Encode(self) -> bool:
        """Encode the values for the plaintext's own level, without waiting for its first use."""
        self.encoded_at(self._runtime.levels.depth(self.level_state))
        return True

    def IsEncoded(self) -> bool:
        return self.native is not None

    def GetLogPrecision(self) -> float:
        """Return the estimated bits of precision. Only `REAL` data has an estimate."""
        if self._precision is None:
            raise NotSupportedError(
                "the precision is estimated from the imaginary parts, so it is known only with "
                "SetCKKSDataType(REAL)"
            )
        return float(self._precision)

    def GetFormattedValues(self, precision: int) -> str:
        digits = as_integer(precision, "precision", 1, 99)
        shown = np.trim_zeros(self._shown, "b").tolist()
        text = f"({''.join(f'{x:.{digits}g}, ' for x in shown)}... )"
        if self._precision is None:
            return text
        return f"{text}; Estimated precision: {self._precision} bits"

    def IsLoadedOnDevice(self) -> bool:
        residency = self._runtime.residency
        return self.native is not None and (not residency or residency.is_resident(self.native))

    def UnloadFromDevice(self) -> None:
        """Drop the cached encoding, unless the plaintext is pinned."""
        if not self.is_pinned:
            self.native = None

    def __str__(self) -> str:
        return self.GetFormattedValues(8)

    def __repr__(self) -> str:
        return f"<Plaintext of {self.slot_count} slots at level {self.GetLevel()}>"

    def tiled_message(self) -> Message:
        """Return the values, repeated to fill all the ring's slots."""
        return np.tile(self._period, self._runtime.config.num_slots // len(self._period))

    def encoded_at(self, depth: int) -> slot_values.Plaintext:
        """Return the Ringloom plaintext for `depth`, from the cache or newly encoded."""
        encoded, runtime = self.native, self._runtime
        if encoded is None or encoded.depth != depth:
            # The old encoding is freed first, so that the two are never in memory together.
            self.native = encoded = None
            encoded = runtime.engine.encode(
                self.tiled_message(), depth=depth, device=runtime.device
            )
            if self.is_pinned:
                runtime.require_residency().pin(encoded)
            self.native = encoded
        return encoded


class Ciphertext(_Packed, _Tagged):
    """An encrypted vector, from `Encrypt` or from one of a context's `Eval` calls.

    `hoisted_digits` is None, except in a result of `EvalFastRotationPrecompute`. There it holds the
    ciphertext's key-switching digits, raised to the modulus QP, for its rotations to share.
    """

    def __init__(
        self, context: OwningContext, value: slot_values.Ciphertext, state: LevelState, slots: int
    ) -> None:
        super().__init__(context, state, slots)
        self.native: slot_values.Ciphertext = value
        self.hoisted_digits: Any = None

    def Clone(self) -> Ciphertext:
        return copy_with_state(self.context, self, self.level_state)

    def NumberCiphertextElements(self) -> int:
        return self.native.type.components

    def evalLinearWSumMutable(
        self, n: int, ctxs: Sequence[Ciphertext], weights: Sequence[float]
    ) -> None:
        """Overwrite this ciphertext with the weighted sum of the first `n` of `ctxs`.

        This method is part of fideslib_py's interface.
        """
        count = as_integer(n, "n", 1, len(ctxs))
        self.overwrite_with(
            self.context.sum_of_products("evalLinearWSumMutable", ctxs[:count], weights[:count])
        )

    def dotProductPt(self, ctxs: Sequence[Ciphertext], pts: Sequence[Plaintext]) -> None:
        """Overwrite this ciphertext with the sum of `ctxs[i] * pts[i]`, as in fideslib_py."""
        self.overwrite_with(self.context.sum_of_products("dotProductPt", ctxs, pts))

    def Offload(self) -> None:
        """Evict the ciphertext from its device until it is next used, as in fideslib_py."""
        self._runtime.require_residency().offload(self.native)

    def Reload(self) -> None:
        self._runtime.require_residency().reload(self.native)

    def IsOffloaded(self) -> bool:
        return not self._runtime.require_residency().is_resident(self.native)

    def __add__(self, other: Ciphertext) -> Ciphertext:
        return self.context.EvalAdd(self, other)

    def __copy__(self) -> Ciphertext:
        return self.Clone()

    def __deepcopy__(self, memo: dict[int, Any]) -> Ciphertext:
        return self.Clone()

    def __repr__(self) -> str:
        return f"<Ciphertext of {self.slot_count} slots at level {self.GetLevel()}>"

    def overwrite_with(self, other: Ciphertext) -> None:
        """Take over the contents of `other`, with no copy. The `InPlace` calls end with this."""
        if self.is_pinned:
            self._runtime.require_residency().pin(other.native)
        self.native = other.native
        self.level_state = other.level_state
        self.slot_count = other.slot_count
        self.hoisted_digits = None


class _Key(_Tagged):
    """The base of OpenFHE's key classes."""

    def __init__(self, context: OwningContext, value: Any) -> None:
        self.context, self.native = context, value


class PublicKey(_Key):
    """The key that encrypts and cannot decrypt, from `KeyGen`."""


class PrivateKey(_Key):
    """The secret key, from `KeyGen`. It decrypts, encrypts, and makes the evaluation keys."""


class EvalKey(_Key):
    """A relinearization key, or a key from `KeySwitchGen`.

    In the second case, `source_tag` is the tag of the secret key that it switches from. In the
    first it is None.
    """

    def __init__(self, context: OwningContext, value: Any, source_tag: str | None = None) -> None:
        super().__init__(context, value)
        self.source_tag = source_tag


class EvalKeyMap(ExplainsMissingNames):
    """A set of rotation and conjugation keys, as `GetEvalAutomorphismKeyMap` returns it.

    A program can save it, insert it into a context, or pass it to a call that takes a key map.
    `ordinary_keys` lists the Ringloom keys under the context's parameters. `bootstrap_keys` has a
    key set for each bootstrap and secret key, since a bootstrap has parameters of its own.
    """

    def __init__(
        self, context: OwningContext, keys: list[Any], bootstrap_keys: Sequence[EvaluationKeys] = ()
    ) -> None:
        self.context = context
        self.ordinary_keys = keys
        self.bootstrap_keys = bootstrap_keys


@dataclass(frozen=True)
class KeyPair:
    """The `publicKey` and `secretKey` that `KeyGen` returns."""

    publicKey: PublicKey
    secretKey: PrivateKey

    def good(self) -> bool:
        """Return True. `KeyGen` raises an error if it fails, so every pair is good."""
        return True


def checked_argument(context: OwningContext, call: str, item: Any, kind: type[T]) -> T:
    """Return `item`, if it is a `kind` from `context` or from a compatible context.

    Compatible contexts have the same parameters, level rules and data type. `call` is the OpenFHE
    call to name in an error.
    """
    if not isinstance(item, kind):
        raise StateError(f"{call}: expected a {kind.__name__}, found {type(item).__name__}")
    owner: OwningContext = getattr(item, "context", context)
    if not context.runtime.is_compatible(owner.runtime):
        raise StateError(
            f"{call}: the {kind.__name__} is from a context with other parameters, another scaling "
            "technique or another data type"
        )
    return item


def copy_with_state(context: OwningContext, x: Ciphertext, state: LevelState) -> Ciphertext:
    """Return a copy of `x` that belongs to `context`, and reports the level and degree `state`."""
    copy = context.runtime.engine.drop_to_depth(x.native, x.native.depth)
    return Ciphertext(context, copy, state, x.slot_count)
