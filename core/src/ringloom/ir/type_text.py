"""Types as text, such as `ciphertext[2,8]<depth=1 scale=1099511627776.0 domain=ntt>`."""

import functools
import itertools
import math
import re
from collections.abc import Callable

from ringloom.config import CkksConfig
from ringloom.errors import FormatError
from ringloom.values import types
from ringloom.values.messages import check_message_shape
from ringloom.values.types import Axes, Domain, Primes, ValueType

PATTERN = r"(\w+)\[([0-9,]*)\]<([^<>]*)>"

MAX_ENCRYPTED_BITS = 24

_MAX_PUBLIC_BITS = 28
_MAX_LENGTH = 4096
_MAX_AXES = 12
_MAX_POLYNOMIALS = 1 << 24
_MAX_WORDS = 32

Fields = dict[str, str]
_Reader = Callable[[CkksConfig, Axes, Fields], ValueType]


@functools.lru_cache(maxsize=1024)
def format_type(config: CkksConfig, value_type: ValueType) -> str:
    name, fields, _ = _KINDS[type(value_type)]
    shown = (
        f"{field}={_format_primes(config, value) if field == 'primes' else value}"
        for field in fields
        for value in [getattr(value_type, field)]
    )
    return f"{name}[{','.join(map(str, value_type.axes))}]<{' '.join(shown)}>"


@functools.lru_cache(maxsize=1024)
def parse_type(config: CkksConfig, text: str) -> ValueType:
    match = re.fullmatch(PATTERN, text) if len(text) <= _MAX_LENGTH else None
    kind = next((kind for kind in _KINDS.values() if match and kind[0] == match[1]), None)
    if match is None or kind is None:
        raise FormatError(f"{text[:80]!r} is not a type")
    name, names, read = kind
    try:
        axes = tuple(int(size) for size in match[2].split(",") if match[2])
        pairs = [field.split("=") for field in match[3].split()]
        if sorted(pair[0] for pair in pairs) != sorted(names):
            raise ValueError(f"{name} has the fields {list(names)}")
        value_type = read(config, axes, dict(pairs))
        if not value_type.on_host:
            check_axes(axes)
        if value_type.axes != axes:
            raise ValueError(f"its axes must be {list(value_type.axes)}")
    except ValueError as error:
        raise FormatError(f"{text[:80]!r} is not a valid type: {error}") from None
    return value_type


def check_axes(axes: Axes) -> None:
    if len(axes) > _MAX_AXES or min(axes, default=1) < 1 or math.prod(axes) > _MAX_POLYNOMIALS:
        raise ValueError(f"at most {_MAX_AXES} axes, none empty, and 2^24 polynomials in all")


def check_tensor_shape(tensor: types.TensorType) -> None:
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
    families = (("p", config.p_moduli), ("q", config.q_moduli))
    return {prime: (letter, i) for letter, primes in families for i, prime in enumerate(primes)}


def _format_primes(config: CkksConfig, primes: Primes) -> str:
    names = enumerate(map(_prime_names(config).__getitem__, primes))
    runs = itertools.groupby(names, lambda item: (item[1][0], item[1][1] - item[0]))
    spans = ((letter, [name[1] for _, name in run]) for (letter, _), run in runs)
    return ",".join(f"{c}{at[0]}-{at[-1]}" if at[1:] else f"{c}{at[0]}" for c, at in spans)


def _parse_primes(config: CkksConfig, text: str) -> Primes:
    primes: list[int] = []
    for span in text.split(","):
        match = re.fullmatch(r"([pq])(\d+)(?:-(\d+))?", span)
        family = config.p_moduli if span.startswith("p") else config.q_moduli
        if not match or not int(match[2]) <= int(match[3] or match[2]) < len(family):
            raise ValueError(f"{span!r} names no primes of these parameters")
        run = family[int(match[2]) : int(match[3] or match[2]) + 1]
        if set(run) & set(primes):
            raise ValueError("a prime is repeated")
        primes += run
    return tuple(primes)


def _message(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
    check_message_shape(config, axes)
    return types.MessageType(axes, _flag(fields, "is_complex"))


def _tensor(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
    check_tensor_shape(tensor := types.TensorType(axes, _flag(fields, "encrypted")))
    return tensor


def _flag(fields: Fields, name: str) -> bool:
    if fields[name] not in ("True", "False"):
        raise ValueError(f"{name} is True or False")
    return fields[name] == "True"


def _integers(kind: type[types.IntegerType]) -> _Reader:
    def read(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
        if not 1 <= int(fields["words"]) <= _MAX_WORDS:
            raise ValueError(f"an integer has 1 to {_MAX_WORDS} words")
        return kind(axes, int(fields["words"]))

    return read


def _poly(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
    return types.PolyType(axes, _parse_primes(config, fields["primes"]), Domain(fields["domain"]))


def _diagonals(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
    length = int(fields["length"])
    if len(axes) != 1 or length not in (config.N, *(2 << k for k in range(config.log_n - 3))):
        raise ValueError("diagonals have one axis, and a length of N or a power of two up to N/8")
    return types.DiagonalsType(axes, _parse_primes(config, fields["primes"]), length)


def _slots(kind: type[types.SlotsType]) -> _Reader:
    def read(config: CkksConfig, axes: Axes, fields: Fields) -> ValueType:
        if kind is types.CiphertextType and axes[:1] not in ((2,), (3,)):
            raise ValueError("a ciphertext has 2 or 3 components")
        depth, scale = int(fields["depth"]), float(fields["scale"])
        return kind.at(config, axes, depth, scale, Domain(fields["domain"]))

    return read


def _key(make: Callable[..., ValueType]) -> _Reader:
    return lambda config, _, fields: make(config, **{k: int(v) for k, v in fields.items()})


_STATE = ("depth", "scale", "domain")
_KINDS: dict[type[ValueType], tuple[str, tuple[str, ...], _Reader]] = {
    types.TensorType: ("tensor", ("encrypted",), _tensor),
    types.MessageType: ("message", ("is_complex",), _message),
    types.IntegerType: ("integer", ("words",), _integers(types.IntegerType)),
    types.NoiseType: ("noise", ("words",), _integers(types.NoiseType)),
    types.PolyType: ("poly", ("primes", "domain"), _poly),
    types.PlaintextType: ("plaintext", _STATE, _slots(types.PlaintextType)),
    types.CiphertextType: ("ciphertext", _STATE, _slots(types.CiphertextType)),
    types.DiagonalsType: ("diagonals", ("primes", "length"), _diagonals),
    types.EncapsulationKeyType: ("encapsulation_key", (), _key(types.EncapsulationKeyType.of)),
    types.DecapsulationKeyType: ("decapsulation_key", (), _key(types.DecapsulationKeyType.of)),
    types.SecretKeyType: ("secret_key", (), _key(types.SecretKeyType.of)),
    types.PublicKeyType: ("public_key", (), _key(types.PublicKeyType.of)),
    types.RelinearizationKeyType: (
        "relinearization_key",
        ("depth",),
        _key(types.RelinearizationKeyType.of),
    ),
    types.ConjugationKeyType: ("conjugation_key", ("depth",), _key(types.ConjugationKeyType.of)),
    types.RotationKeyType: ("rotation_key", ("step", "depth"), _key(types.RotationKeyType.of)),
}
