"""Parameters for bootstrapping the ciphertexts of a chain that was made without a bootstrap."""

import math

from ringloom.config import bootstrap_plan, chain
from ringloom.config.bootstrap_plan import BootstrapPlan
from ringloom.config.parameters import CkksConfig, config_of
from ringloom.config.primes import PrimeSupply, bits
from ringloom.errors import ParameterError

_SPARE_BITS = 8  # in each transform's primes, as such a chain often has a wide scale to live up to


def attached_config(
    config: CkksConfig, depth: int, plan: BootstrapPlan, security_bits: int | None
) -> CkksConfig:
    """Keep the primes that `config` has at `depth`, and put a bootstrap's own above them."""
    bootstrap_plan.check_security_bits(security_bits)
    kept = config.q_groups[: config.max_depth - depth + 1]
    base_bits = round(bits(kept[0]))
    request = chain.ChainRequest(
        0, config.scale_bits, base_bits, None, config.word, security_bits, plan
    )
    for spare in (_SPARE_BITS, 0):
        supply = PrimeSupply(config.N, config.primes_at(depth))
        groups = (*kept, *reversed(request.bootstrap_groups(config.log_n, supply, spare)))
        if found := request.fastest(config.log_n, groups):
            return config_of(request, config.log_n, found)
    raise ParameterError(
        f"this bootstrap needs {math.ceil(sum(map(bits, groups)))} bits of Q, and special primes; "
        f"N=2^{config.log_n} allows {request.limit(config.log_n)} in all. Use a larger ring or a "
        "smaller level budget"
    )
