"""The CryptoContext of `compat.openfhe`: the shared layers, and the calls that only OpenFHE has."""

import math
import sys
from typing import Any

from ringloom.circuits import secret_switch
from ringloom.compat.exclusions import RAW_POLYNOMIALS
from ringloom.compat.key_tables import KeyTables
from ringloom.compat.options import OPTIONS, SCHEME
from ringloom.compat.values import Ciphertext, EncodingParams, EvalKey, ParmType, PrivateKey
from ringloom.config.arguments import as_integer
from ringloom.errors import MaterialError, NotSupportedError


class CryptoContext(KeyTables):
    _SPARE_ROTATIONS = (1, 16, 256, 4096)
    _key_generation_level = 0

    EvalAtIndex = KeyTables.EvalRotate
    EvalAtIndexKeyGen = KeyTables.EvalRotateKeyGen
    ModReduce = KeyTables.Rescale
    ModReduceInPlace = KeyTables.RescaleInPlace
    EvalMultKeysGen = KeyTables.EvalMultKeyGen  # as no product here has more than 3 polynomials
    SparseKeyGen = KeyTables.KeyGen

    def KeySwitchGen(self, oldPrivateKey: PrivateKey, newPrivateKey: PrivateKey) -> EvalKey:
        old, new = self._secret(oldPrivateKey), self._secret(newPrivateKey)
        return EvalKey(self, secret_switch.create_key(self._engine, old, new), old.key_id)

    def KeySwitch(self, ciphertext: Ciphertext, evalKey: EvalKey) -> Ciphertext:
        """The result has the tag of the new secret key."""
        x, key = (
            self._own("KeySwitch", ciphertext, Ciphertext),
            self._own("KeySwitch", evalKey, EvalKey),
        )
        if key._source_tag != x.GetKeyTag():
            raise MaterialError(
                "KeySwitch: the key does not switch from this ciphertext's secret key. Call "
                "KeySwitchGen with that one first, and the new one second"
            )
        value = secret_switch.switch(self._engine, self._relinearized(x), key._value)
        return Ciphertext(self, value, x._state, x._slots)

    def KeySwitchInPlace(self, ciphertext: Ciphertext, evalKey: EvalKey) -> None:
        result = self.KeySwitch(ciphertext, evalKey)
        ciphertext._become(result)

    # OpenFHE's extended ciphertexts postpone the division by the special primes. Here each result
    # is divided at once, so these three calls work on ordinary ciphertexts.
    def KeySwitchExt(self, ciphertext: Ciphertext, addFirst: bool) -> Ciphertext:
        _require_whole_ciphertext("KeySwitchExt", addFirst)
        return self._own("KeySwitchExt", ciphertext, Ciphertext).Clone()

    def EvalFastRotationExt(
        self, ciphertext: Ciphertext, index: int, digits: Ciphertext, addFirst: bool
    ) -> Ciphertext:
        _require_whole_ciphertext("EvalFastRotationExt", addFirst)
        return self.EvalFastRotation(ciphertext, index, digits)

    def KeySwitchDown(self, ciphertext: Ciphertext) -> Ciphertext:
        return self._own("KeySwitchDown", ciphertext, Ciphertext).Clone()

    def ClearBootstrapPrecom(self) -> None:
        """Free the bootstraps' encoded constants. The next bootstrap encodes them again."""
        for setup in self._setups.values():
            setup.circuit.forget_constants()

    ClearAllCKKSCaches = ClearBootstrapPrecom

    def GetModulus(self) -> float:
        """Return Q, or infinity if it is too large for a float."""
        modulus = self.GetElementParams().GetModulus()
        return float(modulus) if modulus < sys.float_info.max else math.inf

    def GetModulusCKKS(self) -> int:
        """Return the modulus of the last level, which may be a product of primes."""
        return math.prod(self._config.q_groups[0])

    def GetElementParams(self) -> ParmType:
        return ParmType(self._config)

    def GetEncodingParams(self) -> EncodingParams:
        return EncodingParams(self)

    def GetScalingFactorReal(self, level: int) -> float:
        """Return 2^ScalingModSize, as `GetScalingFactor` does for a rescaled ciphertext."""
        as_integer(level, "level", 0)
        return float(2 ** self.GetPlaintextModulus())

    def GetPlaintextModulus(self) -> int:
        return self.GetEncodingParams().GetPlaintextModulus()

    def GetCompositeDegree(self) -> int:
        return self._levels.towers_per_level

    def GetRegisterWordSize(self) -> int:
        return int(self._options["RegisterWordSize"])

    def GetDigitSize(self) -> int:
        return int(self._options["DigitSize"])

    def GetKeySwitchTechnique(self) -> Any:
        return self._options["KeySwitchTechnique"]

    def GetNoiseEstimate(self) -> float:
        return float(self._options["NoiseEstimate"])

    def SetNoiseEstimate(self, noiseEstimate: float) -> None:
        _, check = OPTIONS["NoiseEstimate"]
        self._options["NoiseEstimate"] = check(noiseEstimate, "noiseEstimate")

    def GetKeyGenLevel(self) -> int:
        return self._key_generation_level

    def SetKeyGenLevel(self, level: int) -> None:
        """The number is only kept. Keys serve every level."""
        self._key_generation_level = as_integer(level, "level", 0)

    def GetCKKSBootCorrectionFactor(self) -> int:
        return self._correction_factor

    def SetCKKSBootCorrectionFactor(self, cf: int) -> None:
        """The number is only kept. Ringloom's bootstrap scales the values itself."""
        self._correction_factor = as_integer(cf, "cf", 0)

    def GetRootOfUnity(self) -> int:
        """Each prime has a root of its own, so OpenFHE returns 0 too."""
        return 0

    def getSchemeId(self) -> Any:
        return SCHEME.CKKSRNS_SCHEME

    def SerializedObjectName(self) -> str:
        return "CryptoContext"

    @staticmethod
    def SerializedVersion() -> int:
        return 1


def _require_whole_ciphertext(call: str, add_first: bool) -> None:
    if not add_first:
        raise NotSupportedError(
            f"{call} with addFirst=False is not supported. {RAW_POLYNOMIALS.reason}"
        )
