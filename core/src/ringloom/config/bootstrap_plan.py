"""The depths of the modulus chain that a bootstrap consumes, and how wide their primes must be.

After raising the modulus, a bootstrap runs CoeffToSlot (the transform "into slots") and then the
modular reduction (EvalMod). SlotToCoeff (the transform "to coefficients") comes either last or
before all of that. The chain is used in this order, where "user" stands for the depths from 0 to
`max_depth` that remain for the user's calculation:

```text
SlotToCoeff last:   CoeffToSlot, reduction, SlotToCoeff, user
SlotToCoeff first:  CoeffToSlot, reduction, user, SlotToCoeff
```

The parts to the left of "user" have negative depths, and the part to its right has depths past
`max_depth`. After them only the base is left, which is the group of primes that no rescale removes.
A "stage" of a transform is one matrix product, and consumes one depth.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from ringloom.config.arguments import as_integer, as_integers, as_real
from ringloom.config.primes import bits
from ringloom.errors import ParameterError

# While its modulus is raised, a ciphertext is under a sparse secret with this Hamming weight.
SPARSE_WEIGHT = 32
MIN_LOG_N = 6  # The smallest ring that can bootstrap has N = 2^6.
MAX_STAGE_BITS = 8  # One stage of a transform merges at most this many layers of the FFT.

# The modular reduction approximates a sine. It evaluates a series of degree 30, which takes 5
# depths, and then doubles the angle three times, which takes one depth each time.
SERIES_DEPTH = 5
DOUBLE_ANGLES = 3

# These constants are for a bootstrap that runs SlotToCoeff last. The coefficients that it refreshes
# are at most 2^-8 of the base. At that size a sine differs from a straight line by a relative
# 2^-13.3, so the worst input keeps 13 bits. The sine needs a large scale, because its rounding
# errors grow about 2^25 times before they reach the slots.
COEFFICIENT_RATIO_BITS = 8
_WORST_BITS = 13
_SINE_SCALE_BITS = 60

# These constants are for a bootstrap that runs SlotToCoeff first. It doubles each angle by a
# squaring, and a fourth squaring cancels the sine's cubic term. The values that it refreshes can
# therefore be as large as 2^-6 of the base.
SLOT_RATIO_BITS = 6
SQUARINGS = DOUBLE_ANGLES + 1
# By default, such a bootstrap's primes are sized to keep this many correct bits in the worst slot.
PRECISION_BITS = 20
# A chain whose primes would keep fewer bits than this is refused.
LEAST_PRECISION_BITS = 8


@dataclass(frozen=True)
class Widths:
    """The bits of the group of primes at each depth of a bootstrap.

    `into_slots` has an entry for each stage of CoeffToSlot, and `to_coefficients` for each stage of
    SlotToCoeff, in the order in which they run. All depths of the modular reduction have
    `reduction` bits.
    """

    into_slots: tuple[int, ...]
    reduction: int
    to_coefficients: tuple[int, ...]


@dataclass(frozen=True)
class BootstrapPlan:
    """The options of a bootstrap that decide which primes it needs.

    - `bound` is the largest magnitude of a slot that is bootstrapped.
    - `level_budget` is a pair: the numbers of depths for CoeffToSlot and for SlotToCoeff.
    - `iterations` is 1, or 2 to bootstrap the error of the first pass as well.
    - `messages` is the kind of values to refresh, "real" or "complex", and either makes SlotToCoeff
      run first. With None, SlotToCoeff runs last and the values may be complex.
    """

    bound: float
    level_budget: tuple[int, int]
    iterations: int
    messages: str | None = None

    @classmethod
    def parse(cls, source: Any) -> BootstrapPlan:
        """Return a validated plan, from a plan or from a mapping such as `dumps` returns."""
        fields = asdict(source) if isinstance(source, cls) else source
        required = {"bound", "level_budget", "iterations"}
        if not isinstance(fields, Mapping) or set(fields) - {"messages"} != required:
            found = list(fields) if isinstance(fields, Mapping) else type(fields).__name__
            raise ParameterError(
                "bootstrap must be a mapping with the keys bound, level_budget, iterations and "
                f"optionally messages, as in the result of CkksConfig.dumps(); found {found!s:.100}"
            )
        bound = check_bound(as_real(fields["bound"], "bound"))
        levels = as_integers(fields["level_budget"], "level_budget")
        if len(levels) != 2 or min(levels) < 1 or max(levels) > 16:
            raise ParameterError(f"level_budget must be two depths from 1 to 16, found {levels}")
        iterations = as_integer(fields["iterations"], "iterations", 1, 2)
        messages = fields.get("messages")
        if messages is not None and not (
            isinstance(messages, str) and messages in ("real", "complex")
        ):
            raise ParameterError(f"messages must be 'real' or 'complex', found {messages!r:.40}")
        return cls(bound, (levels[0], levels[1]), iterations, messages)

    def dumps(self) -> dict[str, Any]:
        """Return the fields as a dict, leaving out `messages` if it is None."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def reduction_depth(self) -> int:
        """The number of depths that the modular reduction consumes."""
        return SERIES_DEPTH + (SQUARINGS if self.messages else DOUBLE_ANGLES)

    @property
    def depth(self) -> int:
        """The number of depths from raising the modulus to depth 0: `-CkksConfig.min_depth`."""
        return sum(self.level_budget) + self.reduction_depth - self.depth_below

    @property
    def depth_below(self) -> int:
        """The number of depths past `max_depth`: those of SlotToCoeff if it runs first, or 0."""
        return self.level_budget[1] if self.messages else 0

    @property
    def reduction_start(self) -> int:
        """The depth at which the modular reduction starts. It is negative."""
        return self.level_budget[0] - self.depth

    @property
    def headroom_bits(self) -> int:
        """The bits by which the base must exceed the scale, if SlotToCoeff runs last."""
        return math.ceil(math.log2(self.bound)) + COEFFICIENT_RATIO_BITS + 1

    def widths(
        self, log_n: int, scale_bits: int, base_bits: int, word: str, precision: int
    ) -> Widths:
        """Return the bits of primes that each depth of this bootstrap needs.

        `precision` is the number of correct bits wanted in the worst slot. `scale_bits`, `word` and
        `precision` matter only if SlotToCoeff runs first.

        A stage's weights are rounded to integers of about the product of its primes times its gain,
        which is the factor by which the stage scales the values. A stage that shrinks the values by
        b bits therefore needs b more bits of primes. The rounding errors add up over the stage's
        diagonals, and a stage of radix r has about 2r diagonals.
        """
        if self.messages:
            return self._widths_if_first(log_n, scale_bits, base_bits, word, precision)
        return self._widths_if_last(log_n, base_bits)

    def _widths_if_last(self, log_n: int, base_bits: int) -> Widths:
        """Size the bootstrap that runs SlotToCoeff ("back") last, after CoeffToSlot ("into")."""
        into_stages, back_stages = self.level_budget
        into_radix, back_radix = self._radix_bits(log_n)
        # Each transform shrinks the values by this many bits, which its stages share equally.
        into_shrink = max(base_bits - 56 + log_n, 0)
        back_shrink = max(_SINE_SCALE_BITS - base_bits + 10 * self.iterations, 0)
        into_bits = 44 + math.ceil(into_radix / 2) + math.ceil(into_shrink / into_stages)
        back_bits = 32 + math.ceil(back_radix / 2) + math.ceil(back_shrink / back_stages)
        return Widths((into_bits,) * into_stages, _SINE_SCALE_BITS, (back_bits,) * back_stages)

    def _widths_if_first(
        self, log_n: int, scale_bits: int, base_bits: int, word: str, precision: int
    ) -> Widths:
        """Size the bootstrap that runs SlotToCoeff ("back") first, before CoeffToSlot ("into")."""
        into_stages, back_stages = self.level_budget
        into_radix, back_radix = self._radix_bits(log_n)
        reduction = precision + _bits_lost_in_reduction(log_n)
        if word == "int32":
            # A group is two int32 primes. Below log_n + 11 bits, too few primes are 1 modulo 2N.
            reduction = max(reduction, 2 * (log_n + 11))
        into_shrink = max(base_bits + 5 + (log_n - 1) / 2 - reduction, 0)
        into_bits = math.ceil(
            precision + SLOT_RATIO_BITS + 4 + (log_n + into_radix) / 2 + into_shrink / into_stages
        )
        back_bits = math.ceil(precision + 4 + (log_n + back_radix) / 2)
        # The first stage of SlotToCoeff also shrinks values of size `bound` to fit the base. It
        # gets some spare bits, so that the same primes also serve a bootstrap with a larger bound.
        at_base = base_bits - SLOT_RATIO_BITS + (log_n - 1) / 2
        first_shrink = max(math.ceil(scale_bits + math.log2(self.bound) + 5 - at_base), 0)
        back_widths = (back_bits + first_shrink, *[back_bits] * (back_stages - 1))
        return Widths((into_bits,) * into_stages, reduction, back_widths)

    def _radix_bits(self, log_n: int) -> list[int]:
        """Return log2 of a stage's radix, for CoeffToSlot and for SlotToCoeff."""
        return [min(MAX_STAGE_BITS, math.ceil((log_n - 1) / n)) for n in self.level_budget]


