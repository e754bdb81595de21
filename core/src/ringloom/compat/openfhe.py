"""The CKKS part of openfhe-python. `docs/migrating.md` lists the differences."""

import functools
from typing import Any, NoReturn

from ringloom.compat import files, options, series
from ringloom.compat.crypto_context import CryptoContext
from ringloom.compat.exclusions import not_supported
from ringloom.compat.key_tables import live_contexts
from ringloom.compat.serializing import (
    BINARY,
    JSON,
    LOADERS,
    DeserializeEvalAutomorphismKeyString,
    DeserializeEvalBootstrapKey,
    DeserializeEvalMultKeyString,
    Serialize,
    SerializeEvalAutomorphismKeyString,
    SerializeEvalBootstrapKey,
    SerializeEvalMultKeyString,
    SerializeToFile,
)
from ringloom.compat.series import SeriesPowers
from ringloom.compat.values import (
    Ciphertext,
    EncodingParams,
    EvalKey,
    EvalKeyMap,
    KeyPair,
    ParmType,
    Plaintext,
    PrivateKey,
    PublicKey,
)
from ringloom.errors import ParameterError

_OTHER_SCHEMES = ("BinFHEContext", "CCParamsBFVRNS", "CCParamsBGVRNS", "SchSwchParams")

__all__ = [
    "BINARY",
    "FHECKKSRNS",
    "JSON",
    "SERBINARY",
    "SERJSON",
    "CCParamsCKKSRNS",
    "Ciphertext",
    "ClearEvalMultKeys",
    "ClearEvalSumKeys",
    "CryptoContext",
    "DeserializeEvalAutomorphismKeyString",
    "DeserializeEvalBootstrapKey",
    "DeserializeEvalMultKeyString",
    "DisablePrecomputeCRTTablesAfterDeserializaton",
    "EnablePrecomputeCRTTablesAfterDeserializaton",
    "EncodingParams",
    "EvalChebyshevCoefficients",
    "EvalChebyshevFunctionPtxt",
    "EvalKey",
    "EvalKeyMap",
    "GenCryptoContext",
    "GetAllContexts",
    "GetMultiplicativeDepthByCoeffVector",
    "KeyPair",
    "ParmType",
    "Plaintext",
    "PrivateKey",
    "PublicKey",
    "ReleaseAllContexts",
    "Serialize",
    "SerializeEvalAutomorphismKeyString",
    "SerializeEvalBootstrapKey",
    "SerializeEvalMultKeyString",
    "SerializeToFile",
    "SeriesPowers",
    "get_native_int",
]

SERBINARY = SERJSON = type(BINARY)

EvalChebyshevCoefficients = series.chebyshev_coefficients
EvalChebyshevFunctionPtxt = series.chebyshev_in_the_clear
GetMultiplicativeDepthByCoeffVector = series.openfhe_series_depth


class CCParamsCKKSRNS(options.CCParams):
    pass


class FHECKKSRNS:
    GetBootstrapDepth = staticmethod(CryptoContext.GetBootstrapDepth)


def GenCryptoContext(params: CCParamsCKKSRNS) -> CryptoContext:
    if not isinstance(params, CCParamsCKKSRNS):
        raise ParameterError(f"expected CCParamsCKKSRNS, found {type(params).__name__}")
    context = CryptoContext(params._options)
    files.made_by_caller.add(context._config.fingerprint)
    return context


def get_native_int() -> int:
    return 64


def GetAllContexts() -> list[Any]:
    return live_contexts()


def ClearEvalMultKeys() -> None:
    CryptoContext.ClearEvalMultKeys()


def ClearEvalSumKeys() -> None:
    CryptoContext.ClearEvalAutomorphismKeys()


def ReleaseAllContexts() -> None:
    """Make the module forget them. Each goes when nothing else refers to it."""
    CryptoContext.live.difference_update(live_contexts())


def EnablePrecomputeCRTTablesAfterDeserializaton() -> None:
    """Tables are made when an operation first needs them, so this switch changes nothing."""


DisablePrecomputeCRTTablesAfterDeserializaton = EnablePrecomputeCRTTablesAfterDeserializaton


def __getattr__(name: str) -> Any:
    raise not_supported(name)


def _refuse(name: str, *args: Any) -> NoReturn:
    raise not_supported(name)


_MADE = {
    **options.ENUM_NAMES,
    **{name: functools.partial(_refuse, name) for name in _OTHER_SCHEMES},
    **LOADERS,
}
__all__ += list(_MADE)
globals().update(_MADE)
