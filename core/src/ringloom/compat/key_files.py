"""Saves and loads the evaluation keys of `compat.openfhe`, in the files of `files.py`.

OpenFHE keeps two kinds of key apart, and `kind` is one of them. Product keys are the
relinearization keys. Rotation keys include the conjugation key and the keys of bootstraps. A
bootstrap's keys have parameters of their own, and all other keys are called ordinary.

A tag identifies a secret key. Where a function takes one, the empty tag stands for all.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ringloom.compat import files, parameters
from ringloom.compat.bootstrapping import Bootstrapping
from ringloom.compat.values import EvalKey, EvalKeyMap, checked_argument
from ringloom.errors import FormatError, ParameterError
from ringloom.serialization.container import Contents
from ringloom.serialization.sources import Origin
from ringloom.values.keys import EvaluationKeys, RelinearizationKey, RotationKey

# The two kinds of key that OpenFHE keeps apart. Files store these names, so they must not change.
PRODUCT_KEYS, ROTATION_KEYS = "product keys", "rotation keys"


def ordinary_keys(context: Bootstrapping, kind: str, tag: str) -> list[Any]:
    """Return the context's Ringloom keys of this kind and tag, without those of bootstraps."""
    return [
        key
        for owner, held in context.keys_by_tag.items()
        if tag in ("", owner)
        for key in held.values()
        if isinstance(key, RelinearizationKey) == (kind == PRODUCT_KEYS)
    ]


def rotation_key_map(context: Bootstrapping, tag: str) -> EvalKeyMap:
    """Return the context's rotation keys for a tag. As in OpenFHE, they include a bootstrap's."""
    of_bootstraps = [
        keys
        for setup in context.bootstrap_setups.values()
        for owner, keys in setup.keys.items()
        if tag in ("", owner)
    ]
    return EvalKeyMap(context, ordinary_keys(context, ROTATION_KEYS, tag), of_bootstraps)


def packed_keys(context: Bootstrapping, kind: str, tag: str) -> Contents:
    """Return the contents of a file with the context's keys of this kind and tag."""
    if kind == ROTATION_KEYS:
        return packed_map(rotation_key_map(context, tag))
    return files.packed_values(kind, context, _by_owner(ordinary_keys(context, kind, tag)))


def packed_map(key_map: EvalKeyMap) -> Contents:
    """Return the contents of a file with the keys of a map."""
    return files.packed_values(ROTATION_KEYS, key_map.context, key_sets(key_map))


def packed_eval_keys(keys: Sequence[EvalKey]) -> Contents:
    """Return the contents of a file with these keys, and the tag that each switches from."""
    context = keys[0].context
    values = [checked_argument(context, "Serialize", key, EvalKey).native for key in keys]
    sources = [{"tag": key.source_tag} for key in keys]
    return files.packed_values("EvalKey", context, values, sources=sources)


def key_sets(key_map: EvalKeyMap) -> list[EvaluationKeys]:
    """Return a map's keys as sets: the ordinary keys of each secret key, then each bootstrap's."""
    return [*_by_owner(key_map.ordinary_keys), *key_map.bootstrap_keys]


def load_eval_keys(file: Origin, context_class: Any, security_bits: int | None) -> list[EvalKey]:
    """Load the keys that `packed_eval_keys` saved. This does not insert them into a context."""
    record, options, values = files.unpacked(file, "EvalKey", security_bits)
    context = files.context_for(options, context_class)
    sources = [entry.optional("tag", str) for entry in record.records("sources")]
    if not values or len(sources) != len(values):
        raise FormatError("the file does not state the purpose of each of its keys")
    for value, source in zip(values, sources, strict=True):
        switches_secret = isinstance(value, RotationKey) and value.step == 0
        fits = isinstance(value, RelinearizationKey) if source is None else switches_secret
        if not fits or value.config != context.runtime.config:
            raise FormatError("the file holds something other than its context's keys")
    return [EvalKey(context, value, source) for value, source in zip(values, sources, strict=True)]


def load_map(file: Origin, context_class: Any, security_bits: int | None) -> EvalKeyMap:
    """Load a map of rotation keys.

    The map belongs to a new context that static calls do not see. No other context therefore has
    the keys until the program inserts them.
    """
    record, options, sets = files.unpacked(file, ROTATION_KEYS, security_bits)
    context = context_class(options)
    context_class.live.discard(context)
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
    """Return those contexts that have the parameters `config`. Raise if there is none."""
    found = [context for context in contexts if context.runtime.config == config]
    if not found:
        raise ParameterError("the keys are for other parameters than the context's")
    return found


def install(
    contexts: Sequence[Bootstrapping], wanted: list[files.SetupRequest], sets: Sequence[Any]
) -> None:
    """Give each context the bootstrap set-ups `wanted` and the key sets `sets`.

    Everything is checked first, so an error leaves all contexts unchanged.
    """
    merged = [files.merged_setups(context, wanted) for context in contexts]
    for setups, item in itertools.product(merged, sets):
        is_ordinary = isinstance(item, EvaluationKeys) and item.config == contexts[0].runtime.config
        if not is_ordinary and not any(s.circuit.fits(item) for s in setups.values()):
            raise FormatError("the file holds something other than its context's keys")
    for context, setups in zip(contexts, merged, strict=True):
        context.bootstrap_setups.update(setups)
        for item in sets:
            attached = [s for s in setups.values() if s.circuit.fits(item)]
            context.add_keys(() if attached else item)
            for setup in attached:
                setup.keys[str(item.key_id)] = item


def _by_owner(keys: Iterable[Any]) -> list[EvaluationKeys]:
    """Group the keys into one set for each secret key."""
    owned = defaultdict(list)
    for key in keys:
        owned[key.key_id].append(key)
    return [EvaluationKeys(group) for group in owned.values()]
