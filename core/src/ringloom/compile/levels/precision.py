"""Checks a packed Program's error against the goal, and finds the least scale that meets it.

"Flooding" is the noise that `Client.release` or a joint decryption adds to a result to hide the
secret key. It is proportional to the result's own noise, and counts towards the error.
`Goal.releases` is the number of such results to plan for.

A "candidate" is the Program on one ring, with one placement of bootstraps or with none.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ringloom.compile.analysis.forecast import Forecast, forecast
from ringloom.compile.analysis.samples import Findings
from ringloom.compile.goal import Goal, extent
from ringloom.compile.levels import bootstraps
from ringloom.compile.levels.block_sizes import block_plans
from ringloom.compile.levels.depths import Depths
from ringloom.compile.levels.noise import Noise
from ringloom.compile.levels.placement import Placement
from ringloom.compile.levels.range_check import check_strain, with_room_for_the_check
from ringloom.compile.queries import has_ranges
from ringloom.config import CkksConfig
from ringloom.errors import ParameterError, TransformError
from ringloom.ir import Compilation, Interface
from ringloom.ir.interface import FLOODING_TAIL, flooding_factor, share_flooding_factor
from ringloom.ir.structure import leaves
from ringloom.ops.bootstrapping.error_model import Error, error_of
from ringloom.ops.noise import key_noise_ratio

# The bits of the largest scale that the compiler tries.
MOST_SCALE_BITS = 120
# The bits of modulus that a scaled value must leave free: one for its sign, and a little for noise.
HEADROOM_BITS = 1.5
# The bits of the scale at which the search for the least scale starts.
_FIRST_GUESS_BITS = 40


@dataclass(frozen=True)
class Candidate:
    """One version of the Program under consideration, with its depths on one ring.

    If `placement` is given, `compilation` already contains its bootstraps.
    """

    compilation: Compilation
    depths: Depths
    placement: Placement | None = None


class Precision:
    """Forecasts the error of candidates for one Program, and compares it with the goal.

    Forecasts assume inputs that are encrypted with the public key. Set `covers_public_key` to False
    to assume the secret key, which adds less noise.
    """

    def __init__(self, compilation: Compilation, interface: Interface, goal: Goal) -> None:
        self._compilation, self._goal = compilation, goal
        self._ranges = [port.range for port in leaves(interface.outputs)]
        self._tolerances = [goal.tolerance(ends) for ends in self._ranges]
        self._interface = interface
        self.covers_public_key = True
        # The most noise on a result that the goal `agreement` allows. That goal is the share of a
        # classifier's labels that must stay the same.
        self._noise_for_labels = math.inf
        if goal.agreement is not None:
            if (labels := Findings.of(compilation).labels) is None:
                raise TransformError(
                    "agreement needs the class labels that the pass InferRanges finds from the "
                    "inputs' samples, and there are none. Run that pass first"
                )
            self._noise_for_labels = labels.noise_tolerance(goal.agreement)

    @property
    def needs_forecast(self) -> bool:
        """Whether parameters that the caller gave must be checked against a forecast.

        They are checked whenever a forecast is possible, which is when every input has a range. A
        goal with `releases` or `relative_bits` needs the forecast even if an input has no range,
        so asking for the forecast then raises.
        """
        goal = self._goal
        return (
            has_ranges(self._compilation) or bool(goal.releases) or goal.relative_bits is not None
        )

    def flooding_gain(self, slots: int) -> float:
        """Return the bound on a release's flooding, as a multiple of the results' noise bound."""
        goal, interface = self._goal, self._interface
        if goal.parties == 1:
            return FLOODING_TAIL * flooding_factor(goal.releases, interface.result_size)
        of_each_party = share_flooding_factor(goal.releases, leaves(interface.outputs), slots)
        return FLOODING_TAIL * math.sqrt(goal.parties) * of_each_party

    @functools.cached_property
    def magnitudes(self) -> dict[int, float]:
        """The largest absolute element of each encrypted value, before bootstraps are inserted."""
        self._require_ranges()
        return forecast(self._compilation).magnitudes

    def forecast_under(self, candidate: Candidate, config: CkksConfig) -> Forecast:
        """Return the candidate's forecast under `config`, or raise if its bootstraps cannot run."""

        def bootstrap_error(bound: float) -> Error:
            try:
                recipe = bootstraps.recipe_for(config, candidate.depths, self._goal, bound)
            except ParameterError as error:
                raise TransformError(f"{config} cannot bootstrap this Program: {error}") from None
            if not recipe.accepts_scale(scale := config.scale_at(config.max_depth)):
                raise TransformError(
                    f"a bootstrap must take values up to {bound:g}, which are too large for "
                    f"{config}. Give for_bootstrap that bound, or leave config out"
                )
            return error_of(recipe, scale)

        scale = min([config.default_scale, *(state.scale for state in self._goal.states.values())])
        return self._forecast(
            candidate, scale, key_noise_ratio(config), functools.cache(bootstrap_error)
        )

    def require(self, candidate: Candidate, config: CkksConfig) -> Forecast:
        """Return the forecast under `config`. Raise if it overflows or misses the goal."""
        found = self.forecast_under(candidate, config)
        if cause := self.overflow(candidate, config, found):
            raise TransformError(f"{cause}. Use more base_bits, or leave config out")
        if (missing := self.missing_bits(found)) > 0:
            if candidate.depths.bootstraps:
                needed = "a larger scale or a more precise bootstrap"
            elif math.isinf(missing):
                needed = "more accurate polynomials than the Program has"
            else:
                needed = f"a scale of 2^{config.scale_bits + math.ceil(missing)} or more"
            raise TransformError(
                f"{self._goal} needs {needed}, and {config} has 2^{config.scale_bits}, with a "
                f"forecast error of {found.error + found.flooding:.2g}. Ask for fewer bits, or "
                "leave config out"
            )
        return found

    def overflow(self, candidate: Candidate, config: CkksConfig, found: Forecast) -> str | None:
        """Return a message about a value too large for the modulus at its depth, or None."""
        for index, size in found.magnitudes.items():
            depth = min(candidate.depths.of_value[index], config.max_depth)
            room = math.log2(math.prod(config.primes_at(depth))) - config.scale_bits - HEADROOM_BITS
            if bits_of(size) > room:
                return (
                    f"a value at depth {depth} may reach {size:.3g}, and {config} holds "
                    f"values up to {2**room:.3g} there"
                )
        return None

    def least_scale(self, candidate: Candidate, least: int) -> tuple[int, Forecast]:
        """Estimate the bits of the smallest scale that meets the goal, and give its forecast too.

        No scale below 2^`least` is tried. No primes have been chosen yet, so the noise from the
        evaluation keys' errors is left out, and each bootstrap is assumed to have its
        `bootstraps.intended_error`. Noise is about inversely proportional to the scale, so each
        guess is corrected by its `missing_bits`. Once a guess has been lowered, the next one that
        meets the goal is returned. Raises if even the largest scale misses the goal.
        """
        log_n = candidate.depths.slots.bit_length()
        bits, lowered = max(least, _FIRST_GUESS_BITS), False
        while True:
            intended = functools.partial(bootstraps.intended_error, log_n, bits)
            found = self._forecast(candidate, 2.0**bits, 0, intended)
            missing = self.missing_bits(found)
            if missing <= 0 and (lowered or missing > -1 or bits == least):
                return bits, found
            if missing > 0 and bits == MOST_SCALE_BITS:
                raise self._out_of_reach(candidate, found)
            lowered |= missing <= 0
            # `missing` may be infinite in either direction, so the correction is limited.
            step = math.ceil(min(max(missing, -MOST_SCALE_BITS), 40))
            bits = min(max(bits + step, least), MOST_SCALE_BITS)

    def missing_bits(self, found: Forecast) -> float:
        """Return the bits by which the noise must shrink. It is at most 0 if the goal is met.

        Each result's noise and flooding must fit what its approximation error leaves of its
        tolerance, and also the limit that `agreement` sets. And noise must not push an activation's
        argument out of its polynomial's interval, so `Forecast.noise_strain` must be at most 1.
        """
        excess = found.noise_strain
        for bias, noise, tolerance in zip(
            found.biases, found.noises, self._tolerances, strict=True
        ):
            allowed = min(tolerance - bias, self._noise_for_labels)
            excess = max(excess, (noise + found.flooding) / allowed if allowed > 0 else math.inf)
        return bits_of(excess)

    def _forecast(
        self,
        candidate: Candidate,
        scale: float,
        ratio_of_key_noise: float,
        of_bootstrap: Callable[[float], Error],
    ) -> Forecast:
        """Return the candidate's forecast at `scale`, including flooding.

        If an input is a table of rows, the Program may be compiled for two block sizes, which are
        numbers of rows that run together. Each figure is then the worse of the two.
        """
        self._require_ranges()
        forecasts = []
        for depths in block_plans(candidate.compilation, candidate.depths):
            noise = Noise(
                depths,
                scale,
                ratio_of_key_noise,
                of_bootstrap,
                self.covers_public_key,
                self._goal.parties,
            )
            forecasts.append(self._forecast_for_block(candidate.compilation, depths, noise))
        found = functools.reduce(Forecast.worse, forecasts)
        if not self._goal.releases:
            return found
        gain = self.flooding_gain(candidate.depths.slots)
        return replace(found, flooding=gain * max(found.noises))

    def _forecast_for_block(
        self, compilation: Compilation, depths: Depths, noise: Noise
    ) -> Forecast:
        """Return the forecast for one block size, including the effects of any range check."""
        found = forecast(compilation, noise)
        if not self._goal.check_ranges:
            return found
        strain = max(found.noise_strain, check_strain(depths, noise.rounding))
        # The range check's sum is returned with the first result. That result must move to the
        # sum's depth, which adds the noise of one more rescale.
        moved = math.hypot(found.noises[0], noise.bound_of_rounding)
        is_given = bool(self._goal.config or self._compilation.program.config)
        sizes = with_room_for_the_check(found.magnitudes, depths, is_given)
        noises = [moved, *found.noises[1:]]
        return replace(found, noise_strain=strain, noises=noises, magnitudes=sizes)

    def _require_ranges(self) -> None:
        if not has_ranges(self._compilation):
            raise TransformError(
                "an input has no bound, so the error has no forecast. Give each input a bound, "
                "with fc.encrypted or tensor.within. Or give a config that needs no bootstrap, and "
                "ask for no releases or relative_bits"
            )

    def _out_of_reach(self, candidate: Candidate, found: Forecast) -> TransformError:
        """Return the error for a goal that even the largest scale cannot meet."""
        errors = [b + n + found.flooding for b, n in zip(found.biases, found.noises, strict=True)]
        depths = candidate.depths
        how = "with bootstraps" if depths.bootstraps else f"at depth {depths.deepest}"
        if not math.isfinite(max(errors)):
            return TransformError(
                f"the Program amplifies its noise beyond any bound, at any scale and {how}. "
                "Give samples or tighter bounds, or use fewer products in a row"
            )
        best = f"{max(errors):.2g}, or {-bits_of(max(errors)):.0f} bits"
        if all(self._ranges):
            shares = [e / extent(ends) for e, ends in zip(errors, self._ranges, strict=True)]
            best += f" ({-bits_of(max(shares)):.0f} relative bits)"
        allowed = min(*self._tolerances, self._noise_for_labels)
        return TransformError(
            f"{self._goal} needs an error below {allowed:.2g}, and the least that any scale gives "
            f"is {best}, {how}. Ask for less precision, or give samples or tighter bounds"
        )


def bits_of(size: float) -> float:
    """Return log2 of `size`, with minus infinity for 0 and infinity for NaN."""
    return math.log2(size) if size > 0 else -math.inf if size == 0 else math.inf
