"""Evaluation keys of `compat.openfhe` in files: a context's, a map of them, or single ones."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ringloom.compat import files, parameters
from ringloom.compat.bootstrapping import Bootstrapping
from ringloom.compat.values import EvalKey, EvalKeyMap
from ringloom.errors import FormatError, ParameterError
from ringloom.serialization.container import Contents
from ringloom.serialization.sources import Origin
from ringloom.values.keys import EvaluationKeys, RelinearizationKey, RotationKey

PRODUCT_KEYS, ROTATION_KEYS = "product keys", "rotation keys"


def ordinary_keys(context: Bootstrapping, kind: str, tag: str) -> list[Any]:
    """Return the keys of one kind, other than a bootstrap's. An empty tag stands for all tags."""
    return [
        key
        for owner, held in context._keys.items()
        if tag in ("", owner)
        for key in held.values()
        if isinstance(key, RelinearizationKey) == (kind == PRODUCT_KEYS)
    ]


def rotation_key_map(context: Bootstrapping, tag: str) -> EvalKeyMap:
    """A bootstrap's keys go with the rotation keys, as they do in OpenFHE."""
    of_bootstraps = [
        keys
        for setup in context._setups.values()
        for owner, keys in setup.keys.items()
        if tag in ("", owner)
    ]
    return EvalKeyMap(context, ordinary_keys(context, ROTATION_KEYS, tag), of_bootstraps)


def packed_keys(context: Bootstrapping, kind: str, tag: str) -> Contents:
    if kind == ROTATION_KEYS:
        return packed_map(rotation_key_map(context, tag))
    return files.packed_values(kind, context, _by_owner(ordinary_keys(context, kind, tag)))


def packed_map(key_map: EvalKeyMap) -> Contents:
    return files.packed_values(ROTATION_KEYS, key_map._context, key_sets(key_map))


def packed_eval_keys(keys: Sequence[EvalKey]) -> Contents:
    context = keys[0]._context
    values = [context._own("Serialize", key, EvalKey)._value for key in keys]
    sources = [{"tag": key._source_tag} for key in keys]
    return files.packed_values("EvalKey", context, values, sources=sources)


def key_sets(key_map: EvalKeyMap) -> list[EvaluationKeys]:
    return [*_by_owner(key_map._keys), *key_map._bootstrap_keys]


def load_eval_keys(file: Origin, make: Any, security_bits: int | None) -> list[EvalKey]:
    record, options, values = files.unpacked(file, "EvalKey", security_bits)
    context = files.context_for(options, make)
    sources = [entry.optional("tag", str) for entry in record.records("sources")]
    if not values or len(sources) != len(values):
        raise FormatError("the file does not state the purpose of each of its keys")
    for value, source in zip(values, sources, strict=True):
        switches_secret = isinstance(value, RotationKey) and value.step == 0
        fits = isinstance(value, RelinearizationKey) if source is None else switches_secret
        if not fits or value.config != context._config:
            raise FormatError("the file holds something other than its context's keys")
    return [EvalKey(context, value, source) for value, source in zip(values, sources, strict=True)]


def load_map(file: Origin, make: Any, security_bits: int | None) -> EvalKeyMap:
    """The map gets a context of its own, so that no other has its keys until it is inserted."""
    record, options, sets = files.unpacked(file, ROTATION_KEYS, security_bits)
    context = make(options)
    make.live.discard(context)
    install([context], files.setups_in(record), sets)
    return rotation_key_map(context, "")


def load_keys(file: Origin, kind: str, contexts: Sequence[Bootstrapping]) -> None:
    """Add a file's keys to each context that has their parameters.

    The security of the contexts was checked when they were made or loaded.
    """
    record, options, sets = files.unpacked(file, kind, None)
    setups = files.setups_in(record) if kind == ROTATION_KEYS else []
    install(contexts_with(parameters.config_for(options), contexts), setups, sets)


def contexts_with(config: Any, contexts: Sequence[Bootstrapping]) -> list[Bootstrapping]:
    if not (found := [context for context in contexts if context._config == config]):
        raise ParameterError("the keys are for other parameters than the context's")
    return found


def install(
    contexts: Sequence[Bootstrapping], wanted: list[files.SetupRequest], sets: Sequence[Any]
) -> None:
    """Give the contexts these bootstrap set-ups and sets of keys. A refusal changes no context."""
    merged = [files.merged_setups(context, wanted) for context in contexts]
    for setups, item in itertools.product(merged, sets):
        is_ordinary = isinstance(item, EvaluationKeys) and item.config == contexts[0]._config
        if not is_ordinary and not any(s.circuit.fits(item) for s in setups.values()):
            raise FormatError("the file holds something other than its context's keys")
    for context, setups in zip(contexts, merged, strict=True):
        context._setups.update(setups)
        for item in sets:
            attached = [s for s in setups.values() if s.circuit.fits(item)]
            context._add_keys(() if attached else item)
            for setup in attached:
                setup.keys[str(item.key_id)] = item


def _by_owner(keys: Iterable[Any]) -> list[EvaluationKeys]:
    owned = defaultdict(list)
    for key in keys:
        owned[key.key_id].append(key)
    return [EvaluationKeys(group) for group in owned.values()]
