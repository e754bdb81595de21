"""The part of a modulus chain that a bootstrap uses up. It lies above depth 0."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from ringloom.config.arguments import as_integer, as_integers, as_real
from ringloom.config.primes import bits
from ringloom.errors import ParameterError

if TYPE_CHECKING:
    from ringloom.config.parameters import CkksConfig

SPARSE_WEIGHT = 32
MIN_LOG_N = 6
# The modular reduction: a cosine of degree 30, then double angles. It multiplies the rounding
# errors of a dense secret by about 2^25 on their way to the slots, hence its wide scale.
COSINE_DEPTH, DOUBLE_ANGLES, REDUCTION_BITS = 5, 3, 60
REDUCTION_DEPTH = COSINE_DEPTH + DOUBLE_ANGLES
# Values are kept 2^8 below the base, where a sine is within 2^-13.3 of a straight line.
MESSAGE_RATIO_BITS = 8
_WORST_BITS = 13
MAX_STAGE_BITS = 8  # one depth does at most this many levels of the FFT

# The most bits of a modulus under the sparse secret at 128-bit security (ePrint 2026/279).
_SPARSE_LIMITS = {14: 77, 15: 164, 16: 349, 17: 349}


@dataclass(frozen=True)
class BootstrapPlan:
    """`level_budget` is the depths that go into slots, and the depths that come back."""

    bound: float
    level_budget: tuple[int, int]
    iterations: int

    @classmethod
    def parse(cls, source: Any) -> BootstrapPlan:
        fields = asdict(source) if isinstance(source, cls) else source
        if not isinstance(fields, Mapping) or set(fields) != {
            "bound",
            "level_budget",
            "iterations",
        }:
            raise ParameterError("a bootstrap's plan needs bound, level_budget and iterations")
        bound, budget = as_real(fields["bound"], "bound"), fields["level_budget"]
        if not 2.0**-20 <= bound <= 2.0**40:
            raise ParameterError(f"bound must be from 2^-20 to 2^40, found {bound}")
        levels = as_integers(budget, "level_budget")
        if len(levels) != 2 or min(levels) < 1 or max(levels) > 16:
            raise ParameterError(f"level_budget must be two depths from 1 to 16, found {levels}")
        iterations = as_integer(fields["iterations"], "iterations", 1, 2)
        return cls(bound, (levels[0], levels[1]), iterations)

    @property
    def depth(self) -> int:
        return sum(self.level_budget) + REDUCTION_DEPTH

    @property
    def reduction_start(self) -> int:
        return self.level_budget[0] - self.depth

    @property
    def headroom_bits(self) -> int:
        return math.ceil(math.log2(self.bound)) + MESSAGE_RATIO_BITS + 1

    def transform_bits(self, log_n: int, base_bits: int) -> tuple[int, int]:
        """Return the bits of each depth into slots, and of each depth back.

        A stage's weights are integers of about its modulus, over the root of its radix and over
        its share of the total change in magnitude. They need 44 and 32 bits.
        """
        into, back = self.level_budget
        radix = [min(MAX_STAGE_BITS, math.ceil((log_n - 1) / n)) for n in self.level_budget]
        shrinks_into = max(base_bits - 56 + log_n, 0)
        shrinks_back = max(REDUCTION_BITS - base_bits + 10 * self.iterations, 0)
        return (
            44 + math.ceil(radix[0] / 2) + math.ceil(shrinks_into / into),
            32 + math.ceil(radix[1] / 2) + math.ceil(shrinks_back / back),
        )


def sparse_key_primes(config: CkksConfig) -> tuple[int, ...]:
    """Return the rows of the key into the sparse secret: the base, and just enough of P."""
    base, special = config.q_groups[0], config.p_moduli
    tails = (special[-count:] for count in range(1, len(special)))
    return next((t for t in tails if math.prod(t) >> 6 > math.prod(base)), special) + base


def security_level(config: CkksConfig) -> int | None:
    size = math.prod(sparse_key_primes(config)).bit_length()
    return 128 if size <= _SPARSE_LIMITS.get(config.log_n, 0) else None


def check_security_bits(security_bits: int | None) -> None:
    if security_bits not in (None, 128):
        raise ParameterError(
            f"a bootstrap's weight-{SPARSE_WEIGHT} secret gives 128-bit security and no more, so "
            f"security_bits must be 128 or None; found {security_bits!r}"
        )


def check_chain(config: CkksConfig, security_bits: int | None) -> None:
    """Check explicit primes, or those from a file, against the plan."""
    plan = config.bootstrap
    assert plan is not None
    check_security_bits(security_bits)
    if config.log_n < MIN_LOG_N:
        raise ParameterError(f"a bootstrap needs at least {1 << MIN_LOG_N - 1} slots")
    if config.max_depth < 1:
        raise ParameterError(
            f"a bootstrap with level_budget {plan.level_budget} needs a chain of depth "
            f"{plan.depth + 1} or more, found {len(config.q_groups) - 1}"
        )
    if (needed := config.log_n + _WORST_BITS - math.log2(plan.bound)) > config.scale_bits:
        raise ParameterError(
            f"values up to {plan.bound} need scale_bits of at least {math.ceil(needed)} at "
            f"N=2^{config.log_n}, or rounding outweighs a bootstrap's own error"
        )
    into, back = plan.transform_bits(config.log_n, round(bits(config.q_groups[0])))
    least = [into] * plan.level_budget[0] + [REDUCTION_BITS] * REDUCTION_DEPTH
    for depth, width in enumerate(least + [back] * plan.level_budget[1], -plan.depth):
        found, exact = (
            bits(config.group_at(depth)),
            0 <= depth - plan.reduction_start < REDUCTION_DEPTH,
        )
        if abs(found - width) > 0.3 if exact else found < width - 4:
            raise ParameterError(
                f"a bootstrap needs {width} bits at depth {depth}, found {found:.1f}"
            )
    if security_bits and not security_level(config):
        raise ParameterError(
            f"a bootstrap's sparse secret allows {_SPARSE_LIMITS.get(config.log_n, 0)} "
            f"bits at N=2^{config.log_n}, and its key needs {bits(sparse_key_primes(config)):.0f}. "
            "Use more slots, or a smaller scale or bound"
        )
