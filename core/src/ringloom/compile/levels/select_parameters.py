"""The pass that chooses the cheapest secure parameters and bootstraps, or checks given ones.

A "chain" is the list of primes of the ciphertext modulus, which decides how many depths there are.
A "candidate" is the Program on one ring, with one placement of bootstraps or with none. A "choice"
is a candidate together with parameters for it.

The search first gives each ring one chain that is deep enough for the whole Program. It starts at
the smallest ring, and stops once a larger one cannot be cheaper. If the goal allows bootstraps and
they could pay, it then tries shorter chains with bootstraps. The choice that `cost.py` prices
lowest wins.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ringloom.compile.analysis.forecast import Forecast
from ringloom.compile.goal import Goal
from ringloom.compile.levels import bootstraps, cost, placement
from ringloom.compile.levels.depths import Depths
from ringloom.compile.levels.precision import (
    HEADROOM_BITS,
    MOST_SCALE_BITS,
    Candidate,
    Precision,
    bits_of,
)
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import has_encrypted_tensors, with_parameters
from ringloom.config import CkksConfig
from ringloom.config.security import max_modulus_bits
from ringloom.errors import ParameterError, TransformError
from ringloom.ir import Compilation, Interface, Report
from ringloom.ir.structure import leaves

# The values of log2 N that may be tried.
_RINGS = range(11, 18)
# Without bootstraps, the smallest scale that is tried is N times 2 to this power.
_LEAST_SCALE_ABOVE_N = 7
# A larger ring can be cheaper only if a key switch needs fewer digits there, or a value needs fewer
# ciphertexts. Once a ring needs at most this many digits, saving digits cannot make up for a larger
# N. So the search stops there, if every value also fits one ciphertext.
_FEW_DIGITS = 4
# A bootstrap's own primes are assumed to take at least as much of the modulus as this many of the
# Program's depths. That limits the longest chain that is tried with bootstraps.
_BOOTSTRAP_DEPTH = 12
# On each ring, placements of bootstraps are ranked by `Placement.cost`, a rough figure. Only this
# many of the best get a `CkksConfig` and a price from `cost.cost_of`.
_CHAINS_PRICED = 5
# Scales are tried up to this many bits above the smallest that is estimated to meet the goal.
_MOST_EXTRA_BITS = 16
_NO_JOINT_BOOTSTRAP = (
    "A joint key cannot bootstrap: a bootstrap needs a sparse secret, and the sum of the parties' "
    "sparse secrets is too large"
)


class ChainTooShort(TransformError):
    """The caller's chain is too short, but might suffice if the compiler's passes saved depth.

    `lower` catches this error, and runs the passes again with `Goal.saves_depth`.
    """


@dataclass(frozen=True)
class SelectParameters:
    """Chooses the CKKS parameters and places the bootstraps, or checks the parameters given.

    If `fc.lower` got no `config`, the pass takes the cheapest 128-bit parameters that it finds
    for the goals, with or without bootstraps. With a `config`, it checks the depth, the values'
    sizes and the precision. If that chain is too short, the pass adds bootstraps, provided that the
    parameters support them and the goal allows them. It records the parameters and the error bound
    in the Interface.

    It needs the layouts from `Pack`. A Program that already has CKKS operations keeps its
    parameters. The report has `log_n`, `scale_bits`, `depth`, `bootstraps` and `flooding_bits`, the
    bits of precision reserved for the noise that `Client.release` or a joint decryption adds. The
    report's decisions list the parameters, and say where each bootstrap is and why.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        goal, own = Goal.of(compilation), compilation.program.config
        if own and goal.config and own != goal.config:
            raise TransformError(f"the Program already has {own}, so it cannot take {goal.config}")
        if not has_encrypted_tensors(compilation.program):
            return compilation, _check_fixed_parameters(compilation.interface, goal)
        if not (interface := compilation.interface):
            raise TransformError("the tensors have no layout yet. Run the pass Pack first")
        search = _Search(compilation, interface, goal)
        given = own or goal.config
        choice = search.check(given) if given else search.run()
        config, found, candidate = choice.config, choice.forecast, choice.candidate
        if goal.parties > 1 and candidate.depths.bootstraps:
            raise TransformError(f"the Program has a bootstrap. {_NO_JOINT_BOOTSTRAP}")
        interface = replace(
            interface,
            config=config,
            releases=goal.releases,
            covers_public_key=search.precision.covers_public_key,
            parties=goal.parties,
        )
        if found:
            error = found.error + found.flooding if goal.parties > 1 else found.error
            interface = replace(interface, error_bound=error, noise_bound=max(found.noises))
        stats = {
            "log_n": config.log_n,
            "scale_bits": config.scale_bits,
            "depth": candidate.depths.deepest,
            "bootstraps": len(candidate.depths.bootstraps),
            "flooding_bits": math.log2(1 + search.precision.flooding_gain(config.num_slots)),
        }
        placed = placement.explain(candidate.placement) if candidate.placement else ()
        result = replace(with_parameters(candidate.compilation, config), interface=interface)
        return result, Report(
            stats=stats,
            diagnostics=() if found else ("an input has no bound, so the error has no forecast",),
            decisions=(repr(config), *placed),
        )


