"""Saves and loads the contexts, ciphertexts, public keys and private keys of `compat.openfhe`.

Each file has Ringloom's format: a map of fields, called its record, and bulk data. The record
names the OpenFHE class that the file holds. It also has the context's options and its bootstrap
set-ups, such as `EvalBootstrapSetup` makes, so that a loader can make the context again. The data
has each Ringloom value as a complete nested file. `key_files.py` uses the same form for evaluation
keys.
"""

import warnings
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ringloom.compat import parameters
from ringloom.compat.bootstrapping import Bootstrapping, Setup, Variant
from ringloom.compat.levels import LevelState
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

# The `kind` field of every file that this package writes.
KIND = "openfhe"

# The Ringloom class of the value in a file, by the name of the OpenFHE class that the file holds.
_NATIVE_CLASSES: dict[str, Any] = {
    "Ciphertext": slots.Ciphertext,
    "PublicKey": keys.PublicKey,
    "PrivateKey": keys.SecretKey,
}

# The fingerprints of the parameters of the contexts that `openfhe.GenCryptoContext` has made in
# this process. Files with these parameters load without the security check. Loading a file never
# adds to this set, so a file cannot turn the check off.
trusted_fingerprints: set[str] = set()


class SetupRequest(NamedTuple):
    """The options of a bootstrap set-up, which are all that a file stores of it."""

    level_budget: tuple[int, ...]
    slots: int
    variant: Variant


def packed(item: Any) -> Contents:
    """Return the contents of a file for a context, ciphertext, public key or private key."""
    if isinstance(item, Bootstrapping):
        return packed_values("CryptoContext", item, [])
    if not isinstance(item, Ciphertext | PublicKey | PrivateKey):
        raise ParameterError(f"expected a context, key or ciphertext, found {type(item).__name__}")
    fields = {}
    if isinstance(item, Ciphertext):
        fields["state"] = [*item.level_state, item.slot_count]
    return packed_values(type(item).__name__, item.context, [item.native], **fields)


def save(path: PathLike, contents: Contents, secret: bool = False) -> bool:
    """Write a file and return True or, as OpenFHE does, return False if that fails.

    A failure also gives a warning. With `secret`, only the file's owner can read it.
    """
    try:
        write_atomically(as_path(path), contents.write, secret=secret, overwrite=True)
    except OSError as error:
        warnings.warn(f"cannot save: {error}", stacklevel=3)
        return False
    return True


def is_readable(path: PathLike) -> bool:
    """Tell whether a file can be opened, and warn if not. A pipe is taken to be readable."""
    try:
        # A pipe is not tried, because opening and closing it would end the process that writes it.
        if not as_given_path(path).is_fifo():
            as_given_path(path).open("rb").close()
    except OSError as error:
        warnings.warn(f"cannot load: {error}", stacklevel=3)
        return False
    return True


def load(file: Origin, holds: str, context_class: Any, security_bits: int | None) -> Any:
    """Load a context, ciphertext, public key or private key. `holds` is its class's name.

    A loaded context is always a new one. Any other object joins an existing context with the file's
    options, if there is one.
    """
    record, options, values = unpacked(file, holds, security_bits)
    if holds == "CryptoContext":
        context = context_class(options)
        context.bootstrap_setups = merged_setups(context, setups_in(record))
        return context
    return _single_value(context_for(options, context_class), holds, record, values)


def load_ciphertext(file: Origin, context: Bootstrapping) -> Ciphertext:
    """Load a ciphertext into `context`.

    The file must have the context's parameters and scaling technique. Security is not checked here,
    because it was checked when the context was made.
    """
    record, options, values = unpacked(file, "Ciphertext", None)
    if options["ScalingTechnique"] is not context.GetScalingTechnique():
        raise FormatError(
            f"the ciphertext has the scaling technique {options['ScalingTechnique'].name}, and the "
            f"context has {context.GetScalingTechnique().name}"
        )
    ciphertext: Ciphertext = _single_value(context, "Ciphertext", record, values)
    return ciphertext


def _single_value(context: Bootstrapping, holds: str, record: Record, values: list[Any]) -> Any:
    """Check a file's one value against `context`, and wrap it in the class that `holds` names."""
    if (
        len(values) != 1
        or not isinstance(value := values[0], _NATIVE_CLASSES[holds])
        or value.config != context.runtime.config
    ):
        raise FormatError(
            f"the file must hold exactly one {holds}, with the parameters of the context that it "
            "is loaded into"
        )
    if holds != "Ciphertext":
        return (PublicKey if holds == "PublicKey" else PrivateKey)(context, value)
    # The record's `state` is [level, scale degree, slot count], and a missing entry is read as 0.
    # A scale degree of 0 is refused below. A slot count of 0 means the context's batch size.
    level, degree, count = (*record.counts("state"), 0, 0, 0)[:3]
    state = LevelState(level, degree)
    if not degree:
        raise FormatError("the ciphertext's scale degree is 0 or missing, and must be at least 1")
    if value.type.axes not in ((2,), (3,)):
        raise FormatError(
            "expected one ciphertext of 2 or 3 components, found the axes [component, *batch] = "
            f"{list(value.type.axes)}"
        )
    last_depth = context.runtime.levels.depth(state)
    if not 0 <= value.depth <= last_depth:
        raise FormatError(
            f"the ciphertext has depth {value.depth}, but level {level} with scale degree {degree} "
            f"allows 0 to {last_depth}"
        )
    return Ciphertext(
        context,
        value,
        context.runtime.levels.within_depth(state, holds),
        context.runtime.as_slot_count(count),
    )