class Parameters(Protocol):
    """The members of `CkksConfig` that a bootstrap's sizing and checks read."""

    @property
    def log_n(self) -> int: ...
    @property
    def q_groups(self) -> tuple[tuple[int, ...], ...]: ...
    @property
    def p_moduli(self) -> tuple[int, ...]: ...
    @property
    def scale_bits(self) -> int: ...
    @property
    def bootstrap(self) -> BootstrapPlan | None: ...
    @property
    def min_depth(self) -> int: ...
    @property
    def max_depth(self) -> int: ...
    def group_at(self, depth: int) -> tuple[int, ...]: ...


def precision_for(log_n: int, reduction_bits: int) -> int:
    """Return the bits of precision that a modular reduction on groups of `reduction_bits` gives.

    This holds for a bootstrap that runs SlotToCoeff first.
    """
    return reduction_bits - _bits_lost_in_reduction(log_n)


def _bits_lost_in_reduction(log_n: int) -> int:
    """Return by how many bits the modular reduction's scale must exceed its precision."""
    # A rescale adds an error of about N/6 to a slot, the series amplifies that 2^6 times, and the
    # worst slot has 2^3 times the typical error. The values are only 2^-6 of the base.
    return log_n + 7 + SLOT_RATIO_BITS


def base_bits_for(log_n: int, word: str, precision: int) -> int:
    """Return the bits of the base that `precision` bits need, if SlotToCoeff runs first.

    The values must stand out against the rounding of a ciphertext at the base, which moves each
    decrypted coefficient by about sqrt(N/18).
    """
    width = precision + SLOT_RATIO_BITS + 4 + math.ceil(log_n / 2)
    return max(width, 2 * (log_n + 8)) if word == "int32" else width


