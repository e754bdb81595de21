"""The part of a modulus chain that a bootstrap uses up.

It lies above depth 0 and, if the transform to coefficients comes first, also below `max_depth`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from ringloom.config.arguments import as_integer, as_integers, as_real
from ringloom.config.primes import bits
from ringloom.errors import ParameterError

SPARSE_WEIGHT = 32
MIN_LOG_N = 6
MAX_STAGE_BITS = 8  # one depth does at most this many levels of the FFT
# The modular reduction is a series of degree 30, and then three doublings of its angle.
SERIES_DEPTH, DOUBLE_ANGLES = 5, 3

# With coefficients last, values are kept 2^8 below the base, where a sine is within 2^-13.3 of a
# straight line. The rounding errors of the reduction grow by about 2^25 on their way to the slots.
COEFFICIENT_RATIO_BITS, _SINE_SCALE_BITS = 8, 60
_WORST_BITS = 13

# With coefficients first, a fourth squaring straightens the sine, so values can be 2^6 below the
# base. The primes are sized for a precision in bits, on the worst slot.
SLOT_RATIO_BITS, SQUARINGS = 6, DOUBLE_ANGLES + 1
PRECISION_BITS, LEAST_PRECISION_BITS = 20, 8


@dataclass(frozen=True)
class Widths:
    """The bits of each depth that a bootstrap uses, in the order of use within each part."""

    into_slots: tuple[int, ...]
    reduction: int
    to_coefficients: tuple[int, ...]


@dataclass(frozen=True)
class BootstrapPlan:
    """`level_budget` is the depths of the transform into slots, and of that to coefficients.

    With `messages`, which is "real" or "complex", the transform to coefficients comes first.
    """

    bound: float
    level_budget: tuple[int, int]
    iterations: int
    messages: str | None = None

    @classmethod
    def parse(cls, source: Any) -> BootstrapPlan:
        fields = asdict(source) if isinstance(source, cls) else source
        required = {"bound", "level_budget", "iterations"}
        if not isinstance(fields, Mapping) or set(fields) - {"messages"} != required:
            raise ParameterError("a bootstrap's plan needs bound, level_budget and iterations")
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
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def reduction_depth(self) -> int:
        return SERIES_DEPTH + (SQUARINGS if self.messages else DOUBLE_ANGLES)

    @property
    def depth(self) -> int:
        """The depths above depth 0."""
        return sum(self.level_budget) + self.reduction_depth - self.depth_below

    @property
    def depth_below(self) -> int:
        """The depths below `max_depth`."""
        return self.level_budget[1] if self.messages else 0

    @property
    def reduction_start(self) -> int:
        return self.level_budget[0] - self.depth

    @property
    def headroom_bits(self) -> int:
        """With coefficients last, the bits by which the base must exceed the scale."""
        return math.ceil(math.log2(self.bound)) + COEFFICIENT_RATIO_BITS + 1

    def widths(
        self, log_n: int, scale_bits: int, base_bits: int, word: str, precision: int
    ) -> Widths:
        """Return the bits that each depth needs.

        A stage's weights are integers of about its modulus times its gain. Their rounding errors
        add up over the stage's diagonals, of which there are about twice its radix.
        """
        into, back = self.level_budget
        radix_bits = [min(MAX_STAGE_BITS, math.ceil((log_n - 1) / n)) for n in self.level_budget]
        if not self.messages:
            shrinks_into = max(base_bits - 56 + log_n, 0)
            shrinks_back = max(_SINE_SCALE_BITS - base_bits + 10 * self.iterations, 0)
            into_bits = 44 + math.ceil(radix_bits[0] / 2) + math.ceil(shrinks_into / into)
            back_bits = 32 + math.ceil(radix_bits[1] / 2) + math.ceil(shrinks_back / back)
            return Widths((into_bits,) * into, _SINE_SCALE_BITS, (back_bits,) * back)
        reduction = precision + _bits_lost_in_reduction(log_n)
        # Two int32 primes must be large enough to be plentiful.
        reduction = max(reduction, 2 * (log_n + 11)) if word == "int32" else reduction
        shrinks = max(base_bits + 5 + (log_n - 1) / 2 - reduction, 0)
        into_bits = math.ceil(
            precision + SLOT_RATIO_BITS + 4 + (log_n + radix_bits[0]) / 2 + shrinks / into
        )
        back_bits = math.ceil(precision + 4 + (log_n + radix_bits[1]) / 2)
        # The first stage takes the bound to the base. It has room for uses with a larger bound.
        at_base = base_bits - SLOT_RATIO_BITS + (log_n - 1) / 2
        shrinks_first = max(math.ceil(scale_bits + math.log2(self.bound) + 5 - at_base), 0)
        back_widths = (back_bits + shrinks_first, *[back_bits] * (back - 1))
        return Widths((into_bits,) * into, reduction, back_widths)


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
    """With coefficients first, return the precision that a reduction of this width gives."""
    return reduction_bits - _bits_lost_in_reduction(log_n)


def _bits_lost_in_reduction(log_n: int) -> int:
    # A rounding moves a slot by N/6, the series amplifies that 2^6 times, and the worst slot has
    # 2^3 times the usual noise.
    return log_n + 7 + SLOT_RATIO_BITS


def base_bits_for(log_n: int, word: str, precision: int) -> int:
    """Return the base of a chain with coefficients first. A rounding moves one by sqrt(N/18)."""
    width = precision + SLOT_RATIO_BITS + 4 + math.ceil(log_n / 2)
    return max(width, 2 * (log_n + 8)) if word == "int32" else width


def plan_of(config: Parameters) -> BootstrapPlan:
    if config.bootstrap is None:
        raise ParameterError(
            f"{config} has no primes for a bootstrap, which needs 15 depths of its own or more. "
            f"Use CkksConfig.for_bootstrap({config.max_depth}, messages='real'), or 'complex'"
        )
    return config.bootstrap


def base_depth(config: Parameters) -> int:
    """Return the depth at which only the base is left: `max_depth`, or a bootstrap's below it."""
    return len(config.q_groups) - 1 + config.min_depth


def reduction_scale_bits(config: Parameters) -> int:
    plan = plan_of(config)
    return round(bits(config.group_at(plan.reduction_start))) if plan.messages else _SINE_SCALE_BITS


def check_bound(bound: float) -> float:
    if not 2.0**-20 <= bound <= 2.0**40:
        raise ParameterError(f"bound must be from 2^-20 to 2^40, found {bound}")
    return bound


def least_bound(log_n: int, scale: float) -> float:
    """Return the bound below which rounding at this scale outweighs a bootstrap's own error."""
    return max(float(2.0 ** (log_n + _WORST_BITS)) / scale, 2.0**-20)


def check_resolution(log_n: int, scale: float, bound: float) -> None:
    # A scale may have drifted a little below its name.
    if (needed := log_n + _WORST_BITS - math.log2(bound)) > math.log2(scale) + 0.25:
        raise ParameterError(
            f"values up to {bound} need scale_bits of at least {math.ceil(needed)} at "
            f"N=2^{log_n}, or rounding outweighs a bootstrap's own error"
        )


def sparse_key_primes(config: Parameters) -> tuple[int, ...]:
    """Return the rows of the key into the sparse secret: the base, and just enough of P."""
    base, special = config.q_groups[0], config.p_moduli
    tails = (special[-count:] for count in range(1, len(special)))
    return next((t for t in tails if math.prod(t) >> 6 > math.prod(base)), special) + base
