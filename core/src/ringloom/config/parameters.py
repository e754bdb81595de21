"""The parameter set that every value and Program refers to."""

import functools
import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ringloom.config import bootstrap_checks, bootstrap_plan, chain
from ringloom.config.arguments import as_integer, as_integers, as_items, is_sequence
from ringloom.config.bootstrap_plan import BootstrapPlan
from ringloom.config.presets import Preset
from ringloom.config.primes import bits, is_prime
from ringloom.config.rounding import check_rounding
from ringloom.config.security import require_security, security_level
from ringloom.errors import ParameterError

_MIN_LOG_N, _MIN_SECURE_LOG_N, _MAX_LOG_N = 4, 10, 17
_MIN_SCALE_BITS, _MAX_SCALE_BITS = 10, 120
# One bit for the sign, eight for |x| <= 256, and one for the drift of the scale.
_HEADROOM_BITS = 10
_NAME = re.compile(r"slots(\d{1,9})_scale(\d{1,9})_(?:depth|levels)(\d{1,9})_(int64|int32)")
_FIELDS = ("log_n", "q_groups", "p_moduli", "scale_bits", "digits", "word")


@dataclass(frozen=True, init=False, repr=False)
class CkksConfig:
    """A ring of degree N = 2^log_n and its primes.

    `q_groups[0]` is the base, which the last depth keeps. Each later group is one rescale, and the
    last group goes first. `p_moduli` are the special primes of key switching, and `digits` the
    number of primes of Q in each digit: by default the fewest digits that P covers. With a
    `bootstrap`, the last groups are its own, at negative depths. One with `messages` also has the
    groups next to the base, which lie below `max_depth`.
    """

    log_n: int
    q_groups: tuple[tuple[int, ...], ...]
    p_moduli: tuple[int, ...]
    scale_bits: int
    digits: tuple[int, ...]
    word: str
    bootstrap: BootstrapPlan | None

    def __init__(
        self,
        *,
        log_n: int,
        q_groups: Sequence[int | Sequence[int]],
        p_moduli: Sequence[int],
        scale_bits: int,
        digits: Sequence[int] | None = None,
        word: str = "int64",
        bootstrap: BootstrapPlan | Mapping[str, Any] | None = None,
        security_bits: int | None = 128,
    ) -> None:
        set_field = functools.partial(object.__setattr__, self)
        groups = [g if is_sequence(g) else [g] for g in as_items(q_groups, "q_groups")]
        set_field("log_n", as_integer(log_n, "log_n", _MIN_LOG_N, _MAX_LOG_N))
        set_field("q_groups", tuple(as_integers(group, "q_groups") for group in groups))
        set_field("p_moduli", as_integers(p_moduli, "p_moduli"))
        set_field("scale_bits", _as_scale_bits(scale_bits))
        set_field("word", _as_word(word))
        set_field("bootstrap", None if bootstrap is None else BootstrapPlan.parse(bootstrap))
        self._check_primes()
        if digits is None:
            digits = chain.digits_within(self.q_moduli, bits(self.p_moduli) - 4)
        set_field("digits", as_integers(digits, "digits"))
        self._check_digits()
        if security_bits is not None:
            require_security(self.log_n, math.prod(self.moduli), security_bits)
        if self.bootstrap:
            bootstrap_checks.check_chain(self, security_bits)

    @classmethod
    def parse(
        cls,
        source: "Preset | CkksConfig | Mapping[str, Any] | str",
        *,
        security_bits: int | None = 128,
    ) -> "CkksConfig":
        """Return the parameters that a Preset, a name or the mapping from `dumps` stands for.

        A name or a mapping is checked against `security_bits`, which only the caller can lower.
        """
        if isinstance(source, CkksConfig):
            return source
        if isinstance(source, Mapping):
            if set(source) - {"bootstrap"} != set(_FIELDS):
                found = ", ".join(sorted(map(str, source)))
                raise ParameterError(f"parameters need {', '.join(_FIELDS)}; found {found}")
            return cls(**source, security_bits=security_bits)
        name = source.name if isinstance(source, Preset) else source
        match = _NAME.fullmatch(name.replace("-", "_")) if isinstance(name, str) else None
        if match is None:
            raise ParameterError(
                "expected a Preset, a config, the mapping from dumps() or a name such as "
                f"'slots8192_scale40_depth7_int64', found {source!r}"
            )
        slots, scale_bits, depth = map(int, match.groups()[:3])
        for_name = functools.partial(
            cls.for_depth, depth, scale_bits=scale_bits, slots=slots, word=match[4]
        )
        # A name means the same primes whatever level the caller asks for.
        try:
            config = for_name()
        except ParameterError:
            if security_bits is not None:
                raise
            return for_name(security_bits=None)
        if security_bits is not None:
            require_security(config.log_n, math.prod(config.moduli), security_bits)
        return config

    @classmethod
    def for_depth(
        cls,
        depth: int,
        *,
        scale_bits: int = 40,
        slots: int | None = None,
        security_bits: int | None = 128,
        base_bits: int | None = None,
        digits: int | None = None,
        word: str = "int64",
    ) -> "CkksConfig":
        """Return parameters for `depth` rescales, on the smallest secure ring or on `slots`.

        `base_bits` is the modulus at the last depth, by default `scale_bits + 10`. `digits` is
        the number of key-switching digits, by default the fastest that security allows.
        """
        scale_bits = _as_scale_bits(scale_bits)
        if base_bits is None:
            base_bits = scale_bits + _HEADROOM_BITS
        request = chain.ChainRequest(
            depth=as_integer(depth, "depth", 0, chain.MAX_PRIMES // 2),
            scale_bits=scale_bits,
            base_bits=as_integer(base_bits, "base_bits", scale_bits + 2, 4 * _MAX_SCALE_BITS),
            digits=None if digits is None else as_integer(digits, "digits", 1),
            word=_as_word(word),
            security_bits=None
            if security_bits is None
            else as_integer(security_bits, "security_bits"),
        )
        return _on_ring(request, slots)

    @classmethod
    def for_bootstrap(
        cls,
        depth: int,
        *,
        scale_bits: int = 40,
        slots: int | None = None,
        security_bits: int | None = 128,
        bound: float = 1.0,
        level_budget: Sequence[int] | None = None,
        iterations: int = 1,
        word: str = "int64",
        messages: str | None = None,
    ) -> "CkksConfig":
        """As `for_depth`, where a bootstrap of values up to `bound` returns to depth 0.

        `messages` is "real" or "complex". Without it the bootstrap takes complex values too, but is
        slower, and keeps 13 bits of its worst input where the others keep 20.

        `level_budget` is the depths of its two transforms, by default (4, 3): more are faster, and
        need a larger modulus. A second iteration doubles its time and adds about 10 bits.
        """
        budget = (4, 3) if level_budget is None else level_budget
        plan = BootstrapPlan.parse(
            {"bound": bound, "level_budget": budget, "iterations": iterations, "messages": messages}
        )
        scale_bits = _as_scale_bits(scale_bits)
        bootstrap_checks.check_security_bits(security_bits)
        request = chain.ChainRequest(
            depth=as_integer(depth, "depth", 1, chain.MAX_PRIMES // 4),
            scale_bits=scale_bits,
            base_bits=scale_bits + max(_HEADROOM_BITS, plan.headroom_bits),
            digits=None,
            word=_as_word(word),
            security_bits=security_bits,
            bootstrap=plan,
        )
        return _on_ring(request, slots)

    def dumps(self) -> dict[str, Any]:
        """Return a mapping of JSON types that `parse` accepts."""
        fields = {name: getattr(self, name) for name in _FIELDS}
        fields |= {"bootstrap": self.bootstrap.dumps()} if self.bootstrap else {}
        plain: dict[str, Any] = json.loads(json.dumps(fields))
        return plain

    @functools.cached_property
    def N(self) -> int:
        return 1 << self.log_n

    @property
    def num_slots(self) -> int:
        return self.N // 2

    @functools.cached_property
    def max_depth(self) -> int:
        below = self.bootstrap.depth_below if self.bootstrap else 0
        return bootstrap_plan.base_depth(self) - below

    @functools.cached_property
    def min_depth(self) -> int:
        """0, or less by the depths that only a bootstrap uses."""
        return -self.bootstrap.depth if self.bootstrap else 0

    @property
    def default_scale(self) -> float:
        return 2.0**self.scale_bits

    @functools.cached_property
    def dtype(self) -> torch.dtype:
        return torch.int64 if self.word == "int64" else torch.int32

    @functools.cached_property
    def q_moduli(self) -> tuple[int, ...]:
        return tuple(prime for group in self.q_groups for prime in group)

    @functools.cached_property
    def moduli(self) -> tuple[int, ...]:
        """All primes in row order. P comes first, so QP at any depth is a prefix."""
        return self.p_moduli + self.q_moduli

    @functools.cached_property
    def security_bits(self) -> int | None:
        """The highest level that these primes meet: 128, 192, 256, or None for a toy."""
        level = security_level(self.log_n, math.prod(self.moduli))
        return bootstrap_checks.security_level(self) if level and self.bootstrap else level

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.dumps()).encode()).hexdigest()[:16]

    def primes_at(self, depth: int) -> tuple[int, ...]:
        """Return the primes of Q that a value at `depth` still has."""
        return self._level(depth)[0]

    @property
    def has_short_key_switch(self) -> bool:
        """Whether a value with few primes of Q left is switched with only a part of P.

        That holds with a bootstrap that has `messages`. Its P is sized for the bootstrap's long
        chain, and is several times what the layers between bootstraps need.
        """
        return bool(self.bootstrap and self.bootstrap.messages)

    def special_primes_for(self, primes: tuple[int, ...]) -> tuple[int, ...]:
        """Return the last primes of P with which a value on these primes of Q is switched."""
        if not self.has_short_key_switch:
            return self.p_moduli
        return chain.covering_primes(self.p_moduli, chain.split_digits(primes, self.digits))

    def group_at(self, depth: int) -> tuple[int, ...]:
        """Return the primes that a rescale from `depth` divides by."""
        return self.q_groups[bootstrap_plan.base_depth(self) - depth]

    def scale_at(self, depth: int) -> float:
        """Return the scale that a fresh value has after `depth` squarings and rescales.

        Messages are encoded at it by default, so that they add to such results.
        """
        return self._level(depth)[1]

    def __repr__(self) -> str:
        security = f"{self.security_bits}-bit" if self.security_bits else "INSECURE"
        return (
            f"<CkksConfig slots{self.num_slots}_scale{self.scale_bits}_depth{self.max_depth}_"
            f"{self.word}{' with bootstrap' * bool(self.bootstrap)} {security} {self.fingerprint}>"
        )

    def _level(self, depth: int) -> tuple[tuple[int, ...], float]:
        last = bootstrap_plan.base_depth(self)
        return self._levels[as_integer(depth, "depth", self.min_depth, last)]

    @functools.cached_property
    def _levels(self) -> dict[int, tuple[tuple[int, ...], float]]:
        check_rounding("CkksConfig")
        levels, primes, scale = {}, self.q_moduli, 0.0
        for depth in range(self.min_depth, bootstrap_plan.base_depth(self) + 1):
            name = (
                self.default_scale
                if depth >= 0
                else 2.0 ** bootstrap_plan.reduction_scale_bits(self)
            )
            restarts = depth == 0 or (self.bootstrap and depth == self.bootstrap.reduction_start)
            if restarts or not 0.5 < scale / name < 2:  # explicit primes need not track it
                scale = name
            levels[depth], group = (primes, scale), self.group_at(depth)
            primes, scale = primes[: -len(group)], scale * scale / math.prod(group)
        return levels

    def _check_primes(self) -> None:
        if not (self.q_groups and all(self.q_groups) and self.p_moduli):
            raise ParameterError("q_groups, each of its groups and p_moduli need a prime or more")
        if len(self.moduli) > chain.MAX_PRIMES:
            raise ParameterError(f"at most {chain.MAX_PRIMES} primes, found {len(self.moduli)}")
        limit = chain.PRIME_BITS[self.word]
        for prime in self.moduli:
            if prime.bit_length() > limit:
                raise ParameterError(
                    f"{self.word} primes have at most {limit} bits, found {prime.bit_length()}"
                )
            if not is_prime(prime) or prime % (2 * self.N) != 1:
                raise ParameterError(f"{prime} must be a prime that is 1 modulo 2N = {2 * self.N}")
            if self.moduli.count(prime) > 1:
                raise ParameterError(f"primes must be distinct, and {prime} is repeated")
        widest = max(map(bits, self.q_groups))
        if widest > 5 * _MAX_SCALE_BITS:
            raise ParameterError(f"a group has at most {5 * _MAX_SCALE_BITS} bits, found {widest}")

    def _check_digits(self) -> None:
        if sum(self.digits) != len(self.q_moduli) or min(self.digits) < 1:
            raise ParameterError(
                f"digits must be positive sizes that add up to the {len(self.q_moduli)} primes "
                f"of Q, found {self.digits}"
            )
        widest = chain.widest_digit_bits(self.q_moduli, self.digits)
        if bits(self.p_moduli) < widest - 0.5:
            raise ParameterError(
                f"the special primes have {bits(self.p_moduli):.0f} bits and the widest digit "
                f"{widest:.0f}, so key switching would drown the message. Add a special prime"
            )


