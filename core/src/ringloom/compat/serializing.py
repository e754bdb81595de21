"""OpenFHE's module-level functions that save and load, which `compat.openfhe` exports.

Everything is saved in Ringloom's format, which OpenFHE cannot read. So `sertype` matters only to
the functions that return the data instead of writing a file: `BINARY` gives the file's bytes, and
`JSON` gives those bytes in Base64.
"""

import base64
import functools
from collections.abc import Callable
from enum import Enum
from typing import Any

from ringloom.compat import files, key_files
from ringloom.compat.crypto_context import CryptoContext
from ringloom.compat.key_files import PRODUCT_KEYS, ROTATION_KEYS
from ringloom.compat.key_tables import context_holding, live_contexts
from ringloom.compat.keywords import also_named
from ringloom.compat.rotations import key_for_index
from ringloom.compat.values import EvalKey, EvalKeyMap, PrivateKey
from ringloom.errors import FormatError, MaterialError
from ringloom.serialization.container import Contents
from ringloom.serialization.paths import PathLike
from ringloom.serialization.sources import Origin, Stream


class _Format(Enum):
    """OpenFHE's `sertype`. `Serialize` returns bytes for `BINARY`, and Base64 text for `JSON`."""

    BINARY = 1
    JSON = 2


BINARY, JSON = _Format

# The OpenFHE classes that have loaders of their own.
_LOADABLE_CLASSES = (
    "CryptoContext",
    "Ciphertext",
    "PublicKey",
    "PrivateKey",
    "EvalKey",
    "EvalKeyMap",
)


def SerializeToFile(filename: PathLike, obj: Any, sertype: _Format) -> bool:
    """Save a context, ciphertext, key or key map, and return whether the file was written.

    The file has Ringloom's format, whichever `sertype` is given.
    """
    return files.save(filename, _packed(obj), isinstance(obj, PrivateKey))


def Serialize(obj: Any, sertype: _Format) -> bytes | str:
    """Return the bytes that `SerializeToFile` would write or, for `JSON`, their Base64 text."""
    return _serialized(_packed(obj), sertype)


def SerializeEvalMultKeyString(sertype: _Format, keyTag: str = "") -> bytes | str:
    """Return the relinearization keys of the secret key `keyTag`, as `Serialize` would.

    With no tag it returns all of them, if only one context has any.
    """
    return _serialized_keys(PRODUCT_KEYS, sertype, keyTag)


def SerializeEvalAutomorphismKeyString(sertype: _Format, keyTag: str = "") -> bytes | str:
    """Return the rotation and bootstrap keys of the secret key `keyTag`, as `Serialize` would.

    With no tag it returns all of them, if only one context has any.
    """
    return _serialized_keys(ROTATION_KEYS, sertype, keyTag)


@also_named("bytes sertype")
def DeserializeEvalMultKeyString(data: bytes | str, sertype: _Format) -> None:
    """Add the relinearization keys in `data` to every context that has their parameters."""
    key_files.load_keys(_as_stream(data), PRODUCT_KEYS, live_contexts())


@also_named("bytes sertype")
def DeserializeEvalAutomorphismKeyString(data: bytes | str, sertype: _Format) -> None:
    """Add the rotation and bootstrap keys in `data` to every context that has their parameters."""
    key_files.load_keys(_as_stream(data), ROTATION_KEYS, live_contexts())


def SerializeEvalBootstrapKey(
    filename: PathLike, sertype: _Format, cc: CryptoContext, keyTag: str, slots: int
) -> bool:
    """Save only the keys that `EvalBootstrapKeyGen` made for `slots` and the secret key `keyTag`.

    It returns whether the file was written.
    """
    setup, held = cc.existing_setup(slots), cc.keys_by_tag[keyTag]
    if keyTag not in setup.keys:
        raise MaterialError(
            f"call EvalBootstrapKeyGen for {setup.slots} slots, with the secret key whose tag is "
            f"{keyTag!r}"
        )
    names = {key_for_index(cc.runtime.config, index).name for index in cc.companion_indexes()}
    ordinary = [key for name, key in held.items() if name in names]
    return SerializeToFile(filename, EvalKeyMap(cc, ordinary, [setup.keys[keyTag]]), sertype)


