"""Chooses the bootstrap for a packed Program: its parameters, its settings and its error.

A `Recipe` holds the settings of one bootstrap operation. A bootstrap's `bound` is the largest
magnitude that it accepts, and a precision of p bits means an error of at most `bound` / 2^p. A
level budget is a pair: the depths that the bootstrap may use for CoeffToSlot and for SlotToCoeff,
its two linear transforms. For high precision, a bootstrap runs twice, and the second run corrects
the error of the first. In this file a pass, or iteration, is one such run.
"""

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

# A bootstrap aims at a precision of log2(scale / N) less this many bits. Its noise, divided by its
# bound, is then about ten times the noise of a rescale. Evaluating an activation's polynomial adds
# more noise than that.
_BITS_BELOW_SCALE = 4
# CoeffToSlot and SlotToCoeff are FFTs, whose layers are merged into stages. A stage is a matrix
# product that uses one depth. Each pair here is one option for the most layers in a stage of
# CoeffToSlot and of SlotToCoeff, and so gives one level budget. Larger stages take more work
# themselves. But each stage needs a prime, which all operations before that stage must carry.
_LAYERS_PER_STAGE = (4, 5), (4, 7), (3, 7)


def least_scale_bits(log_n: int) -> int:
    """Return the bits of the smallest scale at which a ring can bootstrap."""
    return log_n + _BITS_BELOW_SCALE + LEAST_PRECISION_BITS


def bootstrapped_configs(depths: Depths, max_depth: int, scale_bits: int) -> list[CkksConfig]:
    """Return secure parameters that can run the Program's bootstraps, one for each level budget.

    The parameters have `max_depth` depths between bootstraps. The budgets are those that follow
    from `_LAYERS_PER_STAGE`. A budget is left out if the ring has no secure parameters for it.
    """
    log_n = depths.slots.bit_length()
    precision, iterations = _precision(log_n, scale_bits)
    layers = (depths.slots if iterations == 2 else _slots_in_use(depths)).bit_length() - 1
    budgets = dict.fromkeys(
        tuple(max(math.ceil(layers / most), 1) for most in pair) for pair in _LAYERS_PER_STAGE
    )
    largest = max(step.node.attributes["bound"] for step in depths.bootstraps)
    bound = _at_least_min_bound(largest, log_n, 2.0**scale_bits)
    configs = []
    for budget in budgets:
        fields = {"bound": bound, "level_budget": budget, "iterations": iterations}
        with contextlib.suppress(ParameterError):
            plan = BootstrapPlan.parse(fields | {"messages": "real"})
            request = ChainRequest(max_depth, scale_bits, 0, None, "int64", 128, plan, precision)
            configs.append(searched(request, log_n))
    return configs


def recipe_for(config: CkksConfig, depths: Depths, goal: Goal, bound: float) -> Recipe:
    """Return the settings of a bootstrap for values up to `bound`.

    All of a Program's bootstraps use the same slot count, so that they share their keys. The count
    covers the longest value that is bootstrapped, or all slots if there are two passes.
    """
    plan = bootstrap_plan.plan_of(config)
    has_two_passes = plan.iterations == 2
    return Recipe(
        config,
        slots=config.num_slots if has_two_passes else _slots_in_use(depths),
        periodic=1,
        bound=_at_least_min_bound(bound, config.log_n, config.default_scale),
        key_size=goal.key_size,
        second_pass_bits=SECOND_PASS_BITS if has_two_passes else 0,
        scale=config.default_scale,
    )


def intended_error(log_n: int, scale_bits: int, bound: float) -> Error:
    """Return the error that `bootstrapped_configs` aims at, without searching for its primes."""
    precision, iterations = _precision(log_n, scale_bits)
    size = _at_least_min_bound(bound, log_n, 2.0**scale_bits) / 2 ** (
        SECOND_PASS_BITS * (iterations - 1)
    )
    # The noise has two parts. One is 2^-3 of the largest error that `precision` allows. The other
    # does not depend on the bound, and is taken to be that of 7 rescales.
    roundings = math.sqrt(7 * noise.rounding_variance(1 << log_n)) / 2**scale_bits
    return Error(
        size * reduction.STRAIGHTENED_ERROR, math.hypot(size / 2 ** (precision + 3), roundings)
    )


def _precision(log_n: int, scale_bits: int) -> tuple[int, int]:
    """Return the bits of precision of each bootstrap pass, and the number of passes.

    A pass is given at most `PRECISION_BITS`. A second pass doubles the work, so it is used only if
    one pass would fall more than 3 bits short of the aim.
    """
    wanted = scale_bits - log_n - _BITS_BELOW_SCALE
    if wanted <= PRECISION_BITS + 3:
        return min(wanted, PRECISION_BITS), 1
    return min(wanted - SECOND_PASS_BITS, PRECISION_BITS), 2


def _slots_in_use(depths: Depths) -> int:
    """Return the slots that the longest bootstrapped value takes in one ciphertext."""
    longest = max(step.node.results[0].type.size for step in depths.bootstraps)
    return int(min(longest * depths.lanes, depths.slots))


def _at_least_min_bound(bound: float, log_n: int, scale: float) -> float:
    """Return `bound`, raised to the least that a bootstrap supports on this ring and scale."""
    return max(bound, bootstrap_plan.least_bound(log_n, scale))