def _check_fixed_parameters(interface: Interface | None, goal: Goal) -> Report:
    """Return the report for a Program of CKKS operations, or raise if it does not meet the goal."""
    error, releases = (interface.error_bound, interface.releases) if interface else (None, 0)
    ports = leaves(interface.outputs) if interface else []
    is_met = all((error or 0) <= goal.tolerance(port.range) for port in ports)
    needs_forecast = goal.agreement is not None or (goal.relative_bits is not None and not error)
    lacks_check = goal.check_ranges and not any(port.checks for port in ports)
    lacks_parties = goal.parties not in (1, interface.parties if interface else 1)
    cause = None
    if lacks_parties:
        cause = f"parties={goal.parties} would need other parameters, chosen for that joint key"
    elif goal.releases > releases:
        cause = (
            f"releases={goal.releases} would need an error bound with room for more flooding "
            f"noise. The present bound is for releases={releases}"
        )
    elif lacks_check:
        cause = "check_ranges would need a range check, which cannot be added to CKKS operations"
    elif needs_forecast:
        cause = f"{goal} would need an error bound from a new forecast"
    elif not is_met:
        cause = f"{goal} would need an error bound below the present {error:.2g}"
    if cause:
        raise TransformError(
            f"the Program's parameters are fixed, and {cause}. Lower the Compilation that "
            "fc.capture returned instead"
        )
    return Report(diagnostics=("the Program keeps its parameters, and gets no new forecast",))


@dataclass(frozen=True)
class _Choice:
    """Parameters, the candidate that they are for, and their forecast if one has been made."""

    config: CkksConfig
    candidate: Candidate
    forecast: Forecast | None