@also_named("filename sertype keyTag indexList")
def DeserializeEvalBootstrapKey(
    filename: PathLike, sertype: _Format, cc: Any, keyTag: Any, slots: int = 0
) -> bool:
    """Load all of a file's keys into the context `cc`, and return whether the file was readable.

    OpenFHE's other overload takes a tag and a list of indices in place of `cc` and `keyTag`. The
    keys then go to every context that has their parameters.
    """
    receiver = cc if isinstance(cc, CryptoContext) else CryptoContext
    return receiver.DeserializeEvalAutomorphismKey(filename, sertype)


def _from_file(
    what: str, filename: PathLike, sertype: _Format, *, security_bits: int | None = 128
) -> tuple[Any, bool]:
    """Load a file, and return `(object, True)`, or `(None, False)` if it cannot be opened.

    The file's context must claim at least `security_bits` of security. The check is skipped for
    None, and if `GenCryptoContext` has made a context with the same parameters in this process.
    """
    if not files.is_readable(filename):
        return None, False
    return _loaded(what, filename, security_bits), True


@also_named("what str sertype")
def _from_string(
    what: str, data: bytes | str, sertype: _Format, *, security_bits: int | None = 128
) -> Any:
    """Return the object that `Serialize` turned into `data`.

    The object's context must claim at least `security_bits` of security. The check is skipped for
    None, and if `GenCryptoContext` has made a context with the same parameters in this process.
    """
    return _loaded(what, _as_stream(data), security_bits)


def _loaded(what: str, file: Origin, security_bits: int | None) -> Any:
    """Load an object of the OpenFHE class `what`, or a list of keys for "EvalKeyMapVector"."""
    if what == "EvalKeyMap":
        return key_files.load_map(file, CryptoContext, security_bits)
    if what == "EvalKeyMapVector":
        return key_files.load_eval_keys(file, CryptoContext, security_bits)
    if what == "EvalKey":
        key, *others = key_files.load_eval_keys(file, CryptoContext, security_bits)
        if others:
            raise FormatError(
                f"expected one EvalKey, found a list of {1 + len(others)}. Use "
                "DeserializeEvalKeyMapVectorString"
            )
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
        key_files.packed_keys(context_holding(live_contexts(), kind, tag), kind, tag), sertype
    )


def _serialized(contents: Contents, sertype: _Format) -> bytes | str:
    data = contents.to_bytes()
    return base64.b64encode(data).decode() if sertype is JSON else data


def _as_stream(data: bytes | str) -> Stream:
    """Return the result of `Serialize`, in either form, as a stream to read."""
    try:
        decoded = base64.b64decode(data) if isinstance(data, str) else bytes(memoryview(data))
    except (TypeError, ValueError) as error:
        raise FormatError(f"expected what Serialize returned: {error}") from None
    return Stream(decoded, "the data")


def _loader(load: Callable[..., Any], what: str) -> Callable[..., Any]:
    """Return `load` with its first argument fixed to `what`, keeping the docstring of `load`."""
    loader = functools.partial(load, what)
    loader.__doc__ = load.__doc__
    return loader


# The functions `DeserializeCiphertext`, `DeserializeCiphertextString` and so on, by their names.
LOADERS: dict[str, Any] = {
    **{f"Deserialize{what}": _loader(_from_file, what) for what in _LOADABLE_CLASSES},
    **{f"Deserialize{what}String": _loader(_from_string, what) for what in _LOADABLE_CLASSES},
    "DeserializeEvalKeyMapVectorString": _loader(_from_string, "EvalKeyMapVector"),
}
