"""What a packed Program costs under some parameters: its work, and the bytes of its keys."""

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

# A key is made, sent and held for a few runs. A byte of it counts as this much work in each.
_WORK_PER_KEY_BYTE = {"fast": 8.0, "small": 64.0}
_SECOND_OF_A_PAIR = 0.4  # what a bootstrap's second real ciphertext adds to the time
LEAST_BOOTSTRAP_COST = 3e9  # that of the smallest secure one, with its keys


def cost_of(config: CkksConfig, depths: Depths, goal: Goal) -> float:
    """Return the work of one run, in the units of `ops.work`, plus a share for the keys."""
    work = _key_switch(config, 0)
    first_uses: dict[int, int] = {}  # of each rotation's key
    for step in depths.steps:
        entry = depths.entry(step.node)
        work += step.work * _key_switch(config, min(entry + step.depth // 2, config.max_depth))
        plan = depths.plans.get(step.result)
        for rotation in plan.rotations(goal.key_size) if plan else ():
            first_uses[rotation] = min(first_uses.get(rotation, entry), entry)
    keys = [RotationKeyType.of(config, depth) for depth in (0, *first_uses.values())]
    key_bytes = sum(key.nbytes(config) for key in keys)
    if depths.bootstraps:
        recipe = recipe_for(config, depths, goal, 1.0)
        x = CiphertextType.at(config, (2,), config.max_depth, config.default_scale)
        one = work_of(config, bootstrap, [x, *recipe.required_keys], recipe.attributes)
        work += one * sum(_passes(depths.parts[step.result]) for step in depths.bootstraps)
        key_bytes += sum(key.nbytes(config) for key in recipe.required_keys)
    return work + _WORK_PER_KEY_BYTE[goal.key_size] * key_bytes


def rough_key_switch(depths_left: int) -> float:
    """Before there are parameters, a key switch counts by its primes, of which 8 always remain."""
    return depths_left + 8.0


def rough_bootstrap(max_depth: int, parts: int) -> float:
    """In those units: about 55 key switches, on 8 primes more."""
    return 55 * rough_key_switch(max_depth + 8) * _passes(parts)


def _passes(parts: int) -> float:
    return math.ceil(parts / 2) + _SECOND_OF_A_PAIR * (parts // 2)


@functools.lru_cache(maxsize=1024)
def _key_switch(config: CkksConfig, depth: int) -> float:
    x = CiphertextType.at(config, (2,), depth, 1.0)
    return work_of(config, key_switching.rotate, [x, RotationKeyType.of(config, depth, 1)], {})
