"""The CKKS part of OpenFHE's Python interface, implemented on Ringloom.

Import this module in place of `openfhe`. `docs/migrating.md` lists the differences.
"""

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

_OTHER_SCHEME_CLASSES = ("BinFHEContext", "CCParamsBFVRNS", "CCParamsBGVRNS", "SchSwchParams")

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
    """The options for `GenCryptoContext`, with OpenFHE's names and defaults.

    Each option has a setter and a getter, such as `SetMultiplicativeDepth(3)` and
    `GetMultiplicativeDepth()`.
    """


class FHECKKSRNS:
    """The holder of `GetBootstrapDepth`, which gives the levels that a bootstrap takes."""

    GetBootstrapDepth = staticmethod(CryptoContext.GetBootstrapDepth)


def GenCryptoContext(params: CCParamsCKKSRNS) -> CryptoContext:
    """Return a new CryptoContext, whose Ringloom parameters meet the options in `params`."""
    if not isinstance(params, CCParamsCKKSRNS):
        raise ParameterError(f"expected CCParamsCKKSRNS, found {type(params).__name__}")
    context = CryptoContext(params.option_values())
    files.trusted_fingerprints.add(context.runtime.config.fingerprint)
    return context


def get_native_int() -> int:
    """Return 64, the number of bits in a machine word."""
    return 64


def GetAllContexts() -> list[Any]:
    """Return the contexts of this module that exist and have not been released."""
    return live_contexts()


def ClearEvalMultKeys() -> None:
    """Remove the relinearization keys from all contexts."""
    CryptoContext.ClearEvalMultKeys()


def ClearEvalSumKeys() -> None:
    """Remove all rotation, conjugation and bootstrap keys from all contexts, not only sum keys."""
    CryptoContext.ClearEvalAutomorphismKeys()


def ReleaseAllContexts() -> None:
    """Forget all contexts, so that `GetAllContexts` and the static calls do not see them.

    A context still works, and is freed when nothing refers to it.
    """
    CryptoContext.live.difference_update(live_contexts())


def EnablePrecomputeCRTTablesAfterDeserializaton() -> None:
    """Do nothing, because Ringloom makes its tables of constants when they are first needed."""


DisablePrecomputeCRTTablesAfterDeserializaton = EnablePrecomputeCRTTablesAfterDeserializaton


def __getattr__(name: str) -> Any:
    raise not_supported(name)


def _refuse(name: str, *args: Any) -> NoReturn:
    """Stand in for a class of another scheme, which a program can import and cannot use."""
    raise not_supported(name)


# The exports that are generated: the enums, other schemes' classes and the `Deserialize` functions.
_GENERATED_EXPORTS = {
    **options.ENUM_NAMES,
    **{name: functools.partial(_refuse, name) for name in _OTHER_SCHEME_CLASSES},
    **LOADERS,
}
__all__ += list(_GENERATED_EXPORTS)
globals().update(_GENERATED_EXPORTS)
