"""The CKKS part of openfhe-python. `docs/migrating.md` lists the differences."""

import base64
import collections
import functools
import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NoReturn

from ringloom.compat import files, options
from ringloom.compat.arithmetic import chebyshev_coefficients
from ringloom.compat.bootstrapping import Bootstrapping
from ringloom.compat.levels import State
from ringloom.compat.values import Ciphertext, KeyPair, Plaintext, PrivateKey, PublicKey
from ringloom.config.arguments import as_integer
from ringloom.errors import FormatError, ParameterError
from ringloom.serialization.container import Contents
from ringloom.serialization.paths import PathLike
from ringloom.serialization.sources import Stream

_OTHER_SCHEMES = ("BinFHEContext", "CCParamsBFVRNS", "CCParamsBGVRNS", "SchSwchParams")
_SAVED = ("CryptoContext", "Ciphertext", "PublicKey", "PrivateKey")

__all__ = [
    "BINARY",
    "FHECKKSRNS",
    "JSON",
    "CCParamsCKKSRNS",
    "Ciphertext",
    "ClearEvalMultKeys",
    "CryptoContext",
    "DeserializeEvalAutomorphismKeyString",
    "DeserializeEvalMultKeyString",
    "EvalChebyshevCoefficients",
    "GenCryptoContext",
    "KeyPair",
    "Plaintext",
    "PrivateKey",
    "PublicKey",
    "ReleaseAllContexts",
    "Serialize",
    "SerializeEvalAutomorphismKeyString",
    "SerializeEvalMultKeyString",
    "SerializeToFile",
    "get_native_int",
]

_Format = Enum("_Format", "BINARY JSON")
BINARY, JSON = _Format

EvalChebyshevCoefficients = chebyshev_coefficients


class CCParamsCKKSRNS(options.CCParams):
    pass


class FHECKKSRNS:
    GetBootstrapDepth = staticmethod(Bootstrapping.GetBootstrapDepth)


