"""`CkksConfig`, the parameter set that every ciphertext, key and Program refers to."""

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
# By default the base exceeds the scale by one bit for the sign, eight for values up to 256, and
# one for the drift of the scale.
_HEADROOM_BITS = 10
_NAME = re.compile(r"slots(\d{1,9})_scale(\d{1,9})_(?:depth|levels)(\d{1,9})_(int64|int32)")
_FIELDS = ("log_n", "q_groups", "p_moduli", "scale_bits", "digits", "word")


@dataclass(frozen=True, init=False, repr=False)
class CkksConfig:
    """An immutable set of CKKS parameters: a ring of degree N = 2^log_n, and its primes.

    Most users get one from `parse`, `for_depth` or `for_bootstrap`, which choose the primes. The
    constructor takes explicit primes, which must be distinct and 1 modulo 2N:

    - `q_groups` has the primes of the ciphertext modulus Q, in groups. A bare integer is a group of
      one. The first group is the base, which remains at the last depth. Each rescale divides by the
      last group that is left, and removes it.
    - `p_moduli` are the special primes of key switching, whose product is P.
    - `scale_bits` is log2 of the scale of a fresh value.
    - `digits` has the number of primes of Q in each digit of a key switch. By default there are as
      few digits as P allows.
    - `word` is "int64", for primes of up to 61 bits, or "int32", for up to 31.
    - `bootstrap` is the entry of that name in `dumps()`, for a chain that has a bootstrap's primes.
    - `security_bits` is the level to enforce: 128, 192 or 256. None allows insecure toys.

    Unusable or insecure parameters raise a `ParameterError`.

    Depth counts the rescales behind a value, from 0 up to `max_depth`. A bootstrap has groups of
    its own at the end of `q_groups`, and their depths are negative. A bootstrap from
    `for_bootstrap(messages=...)` also owns the groups next to the base, whose depths lie past
    `max_depth`.
    """

    log_n: int
    """log2 of the ring's degree N."""

    q_groups: tuple[tuple[int, ...], ...]
    """The primes of Q: the base, then a group for each rescale. Rescales remove the last group."""

    p_moduli: tuple[int, ...]
    """The special primes of key switching, whose product is P."""

    scale_bits: int
    """log2 of the scale of a fresh value."""

    digits: tuple[int, ...]
    """The number of primes of Q in each digit of a key switch, starting from the base."""

    word: str
    """The integer type that stores a residue: "int64" or "int32"."""

    bootstrap: BootstrapPlan | None
    """The options of the bootstrap that the chain has primes for, or None."""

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
        """Return the parameters that `source` stands for.

        `source` is a `Preset`, a name such as "slots8192_scale40_depth7_int64", a mapping from
        `dumps`, or a `CkksConfig`. A `CkksConfig` is returned as it is, with no check. The other
        forms are checked against `security_bits`, and nothing in them can lower that level, so
        untrusted data is safe to parse.
        """
        if isinstance(source, CkksConfig):
            return source
        if isinstance(source, Mapping):
            if set(source) - {"bootstrap"} != set(_FIELDS):
                found = ", ".join(sorted(map(str, source)))
                raise ParameterError(
                    f"parameters need {', '.join(_FIELDS)} as keys, and optionally bootstrap; "
                    f"found {found}"
                )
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
        # A name must give the same primes whatever `security_bits` is. So search at the default
        # level, and check the caller's level afterwards.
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
        """Return parameters that allow `depth` rescales, by default on the smallest secure ring.

        - `scale_bits` is log2 of the scale, from 10 to 120.
        - `slots` fixes the ring's size, N/2. It is a power of two from 2^3 to 2^16.
        - `security_bits` is 128, 192 or 256, or None to allow an insecure toy.
        - `base_bits` is log2 of the modulus at the last depth. The default, `scale_bits + 10`,
          holds values up to 256 there.
        - `digits` is the number of digits of a key switch. The default is the fastest that security
          allows.
        - `word` is "int64", or "int32" for primes below 2^31.

        If no such parameters exist, a `ParameterError` says why.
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
        """Return parameters with a bootstrap, which allow `depth` rescales between bootstraps.

        `scale_bits`, `slots` and `word` are as in `for_depth`. `security_bits` is 128, or None for
        a toy.

        - `bound` is the largest magnitude that a slot may have when it is bootstrapped.
        - `level_budget` is the number of depths for the bootstrap's two transforms, CoeffToSlot and
          SlotToCoeff. The default is (4, 3). More depths make the transforms faster, but need a
          larger modulus.
        - `iterations=2` doubles the bootstrap's time, and adds about 10 bits of precision.
        - `messages` is "real" or "complex": the kind of values to refresh. Both keep 20 bits of
          every slot, relative to `bound`. The default, None, gives a slower bootstrap of complex
          values, which keeps 13 bits in the worst case.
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
        """Return these parameters as a dict of JSON types, which `parse` reads back."""
        fields = {name: getattr(self, name) for name in _FIELDS}
        if self.bootstrap:
            fields["bootstrap"] = self.bootstrap.dumps()
        plain: dict[str, Any] = json.loads(json.dumps(fields))
        return plain

    @functools.cached_property
    def N(self) -> int:
        """The ring's degree: the number of coefficients in a polynomial."""
        return 1 << self.log_n

    @property
    def num_slots(self) -> int:
        """The number of values that one ciphertext holds, which is N/2."""
        return self.N // 2

    @functools.cached_property
    def max_depth(self) -> int:
        """The last depth that a calculation can reach: how often a fresh value can be rescaled."""
        below = self.bootstrap.depth_below if self.bootstrap else 0
        return bootstrap_plan.base_depth(self) - below

    @functools.cached_property
    def min_depth(self) -> int:
        """The depth at which a value has all the primes of Q.

        It is 0 without a bootstrap. With one it is negative, and only the bootstrap uses the depths
        before 0.
        """
        return -self.bootstrap.depth if self.bootstrap else 0

    @property
    def default_scale(self) -> float:
        """The scale of a fresh value at depth 0, which is 2^scale_bits."""
        return 2.0**self.scale_bits

    @functools.cached_property
    def dtype(self) -> torch.dtype:
        """The torch dtype of a residue: `torch.int64` or `torch.int32`."""
        return torch.int64 if self.word == "int64" else torch.int32

    @functools.cached_property
    def q_moduli(self) -> tuple[int, ...]:
        """All the primes of Q as one flat tuple, starting with the base."""
        return tuple(prime for group in self.q_groups for prime in group)

    @functools.cached_property
    def moduli(self) -> tuple[int, ...]:
        """The primes of P and then those of Q, which is the order of a key's limbs.

        Because P comes first, the primes of QP at any depth are a prefix of this tuple.
        """
        return self.p_moduli + self.q_moduli

    @functools.cached_property
    def security_bits(self) -> int | None:
        """The highest security level that these parameters meet: 128, 192, 256, or None if none."""
        level = security_level(self.log_n, math.prod(self.moduli))
        return bootstrap_checks.security_level(self) if level and self.bootstrap else level

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the parameters in 16 hexadecimal digits, which error messages show."""
        return hashlib.sha256(json.dumps(self.dumps()).encode()).hexdigest()[:16]

    def primes_at(self, depth: int) -> tuple[int, ...]:
        """Return the primes of Q that a value at `depth` still has."""
        return self._level(depth)[0]

    @property
    def has_short_key_switch(self) -> bool:
        """Whether a key switch leaves out special primes when a value has few primes of Q left.

        This is true for parameters from `for_bootstrap` with `messages`. Their P is sized for the
        bootstrap's long chain, and is several times as wide as the calculation between two
        bootstraps needs.
        """
        return bool(self.bootstrap and self.bootstrap.messages)

    def special_primes_for(self, primes: tuple[int, ...]) -> tuple[int, ...]:
        """Return the special primes that a key switch uses for a value on `primes` of Q.

        These are all of `p_moduli` or, if `has_short_key_switch`, as many of the last ones as the
        value needs.
        """
        if not self.has_short_key_switch:
            return self.p_moduli
        return chain.covering_primes(self.p_moduli, chain.split_digits(primes, self.digits))

    def group_at(self, depth: int) -> tuple[int, ...]:
        """Return the primes that a rescale from `depth` divides by."""
        return self.q_groups[bootstrap_plan.base_depth(self) - depth]

    def scale_at(self, depth: int) -> float:
        """Return the scale that a fresh value has after `depth` squarings, each with its rescale.

        It differs a little from 2^scale_bits, because primes are not powers of two. A message that
        is encoded at `depth` gets this scale by default, so that it can be added to such a result.
        """
        return self._level(depth)[1]

    def __repr__(self) -> str:
        security = f"{self.security_bits}-bit" if self.security_bits else "INSECURE"
        bootstrap = " with bootstrap" if self.bootstrap else ""
        return (
            f"<CkksConfig slots{self.num_slots}_scale{self.scale_bits}_depth{self.max_depth}_"
            f"{self.word}{bootstrap} {security} {self.fingerprint}>"
        )

    def _level(self, depth: int) -> tuple[tuple[int, ...], float]:
        last = bootstrap_plan.base_depth(self)
        return self._levels[as_integer(depth, "depth", self.min_depth, last)]

    @functools.cached_property
    def _levels(self) -> dict[int, tuple[tuple[int, ...], float]]:
        """For each depth, the primes of Q that are left and the scale that `scale_at` returns."""
        check_rounding("CkksConfig")
        levels = {}
        primes = self.q_moduli
        scale = 0.0
        for depth in range(self.min_depth, bootstrap_plan.base_depth(self) + 1):
            nominal_bits = (
                self.scale_bits if depth >= 0 else bootstrap_plan.reduction_scale_bits(self)
            )
            nominal = 2.0**nominal_bits
            # The scale starts afresh at depth 0 and at a bootstrap's modular reduction. It is also
            # reset if it is off by a factor of 2, which a user's own primes can bring about.
            restarts = depth == 0 or (self.bootstrap and depth == self.bootstrap.reduction_start)
            if restarts or not 0.5 < scale / nominal < 2:
                scale = nominal
            levels[depth] = primes, scale
            group = self.group_at(depth)
            primes = primes[: -len(group)]
            scale = scale * scale / math.prod(group)
        return levels

    def _check_primes(self) -> None:
        if not self.q_groups:
            raise ParameterError("q_groups is empty. It needs at least one group, the base")
        if not all(self.q_groups):
            raise ParameterError("q_groups has an empty group. Each needs at least one prime")
        if not self.p_moduli:
            raise ParameterError("p_moduli is empty, but key switches need a prime in P")
        if len(self.moduli) > chain.MAX_PRIMES:
            raise ParameterError(
                f"Q and P together may have at most {chain.MAX_PRIMES} primes, found "
                f"{len(self.moduli)}"
            )
        limit = chain.PRIME_BITS[self.word]
        for prime in self.moduli:
            if prime.bit_length() > limit:
                raise ParameterError(
                    f"{self.word} primes have at most {limit} bits, found {prime.bit_length()}"
                )
            if not is_prime(prime):
                raise ParameterError(f"each modulus must be a prime, and {prime} is not")
            if prime % (2 * self.N) != 1:
                raise ParameterError(
                    f"the NTT needs primes that are 1 modulo 2N = {2 * self.N}, and {prime} is not"
                )
            if self.moduli.count(prime) > 1:
                raise ParameterError(f"primes must be distinct, and {prime} is repeated")
        widest = max(map(bits, self.q_groups))
        if widest > 5 * _MAX_SCALE_BITS:
            raise ParameterError(
                f"a group in q_groups may have at most {5 * _MAX_SCALE_BITS} bits, "
                f"found {widest:.1f}"
            )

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
    """Return parameters for `request` with `slots` slots.

    With `slots=None`, take the smallest ring from N = 2^10 on for which the search succeeds.
    """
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
    """Return the parameters that the chain search finds for `request` at N = 2^log_n, cached."""
    check_rounding("CkksConfig")
    return config_of(request, log_n, request.search(log_n))


def config_of(request: chain.ChainRequest, log_n: int, found: chain.Chain) -> CkksConfig:
    """Return the `CkksConfig` of a chain that was `found` for `request`."""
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
