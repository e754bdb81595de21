"""Contexts, keys and ciphertexts of `compat.openfhe`, in Ringloom's container."""

import itertools
import warnings
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from ringloom.compat import parameters
from ringloom.compat.bootstrapping import Bootstrapping, Setup
from ringloom.compat.levels import State
from ringloom.compat.options import OPTIONS, CCParams
from ringloom.compat.values import Ciphertext, PrivateKey, PublicKey
from ringloom.errors import FormatError, ParameterError
from ringloom.serialization import from_bytes, to_bytes
from ringloom.serialization.atomic import write_atomically
from ringloom.serialization.container import Contents, Writer, reading
from ringloom.serialization.paths import PathLike, as_given_path, as_path
from ringloom.serialization.records import Record
from ringloom.serialization.sources import Origin
from ringloom.values import keys, slots

KIND = "openfhe"

_HELD: dict[str, Any] = {
    "Ciphertext": slots.Ciphertext,
    "PublicKey": keys.PublicKey,
    "PrivateKey": keys.SecretKey,
}

# Only the caller can turn the security check off, by making such a context in this process.
made_by_caller: set[str] = set()


def packed(item: Any) -> Contents:
    if isinstance(item, Bootstrapping):
        return _packed("CryptoContext", item, [])
    if not isinstance(item, Ciphertext | PublicKey | PrivateKey):
        raise ParameterError(f"expected a context, key or ciphertext, found {type(item).__name__}")
    fields = {"state": [*item._state, item._slots]} if isinstance(item, Ciphertext) else {}
    return _packed(type(item).__name__, item._context, [item._value], **fields)


def packed_keys(context: Bootstrapping, rotations: bool, tag: str) -> Contents:
    """A bootstrap's keys go with the rotation keys, as they do in OpenFHE."""
    sets = [
        keys.EvaluationKeys(chosen)
        for owner, held in context._keys.items()
        if tag in ("", owner)
        if (
            chosen := [
                key for name, key in held.items() if name.startswith("rotation") == rotations
            ]
        )
    ]
    if rotations:
        sets += [x for s in context._setups.values() for o, x in s.keys.items() if tag in ("", o)]
    if not sets:
        raise ParameterError(f"the context has no such keys{f' for the tag {tag!r}' * bool(tag)}")
    return _packed(_key_kind(rotations), context, sets)


def save(path: PathLike, contents: Contents, secret: bool = False) -> bool:
    try:
        write_atomically(as_path(path), contents.write, secret=secret, overwrite=True)
    except OSError as error:
        warnings.warn(f"cannot save: {error}", stacklevel=3)
        return False
    return True


def is_readable(path: PathLike) -> bool:
    """Warn about a file that cannot be opened, for which OpenFHE returns False."""
    try:
        if not as_given_path(path).is_fifo():  # closing a pipe would end its writer
            as_given_path(path).open("rb").close()
    except OSError as error:
        warnings.warn(f"cannot load: {error}", stacklevel=3)
        return False
    return True


def load(file: Origin, what: str, make: Any, security_bits: int | None) -> Any:
    """Return the object, with a live context that has its options or else a new one."""
    record, options, values = _unpacked(file, what, security_bits)
    live = (c for c in make.live if isinstance(c, make) and c._options == options)
    context = make(options) if what == "CryptoContext" else next(live, None) or make(options)
    if what == "CryptoContext":
        context._setups = _merged_setups(context, record)
        return context
    if (
        len(values) != 1
        or not isinstance(value := values[0], _HELD[what])
        or value.config != context._config
    ):
        raise FormatError(f"the file does not hold one {what} of its own context")
    if what != "Ciphertext":
        return (PublicKey if what == "PublicKey" else PrivateKey)(context, value)
    level, degree, count = (*record.counts("state"), 0, 0, 0)[:3]
    state = State(level, degree)
    if (
        not degree
        or value.type.axes != (2,)
        or not 0 <= value.depth <= context._levels.depth(state)
    ):
        raise FormatError("the ciphertext does not fit its level and scale degree")
    return Ciphertext(
        context, value, context._levels.checked(state, what), context._as_slots(count)
    )


