"""OpenFHE's enums and its `CCParams`."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from ringloom.compat import exclusions
from ringloom.compat.exclusions import ExplainsMissingNames
from ringloom.compat.keywords import also_named
from ringloom.config.arguments import as_integer, as_real
from ringloom.errors import NotSupportedError, ParameterError

PKESchemeFeature = IntEnum(
    "PKESchemeFeature",
    {
        "PKE": 1,
        "KEYSWITCH": 2,
        "PRE": 4,
        "LEVELEDSHE": 8,
        "ADVANCEDSHE": 16,
        "MULTIPARTY": 32,
        "FHE": 64,
        "SCHEMESWITCH": 128,
    },
)
SecurityLevel = IntEnum(
    "SecurityLevel",
    "HEStd_128_classic HEStd_192_classic HEStd_256_classic HEStd_128_quantum HEStd_192_quantum "
    "HEStd_256_quantum HEStd_NotSet",
    start=0,
)
ScalingTechnique = IntEnum(
    "ScalingTechnique",
    "FIXEDMANUAL FIXEDAUTO FLEXIBLEAUTO FLEXIBLEAUTOEXT COMPOSITESCALINGAUTO "
    "COMPOSITESCALINGMANUAL NORESCALE INVALID_RS_TECHNIQUE",
    start=0,
)
KeySwitchTechnique = IntEnum("KeySwitchTechnique", "INVALID_KS_TECH BV HYBRID", start=0)
SecretKeyDist = IntEnum(
    "SecretKeyDist", "GAUSSIAN UNIFORM_TERNARY SPARSE_TERNARY SPARSE_ENCAPSULATED", start=0
)
CKKSDataType = IntEnum("CKKSDataType", "REAL COMPLEX", start=0)
DecryptionNoiseMode = IntEnum(
    "DecryptionNoiseMode", "FIXED_NOISE_DECRYPT NOISE_FLOODING_DECRYPT", start=0
)
ExecutionMode = IntEnum("ExecutionMode", "EXEC_EVALUATION EXEC_NOISE_ESTIMATION", start=0)
SCHEME = IntEnum("SCHEME", "INVALID_SCHEME CKKSRNS_SCHEME BFVRNS_SCHEME BGVRNS_SCHEME", start=0)
PlaintextEncodings = IntEnum(
    "PlaintextEncodings",
    "INVALID_ENCODING COEF_PACKED_ENCODING PACKED_ENCODING STRING_ENCODING CKKS_PACKED_ENCODING",
    start=0,
)

ENUMS: tuple[type[IntEnum], ...] = (
    PKESchemeFeature,
    SecurityLevel,
    ScalingTechnique,
    KeySwitchTechnique,
    SecretKeyDist,
    CKKSDataType,
    DecryptionNoiseMode,
    ExecutionMode,
    SCHEME,
    PlaintextEncodings,
)
ENUM_NAMES: dict[str, Any] = {kind.__name__: kind for kind in ENUMS} | {
    name: member for kind in ENUMS for name, member in kind.__members__.items()
}

_REFUSED = {
    **dict.fromkeys(
        ("HEStd_128_quantum", "HEStd_192_quantum", "HEStd_256_quantum"),
        "There is no table of parameters for it. Use a classic level",
    ),
    "NORESCALE": "CKKS must rescale, so OpenFHE refuses it too. Use FLEXIBLEAUTO or FIXEDMANUAL",
    **dict.fromkeys(("INVALID_RS_TECHNIQUE", "INVALID_KS_TECH"), "It names no technique"),
    "PRE": exclusions.REENCRYPTION.reason,
    "MULTIPARTY": exclusions.THRESHOLD.reason,
    "SCHEMESWITCH": exclusions.OTHER_SCHEMES.reason,
}
_DEVIATION = 3.24  # of Ringloom's errors

Check = Callable[[Any, str], Any]


def member_of(kind: type[IntEnum]) -> Check:
    def check(value: Any, name: str) -> Any:
        if not isinstance(value, kind):
            raise ParameterError(f"{name} must be one of {list(kind.__members__)}, found {value!r}")
        if value.name in _REFUSED:
            raise NotSupportedError(f"{value.name} is not supported. {_REFUSED[value.name]}")
        return value

    return check


def power_of_two(value: Any, name: str) -> int:
    """Zero stands for the default."""
    if (number := as_integer(value, name, 0, 1 << 17)).bit_count() > 1:
        raise ParameterError(f"{name} must be a power of two, found {number}")
    return number


def _count(low: int, high: int) -> Check:
    return lambda value, name: as_integer(value, name, low, high)


def _deviation(value: Any, name: str) -> float:
    if not 0 < (number := as_real(value, name)) <= _DEVIATION:
        raise NotSupportedError(f"{name} {number} is not supported: it is always {_DEVIATION}")
    return number


def _bits(value: Any, name: str) -> float:
    if not -256 <= (number := as_real(value, name)) <= 256:
        raise ParameterError(f"{name} is a number of bits from -256 to 256, found {number}")
    return number


def _enum(default: IntEnum) -> tuple[Any, Check]:
    return default, member_of(type(default))


# Files leave out the options that have their default, so a default must never change.
OPTIONS: dict[str, tuple[Any, Check]] = {
    "MultiplicativeDepth": (1, _count(0, 255)),
    "ScalingModSize": (50, _count(15, 119)),
    "FirstModSize": (60, _count(15, 120)),
    "RingDim": (0, power_of_two),
    "BatchSize": (0, power_of_two),
    "NumLargeDigits": (0, _count(0, 256)),
    "DigitSize": (0, _count(0, 120)),
    "MaxRelinSkDeg": (2, _count(1, 255)),
    "StandardDeviation": (3.19, _deviation),
    "CompositeDegree": (1, _count(1, 16)),
    "RegisterWordSize": (64, _count(8, 128)),
    "NoiseEstimate": (0.0, _bits),
    "DesiredPrecision": (25.0, _bits),
    "StatisticalSecurity": (30, _count(0, 256)),
    "NumAdversarialQueries": (1, _count(1, 1 << 32)),
    "SecurityLevel": _enum(SecurityLevel.HEStd_128_classic),
    "ScalingTechnique": _enum(ScalingTechnique.FLEXIBLEAUTOEXT),
    "KeySwitchTechnique": _enum(KeySwitchTechnique.HYBRID),
    "SecretKeyDist": _enum(SecretKeyDist.UNIFORM_TERNARY),
    "CKKSDataType": _enum(CKKSDataType.REAL),
    "DecryptionNoiseMode": _enum(DecryptionNoiseMode.FIXED_NOISE_DECRYPT),
    "ExecutionMode": _enum(ExecutionMode.EXEC_EVALUATION),
}


class CCParams(ExplainsMissingNames):
    """`SetX(value)` and `GetX()` exist for each option X. OpenFHE names the argument `x`."""

    def __init__(self) -> None:
        self._options = {name: default for name, (default, _) in OPTIONS.items()}

    def GetScheme(self) -> Any:
        return SCHEME.CKKSRNS_SCHEME

    def __getattr__(self, name: str) -> Any:
        verb, option = name[:3], name[3:]
        if option not in OPTIONS or verb not in ("Get", "Set"):
            return super().__getattr__(name)
        if verb == "Get":
            return lambda: self._options[option]

        @also_named("ckksDataType" if option == "CKKSDataType" else option[0].lower() + option[1:])
        def set_option(value: Any) -> None:
            _, check = OPTIONS[option]
            self._options[option] = check(value, option)

        return set_option

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(x, 'name', x)}" for name, x in self._options.items())
        return f"<{type(self).__name__}: {', '.join(shown)}>"
