"""The CryptoContext's calls that list, insert, save, load and clear evaluation keys.

In OpenFHE these calls are static, because its keys are in tables that the whole process shares.
Here keys belong to a context. So each call is written as a function of a list of contexts, and
`on_contexts` turns it into a method. `key_files.py` explains the kinds of key and their tags.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from ringloom.compat import files, key_files
from ringloom.compat.bootstrapping import Bootstrapping
from ringloom.compat.key_files import PRODUCT_KEYS, ROTATION_KEYS
from ringloom.compat.rotations import has_key_for_index, indexes_of_automorphism
from ringloom.compat.values import EvalKey, EvalKeyMap
from ringloom.config.arguments import as_integers, as_items
from ringloom.errors import MaterialError, ParameterError, StateError
from ringloom.serialization.paths import PathLike

T = TypeVar("T")
Contexts = Sequence["KeyTables"]


class on_contexts(Generic[T]):
    """A descriptor for a method that can be called on one context or on the class.

    The wrapped function takes a list of contexts first. For `cc.ClearEvalMultKeys()` that list is
    `[cc]`, and for `CryptoContext.ClearEvalMultKeys()` it is `live_contexts()`.
    """

    def __init__(self, function: Callable[..., T]) -> None:
        self._function = function
        functools.update_wrapper(self, function)
        self._on_the_class = functools.partial(self)
        # The signature that callers see leaves out the list of contexts.
        vars(self._on_the_class)["__signature__"] = inspect.signature(
            functools.partial(function, [])
        )

    def __get__(self, context: "KeyTables | None", owner: type) -> Callable[..., T]:
        if context is None:
            return self._on_the_class
        return functools.partial(self._function, [context])

    def __call__(self, *arguments: Any, **keywords: Any) -> T:
        if arguments and isinstance(arguments[0], KeyTables):
            # This is the form `CryptoContext.Call(cc, ...)`, which any unbound method allows.
            return self._function([arguments[0]], *arguments[1:], **keywords)
        return self._function(live_contexts(), *arguments, **keywords)


def live_contexts() -> list["KeyTables"]:
    """Return the contexts of `compat.openfhe` that exist and have not been released."""
    return [context for context in KeyTables.live if isinstance(context, KeyTables)]


def context_holding(contexts: Contexts, kind: str, tag: str) -> "KeyTables":
    """Return the context that holds keys of this kind for the secret key `tag`.

    If several do, the one with the most such keys is chosen, not counting bootstrap keys. With an
    empty tag, it is an error if more than one context has keys of the kind.
    """
    found = [context for context in contexts if any(tag in ("", t) for t in _tags(context, kind))]
    if not found:
        raise ParameterError(f"there are no {kind}" + (f" for the tag {tag!r}" if tag else ""))
    if len(found) > 1 and not tag:
        raise ParameterError(
            f"{len(found)} contexts have {kind}. Choose by passing a secret key's GetKeyTag()"
        )
    return max(found, key=lambda context: len(key_files.ordinary_keys(context, kind, tag)))


def _tags(context: "KeyTables", kind: str) -> set[str]:
    """Return the tags of the secret keys for which the context has keys of this kind."""
    tags = {key.key_id for key in key_files.ordinary_keys(context, kind, "")}
    if kind == ROTATION_KEYS:
        tags.update(*(setup.keys for setup in context.bootstrap_setups.values()))
    return tags


def _save(contexts: Contexts, kind: str, filename: PathLike, tag: str) -> bool:
    return files.save(
        filename, key_files.packed_keys(context_holding(contexts, kind, tag), kind, tag)
    )


def _load(contexts: Contexts, kind: str, filename: PathLike) -> bool:
    if not files.is_readable(filename):
        return False
    key_files.load_keys(filename, kind, contexts)
    return True


def _forget(contexts: Contexts, kind: str) -> None:
    """Remove all keys of this kind from the contexts."""
    for context in contexts:
        context.remove_keys(key_files.ordinary_keys(context, kind, ""))
        if kind == ROTATION_KEYS:
            for setup in context.bootstrap_setups.values():
                setup.keys.clear()


def _check_tag(given: str, keys: Iterable[Any]) -> None:
    """Raise if a key has another tag than `given`. An empty `given` accepts all keys."""
    for key in keys:
        if given not in ("", key.key_id):
            raise MaterialError(f"the keys have the tag {key.key_id!r}, not {given!r}")


def _save_product_keys(
    contexts: Contexts, filename: PathLike, sertype: Any, keyTag: str = ""
) -> bool:
    """Save the relinearization keys for a tag, and return whether the file was written."""
    return _save(contexts, PRODUCT_KEYS, filename, keyTag)


def _save_rotation_keys(
    contexts: Contexts,
    filename: PathLike,
    sertype: Any,
    keyTag: Any = "",
    cryptoContext: Any = None,
) -> bool:
    """Save rotation keys. As in OpenFHE, `keyTag` may also be the context whose keys to save."""
    if isinstance(keyTag, KeyTables):
        keyTag, cryptoContext = "", keyTag
    return _save([cryptoContext] if cryptoContext else contexts, ROTATION_KEYS, filename, keyTag)


def _load_product_keys(contexts: Contexts, filename: PathLike, sertype: Any) -> bool:
    """Load relinearization keys, and return whether the file could be opened."""
    return _load(contexts, PRODUCT_KEYS, filename)


def _load_rotation_keys(contexts: Contexts, filename: PathLike, sertype: Any) -> bool:
    """Load rotation and bootstrap keys, and return whether the file could be opened."""
    return _load(contexts, ROTATION_KEYS, filename)


def _product_key_vector(contexts: Contexts, keyTag: str = "") -> list[EvalKey]:
    context = context_holding(contexts, PRODUCT_KEYS, keyTag)
    return [EvalKey(context, key) for key in key_files.ordinary_keys(context, PRODUCT_KEYS, keyTag)]


def _rotation_key_map(contexts: Contexts, keyTag: str = "") -> EvalKeyMap:
    return key_files.rotation_key_map(context_holding(contexts, ROTATION_KEYS, keyTag), keyTag)


def _all_product_keys(contexts: Contexts) -> dict[str, list[EvalKey]]:
    tags = set[str]().union(*(_tags(context, PRODUCT_KEYS) for context in contexts))
    return {tag: _product_key_vector(contexts, tag) for tag in sorted(tags)}


def _all_rotation_keys(contexts: Contexts) -> dict[str, EvalKeyMap]:
    tags = set[str]().union(*(_tags(context, ROTATION_KEYS) for context in contexts))
    return {tag: _rotation_key_map(contexts, tag) for tag in sorted(tags)}


def _insert_product_keys(
    contexts: Contexts, evalKeyVec: Sequence[EvalKey], keyTag: str = ""
) -> None:
    keys = as_items(evalKeyVec, "evalKeyVec")
    if not all(isinstance(key, EvalKey) and key.source_tag is None for key in keys):
        raise StateError("InsertEvalMultKey: expected the keys that GetEvalMultKeyVector returns")
    _check_tag(keyTag, (key.native for key in keys))
    for key in keys:
        for context in key_files.contexts_with(key.native.config, contexts):
            context.add_keys([key.native])


def _insert_rotation_keys(contexts: Contexts, evalKeyMap: EvalKeyMap, keyTag: str = "") -> None:
    if not isinstance(evalKeyMap, EvalKeyMap):
        raise StateError(f"expected an EvalKeyMap, found {type(evalKeyMap).__name__}")
    source, sets = evalKeyMap.context, key_files.key_sets(evalKeyMap)
    _check_tag(keyTag, sets)
    setups = files.setups_of(source) if evalKeyMap.bootstrap_keys else []
    key_files.install(key_files.contexts_with(source.runtime.config, contexts), setups, sets)


def _existing_indices(contexts: Contexts, keyTag: str = "") -> list[int]:
    """Return the Galois elements that have a key, leaving out the keys of bootstraps."""
    keys = (k for c in contexts for k in key_files.ordinary_keys(c, ROTATION_KEYS, keyTag))
    return sorted({key.type.galois_element(key.config) for key in keys})


def _indices_without_key(contexts: Contexts, keyTag: str, indices: Iterable[int]) -> set[int]:
    """Return the Galois elements among `indices` for which no context has keys under `keyTag`."""

    def has_keys(context: KeyTables, element: int) -> bool:
        if not 0 < element < context.GetCyclotomicOrder():
            return False
        indexes = indexes_of_automorphism(context.runtime.config, element)
        return all(has_key_for_index(context, keyTag, index) for index in indexes)

    elements = as_integers(sorted(indices), "indices")
    return {i for i in elements if not any(has_keys(context, i) for context in contexts)}


def _clear_product_keys(contexts: Contexts) -> None:
    _forget(contexts, PRODUCT_KEYS)


def _clear_rotation_keys(contexts: Contexts) -> None:
    _forget(contexts, ROTATION_KEYS)


def _clear_all_keys(contexts: Contexts) -> None:
    _forget(contexts, PRODUCT_KEYS)
    _forget(contexts, ROTATION_KEYS)


class KeyTables(Bootstrapping):
    """The layer of OpenFHE's CryptoContext that has its static calls on evaluation keys.

    The keys for sums are rotation keys, so `GetEvalSumKeyMap` is the same call as
    `GetEvalAutomorphismKeyMap`, and likewise for the other `Sum` calls.
    """

    SerializeEvalMultKey = on_contexts(_save_product_keys)
    SerializeEvalAutomorphismKey = SerializeEvalSumKey = on_contexts(_save_rotation_keys)
    DeserializeEvalMultKey = on_contexts(_load_product_keys)
    DeserializeEvalAutomorphismKey = DeserializeEvalSumKey = on_contexts(_load_rotation_keys)
    GetEvalMultKeyVector = on_contexts(_product_key_vector)
    GetEvalAutomorphismKeyMap = GetEvalSumKeyMap = on_contexts(_rotation_key_map)
    GetAllEvalMultKeys = on_contexts(_all_product_keys)
    GetAllEvalAutomorphismKeys = GetAllEvalSumKeys = on_contexts(_all_rotation_keys)
    InsertEvalMultKey = on_contexts(_insert_product_keys)
    InsertEvalAutomorphismKey = InsertEvalSumKey = on_contexts(_insert_rotation_keys)
    GetExistingEvalAutomorphismKeyIndices = on_contexts(_existing_indices)
    GetEvalAutomorphismNoKeyIndices = on_contexts(_indices_without_key)
    ClearEvalMultKeys = on_contexts(_clear_product_keys)
    ClearEvalAutomorphismKeys = on_contexts(_clear_rotation_keys)
    ClearStaticMapsAndVectors = on_contexts(_clear_all_keys)

    @staticmethod
    def GetUniqueValues(oldValues: Iterable[int], newValues: Iterable[int]) -> set[int]:
        return set(newValues) - set(oldValues)
