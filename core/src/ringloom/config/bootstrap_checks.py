"""Checks that a chain of primes suits its bootstrap, and is secure for the sparse secret.

While a bootstrap raises the modulus, the ciphertext is under a temporary secret with few nonzero
coefficients, the sparse secret. `bootstrap_plan.py` describes the parts of the chain.
"""

import math

from ringloom.config.bootstrap_plan import (
    LEAST_PRECISION_BITS,
    MIN_LOG_N,
    SPARSE_WEIGHT,
    BootstrapPlan,
    Parameters,
    base_bits_for,
    check_resolution,
    reduction_scale_bits,
    sparse_key_primes,
)
from ringloom.config.primes import bits
from ringloom.errors import ParameterError

# For each log2 N, the most bits that a modulus under the sparse secret may have at 128-bit
# security (ePrint 2026/279).
_SPARSE_LIMITS = {14: 77, 15: 164, 16: 349, 17: 349}


def security_level(config: Parameters) -> int | None:
    """Return 128 if the key that switches to the sparse secret has 128-bit security, or None."""
    size = math.prod(sparse_key_primes(config)).bit_length()
    return 128 if size <= _SPARSE_LIMITS.get(config.log_n, 0) else None


def check_security_bits(security_bits: int | None) -> None:
    """Raise a `ParameterError` for a security level that no bootstrap can reach."""
    if security_bits not in (None, 128):
        raise ParameterError(
            f"a bootstrap's weight-{SPARSE_WEIGHT} secret gives 128-bit security and no more, so "
            f"security_bits must be 128 or None; found {security_bits!r}"
        )


def check_chain(config: Parameters, security_bits: int | None) -> None:
    """Raise a `ParameterError` unless the ring and the primes of `config` suit its bootstrap.

    The primes may have come from a user or a file. With `security_bits=None`, the security of the
    sparse secret is not checked.
    """
    plan = config.bootstrap
    assert plan is not None
    check_security_bits(security_bits)
    if config.log_n < MIN_LOG_N:
        raise ParameterError(
            f"a bootstrap needs at least {1 << MIN_LOG_N - 1} slots, found {1 << config.log_n - 1}"
        )
    if config.max_depth < 1:
        raise ParameterError(
            f"a bootstrap with level_budget {plan.level_budget} needs a chain of depth "
            f"{plan.depth + plan.depth_below + 1} or more, found {len(config.q_groups) - 1}"
        )
    check_resolution(config.log_n, 2.0**config.scale_bits, plan.bound)
    _check_widths(config, plan)
    if security_bits and not security_level(config):
        raise ParameterError(
            f"a bootstrap's sparse secret allows {_SPARSE_LIMITS.get(config.log_n, 0)} "
            f"bits of modulus at N=2^{config.log_n}, and the key that switches to that secret "
            f"needs {bits(sparse_key_primes(config)):.0f}. Use more slots, or a smaller scale or "
            "bound"
        )


def _check_widths(config: Parameters, plan: BootstrapPlan) -> None:
    """Check that each of the bootstrap's groups of primes has the bits for `LEAST_PRECISION_BITS`.

    A group of the modular reduction must match that step's scale, or squarings would make the scale
    drift. Any other group need only be large enough.
    """
    base_bits = round(bits(config.q_groups[0]))
    least = plan.widths(config.log_n, config.scale_bits, base_bits, "int64", LEAST_PRECISION_BITS)
    if plan.messages:
        if base_bits < (needed := base_bits_for(config.log_n, "int64", LEAST_PRECISION_BITS)):
            raise ParameterError(f"a bootstrap needs a base of {needed} bits, found {base_bits}")
        back_start = config.max_depth
    else:
        back_start = -len(least.to_coefficients)
    reduction = [max(least.reduction, reduction_scale_bits(config))] * plan.reduction_depth
    for start, widths, must_match in [
        (-plan.depth, least.into_slots, False),
        (plan.reduction_start, reduction, True),
        (back_start, least.to_coefficients, False),
    ]:
        for depth, width in enumerate(widths, start):
            found = bits(config.group_at(depth))
            fits = abs(found - width) <= 0.3 if must_match else found >= width - 4
            if not fits:
                raise ParameterError(
                    f"a bootstrap needs {width} bits at depth {depth}, but the primes of that "
                    f"rescale have {found:.1f}. CkksConfig.for_bootstrap chooses suitable primes"
                )
