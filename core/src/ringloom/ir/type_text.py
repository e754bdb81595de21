"""Converts types to and from the text that Programs and saved files contain.

A type is written as `kind[leading axes]<field=value ...>`, for example:

```text
ciphertext[2,8]<depth=1 scale=1099511627776.0 domain=ntt>
poly[2]<primes=p0,q0-3 domain=ntt>
```

Primes are named by their positions in the parameters: `p0` is the first special prime, and `q0-3`
the first four primes of Q. The text may come from an untrusted file, so its sizes are limited.
"""

import functools
import math
import re
from collections.abc import Callable

from ringloom.config import CkksConfig
from ringloom.errors import FormatError
from ringloom.values import types
from ringloom.values.messages import check_message_shape
from ringloom.values.types import Axes, Domain, Primes, ValueType

# The three groups are the kind, the axes and the fields.
PATTERN = r"(\w+)\[([0-9,]*)\]<([^<>]*)>"

# An encrypted tensor has at most 2^24 elements, and a public (unencrypted) one at most 2^28.
MAX_ENCRYPTED_BITS = 24
_MAX_PUBLIC_BITS = 28

# The limits for one type: the characters of its text, its leading axes, the polynomials in a value,
# and the machine words in each coefficient of an integer polynomial.
_MAX_LENGTH = 4096
_MAX_AXES = 12
_MAX_POLYNOMIALS = 1 << 24
_MAX_WORDS = 32

Fields = dict[str, str]
# A reader creates a type from its parsed axes and fields, and raises a ValueError for invalid ones.
_Reader = Callable[[CkksConfig, Axes, Fields], ValueType]


@functools.lru_cache(maxsize=1024)
def format_type(config: CkksConfig, value_type: ValueType) -> str:
    """Return the text of `value_type`, which `parse_type` reads back under the same `config`."""
    name, fields, _ = _KINDS[type(value_type)]
    shown = []
    for field in fields:
        value = getattr(value_type, field)
        shown.append(f"{field}={_format_primes(config, value) if field == 'primes' else value}")
    return f"{name}[{','.join(map(str, value_type.axes))}]<{' '.join(shown)}>"


@functools.lru_cache(maxsize=1024)
def parse_type(config: CkksConfig, text: str) -> ValueType:
    """Return the type that `text` describes, or raise a `FormatError` if it is invalid."""
    match = re.fullmatch(PATTERN, text) if len(text) <= _MAX_LENGTH else None
    kind = next((kind for kind in _KINDS.values() if match and kind[0] == match[1]), None)
    if match is None or kind is None:
        raise FormatError(
            f"{text[:80]!r} is not a type: expected kind[axes]<fields> of a known kind"
        )
    name, field_names, read = kind
    try:
        axes = tuple(int(size) for size in match[2].split(",") if match[2])
        pairs = [field.split("=") for field in match[3].split()]
        if sorted(pair[0] for pair in pairs) != sorted(field_names):
            raise ValueError(f"{name} must have exactly the fields {list(field_names)}")
        value_type = read(config, axes, dict(pairs))
        if not value_type.on_host:
            check_axes(axes)
        if value_type.axes != axes:
            raise ValueError(f"its axes must be {list(value_type.axes)}")
    except ValueError as error:
        raise FormatError(f"{text[:80]!r} is not a valid type: {error}") from None
    return value_type


def check_axes(axes: Axes) -> None:
    """Raise a `ValueError` if a value's leading `axes` have a size of 0, or exceed the limits."""
    if len(axes) > _MAX_AXES or min(axes, default=1) < 1 or math.prod(axes) > _MAX_POLYNOMIALS:
        raise ValueError(
            f"a value has at most {_MAX_AXES} axes, none empty, and 2^24 polynomials in all"
        )


def check_tensor_shape(tensor: types.TensorType) -> None:
    """Raise a `ValueError` if a tensor has too many axes or elements, or is encrypted and empty."""
    least, limit = (1, MAX_ENCRYPTED_BITS) if tensor.encrypted else (0, _MAX_PUBLIC_BITS)
    if (
        len(tensor.axes) > _MAX_AXES
        or min(tensor.axes, default=1) < least
        or tensor.size > 1 << limit
    ):
        kind = "an encrypted" if tensor.encrypted else "a public"
        raise ValueError(
            f"{kind} tensor has at most {_MAX_AXES} axes, and {least} to 2^{limit} elements"
        )


def _prime_names(config: CkksConfig) -> dict[int, tuple[str, int]]:
    """Map each prime to its letter, "p" or "q", and its position among the primes of P or Q."""
    families = (("p", config.p_moduli), ("q", config.q_moduli))
    return {prime: (letter, i) for letter, primes in families for i, prime in enumerate(primes)}


