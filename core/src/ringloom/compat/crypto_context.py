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
    """OpenFHE's context for CKKS, which makes keys and has all the operations.

    Get one from `GenCryptoContext` or `DeserializeCryptoContext`. Its methods have the same names
    and arguments as in OpenFHE, and `docs/migrating.md` lists where they behave differently.
    """

    # `EvalBootstrapKeyGen` also makes rotation keys for these indexes. A rotation that has no key
    # of its own is composed from them.
    _SPARE_ROTATIONS = (1, 16, 256, 4096)
    _key_generation_level = 0

    EvalAtIndex = KeyTables.EvalRotate
    EvalAtIndexKeyGen = KeyTables.EvalRotateKeyGen
    ModReduce = KeyTables.Rescale
    ModReduceInPlace = KeyTables.RescaleInPlace
    # No ciphertext here has more than three components, so one relinearization key is enough.
    EvalMultKeysGen = KeyTables.EvalMultKeyGen
    SparseKeyGen = KeyTables.KeyGen

    def KeySwitchGen(self, oldPrivateKey: PrivateKey, newPrivateKey: PrivateKey) -> EvalKey:
        old, new = self._native_secret(oldPrivateKey), self._native_secret(newPrivateKey)
        return EvalKey(self, secret_switch.create_key(self.runtime.engine, old, new), old.key_id)

    def KeySwitch(self, ciphertext: Ciphertext, evalKey: EvalKey) -> Ciphertext:
        """Return the ciphertext under the new secret key of `evalKey`, and with that key's tag."""
        x = self._checked("KeySwitch", ciphertext, Ciphertext)
        key = self._checked("KeySwitch", evalKey, EvalKey)
        if key.source_tag != x.GetKeyTag():
            raise MaterialError(
                "KeySwitch: the key does not switch from this ciphertext's secret key. Call "
                "KeySwitchGen with that secret key as its first argument, and the new one second"
            )
        value = secret_switch.switch(self.runtime.engine, self._relinearized(x), key.native)
        return Ciphertext(self, value, x.level_state, x.slot_count)

    def KeySwitchInPlace(self, ciphertext: Ciphertext, evalKey: EvalKey) -> None:
        result = self.KeySwitch(ciphertext, evalKey)
        ciphertext.overwrite_with(result)

    # OpenFHE's extended ciphertexts postpone the division by the special primes. Here each result
    # is divided at once, so these three calls work on ordinary ciphertexts.
    def KeySwitchExt(self, ciphertext: Ciphertext, addFirst: bool) -> Ciphertext:
        _require_whole_ciphertext("KeySwitchExt", addFirst)
        return self._checked("KeySwitchExt", ciphertext, Ciphertext).Clone()

    def EvalFastRotationExt(
        self, ciphertext: Ciphertext, index: int, digits: Ciphertext, addFirst: bool
    ) -> Ciphertext:
        _require_whole_ciphertext("EvalFastRotationExt", addFirst)
        return self.EvalFastRotation(ciphertext, index, digits)

    def KeySwitchDown(self, ciphertext: Ciphertext) -> Ciphertext:
        return self._checked("KeySwitchDown", ciphertext, Ciphertext).Clone()

    def ClearBootstrapPrecom(self) -> None:
        """Free the bootstraps' encoded constants. The next bootstrap encodes them again."""
        for setup in self.bootstrap_setups.values():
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
        return EncodingParams(self.runtime)

    def GetScalingFactorReal(self, level: int) -> float:
        """Return 2^ScalingModSize, as `GetScalingFactor` does for a rescaled ciphertext."""
        as_integer(level, "level", 0)
        return float(2 ** self.GetPlaintextModulus())

    def GetPlaintextModulus(self) -> int:
        return self.GetEncodingParams().GetPlaintextModulus()

    def GetCompositeDegree(self) -> int:
        return self._levels.towers_per_level

    def GetRegisterWordSize(self) -> int:
        return int(self.runtime.options["RegisterWordSize"])

    def GetDigitSize(self) -> int:
        return int(self.runtime.options["DigitSize"])

    def GetKeySwitchTechnique(self) -> Any:
        return self.runtime.options["KeySwitchTechnique"]

    def GetNoiseEstimate(self) -> float:
        return float(self.runtime.options["NoiseEstimate"])

    def SetNoiseEstimate(self, noiseEstimate: float) -> None:
        _, check = OPTIONS["NoiseEstimate"]
        self.runtime.options["NoiseEstimate"] = check(noiseEstimate, "noiseEstimate")

    def GetKeyGenLevel(self) -> int:
        return self._key_generation_level

    def SetKeyGenLevel(self, level: int) -> None:
        """Store the number for `GetKeyGenLevel`. It has no effect, as keys serve every level."""
        self._key_generation_level = as_integer(level, "level", 0)

    def GetCKKSBootCorrectionFactor(self) -> int:
        return self._correction_factor

    def SetCKKSBootCorrectionFactor(self, cf: int) -> None:
        """Store the number for its getter. Ringloom's bootstrap does not use it."""
        self._correction_factor = as_integer(cf, "cf", 0)

    def GetRootOfUnity(self) -> int:
        """Return 0, as OpenFHE does, because each prime has a root of unity of its own."""
        return 0

    def getSchemeId(self) -> Any:
        return SCHEME.CKKSRNS_SCHEME

    def SerializedObjectName(self) -> str:
        return "CryptoContext"

    @staticmethod
    def SerializedVersion() -> int:
        return 1


def _require_whole_ciphertext(call: str, add_first: bool) -> None:
    """Refuse `addFirst=False`, with which OpenFHE leaves out a ciphertext's first component."""
    if not add_first:
        raise NotSupportedError(
            f"{call} with addFirst=False is not supported. {RAW_POLYNOMIALS.reason}"
        )
