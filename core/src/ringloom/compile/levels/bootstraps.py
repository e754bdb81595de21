"""The bootstrap that a packed Program uses: its chain, its recipe and its error."""

import contextlib
import math

from ringloom.compile.goal import Goal
from ringloom.compile.levels.depths import Depths
from ringloom.config import CkksConfig, bootstrap_plan
from ringloom.config.bootstrap_plan import LEAST_PRECISION_BITS, PRECISION_BITS, BootstrapPlan
from ringloom.config.chain import ChainRequest
from ringloom.config.parameters import searched
from ringloom.errors import ParameterError
from ringloom.ops import noise
from ringloom.ops.bootstrapping import reduction
from ringloom.ops.bootstrapping.error_model import Error
from ringloom.ops.bootstrapping.recipe import SECOND_PASS_BITS, Recipe

# A bootstrap is made this many bits less precise than the scale over N. Its noise, relative to its
# bound, is then about ten roundings, which is less than a polynomial's own.
_BELOW_THE_SCALE = 4
# The most levels of the FFT in one stage: of the transform into slots, and of that to coefficients.
# Larger stages take more work themselves, but they save a prime in every step that precedes them.
_LEVELS_PER_STAGE = (4, 5), (4, 7), (3, 7)


def least_scale_bits(log_n: int) -> int:
    return log_n + _BELOW_THE_SCALE + LEAST_PRECISION_BITS


def bootstrapped_configs(depths: Depths, max_depth: int, scale_bits: int) -> list[CkksConfig]:
    """Return secure parameters for the Program's bootstraps, for each level budget that fits."""
    log_n = depths.slots.bit_length()
    precision, iterations = _precision(log_n, scale_bits)
    levels = (depths.slots if iterations == 2 else _slots_in_use(depths)).bit_length() - 1
    budgets = dict.fromkeys(
        tuple(max(math.ceil(levels / most), 1) for most in pair) for pair in _LEVELS_PER_STAGE
    )
    largest = max(step.node.attributes["bound"] for step in depths.bootstraps)
    bound = _resolvable(largest, log_n, 2.0**scale_bits)
    configs = []
    for budget in budgets:
        fields = {"bound": bound, "level_budget": budget, "iterations": iterations}
        with contextlib.suppress(ParameterError):
            plan = BootstrapPlan.parse(fields | {"messages": "real"})
            request = ChainRequest(max_depth, scale_bits, 0, None, "int64", 128, plan, precision)
            configs.append(searched(request, log_n))
    return configs


def recipe_for(config: CkksConfig, depths: Depths, goal: Goal, bound: float) -> Recipe:
    """All uses have the slot count of the longest value, so that they share their keys."""
    plan = bootstrap_plan.plan_of(config)
    has_two_passes = plan.iterations == 2
    return Recipe(
        config,
        slots=config.num_slots if has_two_passes else _slots_in_use(depths),
        periodic=1,
        bound=_resolvable(bound, config.log_n, config.default_scale),
        key_size=goal.key_size,
        second_pass_bits=SECOND_PASS_BITS if has_two_passes else 0,
        scale=config.default_scale,
    )


def intended_error(log_n: int, scale_bits: int, bound: float) -> Error:
    """Return the error that `bootstrapped_configs` aims at, without searching for its primes."""
    precision, iterations = _precision(log_n, scale_bits)
    size = _resolvable(bound, log_n, 2.0**scale_bits) / 2 ** (SECOND_PASS_BITS * (iterations - 1))
    roundings = math.sqrt(7 * noise.rounding_variance(1 << log_n)) / 2**scale_bits
    return Error(
        size * reduction.STRAIGHTENED_ERROR, math.hypot(size / 2 ** (precision + 3), roundings)
    )


def _precision(log_n: int, scale_bits: int) -> tuple[int, int]:
    """Return the bits of each pass, and the number of passes."""
    wanted = scale_bits - log_n - _BELOW_THE_SCALE
    if wanted <= PRECISION_BITS + 3:
        return min(wanted, PRECISION_BITS), 1
    return min(wanted - SECOND_PASS_BITS, PRECISION_BITS), 2


def _slots_in_use(depths: Depths) -> int:
    longest = max(step.node.results[0].type.size for step in depths.bootstraps)
    return int(min(longest * depths.lanes, depths.slots))


def _resolvable(bound: float, log_n: int, scale: float) -> float:
    return max(bound, bootstrap_plan.least_bound(log_n, scale))