def plan_of(config: Parameters) -> BootstrapPlan:
    """Return `config.bootstrap`, or raise a `ParameterError` if `config` has no bootstrap."""
    if config.bootstrap is None:
        raise ParameterError(
            f"{config} has no primes for a bootstrap, which needs 15 depths of its own or more. "
            f"Use CkksConfig.for_bootstrap({config.max_depth}, messages='real'), or 'complex'"
        )
    return config.bootstrap


def base_depth(config: Parameters) -> int:
    """Return the depth at which only the base is left.

    That is `max_depth`, plus the depths of SlotToCoeff if a bootstrap runs that transform first.
    """
    return len(config.q_groups) - 1 + config.min_depth


def reduction_scale_bits(config: Parameters) -> int:
    """Return log2 of the nominal scale at which the modular reduction runs."""
    plan = plan_of(config)
    return round(bits(config.group_at(plan.reduction_start))) if plan.messages else _SINE_SCALE_BITS


def check_bound(bound: float) -> float:
    """Return `bound` if it is a usable limit on the magnitude of a slot, and raise otherwise."""
    if not 2.0**-20 <= bound <= 2.0**40:
        raise ParameterError(f"bound must be from 2^-20 to 2^40, found {bound}")
    return bound


def least_bound(log_n: int, scale: float) -> float:
    """Return the smallest `bound` that a bootstrap accepts at this scale.

    With a smaller one, the rounding noise at `scale` would exceed the bootstrap's own error.
    """
    return max(float(2.0 ** (log_n + _WORST_BITS)) / scale, 2.0**-20)


def check_resolution(log_n: int, scale: float, bound: float) -> None:
    """Raise a `ParameterError` if `scale` is too small to bootstrap values up to `bound`."""
    # The quarter bit allows for a scale that has drifted a little below its power of two.
    if (needed := log_n + _WORST_BITS - math.log2(bound)) > math.log2(scale) + 0.25:
        raise ParameterError(
            f"values up to {bound} need scale_bits of at least {math.ceil(needed)} at "
            f"N=2^{log_n}, or rounding outweighs a bootstrap's own error; found a scale of "
            f"2^{math.log2(scale):.1f}"
        )


def sparse_key_primes(config: Parameters) -> tuple[int, ...]:
    """Return the primes of the encapsulation key, which switches to a bootstrap's sparse secret.

    The sparse secret is secure only at a small modulus. The key therefore has only the last few
    special primes, followed by the base. It takes as few special primes as make their product
    exceed 2^6 times the base, or all of them if no fewer are enough.
    """
    base, special = config.q_groups[0], config.p_moduli
    tails = (special[-count:] for count in range(1, len(special)))
    return next((t for t in tails if math.prod(t) >> 6 > math.prod(base)), special) + base