class CryptoContext(Bootstrapping):
    EvalAtIndex, EvalAtIndexKeyGen = Bootstrapping.EvalRotate, Bootstrapping.EvalRotateKeyGen
    ModReduce, ModReduceInPlace = Bootstrapping.Rescale, Bootstrapping.RescaleInPlace
    EvalMultAndRelinearize = Bootstrapping.EvalMult

    def EvalSumKeyGen(self, privateKey: PrivateKey) -> None:
        self.EvalRotateKeyGen(
            privateKey, [1 << k for k in range(self.GetBatchSize().bit_length() - 1)]
        )

    def EvalSum(self, ciphertext: Ciphertext, batchSize: int) -> Ciphertext:
        """Slot i gets the sum of `batchSize` values from i on, or a few more, as in OpenFHE.

        The count is rounded up to a multiple of the largest power of four below it.
        """
        below = as_integer(batchSize, "batchSize", 1) - 1
        unit = 4 ** (max(below.bit_length() - 1, 0) // 2)
        count = (below // unit + 1) * unit
        return self._sum("EvalSum", ciphertext, count, 1, f"EvalSumKeyGen on a batch of {count}")

    def EvalInnerProduct(
        self, x: Ciphertext, y: Ciphertext | Plaintext, batchSize: int
    ) -> Ciphertext:
        return self.EvalSum(self.EvalMult(x, y), batchSize)

    def EvalAddMany(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        return _in_pairs(
            self.EvalAdd, [self._own("EvalAddMany", x, Ciphertext) for x in ciphertextVec]
        )

    def EvalMultMany(self, ciphertextVec: Sequence[Ciphertext]) -> Ciphertext:
        return _in_pairs(
            self.EvalMult, [self._own("EvalMultMany", x, Ciphertext) for x in ciphertextVec]
        )

    def LevelReduce(
        self, ciphertext: Ciphertext, evalKey: None = None, levels: int = 1
    ) -> Ciphertext:
        x, count = self._own("LevelReduce", ciphertext, Ciphertext), as_integer(levels, "levels", 0)
        state = State(x._state.level + count * self._levels.is_manual, x._state.degree)
        return self._copy(x, self._levels.checked(state, "LevelReduce"))

    def EvalFastRotationPrecompute(self, ciphertext: Ciphertext) -> Ciphertext:
        """The engines never store digits, so each fast rotation is an ordinary one."""
        return self._own("EvalFastRotationPrecompute", ciphertext, Ciphertext)

    def EvalFastRotation(
        self, ciphertext: Ciphertext, index: int, m: Any = None, digits: Any = None
    ) -> Ciphertext:
        order, digits = (None, m) if digits is None else (m, digits)
        self._own("EvalFastRotation", digits, Ciphertext)
        if order not in (None, self.GetCyclotomicOrder()):
            raise ParameterError(f"m must be the cyclotomic order {self.GetCyclotomicOrder()}: {m}")
        return self.EvalRotate(ciphertext, index)

    def EvalPoly(self, ciphertext: Ciphertext, coefficients: Sequence[complex]) -> Ciphertext:
        return self._series("EvalPoly", ciphertext, self._coefficients(coefficients), None)

    def EvalChebyshevFunction(
        self,
        func: Callable[[float], float],
        ciphertext: Ciphertext,
        a: float,
        b: float,
        degree: int,
    ) -> Ciphertext:
        return self.EvalChebyshevSeries(
            ciphertext, chebyshev_coefficients(func, a, b, degree), a, b
        )

    def EvalLogistic(self, ciphertext: Ciphertext, a: float, b: float, degree: int) -> Ciphertext:
        return self.EvalChebyshevFunction(
            lambda x: (1 + math.tanh(x / 2)) / 2, ciphertext, a, b, degree
        )

    def EvalSin(self, ciphertext: Ciphertext, a: float, b: float, degree: int) -> Ciphertext:
        return self.EvalChebyshevFunction(math.sin, ciphertext, a, b, degree)

    def EvalCos(self, ciphertext: Ciphertext, a: float, b: float, degree: int) -> Ciphertext:
        return self.EvalChebyshevFunction(math.cos, ciphertext, a, b, degree)

    def EvalDivide(self, ciphertext: Ciphertext, a: float, b: float, degree: int) -> Ciphertext:
        """The reciprocal."""
        if a < 0 < b:
            raise ParameterError(f"EvalDivide: 1/x has a pole within [{a}, {b}]")
        return self.EvalChebyshevFunction(lambda x: 1 / x, ciphertext, a, b, degree)

    def SerializeEvalMultKey(self, filename: PathLike, sertype: _Format, keyTag: str = "") -> bool:
        return files.save(filename, files.packed_keys(self, False, keyTag))

    def SerializeEvalAutomorphismKey(
        self, filename: PathLike, sertype: _Format, keyTag: str = ""
    ) -> bool:
        return files.save(filename, files.packed_keys(self, True, keyTag))

    def DeserializeEvalMultKey(self, filename: PathLike, sertype: _Format) -> bool:
        return self._load_keys(filename, False)

    def DeserializeEvalAutomorphismKey(self, filename: PathLike, sertype: _Format) -> bool:
        return self._load_keys(filename, True)

    SerializeEvalSumKey, DeserializeEvalSumKey = (
        SerializeEvalAutomorphismKey,
        DeserializeEvalAutomorphismKey,
    )

    def ClearEvalMultKeys(self) -> None:
        self._forget(rotations=False)

    def ClearEvalAutomorphismKeys(self) -> None:
        self._forget(rotations=True)

    def _load_keys(self, filename: PathLike, rotations: bool) -> bool:
        if not files.is_readable(filename):
            return False
        files.load_keys(filename, rotations, [self])
        return True

    def _forget(self, rotations: bool) -> None:
        self._evaluators.clear()
        for tag, keys in self._keys.items():
            self._keys[tag] = {
                n: key for n, key in keys.items() if n.startswith("rotation") != rotations
            }
        for setup in self._setups.values() if rotations else ():
            setup.keys.clear()


def GenCryptoContext(params: CCParamsCKKSRNS) -> CryptoContext:
    if not isinstance(params, CCParamsCKKSRNS):
        raise ParameterError(f"expected CCParamsCKKSRNS, found {type(params).__name__}")
    context = CryptoContext(params._options)
    files.made_by_caller.add(context._config.fingerprint)
    return context


def get_native_int() -> int:
    return 64


def ClearEvalMultKeys() -> None:
    for context in _contexts():
        context.ClearEvalMultKeys()


def ReleaseAllContexts() -> None:
    """Make the module forget them. Each goes when nothing else refers to it."""
    CryptoContext.live.difference_update(_contexts())


def SerializeToFile(filename: PathLike, obj: Any, sertype: _Format) -> bool:
    return files.save(filename, files.packed(obj), isinstance(obj, PrivateKey))


def Serialize(obj: Any, sertype: _Format) -> bytes | str:
    """Return the file's bytes or, for JSON, their Base64."""
    return _serialized(files.packed(obj), sertype)


def SerializeEvalMultKeyString(sertype: _Format, keyTag: str = "") -> bytes | str:
    return _serialized(files.packed_keys(_holder(keyTag), False, keyTag), sertype)


def SerializeEvalAutomorphismKeyString(sertype: _Format, keyTag: str = "") -> bytes | str:
    return _serialized(files.packed_keys(_holder(keyTag), True, keyTag), sertype)


def DeserializeEvalMultKeyString(data: bytes | str, sertype: _Format) -> None:
    files.load_keys(_as_stream(data), False, _contexts())


def DeserializeEvalAutomorphismKeyString(data: bytes | str, sertype: _Format) -> None:
    files.load_keys(_as_stream(data), True, _contexts())


def __getattr__(name: str) -> Any:
    raise options.not_supported(name)


def _from_file(
    what: str, filename: PathLike, sertype: _Format, *, security_bits: int | None = 128
) -> tuple[Any, bool]:
    if not files.is_readable(filename):
        return None, False
    return files.load(filename, what, CryptoContext, security_bits), True


def _from_string(
    what: str, data: bytes | str, sertype: _Format, *, security_bits: int | None = 128
) -> Any:
    return files.load(_as_stream(data), what, CryptoContext, security_bits)


def _refuse(name: str, *args: Any) -> NoReturn:
    raise options.not_supported(name)


def _contexts() -> list[CryptoContext]:
    return [context for context in CryptoContext.live if isinstance(context, CryptoContext)]


def _holder(tag: str) -> CryptoContext:
    found = [c for c in _contexts() if any(keys for t, keys in c._keys.items() if tag in ("", t))]
    if len(found) != 1:
        raise ParameterError(
            f"{len(found)} contexts have such keys. Give one secret key's GetKeyTag()"
        )
    return found[0]


def _serialized(contents: Contents, sertype: _Format) -> bytes | str:
    data = contents.to_bytes()
    return base64.b64encode(data).decode() if sertype is JSON else data


def _as_stream(data: bytes | str) -> Stream:
    try:
        decoded = base64.b64decode(data) if isinstance(data, str) else bytes(memoryview(data))
    except (TypeError, ValueError) as error:
        raise FormatError(f"expected what Serialize returned: {error}") from None
    return Stream(decoded, "the data")


def _in_pairs(combine: Callable[[Any, Any], Ciphertext], items: list[Ciphertext]) -> Ciphertext:
    if not items:
        raise ParameterError("expected one or more ciphertexts")
    queue = collections.deque(items if items[1:] else [items[0].Clone()])
    while len(queue) > 1:
        queue.append(combine(queue.popleft(), queue.popleft()))
    return queue[0]


_MADE = {
    **options.ENUM_NAMES,
    **{name: functools.partial(_refuse, name) for name in _OTHER_SCHEMES},
    **{f"Deserialize{what}": functools.partial(_from_file, what) for what in _SAVED},
    **{f"Deserialize{what}String": functools.partial(_from_string, what) for what in _SAVED},
}
__all__ += list(_MADE)
globals().update(_MADE)