def _on_ring(request: chain.ChainRequest, slots: int | None) -> CkksConfig:
    if slots is not None:
        return searched(request, _log_n_for(slots))
    for log_n in range(_MIN_SECURE_LOG_N, _MAX_LOG_N):
        try:
            return searched(request, log_n)
        except ParameterError:
            continue
    return searched(request, _MAX_LOG_N)


@functools.lru_cache(maxsize=256)
def searched(request: chain.ChainRequest, log_n: int) -> CkksConfig:
    check_rounding("CkksConfig")
    return config_of(request, log_n, request.search(log_n))


def config_of(request: chain.ChainRequest, log_n: int, found: chain.Chain) -> CkksConfig:
    return CkksConfig(
        log_n=log_n,
        q_groups=found.q_groups,
        p_moduli=found.p_moduli,
        scale_bits=request.scale_bits,
        digits=found.digits,
        word=request.word,
        bootstrap=request.bootstrap,
        security_bits=request.security_bits,
    )


def _log_n_for(slots: int) -> int:
    slots = as_integer(slots, "slots", 1 << (_MIN_LOG_N - 1), 1 << (_MAX_LOG_N - 1))
    if slots & (slots - 1):
        raise ParameterError(f"slots must be a power of two, found {slots}")
    return slots.bit_length()


def _as_scale_bits(scale_bits: int) -> int:
    return as_integer(scale_bits, "scale_bits", _MIN_SCALE_BITS, _MAX_SCALE_BITS)


def _as_word(word: str) -> str:
    if word not in tuple(chain.PRIME_BITS):
        raise ParameterError(f"word must be 'int64' or 'int32', found {word!r}")
    return word
