"""OpenFHE's free functions that save and load. Each is exported by `compat.openfhe`."""

import base64
import functools
from enum import Enum
from typing import Any

from ringloom.compat import files, key_files
from ringloom.compat.crypto_context import CryptoContext
from ringloom.compat.key_files import PRODUCT_KEYS, ROTATION_KEYS
from ringloom.compat.key_tables import holder, live_contexts
from ringloom.compat.keywords import also_named
from ringloom.compat.values import EvalKey, EvalKeyMap, PrivateKey
from ringloom.errors import FormatError, MaterialError
from ringloom.serialization.container import Contents
from ringloom.serialization.paths import PathLike
from ringloom.serialization.sources import Origin, Stream

_Format = Enum("_Format", "BINARY JSON")
BINARY, JSON = _Format

_SAVED = ("CryptoContext", "Ciphertext", "PublicKey", "PrivateKey", "EvalKey", "EvalKeyMap")


def SerializeToFile(filename: PathLike, obj: Any, sertype: _Format) -> bool:
    return files.save(filename, _packed(obj), isinstance(obj, PrivateKey))


def Serialize(obj: Any, sertype: _Format) -> bytes | str:
    """Return the file's bytes or, for JSON, their Base64."""
    return _serialized(_packed(obj), sertype)


def SerializeEvalMultKeyString(sertype: _Format, keyTag: str = "") -> bytes | str:
    return _serialized_keys(PRODUCT_KEYS, sertype, keyTag)


def SerializeEvalAutomorphismKeyString(sertype: _Format, keyTag: str = "") -> bytes | str:
    return _serialized_keys(ROTATION_KEYS, sertype, keyTag)


@also_named("bytes sertype")
def DeserializeEvalMultKeyString(data: bytes | str, sertype: _Format) -> None:
    key_files.load_keys(_as_stream(data), PRODUCT_KEYS, live_contexts())


@also_named("bytes sertype")
def DeserializeEvalAutomorphismKeyString(data: bytes | str, sertype: _Format) -> None:
    key_files.load_keys(_as_stream(data), ROTATION_KEYS, live_contexts())


def SerializeEvalBootstrapKey(
    filename: PathLike, sertype: _Format, cc: CryptoContext, keyTag: str, slots: int
) -> bool:
    """Save the keys that `EvalBootstrapKeyGen` made for these slots, and no others."""
    setup, held = cc._setup_of(slots), cc._keys[keyTag]
    if keyTag not in setup.keys:
        raise MaterialError(
            f"call EvalBootstrapKeyGen for {setup.slots} slots, with that secret key"
        )
    names = {cc._key_for(index)[0] for index in cc._indexes_with_bootstrap()}
    ordinary = [key for name, key in held.items() if name in names]
    return SerializeToFile(filename, EvalKeyMap(cc, ordinary, [setup.keys[keyTag]]), sertype)


@also_named("filename sertype keyTag indexList")
def DeserializeEvalBootstrapKey(
    filename: PathLike, sertype: _Format, cc: Any, keyTag: Any, slots: int = 0
) -> bool:
    """Load all the file's keys. Given a tag and indices in place of `cc`, load them everywhere."""
    receiver = cc if isinstance(cc, CryptoContext) else CryptoContext
    return receiver.DeserializeEvalAutomorphismKey(filename, sertype)


def _from_file(
    what: str, filename: PathLike, sertype: _Format, *, security_bits: int | None = 128
) -> tuple[Any, bool]:
    if not files.is_readable(filename):
        return None, False
    return _loaded(what, filename, security_bits), True


@also_named("what str sertype")
def _from_string(
    what: str, data: bytes | str, sertype: _Format, *, security_bits: int | None = 128
) -> Any:
    return _loaded(what, _as_stream(data), security_bits)


def _loaded(what: str, file: Origin, security_bits: int | None) -> Any:
    if what == "EvalKeyMap":
        return key_files.load_map(file, CryptoContext, security_bits)
    if what == "EvalKeyMapVector":
        return key_files.load_eval_keys(file, CryptoContext, security_bits)
    if what == "EvalKey":
        key, *others = key_files.load_eval_keys(file, CryptoContext, security_bits)
        if others:
            raise FormatError("it holds a list of keys. Use DeserializeEvalKeyMapVectorString")
        return key
    return files.load(file, what, CryptoContext, security_bits)


def _packed(item: Any) -> Contents:
    if isinstance(item, EvalKeyMap):
        return key_files.packed_map(item)
    keys = item if isinstance(item, list | tuple) else [item]
    if keys and isinstance(keys[0], EvalKey):
        return key_files.packed_eval_keys(keys)
    return files.packed(item)


def _serialized_keys(kind: str, sertype: _Format, tag: str) -> bytes | str:
    return _serialized(
        key_files.packed_keys(holder(live_contexts(), kind, tag), kind, tag), sertype
    )


def _serialized(contents: Contents, sertype: _Format) -> bytes | str:
    data = contents.to_bytes()
    return base64.b64encode(data).decode() if sertype is JSON else data


def _as_stream(data: bytes | str) -> Stream:
    try:
        decoded = base64.b64decode(data) if isinstance(data, str) else bytes(memoryview(data))
    except (TypeError, ValueError) as error:
        raise FormatError(f"expected what Serialize returned: {error}") from None
    return Stream(decoded, "the data")


LOADERS: dict[str, Any] = {
    **{f"Deserialize{what}": functools.partial(_from_file, what) for what in _SAVED},
    **{f"Deserialize{what}String": functools.partial(_from_string, what) for what in _SAVED},
    "DeserializeEvalKeyMapVectorString": functools.partial(_from_string, "EvalKeyMapVector"),
}
