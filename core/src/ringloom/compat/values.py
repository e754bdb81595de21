"""OpenFHE's plaintexts, ciphertexts and keys, each around one of Ringloom's values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ringloom.compat.exclusions import ExplainsMissingNames
from ringloom.compat.keywords import also_named
from ringloom.compat.levels import State
from ringloom.compat.options import SCHEME, PlaintextEncodings
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer
from ringloom.errors import NotSupportedError
from ringloom.values import slots as slot_values
from ringloom.values.keys import EvaluationKeys
from ringloom.values.messages import Message

if TYPE_CHECKING:
    from ringloom.compat.context import Context


class ParmType(ExplainsMissingNames):
    """The ring and its modulus Q."""

    def __init__(self, config: CkksConfig) -> None:
        self._config = config

    def GetRingDimension(self) -> int:
        return self._config.N

    def GetCyclotomicOrder(self) -> int:
        return 2 * self._config.N

    def GetModulus(self) -> int:
        return math.prod(self._config.q_moduli)


class EncodingParams(ExplainsMissingNames):
    def __init__(self, context: Context) -> None:
        self._context = context

    def GetBatchSize(self) -> int:
        return self._context.GetBatchSize()

    def GetPlaintextModulus(self) -> int:
        """For CKKS, OpenFHE keeps ScalingModSize here."""
        return int(self._context._options["ScalingModSize"])

    def GetPlaintextGenerator(self) -> int:
        """CKKS has none, for which OpenFHE returns 0."""
        return 0


class _Tagged(ExplainsMissingNames):
    """Something that belongs to one secret key, which its tag identifies."""

    _context: Context
    _value: Any

    def GetCryptoContext(self) -> Context:
        return self._context

    def GetKeyTag(self) -> str:
        return str(self._value.key_id)

    def SetKeyTag(self, keyTag: str) -> None:
        """Programs call this after `KeySwitch`, whose result has the new tag already."""
        if keyTag != self.GetKeyTag():
            raise NotSupportedError(
                "a tag cannot be changed, because it is how a wrong key is noticed. KeySwitch "
                "moves a ciphertext to another secret key"
            )


class _Packed(ExplainsMissingNames):
    def __init__(self, context: Context, state: State, slots: int) -> None:
        self._context, self._state, self._slots = context, state, slots
        self._pinned = False

    def GetLevel(self) -> int:
        return self._state.level * self._context._levels.towers_per_level

    def GetEncodingType(self) -> Any:
        return PlaintextEncodings.CKKS_PACKED_ENCODING

    def GetNoiseScaleDeg(self) -> int:
        return self._state.degree

    def GetSlots(self) -> int:
        return self._slots

    def GetScalingFactor(self) -> float:
        return float(2.0 ** (self._context._options["ScalingModSize"] * self._state.degree))

    def SetSlots(self, slots: int) -> None:
        """More slots show the values repeated, and fewer show the mean of their parts."""
        self._slots = self._context._as_slots(slots)


class Plaintext(_Packed):
    """It is encoded when it is used, and keeps the encoding for the depth of its last use."""

    def __init__(
        self, context: Context, values: Message, state: State, slots: int, precision: int | None
    ) -> None:
        super().__init__(context, state, slots)
        self._period, self._shown = np.pad(values, (0, slots - len(values))), values.copy()
        self._precision = precision
        self._value: slot_values.Plaintext | None = None

    def GetLength(self) -> int:
        return len(self._shown)

    @also_named("newSize")
    def SetLength(self, length: int) -> None:
        """Change how many values are shown. What is encoded stays."""
        kept = self._shown[: (count := as_integer(length, "the length", 0, 1 << 17))]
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
        """As in fideslib_py: tell whether a GPU does the encoding's reductions and NTTs."""
        return self._context._device.type == "cuda"

    def GetLogError(self) -> float:
        """Return the bits of the estimated error, in units of 2^-ScalingModSize."""
        return float(self._context._options["ScalingModSize"] - self.GetLogPrecision())

    def GetCKKSDataType(self) -> Any:
        return self._context.GetCKKSDataType()

    def GetSchemeID(self) -> Any:
        return SCHEME.CKKSRNS_SCHEME

    def GetEncodingParams(self) -> EncodingParams:
        return EncodingParams(self._context)

    def GetElementRingDimension(self) -> int:
        return self._context._config.N

    def GetElementModulus(self) -> int:
        return math.prod(self._context._config.primes_at(self._context._levels.depth(self._state)))

    def Encode(self) -> bool:
        """Encode now, for the plaintext's own level, and not at its first use."""
        self._at(self._context._levels.depth(self._state))
        return True

    def IsEncoded(self) -> bool:
        return self._value is not None

    def GetLogPrecision(self) -> float:
        if self._precision is None:
            raise NotSupportedError(
                "the precision is estimated from imaginary parts, so only for REAL"
            )
        return float(self._precision)

    def GetFormattedValues(self, precision: int) -> str:
        digits = as_integer(precision, "precision", 1, 99)
        shown = np.trim_zeros(self._shown, "b").tolist()
        estimate = f"; Estimated precision: {self._precision} bits" * (self._precision is not None)
        return f"({''.join(f'{x:.{digits}g}, ' for x in shown)}... ){estimate}"

    def IsLoadedOnDevice(self) -> bool:
        residency = self._context._residency
        return self._value is not None and (not residency or residency.is_resident(self._value))

    def UnloadFromDevice(self) -> None:
        if not self._pinned:
            self._value = None

    def __str__(self) -> str:
        return self.GetFormattedValues(8)

    def __repr__(self) -> str:
        return f"<Plaintext of {self._slots} slots at level {self.GetLevel()}>"

    def _message(self) -> Message:
        return np.tile(self._period, self._context._config.num_slots // len(self._period))

    def _at(self, depth: int) -> slot_values.Plaintext:
        if (value := self._value) is None or value.depth != depth:
            context, self._value = self._context, None
            value = context._engine.encode(self._message(), depth=depth, device=context._device)
            self._value = context._kept(value, self._pinned)
        return value


class Ciphertext(_Packed, _Tagged):
    """`_digits` is the mod-up that `EvalFastRotationPrecompute` made of the value, if it did."""

    def __init__(
        self, context: Context, value: slot_values.Ciphertext, state: State, slots: int
    ) -> None:
        super().__init__(context, state, slots)
        self._value: slot_values.Ciphertext = value
        self._digits: Any = None

    def Clone(self) -> Ciphertext:
        return self._context._copy(self, self._state)

    def NumberCiphertextElements(self) -> int:
        return self._value.type.components

    def evalLinearWSumMutable(
        self, n: int, ctxs: Sequence[Ciphertext], weights: Sequence[float]
    ) -> None:
        """As in fideslib_py: become the weighted sum of the first n ciphertexts."""
        count = as_integer(n, "n", 1, len(ctxs))
        self._become(
            self._context._sum_of_products("evalLinearWSumMutable", ctxs[:count], weights[:count])
        )

    def dotProductPt(self, ctxs: Sequence[Ciphertext], pts: Sequence[Plaintext]) -> None:
        """As in fideslib_py: become the sum of the products of these ciphertexts and plaintexts."""
        self._become(self._context._sum_of_products("dotProductPt", ctxs, pts))

    def Offload(self) -> None:
        self._context._accounts().offload(self._value)

    def Reload(self) -> None:
        self._context._accounts().reload(self._value)

    def IsOffloaded(self) -> bool:
        return not self._context._accounts().is_resident(self._value)

    def __add__(self, other: Ciphertext) -> Ciphertext:
        total: Ciphertext = self._context.EvalAdd(self, other)
        return total

    def __copy__(self) -> Ciphertext:
        return self.Clone()

    def __deepcopy__(self, memo: dict[int, Any]) -> Ciphertext:
        return self.Clone()

    def __repr__(self) -> str:
        return f"<Ciphertext of {self._slots} slots at level {self.GetLevel()}>"

    def _become(self, other: Ciphertext) -> None:
        self._value = self._context._kept(other._value, self._pinned)
        self._state, self._slots, self._digits = other._state, other._slots, None


class _Key(_Tagged):
    def __init__(self, context: Context, value: Any) -> None:
        self._context, self._value = context, value


class PublicKey(_Key):
    pass


class PrivateKey(_Key):
    pass


class EvalKey(_Key):
    """The key for products or, with `source_tag`, one that switches from that secret key."""

    def __init__(self, context: Context, value: Any, source_tag: str | None = None) -> None:
        super().__init__(context, value)
        self._source_tag = source_tag


class EvalKeyMap(ExplainsMissingNames):
    """Keys for rotations and conjugation, and the key set of each bootstrap."""

    def __init__(
        self, context: Context, keys: list[Any], bootstrap_keys: Sequence[EvaluationKeys] = ()
    ) -> None:
        self._context, self._keys, self._bootstrap_keys = context, keys, bootstrap_keys


@dataclass(frozen=True)
class KeyPair:
    publicKey: PublicKey
    secretKey: PrivateKey

    def good(self) -> bool:
        """A KeyGen that fails raises, so a pair that exists is good."""
        return True
