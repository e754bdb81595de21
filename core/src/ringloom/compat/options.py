"""OpenFHE's enums, and its `CCParams` with the default and the check of each option."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from ringloom.compat import exclusions
from ringloom.compat.exclusions import ExplainsMissingNames
from ringloom.compat.keywords import also_named
from ringloom.config.arguments import as_integer, as_real
from ringloom.errors import NotSupportedError, ParameterError


class PKESchemeFeature(IntEnum):
    """The features that `Enable` takes. `PRE`, `MULTIPARTY` and `SCHEMESWITCH` are refused."""

    PKE = 1
    KEYSWITCH = 2
    PRE = 4
    LEVELEDSHE = 8
    ADVANCEDSHE = 16
    MULTIPARTY = 32
    FHE = 64
    SCHEMESWITCH = 128


class SecurityLevel(IntEnum):
    """The values for `SetSecurityLevel`. The quantum levels are refused."""

    HEStd_128_classic = 0
    HEStd_192_classic = 1
    HEStd_256_classic = 2
    HEStd_128_quantum = 3
    HEStd_192_quantum = 4
    HEStd_256_quantum = 5
    HEStd_NotSet = 6


class ScalingTechnique(IntEnum):
    """The values for `SetScalingTechnique`, which decide the levels that a context reports."""

    FIXEDMANUAL = 0
    FIXEDAUTO = 1
    FLEXIBLEAUTO = 2
    FLEXIBLEAUTOEXT = 3
    COMPOSITESCALINGAUTO = 4
    COMPOSITESCALINGMANUAL = 5
    NORESCALE = 6
    INVALID_RS_TECHNIQUE = 7


class KeySwitchTechnique(IntEnum):
    """The values for `SetKeySwitchTechnique`. Ringloom always switches keys the hybrid way."""

    INVALID_KS_TECH = 0
    BV = 1
    HYBRID = 2


class SecretKeyDist(IntEnum):
    """The values for `SetSecretKeyDist`. Ringloom's secret is always uniform ternary."""

    GAUSSIAN = 0
    UNIFORM_TERNARY = 1
    SPARSE_TERNARY = 2
    SPARSE_ENCAPSULATED = 3


class CKKSDataType(IntEnum):
    """The values for `SetCKKSDataType`: whether messages are real or complex."""

    REAL = 0
    COMPLEX = 1


class DecryptionNoiseMode(IntEnum):
    """The values for `SetDecryptionNoiseMode`: whether `Decrypt` adds flooding noise."""

    FIXED_NOISE_DECRYPT = 0
    NOISE_FLOODING_DECRYPT = 1


class ExecutionMode(IntEnum):
    """The values for `SetExecutionMode`. `EXEC_NOISE_ESTIMATION` turns noise flooding off."""

    EXEC_EVALUATION = 0
    EXEC_NOISE_ESTIMATION = 1


class SCHEME(IntEnum):
    """OpenFHE's schemes. `getSchemeId` always returns `CKKSRNS_SCHEME`."""

    INVALID_SCHEME = 0
    CKKSRNS_SCHEME = 1
    BFVRNS_SCHEME = 2
    BGVRNS_SCHEME = 3


class PlaintextEncodings(IntEnum):
    """OpenFHE's encodings. `GetEncodingType` always returns `CKKS_PACKED_ENCODING`."""

    INVALID_ENCODING = 0
    COEF_PACKED_ENCODING = 1
    PACKED_ENCODING = 2
    STRING_ENCODING = 3
    CKKS_PACKED_ENCODING = 4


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
# `compat.openfhe` and `compat.fideslib` export each enum, and each of its members, by name.
ENUM_NAMES: dict[str, Any] = {kind.__name__: kind for kind in ENUMS} | {
    name: member for kind in ENUMS for name, member in kind.__members__.items()
}

