"""OpenFHE's plaintexts, ciphertexts and keys, each around one of Ringloom's values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ringloom.compat.levels import State
from ringloom.compat.options import Face
from ringloom.config.arguments import as_integer
from ringloom.errors import NotSupportedError
from ringloom.values import slots as slot_values
from ringloom.values.messages import Message

if TYPE_CHECKING:
    from ringloom.compat.context import Context


class _Packed(Face):
    def __init__(self, context: Context, state: State, slots: int) -> None:
        self._context, self._state, self._slots = context, state, slots
        self._pinned = False

    def GetLevel(self) -> int:
        return self._state.level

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

    def SetLength(self, length: int) -> None:
        """Change how many values are shown. What is encoded stays."""
        kept = self._shown[: (count := as_integer(length, "the length", 0, 1 << 17))]
        self._shown = np.pad(kept, (0, count - len(kept)))

    def GetRealPackedValue(self) -> list[float]:
        return list(map(float, self._shown.real))

    def GetCKKSPackedValue(self) -> list[complex]:
        return list(map(complex, self._shown))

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
        return f"<Plaintext of {self._slots} slots at level {self._state.level}>"

    def _message(self) -> Message:
        return np.tile(self._period, self._context._config.num_slots // len(self._period))

    def _at(self, depth: int) -> slot_values.Plaintext:
        if (value := self._value) is None or value.depth != depth:
            context, self._value = self._context, None
            value = context._engine.encode(self._message(), depth=depth, device=context._device)
            self._value = context._kept(value, self._pinned)
        return value


class Ciphertext(_Packed):
    def __init__(
        self, context: Context, value: slot_values.Ciphertext, state: State, slots: int
    ) -> None:
        super().__init__(context, state, slots)
        self._value = value

    def Clone(self) -> Ciphertext:
        return self._context._copy(self, self._state)

    def GetCryptoContext(self) -> Context:
        return self._context

    def GetKeyTag(self) -> str:
        return str(self._value.key_id)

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
        return f"<Ciphertext of {self._slots} slots at level {self._state.level}>"

    def _become(self, other: Ciphertext) -> None:
        self._value = self._context._kept(other._value, self._pinned)
        self._state, self._slots = other._state, other._slots


class _Key(Face):
    def __init__(self, context: Context, value: Any) -> None:
        self._context, self._value = context, value

    def GetCryptoContext(self) -> Context:
        return self._context

    def GetKeyTag(self) -> str:
        return str(self._value.key_id)


class PublicKey(_Key):
    pass


class PrivateKey(_Key):
    pass


@dataclass(frozen=True)
class KeyPair:
    publicKey: PublicKey
    secretKey: PrivateKey

    def good(self) -> bool:
        """A KeyGen that fails raises, so a pair that exists is good."""
        return True
