"""The cost model by which parameters and bootstrap placements are compared.

`cost_of` prices a Program under a given `CkksConfig`, in modular multiplications. Bootstraps are
placed before any parameters exist, so placement uses the `rough_` functions. Their unit is the work
of a key switch for one prime.
"""

import functools
import math

from ringloom.compile.goal import Goal
from ringloom.compile.levels.bootstraps import recipe_for
from ringloom.compile.levels.depths import Depths
from ringloom.config import CkksConfig
from ringloom.ops import key_switching
from ringloom.ops.bootstrapping.operation import bootstrap
from ringloom.ops.work import work_of
from ringloom.values.types import CiphertextType, RotationKeyType

# The work charged to each run for a byte of keys, by the argument `keys` of `fc.lower`. A key must
# be generated, sent and stored, and is assumed to serve only a few runs.
_WORK_PER_KEY_BYTE = {"fast": 8.0, "small": 64.0}
# Two ciphertexts with real messages are bootstrapped together. The second adds this share of a
# single bootstrap's time.
_SECOND_OF_A_PAIR = 0.4
# The cost of the smallest secure bootstrap with its keys, in the units of `cost_of`. A Program that
# costs less than this cannot gain from bootstrapping.
LEAST_BOOTSTRAP_COST = 3e9


def cost_of(config: CkksConfig, depths: Depths, goal: Goal) -> float:
    """Return the modular multiplications of one run, plus a charge for the bytes of its keys."""
    work = _key_switch_work(config, 0)
    # The earliest depth at which each rotation amount is used, which decides the size of its key.
    first_uses: dict[int, int] = {}
    for step in depths.steps:
        entry = depths.entry(step.node)
        # An operation that uses several depths is priced at the middle one.
        work += step.work * _key_switch_work(config, min(entry + step.depth // 2, config.max_depth))
        plan = depths.plans.get(step.result)
        for rotation in plan.rotations(goal.key_size) if plan else ():
            first_uses[rotation] = min(first_uses.get(rotation, entry), entry)
    # One further key at depth 0 stands for the relinearization key.
    keys = [RotationKeyType.of(config, depth) for depth in (0, *first_uses.values())]
    key_bytes = sum(key.nbytes(config) for key in keys)
    if depths.bootstraps:
        recipe = recipe_for(config, depths, goal, 1.0)
        x = CiphertextType.at(config, (2,), config.max_depth, config.default_scale)
        one_bootstrap = work_of(config, bootstrap, [x, *recipe.required_keys], recipe.attributes)
        work += one_bootstrap * sum(
            _bootstrap_equivalents(depths.parts[step.result]) for step in depths.bootstraps
        )
        key_bytes += sum(key.nbytes(config) for key in recipe.required_keys)
    return work + _WORK_PER_KEY_BYTE[goal.key_size] * key_bytes


def rough_key_switch(depths_left: int) -> float:
    """Return the rough cost of a key switch, which is its number of primes.

    That is taken to be one for each depth left in the chain, and 8 for all the other primes.
    """
    return depths_left + 8.0


def rough_bootstrap(max_depth: int, parts: int) -> float:
    """Return the rough cost of bootstrapping a value of `parts` ciphertexts.

    One bootstrap counts as 55 key switches on 8 more primes than a fresh ciphertext has.
    """
    return 55 * rough_key_switch(max_depth + 8) * _bootstrap_equivalents(parts)


def _bootstrap_equivalents(parts: int) -> float:
    """Return the time to bootstrap `parts` ciphertexts in pairs, where one alone takes 1."""
    return math.ceil(parts / 2) + _SECOND_OF_A_PAIR * (parts // 2)


@functools.lru_cache(maxsize=1024)
def _key_switch_work(config: CkksConfig, depth: int) -> float:
    """Return the modular multiplications of one rotation at `depth`."""
    x = CiphertextType.at(config, (2,), depth, 1.0)
    return work_of(config, key_switching.rotate, [x, RotationKeyType.of(config, depth, 1)], {})