def load_keys(file: Origin, rotations: bool, contexts: Sequence[Bootstrapping]) -> None:
    """Add a file's keys to each context that has their parameters. A refusal changes no context.

    The security of the contexts was checked when they were made or loaded.
    """
    record, options, sets = _unpacked(file, _key_kind(rotations), None)
    config = parameters.config_for(options)
    if not (takers := [context for context in contexts if context._config == config]):
        raise ParameterError("the keys are for other parameters than the context's")
    merged = [_merged_setups(context, record) if rotations else {} for context in takers]
    for setups, item in itertools.product(merged, sets):
        is_ordinary = isinstance(item, keys.EvaluationKeys) and item.config == config
        if not is_ordinary and not any(s.circuit.fits(item) for s in setups.values()):
            raise FormatError("the file holds something other than its context's keys")
    for context, setups in zip(takers, merged, strict=True):
        context._setups.update(setups)
        for item in sets:
            attached = [s for s in setups.values() if s.circuit.fits(item)]
            context._add_keys(() if attached else item)
            for setup in attached:
                setup.keys[str(item.key_id)] = item


def _key_kind(rotations: bool) -> str:
    return "rotation keys" if rotations else "product keys"


def _merged_setups(context: Bootstrapping, record: Record) -> dict[int, Setup]:
    """Return the context's bootstrap set-ups together with the file's, by their slot counts.

    A file never replaces a set-up, because the bootstrap keys of other clients depend on it.
    """
    setups = dict(context._setups)
    for entry in record.records("bootstraps"):
        found = context._setup_for(entry.counts("level_budget"), entry.get("slots", int))
        held = setups.setdefault(found.slots, found)
        if held.level_budget != found.level_budget:
            raise ParameterError(
                f"the file's bootstrap for {found.slots} slots has the level budget "
                f"{list(found.level_budget)}, and the context's has {list(held.level_budget)}. "
                "Make the keys with the context's budget, or load them into a context of their "
                "own with its DeserializeEvalAutomorphismKey"
            )
    return setups


def _packed(what: str, context: Any, values: list[Any], **fields: Any) -> Contents:
    writer = Writer()
    blobs = (
        np.frombuffer(to_bytes(x, allow_secret=what == "PrivateKey"), np.uint8) for x in values
    )
    record = {
        "kind": KIND,
        "holds": what,
        "parameters": context._config.dumps(),
        "options": {
            n: x.name if isinstance(x, IntEnum) else x for n, x in context._options.items()
        },
        "bootstraps": [
            {"slots": n, "level_budget": s.level_budget} for n, s in context._setups.items()
        ],
        "values": [{"file": writer.add(blob)} for blob in blobs],
    }
    return writer.finish(record | fields)


def _unpacked(
    file: Origin, what: str, security_bits: int | None
) -> tuple[Record, dict[str, Any], list[Any]]:
    with reading(file) as reader:
        record, params = reader.record, CCParams()
        if record.get("kind", str) != KIND or record.get("holds", str) != what:
            raise FormatError(f"it holds no {what} from ringloom.compat.openfhe")
        for option, value in record.get("options", dict).items():
            if option not in OPTIONS:
                raise FormatError("it has an unknown option")
            members = getattr(type(OPTIONS[option][0]), "__members__", {})
            getattr(params, f"Set{option}")(members.get(value) if isinstance(value, str) else value)
        config = parameters.config_for(params._options)
        if config.dumps() != record.get("parameters", dict):
            raise FormatError("its parameters are not those that its options stand for")
        level = parameters.security_bits(params._options) or 0
        if level < (security_bits or 0) and config.fingerprint not in made_by_caller:
            raise FormatError(
                f"its context does not claim {security_bits}-bit security. For experiments only, "
                "pass security_bits=None"
            )
        files = (reader.take(entry.get("file", str))() for entry in record.records("values"))
        return record, params._options, [from_bytes(x.data, security_bits=None) for x in files]
