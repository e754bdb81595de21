"""Saves and loads the evaluation keys of `compat.openfhe`, in the format of `files.py`.

OpenFHE keeps two kinds of key apart, and the argument `kind` chooses between them. `PRODUCT_KEYS`
are the relinearization keys. `ROTATION_KEYS` also include the conjugation key and the keys of
bootstraps. A bootstrap's keys have parameters of their own, and all other keys are called ordinary.

A tag identifies a secret key. As an argument, the empty tag stands for all secret keys.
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
    """Return the context's rotation keys for a tag. As in OpenFHE, they include bootstrap keys."""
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
    return files.packed_values(kind, context, _sets_by_tag(ordinary_keys(context, kind, tag)))


def packed_map(key_map: EvalKeyMap) -> Contents:
    """Return the contents of a file with the keys of a map."""
    return files.packed_values(ROTATION_KEYS, key_map.context, key_sets(key_map))


def packed_eval_keys(keys: Sequence[EvalKey]) -> Contents:
    """Return the contents of a file with these keys, and the `source_tag` of each."""
    context = keys[0].context
    values = [checked_argument(context, "Serialize", key, EvalKey).native for key in keys]
    sources = [{"tag": key.source_tag} for key in keys]
    return files.packed_values("EvalKey", context, values, sources=sources)


def key_sets(key_map: EvalKeyMap) -> list[EvaluationKeys]:
    """Return a map's keys as sets: the ordinary keys of each secret key, then each bootstrap's."""
    return [*_sets_by_tag(key_map.ordinary_keys), *key_map.bootstrap_keys]


def load_eval_keys(file: Origin, context_class: Any, security_bits: int | None) -> list[EvalKey]:
    """Load the keys that `packed_eval_keys` saved. This does not insert them into a context."""
    record, options, values = files.unpacked(file, "EvalKey", security_bits)
    context = files.context_for(options, context_class)
    sources = [entry.optional("tag", str) for entry in record.records("sources")]
    if not values or len(sources) != len(values):
        raise FormatError(
            f"the file must hold one or more keys and a source entry for each, found {len(values)} "
            f"keys and {len(sources)} entries"
        )
    for value, source in zip(values, sources, strict=True):
        switches_secret = isinstance(value, RotationKey) and value.step == 0
        fits = isinstance(value, RelinearizationKey) if source is None else switches_secret
        if not fits or value.config != context.runtime.config:
            raise FormatError(
                "each key in the file must have the file's parameters, and be a relinearization "
                "key or, if it has a source tag, a key from KeySwitchGen"
            )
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
        raise ParameterError(
            "found no context for the keys. Make or load one with the options that the keys were "
            "made under, since a context with other parameters cannot use them"
        )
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
            raise FormatError(
                "expected only sets of evaluation keys, each with the parameters of the context or "
                "of one of its bootstraps"
            )
    for context, setups in zip(contexts, merged, strict=True):
        context.bootstrap_setups.update(setups)
        for item in sets:
            attached = [s for s in setups.values() if s.circuit.fits(item)]
            context.add_keys(() if attached else item)
            for setup in attached:
                setup.keys[str(item.key_id)] = item


def _sets_by_tag(keys: Iterable[Any]) -> list[EvaluationKeys]:
    """Group the keys into one set for each secret key."""
    owned = defaultdict(list)
    for key in keys:
        owned[key.key_id].append(key)
    return [EvaluationKeys(group) for group in owned.values()]