class _Search:
    """The search for one packed Program's parameters."""

    def __init__(self, compilation: Compilation, interface: Interface, goal: Goal) -> None:
        self._compilation, self._goal = compilation, goal
        self.precision = Precision(compilation, interface, goal)
        self._why_no_bootstrap = f"{_NO_JOINT_BOOTSTRAP}. " if goal.parties > 1 else ""

    def check(self, config: CkksConfig) -> _Choice:
        """Return the choice for the caller's parameters, with bootstraps if needed, or raise."""
        depths = Depths(self._compilation, config.num_slots, config.max_depth)
        candidate = Candidate(self._compilation, depths)
        if depths.deepest > config.max_depth:
            may_fit = not self._goal.saves_depth and depths.least_possible <= config.max_depth
            may_bootstrap = config.bootstrap is not None and self._goal.may_bootstrap
            # `goal.states` is set if `fc.compile` was called with ciphertexts from
            # `encrypt_message`. That caller has its own keys, and may lack those of a bootstrap.
            # So if saving depth might be enough, `ChainTooShort` is raised to try that first.
            if may_fit and self._goal.states:
                may_bootstrap = False
            needed = _deepest_step(depths) if may_bootstrap else depths.deepest
            if needed > config.max_depth:
                raise (ChainTooShort if may_fit else TransformError)(
                    f"the Program needs depth {needed}, and {config} has {config.max_depth}. "
                    f"{self._why_no_bootstrap}Use a deeper chain, or leave config out to have one "
                    "chosen"
                )
            candidate = self._bootstrapped(depths, placement.place(depths, config.max_depth))
        elif not self.precision.needs_forecast:
            return _Choice(config, candidate, None)
        if self._goal.parties == 1:
            with contextlib.suppress(TransformError):
                return _Choice(config, candidate, self.precision.require(candidate, config))
            # The parameters may still suffice for a Client's secret-key encryption, which adds less
            # noise than the public key's.
            self.precision.covers_public_key = False
        return _Choice(config, candidate, self.precision.require(candidate, config))

    def run(self) -> _Choice:
        """Return the cheapest choice found, with or without bootstraps."""
        widest = Depths(self._compilation, 1 << _RINGS[-1] - 1)
        choices, bits = self._without_bootstraps(widest.deepest)
        least_cost = min(map(self._cost, choices), default=math.inf)
        depth = min((choice.config.max_depth for choice in choices), default=widest.deepest)
        # Bootstraps go between operations, so they cannot shorten a chain that one operation fills.
        can_be_cut = depth > max(_deepest_step(widest), 1)
        if self._goal.may_bootstrap and can_be_cut and least_cost > cost.LEAST_BOOTSTRAP_COST:
            try:
                choices += self._with_bootstraps()
            except TransformError:
                if not choices:
                    raise
        if not choices:
            limit = max_modulus_bits(_RINGS[-1], 128)
            could_bootstrap = not self._goal.may_bootstrap and self._goal.parties == 1
            remedy = "fewer bits, or allow bootstraps" if could_bootstrap else "fewer bits"
            raise TransformError(
                f"the Program needs depth {widest.deepest}, at a scale of at least 2^{bits} for "
                f"{self._goal}. The largest secure ring has {limit} bits of modulus, which holds "
                f"fewer than {limit // bits - 1} such depths. {self._why_no_bootstrap}Use fewer "
                f"layers or {remedy}"
            )
        return min(choices, key=self._cost)

    def _cost(self, choice: _Choice) -> float:
        return cost.cost_of(choice.config, choice.candidate.depths, self._goal)

    def _without_bootstraps(self, depth: int) -> tuple[list[_Choice], int]:
        """Return the choices without bootstraps for a Program of `depth`, at most one for a ring.

        A ring gives none if it is too small, cannot meet the goal, or cannot beat a smaller ring.
        The second item is the last estimate of the least scale's bits, for an error message.
        """
        bits = 0
        choices: list[_Choice] = []
        for log_n in _RINGS:
            # Noise grows with the ring, so the scale that a smaller ring needed is a lower bound.
            bits = max(bits, log_n + _LEAST_SCALE_ABOVE_N)
            # The base and the special primes each take at least as many bits as one depth.
            if (depth + 2) * bits > max_modulus_bits(log_n, 128):
                continue
            candidate = Candidate(self._compilation, Depths(self._compilation, 1 << log_n - 1))
            choice = self._best_case_if_beaten(candidate, bits, choices)
            if choice is None:
                bits, found = self.precision.least_scale(candidate, bits)
                if choice := self._first_fit(candidate, _chains(candidate.depths, bits, found)):
                    choices.append(choice)
                if candidate.depths.is_split:
                    bits -= 1  # The next ring needs fewer ciphertexts, which may add less noise.
            has_few_digits = choice is not None and len(choice.config.digits) <= _FEW_DIGITS
            if has_few_digits and not candidate.depths.is_split:
                break
        return choices, bits

    def _best_case_if_beaten(
        self, candidate: Candidate, bits: int, known: list[_Choice]
    ) -> _Choice | None:
        """Return the candidate's best case if a choice in `known` is as cheap, and otherwise None.

        `known` has the choices on smaller rings. The best case is the choice at the scale 2^`bits`,
        where `bits` is a lower bound on what the goal needs. If even that choice is no cheaper, the
        caller skips the ring without a forecast, which takes far longer than pricing. The caller
        then reads only the choice's number of key-switching digits, to decide whether to try larger
        rings. None means that this ring may be the cheapest.
        """
        best = min(known, key=self._cost, default=None)
        if best is None or best.forecast is None:
            return None
        config = next(_chains(candidate.depths, bits, best.forecast), None)
        if config is None:
            return None
        best_case = _Choice(config, candidate, None)
        return None if self._cost(best_case) < self._cost(best) else best_case

    def _with_bootstraps(self) -> list[_Choice]:
        """Return the best choices with bootstraps on N=2^16 and 2^15, or on 2^17 if 2^16 has none.

        N=2^16 is the usual ring. N=2^15 has room only for short chains with small scales.
        """
        usual = self._bootstrapped_on_ring(16)
        if usual is None:
            return list(filter(None, [self._bootstrapped_on_ring(17)]))
        return list(
            filter(None, [usual, self._bootstrapped_on_ring(15, usual.config.scale_bits - 1)])
        )

    def _bootstrapped_on_ring(self, log_n: int, bits: int | None = None) -> _Choice | None:
        """Return the cheapest choice with bootstraps on one ring, or None if none meets the goal.

        2^`bits` is the smallest scale to try. By default it is the scale that the goal is estimated
        to need on the shortest possible chain. The result is also None if no chain with bootstraps
        could be shorter than the one without.
        """
        depths = Depths(self._compilation, 1 << log_n - 1)
        shortest = max(_deepest_step(depths), *depths.inputs.values(), 1)
        if shortest >= depths.deepest:
            return None
        if bits is None:
            trial = self._bootstrapped(depths, placement.place(depths, shortest))
            bits, _ = self.precision.least_scale(trial, bootstraps.least_scale_bits(log_n))
        longest = min(max_modulus_bits(log_n, 128) // bits - _BOOTSTRAP_DEPTH, depths.deepest - 1)
        # Among chains that need equally many bootstraps, the shortest has the fewest primes and
        # wins.
        by_count: dict[int, placement.Placement] = {}
        for max_depth in range(shortest, longest + 1):
            placed = placement.place(depths, max_depth)
            by_count.setdefault(len(placed.bootstraps), placed)
        priced = []
        for placed in sorted(by_count.values(), key=lambda placed: placed.cost):
            candidate = self._bootstrapped(depths, placed)
            if config := next(_bootstrapped_chains(candidate, bits, self._goal), None):
                priced.append(_Choice(config, candidate, None))
            if len(priced) == _CHAINS_PRICED:
                break
        for choice in sorted(priced, key=self._cost):
            if fit := self._first_fit(
                choice.candidate, _bootstrapped_chains(choice.candidate, bits, self._goal)
            ):
                return fit
        return None

    def _bootstrapped(self, depths: Depths, placed: placement.Placement) -> Candidate:
        """Return the candidate that has the placement's bootstraps inserted."""
        compilation = placement.with_bootstraps(
            self._compilation, placed, self.precision.magnitudes
        )
        return Candidate(compilation, Depths(compilation, depths.slots, placed.max_depth), placed)

    def _first_fit(self, candidate: Candidate, chains: Iterator[CkksConfig]) -> _Choice | None:
        """Return a choice with the first of `chains` that is precise enough, or None.

        `chains` must come in order of growing scale. The result is also None if a value would
        overflow in the first chain that is precise enough.
        """
        least_bits = 0.0
        for config in chains:
            if config.scale_bits >= least_bits:
                found = self.precision.forecast_under(candidate, config)
                if (missing := self.precision.missing_bits(found)) <= 0:
                    holds = self.precision.overflow(candidate, config, found) is None
                    return _Choice(config, candidate, found) if holds else None
                # Skip the scales that this forecast shows to be too small, but go up by at most 4
                # bits.
                least_bits = config.scale_bits + min(math.floor(missing), 4)
        return None


def _deepest_step(depths: Depths) -> int:
    """Return the most depths that one operation uses.

    A bootstrap cannot go inside an operation, so even a chain with bootstraps needs that many.
    """
    return max((step.depth for step in depths.steps), default=0)


def _scales_from(least: int) -> range:
    """Return the scale bits to try, from `least` upwards.

    The smallest scale may fail because too few primes have that size, or because the keys add too
    much noise.
    """
    return range(least, min(least + _MOST_EXTRA_BITS, MOST_SCALE_BITS) + 1)


def _chains(depths: Depths, least: int, found: Forecast) -> Iterator[CkksConfig]:
    """Yield parameters without bootstraps for each scale from `least` bits on.

    The base modulus is made large enough that every value in the forecast fits at its depth.
    """
    for bits in _scales_from(least):
        # A value that is k depths before the last has k * bits more bits of modulus than the base.
        # These are the bits of each value's magnitude that are left for the base to hold.
        bits_left_for_base = (
            bits_of(size) - (depths.deepest - depths.of_value[i]) * bits
            for i, size in found.magnitudes.items()
        )
        base = bits + math.ceil(max(0, *bits_left_for_base) + HEADROOM_BITS + 1)
        with contextlib.suppress(ParameterError):
            yield CkksConfig.for_depth(
                depths.deepest, scale_bits=bits, slots=depths.slots, base_bits=base
            )


def _bootstrapped_chains(candidate: Candidate, least: int, goal: Goal) -> Iterator[CkksConfig]:
    """Yield the cheapest parameters with bootstraps for each scale from `least` bits on.

    The options at one scale differ in their level budget, which is the number of depths that each
    of a bootstrap's two linear transforms uses. A scale with no secure option is skipped.
    """
    assert candidate.placement is not None
    depths, max_depth = candidate.depths, candidate.placement.max_depth
    for bits in _scales_from(least) if depths.bootstraps else ():
        if configs := bootstraps.bootstrapped_configs(depths, max_depth, bits):
            yield min(configs, key=lambda config: cost.cost_of(config, depths, goal))
