"""Contexts, key pairs and ciphertexts of `compat.openfhe`, in Ringloom's container."""

import warnings
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ringloom.compat import parameters
from ringloom.compat.bootstrapping import Bootstrapping, Setup, Variant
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


class SetupRequest(NamedTuple):
    level_budget: tuple[int, ...]
    slots: int
    variant: Variant


def packed(item: Any) -> Contents:
    if isinstance(item, Bootstrapping):
        return packed_values("CryptoContext", item, [])
    if not isinstance(item, Ciphertext | PublicKey | PrivateKey):
        raise ParameterError(f"expected a context, key or ciphertext, found {type(item).__name__}")
    fields = {"state": [*item._state, item._slots]} if isinstance(item, Ciphertext) else {}
    return packed_values(type(item).__name__, item._context, [item._value], **fields)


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
    record, options, values = unpacked(file, what, security_bits)
    if what == "CryptoContext":
        context = make(options)
        context._setups = merged_setups(context, setups_in(record))
        return context
    return _single_value(context_for(options, make), what, record, values)


def load_ciphertext(file: Origin, context: Bootstrapping) -> Ciphertext:
    """Load a ciphertext into a context that exists, and whose security is therefore checked."""
    record, options, values = unpacked(file, "Ciphertext", None)
    if options["ScalingTechnique"] is not context.GetScalingTechnique():
        raise FormatError("the ciphertext has another scaling technique than the context")
    ciphertext: Ciphertext = _single_value(context, "Ciphertext", record, values)
    return ciphertext


def _single_value(context: Bootstrapping, what: str, record: Record, values: list[Any]) -> Any:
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
        or value.type.axes not in ((2,), (3,))
        or not 0 <= value.depth <= context._levels.depth(state)
    ):
        raise FormatError("the ciphertext does not fit its level and scale degree")
    return Ciphertext(
        context, value, context._levels.checked(state, what), context._as_slots(count)
    )


def context_for(options: dict[str, Any], make: Any) -> Any:
    """Return a live context with these options, or else a new one."""
    live = (c for c in make.live if isinstance(c, make) and c._options == options)
    return next(live, None) or make(options)


def setups_of(context: Any) -> list[SetupRequest]:
    return [SetupRequest(s.level_budget, s.slots, s.variant) for s in context._setups.values()]


def setups_in(record: Record) -> list[SetupRequest]:
    requests = []
    for entry in record.records("bootstraps"):
        variant = entry.optional("variant", str) or Variant.STANDARD
        if variant not in list(Variant):
            raise FormatError(f"it has an unknown variant of the bootstrap, {variant!r:.40}")
        budget, count = entry.counts("level_budget"), entry.get("slots", int)
        requests.append(SetupRequest(budget, count, Variant(variant)))
    return requests


def merged_setups(context: Bootstrapping, requests: list[SetupRequest]) -> dict[int, Setup]:
    """Return the context's bootstrap set-ups together with a file's, by their slot counts.

    A file never replaces a set-up, because the bootstrap keys of other clients depend on it.
    """
    setups = dict(context._setups)
    for request in requests:
        found = context._setup_for(*request)
        held = setups.setdefault(found.slots, found)
        if (held.level_budget, held.variant) != (found.level_budget, found.variant):
            raise ParameterError(
                f"the file's {found.variant} bootstrap for {found.slots} slots has the level "
                f"budget {list(found.level_budget)}, and the context's {held.variant} one has "
                f"{list(held.level_budget)}. Make the keys with the context's set-up, or load them "
                "into a context of their own with its DeserializeEvalAutomorphismKey"
            )
    return setups


def packed_values(what: str, context: Any, values: list[Any], **fields: Any) -> Contents:
    writer = Writer()
    blobs = (
        np.frombuffer(to_bytes(x, allow_secret=what == "PrivateKey"), np.uint8) for x in values
    )
    record = {
        "kind": KIND,
        "holds": what,
        "parameters": context._config.dumps(),
        # Defaults are left out, so that a release which lacks an option can still read the file.
        "options": {
            name: x.name if isinstance(x, IntEnum) else x
            for name, x in context._options.items()
            if x != OPTIONS[name][0]
        },
        "bootstraps": [
            {"slots": count, "level_budget": budget, "variant": variant.value}
            for budget, count, variant in setups_of(context)
        ],
        "values": [{"file": writer.add(blob)} for blob in blobs],
    }
    return writer.finish(record | fields)


def unpacked(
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
