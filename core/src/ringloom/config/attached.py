"""Parameters for bootstrapping the ciphertexts of a chain that was made without a bootstrap."""

import math

from ringloom.config import bootstrap_checks, bootstrap_plan, chain
from ringloom.config.bootstrap_plan import BootstrapPlan
from ringloom.config.parameters import CkksConfig, config_of
from ringloom.config.primes import PrimeSupply, bits
from ringloom.errors import ParameterError

_SPARE_BITS = 8  # in each transform's primes, as such a chain often has a wide scale to live up to
_REDUCTION_BITS = 60  # with coefficients first, as wide as in the other order


def attached_config(
    config: CkksConfig, depth: int, plan: BootstrapPlan, security_bits: int | None
) -> CkksConfig:
    """Keep the primes that `config` has at `depth`, and put a bootstrap's own above them.

    If the transform to coefficients comes first, it runs on the last depths of `config`.
    """
    bootstrap_checks.check_security_bits(security_bits)
    kept = config.q_groups[: config.max_depth - depth + 1]
    base_bits = round(bits(kept[0]))
    precision = bootstrap_plan.precision_for(config.log_n, _REDUCTION_BITS)
    request = chain.ChainRequest(
        0, config.scale_bits, base_bits, None, config.word, security_bits, plan, precision
    )
    for spare in (_SPARE_BITS, 0):
        supply = PrimeSupply(config.N, config.primes_at(depth))
        own = request.bootstrap_groups(config.log_n, supply, spare)[: plan.depth]
        groups = (*kept, *reversed(own))
        if found := request.fastest(config.log_n, groups):
            return config_of(request, config.log_n, found)
    raise ParameterError(
        f"this bootstrap needs {math.ceil(sum(map(bits, groups)))} bits of Q, and special primes; "
        f"N=2^{config.log_n} allows {request.limit(config.log_n)} in all. Use a larger ring or a "
        "smaller level budget"
    )