def _format_primes(config: CkksConfig, primes: Primes) -> str:
    """Return text such as `p0,q0-3`, in which consecutive primes are merged into ranges."""
    names = _prime_names(config)
    runs: list[tuple[str, int, int]] = []  # Each run is (letter, first position, last position).
    for prime in primes:
        letter, position = names[prime]
        first = position
        if runs and runs[-1][0] == letter and runs[-1][2] == position - 1:
            first = runs.pop()[1]
        runs.append((letter, first, position))
    return ",".join(
        f"{letter}{first}" if first == last else f"{letter}{first}-{last}"
        for letter, first, last in runs
    )


def _parse_primes(config: CkksConfig, text: str) -> Primes:
    primes: list[int] = []
    for span in text.split(","):
        match = re.fullmatch(r"([pq])(\d+)(?:-(\d+))?", span)
        family = config.p_moduli if span.startswith("p") else config.q_moduli
        if not match or not int(match[2]) <= int(match[3] or match[2]) < len(family):
            raise ValueError(f"{span!r} is not a prime or a range of primes of these parameters")
        run = family[int(match[2]) : int(match[3] or match[2]) + 1]
        if set(run) & set(primes):
            raise ValueError(f"{span!r} repeats a prime")
        primes += run
    return tuple(primes)


def _read_message(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
    check_message_shape(config, axes)
    return types.MessageType(axes, _flag(fields, "is_complex"))


def _read_tensor(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
    check_tensor_shape(tensor := types.TensorType(axes, _flag(fields, "encrypted")))
    return tensor


def _flag(fields: Fields, name: str) -> bool:
    if fields[name] not in ("True", "False"):
        raise ValueError(f"{name} must be True or False, found {fields[name][:20]!r}")
    return fields[name] == "True"


def _integer_reader(kind: type[types.IntegerType]) -> _Reader:
    def read(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
        if not 1 <= int(fields["words"]) <= _MAX_WORDS:
            raise ValueError(f"words must be from 1 to {_MAX_WORDS}, found {fields['words'][:20]}")
        return kind(axes, int(fields["words"]))

    return read


def _read_poly(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
    return types.PolyType(axes, _parse_primes(config, fields["primes"]), Domain(fields["domain"]))


def _read_diagonals(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
    length = int(fields["length"])
    if len(axes) != 1:
        raise ValueError(f"diagonals must have one leading axis, found {len(axes)}")
    if length not in (config.N, *(2 << k for k in range(config.log_n - 3))):
        raise ValueError(
            f"the length of diagonals must be N, or a power of two from 2 to N/8, found {length}"
        )
    return types.DiagonalsType(axes, _parse_primes(config, fields["primes"]), length)


def _slots_reader(kind: type[types.SlotsType]) -> _Reader:
    def read(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
        if kind is types.CiphertextType and axes[:1] not in ((2,), (3,)):
            raise ValueError("a ciphertext has 2 or 3 components, so its first axis must be 2 or 3")
        depth, scale = int(fields["depth"]), float(fields["scale"])
        return kind.at(config, axes, depth, scale, Domain(fields["domain"]))

    return read


def _key_reader(make: Callable[..., ValueType]) -> _Reader:
    """Return the reader of a key type, which passes the text's integer fields to `make`."""
    return lambda config, _, fields: make(config, **{k: int(v) for k, v in fields.items()})


_SLOTS_FIELDS = ("depth", "scale", "domain")
# For each class of type: its name in the text, the fields that are written, and its reader.
_KINDS: dict[type[ValueType], tuple[str, tuple[str, ...], _Reader]] = {
    types.TensorType: ("tensor", ("encrypted",), _read_tensor),
    types.MessageType: ("message", ("is_complex",), _read_message),
    types.IntegerType: ("integer", ("words",), _integer_reader(types.IntegerType)),
    types.NoiseType: ("noise", ("words",), _integer_reader(types.NoiseType)),
    types.PolyType: ("poly", ("primes", "domain"), _read_poly),
    types.PlaintextType: ("plaintext", _SLOTS_FIELDS, _slots_reader(types.PlaintextType)),
    types.CiphertextType: ("ciphertext", _SLOTS_FIELDS, _slots_reader(types.CiphertextType)),
    types.DiagonalsType: ("diagonals", ("primes", "length"), _read_diagonals),
    types.EncapsulationKeyType: (
        "encapsulation_key",
        (),
        _key_reader(types.EncapsulationKeyType.of),
    ),
    types.DecapsulationKeyType: (
        "decapsulation_key",
        (),
        _key_reader(types.DecapsulationKeyType.of),
    ),
    types.SecretKeyType: ("secret_key", (), _key_reader(types.SecretKeyType.of)),
    types.PublicKeyType: ("public_key", (), _key_reader(types.PublicKeyType.of)),
    types.RelinearizationKeyType: (
        "relinearization_key",
        ("depth",),
        _key_reader(types.RelinearizationKeyType.of),
    ),
    types.ConjugationKeyType: (
        "conjugation_key",
        ("depth",),
        _key_reader(types.ConjugationKeyType.of),
    ),
    types.RotationKeyType: (
        "rotation_key",
        ("step", "depth"),
        _key_reader(types.RotationKeyType.of),
    ),
}