def context_for(options: dict[str, Any], context_class: Any) -> Any:
    """Return an existing context of this class with these options, or else a new one."""
    live = (
        c
        for c in context_class.live
        if isinstance(c, context_class) and c.runtime.options == options
    )
    return next(live, None) or context_class(options)


def setups_of(context: Any) -> list[SetupRequest]:
    """Return the options of each bootstrap that `context` has set up."""
    return [
        SetupRequest(s.level_budget, s.slots, s.variant) for s in context.bootstrap_setups.values()
    ]


def setups_in(record: Record) -> list[SetupRequest]:
    """Return the options of each bootstrap set-up in a file's record."""
    requests = []
    for entry in record.records("bootstraps"):
        variant = entry.optional("variant", str) or Variant.STANDARD
        if variant not in list(Variant):
            raise FormatError(f"the file has an unknown variant of the bootstrap, {variant!r:.40}")
        budget, count = entry.counts("level_budget"), entry.get("slots", int)
        requests.append(SetupRequest(budget, count, Variant(variant)))
    return requests


def merged_setups(context: Bootstrapping, requests: list[SetupRequest]) -> dict[int, Setup]:
    """Return the context's bootstrap set-ups together with a file's, by their slot counts.

    A file never replaces a set-up, because other secret keys may have bootstrap keys for it. So a
    different set-up for the same slot count is an error.
    """
    setups = dict(context.bootstrap_setups)
    for request in requests:
        found = context.matching_setup(*request)
        held = setups.setdefault(found.slots, found)
        if (held.level_budget, held.variant) != (found.level_budget, found.variant):
            raise ParameterError(
                f"the file's {found.variant} bootstrap for {found.slots} slots has the level "
                f"budget {list(found.level_budget)}, and the context's {held.variant} one has "
                f"{list(held.level_budget)}. Make the keys with the context's set-up, or load them "
                "into a separate context by calling DeserializeEvalAutomorphismKey on that context"
            )
    return setups


def packed_values(holds: str, context: Any, values: list[Any], **fields: Any) -> Contents:
    """Return the contents of a file with these Ringloom values and their context's options.

    `holds` names the OpenFHE class or the kind of key that the file holds. `fields` are added to
    the file's record.
    """
    writer = Writer()
    blobs = (
        np.frombuffer(to_bytes(x, allow_secret=holds == "PrivateKey"), np.uint8) for x in values
    )
    record = {
        "kind": KIND,
        "holds": holds,
        "parameters": context.runtime.config.dumps(),
        # Defaults are left out, so that a release which lacks an option can still read the file.
        "options": {
            name: x.name if isinstance(x, IntEnum) else x
            for name, x in context.runtime.options.items()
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
    file: Origin, holds: str, security_bits: int | None
) -> tuple[Record, dict[str, Any], list[Any]]:
    """Read a file from `packed_values`, and return its record, options and Ringloom values.

    The file must hold what `holds` names. Its options must claim at least `security_bits` of
    security, unless that argument is None or the file's parameters are in `trusted_fingerprints`.
    """
    with reading(file) as reader:
        record, params = reader.record, CCParams()
        if record.get("kind", str) != KIND or record.get("holds", str) != holds:
            raise FormatError(f"it holds no {holds} from ringloom.compat.openfhe")
        for option, value in record.get("options", dict).items():
            if option not in OPTIONS:
                raise FormatError(f"it has an unknown option, {option!r:.40}")
            # An enum's member is stored by its name.
            members = getattr(type(OPTIONS[option][0]), "__members__", {})
            getattr(params, f"Set{option}")(members.get(value) if isinstance(value, str) else value)
        options = params.option_values()
        config = parameters.config_for(options)
        if config.dumps() != record.get("parameters", dict):
            raise FormatError(
                "its parameters differ from those that Ringloom chooses for its options"
            )
        claimed = parameters.security_bits(options) or 0
        if claimed < (security_bits or 0) and config.fingerprint not in trusted_fingerprints:
            raise FormatError(
                f"its context does not claim {security_bits}-bit security. For experiments only, "
                "pass security_bits=None"
            )
        files = (reader.take(entry.get("file", str))() for entry in record.records("values"))
        return record, options, [from_bytes(x.data, security_bits=None) for x in files]
