"""The classes, functions and constants of OpenFHE and fideslib_py that are left out, and why."""

import fnmatch
from dataclasses import dataclass
from typing import Any

from ringloom.errors import NotSupportedError


@dataclass(frozen=True)
class Exclusion:
    """A group of names that are left out for one `reason`, which their errors quote.

    `patterns` are shell-style wildcards, separated by spaces. Each is matched against the whole
    name of a module's or a class's member.
    """

    reason: str
    patterns: str

    def covers(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self.patterns.split())


OTHER_SCHEMES = Exclusion(
    "It belongs to BFV, BGV or FHEW, or switches to one of them, and Ringloom has only CKKS",
    "*BFVRNS *BGVRNS *BinFHE* BINFHE_* BINGATE *LWE* RingGSW* KEYGEN_MODE *FHEW* *SchemeSwitch* "
    "SchSwchParams *SwkFC EvalCompareSwitchPrecompute SetParamsFromCKKSCryptocontext "
    "MakePackedPlaintext GetPackedValue* *CoefPacked* *StringPlaintext *StringValue "
    "SetIntVectorValue *Bound *ScalingFactorInt ?etPlaintextModulus *EvalAddCount *KeySwitchCount "
    "*EncryptionTechnique *MultiplicationTechnique STD[12]* TOY",
)
LOOKUP_TABLES = Exclusion(
    "It belongs to OpenFHE's lookup tables, whose inputs and results are ciphertexts of an integer "
    "scheme. EvalFEFuncBootstrap evaluates a function of CKKS values",
    "EvalFBT* GetFBTDepth EvalMVB* EvalHomDecoding *HermiteTrig*",
)
REENCRYPTION = Exclusion(
    "It belongs to proxy re-encryption, which Ringloom lacks. With both secret keys at hand, use "
    "KeySwitchGen",
    "ReKeyGen ReEncrypt ProxyReEncryptionMode *PREMode INDCPA *_HRA *PRENumHops *HopLevel",
)
THRESHOLD = Exclusion(
    "It belongs to OpenFHE's threshold protocols. For joint keys, use ringloom.multiparty",
    "Multi[AEKM]* *Multiparty* Int*Boot* *_MULTIPARTY* *CompressionLevel COMPACT SLACK "
    "ShareKeys RecoverSharedKey *ThresholdNumOfParties",
)
RAW_POLYNOMIALS = Exclusion(
    "It works on raw polynomials, which have other primes and scales in Ringloom than in OpenFHE",
    "DCRTPoly PolyVector ?etElements* RemoveElement CloneEmpty KeySwitchDownFirstElement Format "
    "SetFormat Decode GetPlaintextForDecrypt",
)
BOOKKEEPING = Exclusion(
    "It overwrites or exposes OpenFHE's own bookkeeping, which does not describe Ringloom's values",
    "SetLevel SetNoiseScaleDeg SetScalingFactor SetEncodingType SetCKKSDataType "
    "SetMultiplicativeDepth setSchemeId GetScheme SchemeBase get_ptr",
)
BOOTSTRAP_CACHE = Exclusion(
    "A bootstrap's constants have no cache of their own here. They count toward SetPlaintextCache",
    "*BootstrapCache* OffloadBootstrap*",
)
EXCLUSIONS = (
    LOOKUP_TABLES,
    OTHER_SCHEMES,
    REENCRYPTION,
    THRESHOLD,
    RAW_POLYNOMIALS,
    BOOKKEEPING,
    BOOTSTRAP_CACHE,
)


def not_supported(path: str) -> NotSupportedError:
    """Return the error that explains why `path` is missing.

    `path` is the name of a module's member, or has the form `Class.member`.
    """
    name = path.rpartition(".")[2]
    for exclusion in EXCLUSIONS:
        if exclusion.covers(name):
            return NotSupportedError(f"{path} is not supported. {exclusion.reason}")
    return NotSupportedError(
        f"{path} is not a name of this CKKS interface. Check its spelling, and whether it belongs "
        "to something that docs/migrating.md lists as left out"
    )


class ExplainsMissingNames:
    """A base class whose missing attributes raise an error that says why they are left out."""

    def __getattr__(self, name: str) -> Any:
        raise not_supported(f"{type(self).__name__}.{name}")
