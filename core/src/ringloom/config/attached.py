"""Parameters for an attached bootstrap: one that is added to a chain made without a bootstrap.

OpenFHE fixes its chain before it learns of a bootstrap, so `ringloom.compat` bootstraps under a
second parameter set. That set has the same ring as the original and shares its first primes of Q,
so a ciphertext on those primes is valid under both. `circuits/attached_bootstrap.py` runs it.
"""

import math

from ringloom.config import bootstrap_checks, bootstrap_plan, chain
from ringloom.config.bootstrap_plan import BootstrapPlan
from ringloom.config.parameters import CkksConfig, config_of
from ringloom.config.primes import PrimeSupply, bits
from ringloom.errors import ParameterError

# Each stage of CoeffToSlot and SlotToCoeff gets this many extra bits if the ring has room. The
# original chain often has a large scale, whose precision the bootstrap should keep.
_SPARE_BITS = 8
# The bits of each group of primes of the modular reduction, if SlotToCoeff runs first. They are the
# same as when it runs last.
_REDUCTION_BITS = 60


def attached_config(
    config: CkksConfig, depth: int, plan: BootstrapPlan, security_bits: int | None
) -> CkksConfig:
    """Return parameters whose bootstrap refreshes ciphertexts of `config` to `depth`.

    The new chain consists of the primes that `config` has left at `depth`, followed by new primes
    for the bootstrap to consume. Depth 0 of the result therefore has the primes of `depth` in
    `config`. If `plan` runs SlotToCoeff first, that transform gets no new primes, and uses the last
    depths of `config`.
    """
    bootstrap_checks.check_security_bits(security_bits)
    kept = config.q_groups[: config.max_depth - depth + 1]
    base_bits = round(bits(kept[0]))
    precision = bootstrap_plan.precision_for(config.log_n, _REDUCTION_BITS)
    request = chain.ChainRequest(
        depth=0,
        scale_bits=config.scale_bits,
        base_bits=base_bits,
        digits=None,
        word=config.word,
        security_bits=security_bits,
        bootstrap=plan,
        bootstrap_precision=precision,
    )
    for spare in (_SPARE_BITS, 0):
        supply = PrimeSupply(config.N, config.primes_at(depth))
        added = request.bootstrap_groups(config.log_n, supply, spare)[: plan.depth]
        groups = (*kept, *reversed(added))
        if found := request.fastest(config.log_n, groups):
            return config_of(request, config.log_n, found)
    raise ParameterError(
        f"this bootstrap needs {math.ceil(sum(map(bits, groups)))} bits of Q, plus the special "
        f"primes, but N=2^{config.log_n} allows only {request.limit(config.log_n)} bits of QP. Use "
        "a larger ring or a smaller level budget"
    )