# These members exist so that programs can import them. Using one raises an error with its reason.
_REFUSAL_REASONS = {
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
# The standard deviation of the error polynomials that Ringloom samples.
_DEVIATION = 3.24

# A check takes a value and its name for errors. It returns the value, or raises.
Check = Callable[[Any, str], Any]


def member_of(kind: type[IntEnum]) -> Check:
    """Return a check that accepts the supported members of the enum `kind`."""

    def check(value: Any, name: str) -> Any:
        if not isinstance(value, kind):
            members = ", ".join(x for x in kind.__members__ if x not in _REFUSAL_REASONS)
            raise ParameterError(
                f"{name} must be one of {members}, as a member of the enum {kind.__name__}; found "
                f"the {type(value).__name__} {value!r}"
            )
        if value.name in _REFUSAL_REASONS:
            raise NotSupportedError(
                f"{value.name} is not supported. {_REFUSAL_REASONS[value.name]}"
            )
        return value

    return check


def power_of_two(value: Any, name: str) -> int:
    """Return `value` as an integer. It must be a power of two up to 2^17, or 0 for the default."""
    if (number := as_integer(value, name, 0, 1 << 17)).bit_count() > 1:
        raise ParameterError(f"{name} must be a power of two, found {number}")
    return number


def _integer_check(low: int, high: int) -> Check:
    """Return a check for an integer from `low` to `high`."""
    return lambda value, name: as_integer(value, name, low, high)


def _as_deviation(value: Any, name: str) -> float:
    """Accept a standard deviation for the error polynomials, above 0 and up to `_DEVIATION`."""
    if not 0 < (number := as_real(value, name)) <= _DEVIATION:
        raise NotSupportedError(
            f"{name} {number} is not supported. Ringloom always samples errors with a standard "
            f"deviation of {_DEVIATION}, which meets any request up to that. Give a value above 0 "
            f"and at most {_DEVIATION}"
        )
    return number


def _as_bits(value: Any, name: str) -> float:
    if not -256 <= (number := as_real(value, name)) <= 256:
        raise ParameterError(f"{name} must be a number of bits from -256 to 256, found {number}")
    return number


def _enum_option(default: IntEnum) -> tuple[Any, Check]:
    """Return the entry in `OPTIONS` for an enum option with this default."""
    return default, member_of(type(default))


# Each option has a default and a check.
# Saved files leave out the options that have their default, so a default must never change.
OPTIONS: dict[str, tuple[Any, Check]] = {
    "MultiplicativeDepth": (1, _integer_check(0, 255)),
    "ScalingModSize": (50, _integer_check(15, 119)),
    "FirstModSize": (60, _integer_check(15, 120)),
    "RingDim": (0, power_of_two),
    "BatchSize": (0, power_of_two),
    "NumLargeDigits": (0, _integer_check(0, 256)),
    "DigitSize": (0, _integer_check(0, 120)),
    "MaxRelinSkDeg": (2, _integer_check(1, 255)),
    "StandardDeviation": (3.19, _as_deviation),
    "CompositeDegree": (1, _integer_check(1, 16)),
    "RegisterWordSize": (64, _integer_check(8, 128)),
    "NoiseEstimate": (0.0, _as_bits),
    "DesiredPrecision": (25.0, _as_bits),
    "StatisticalSecurity": (30, _integer_check(0, 256)),
    "NumAdversarialQueries": (1, _integer_check(1, 1 << 32)),
    "SecurityLevel": _enum_option(SecurityLevel.HEStd_128_classic),
    "ScalingTechnique": _enum_option(ScalingTechnique.FLEXIBLEAUTOEXT),
    "KeySwitchTechnique": _enum_option(KeySwitchTechnique.HYBRID),
    "SecretKeyDist": _enum_option(SecretKeyDist.UNIFORM_TERNARY),
    "CKKSDataType": _enum_option(CKKSDataType.REAL),
    "DecryptionNoiseMode": _enum_option(DecryptionNoiseMode.FIXED_NOISE_DECRYPT),
    "ExecutionMode": _enum_option(ExecutionMode.EXEC_EVALUATION),
}


class CCParams(ExplainsMissingNames):
    """The base of both libraries' parameter classes.

    It has `SetX(value)` and `GetX()` for each option X in `OPTIONS`. A setter also takes its
    argument by OpenFHE's keyword, as in `SetRingDim(ringDim=4096)`.
    """

    def __init__(self) -> None:
        self._options = {name: default for name, (default, _) in OPTIONS.items()}

    def GetScheme(self) -> Any:
        return SCHEME.CKKSRNS_SCHEME

    def option_values(self) -> dict[str, Any]:
        """Return the value of every option, by its name. This is not one of OpenFHE's calls."""
        return dict(self._options)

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
