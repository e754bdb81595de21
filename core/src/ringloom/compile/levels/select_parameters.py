"""Chooses the cheapest secure ring and chain that meet the goal, or checks the given ones."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ringloom.compile.analysis.forecast import Forecast, forecast, has_ranges
from ringloom.compile.goal import Goal
from ringloom.compile.levels.depths import Depths
from ringloom.compile.levels.noise import Noise
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import has_encrypted_tensors, with_parameters
from ringloom.config import CkksConfig
from ringloom.config.security import max_modulus_bits
from ringloom.errors import ParameterError, TransformError
from ringloom.ir import Compilation, Interface, Report
from ringloom.ir.interface import FLOODING_TAIL, flooding_factor
from ringloom.ops.noise import key_share

_RINGS = range(11, 18)
_LEAST_SCALE_ABOVE_N, _MOST_SCALE_BITS = 7, 120
_HEADROOM_BITS = 1.5  # the sign, and a little for noise


@dataclass(frozen=True)
class SelectParameters:
    def __call__(self, compilation: Compilation) -> Outcome:
        goal, own = Goal.of(compilation), compilation.program.config
        if own and goal.config and own != goal.config:
            raise TransformError(f"the Program already has {own}, so it cannot take {goal.config}")
        if not has_encrypted_tensors(compilation.program):
            return compilation, _kept(compilation.interface, goal)
        if not (interface := compilation.interface):
            raise TransformError("the tensors have no layout yet. Run the pass Pack first")
        search = _Search(compilation, interface, goal)
        config, depths, found = (
            search.check(given) if (given := own or goal.config) else search.run()
        )
        interface = replace(interface, config=config, releases=goal.releases)
        stats = {"log_n": config.log_n, "scale_bits": config.scale_bits, "depth": depths.deepest}
        if found:
            error = found.bias + found.noise
            interface = replace(interface, error_bound=error, noise_bound=found.noise)
        result = replace(with_parameters(compilation, config), interface=interface)
        return result, Report(
            stats=stats | {"flooding_bits": math.log2(search.flooding)},
            diagnostics=() if found else ("an input has no bound, so the error has no forecast",),
            decisions=(repr(config),),
        )


def _kept(interface: Interface | None, goal: Goal) -> Report:
    """A Program of ckks operations has its parameters already."""
    error, releases = (interface.error_bound, interface.releases) if interface else (None, 0)
    if goal.releases > releases or (error or 0) > goal.tolerance:
        raise TransformError(
            "the Program's parameters are fixed, and releases and precision_bits need an error "
            "bound that they can meet. Lower the Compilation from fc.capture"
        )
    return Report(diagnostics=("the Program keeps its parameters, and gets no new forecast",))


Choice = tuple[CkksConfig, Depths, Forecast | None]


class _Search:
    def __init__(self, compilation: Compilation, interface: Interface, goal: Goal) -> None:
        self._compilation, self._goal = compilation, goal
        self.flooding = 1 + FLOODING_TAIL * flooding_factor(goal.releases, interface.result_size)
        self._asked = f"precision_bits={goal.precision_bits:g}"
        self._asked += f" with releases={goal.releases}" * bool(goal.releases)

    def check(self, config: CkksConfig) -> Choice:
        depths = Depths(self._compilation, config.num_slots)
        if depths.deepest > config.max_depth:
            raise TransformError(
                f"the Program needs depth {depths.deepest}, and {config} has {config.max_depth}. "
                "Use a deeper chain, or leave config out to have one chosen"
            )
        if not has_ranges(self._compilation) and not self._goal.releases:
            return config, depths, None
        scales = [config.default_scale, *(state.scale for state in self._goal.states.values())]
        found = self._forecast(depths, min(scales), key_share(config))
        for index, size in found.magnitudes.items():
            depth = depths.of[index]
            room = (
                math.log2(math.prod(config.primes_at(depth))) - config.scale_bits - _HEADROOM_BITS
            )
            if _bits(size) > room:
                raise TransformError(
                    f"a value at depth {depth} may reach {size:.3g}, and {config} holds "
                    f"{2**room:.3g} there. Use more base_bits, or leave config out"
                )
        if (missing := self._missing_bits(found)) > 0:
            raise TransformError(
                f"{self._asked} needs a scale of 2^{config.scale_bits + missing:.0f} or more, and "
                f"{config} has 2^{config.scale_bits}, with a forecast error of "
                f"{found.bias + found.noise:.2g}. Ask for fewer bits, or leave config out"
            )
        return config, depths, found

    def run(self) -> Choice:
        depth = Depths(self._compilation, 1 << _RINGS[-1] - 1).deepest
        bits, choices = 0, []
        for log_n in _RINGS:
            # Noise grows with the ring, so a smaller ring's scale is the least for this one.
            bits = max(bits, log_n + _LEAST_SCALE_ABOVE_N)
            if (depth + 2) * bits > max_modulus_bits(log_n, 128):
                continue
            depths = Depths(self._compilation, 1 << log_n - 1)
            bits, found = self._least_scale(depths, bits)
            if choice := self._first_fit(depths, bits, found):
                choices.append(choice)
                if not depths.is_split:
                    break
            bits -= depths.is_split  # fewer ciphertexts may make less noise
        if not choices:
            limit = max_modulus_bits(_RINGS[-1], 128)
            raise TransformError(
                f"the Program needs depth {depth}, at a scale of at least 2^{bits} for "
                f"{self._asked}. The largest secure ring has {limit} bits of modulus, which holds "
                f"fewer than {limit // bits - 1} such depths. Use fewer layers or fewer bits"
            )
        return min(choices, key=lambda choice: _cost(*choice[:2]))

    def _first_fit(self, depths: Depths, least: int, estimate: Forecast) -> Choice | None:
        for config in _chains(depths, least, estimate):
            found = self._forecast(depths, config.default_scale, key_share(config))
            if self._missing_bits(found) <= 0:
                return config, depths, found
        return None

    def _least_scale(self, depths: Depths, least: int) -> tuple[int, Forecast]:
        bits, lowered = max(least, 40), False
        while True:
            found = self._forecast(depths, 2.0**bits, 0)
            missing = self._missing_bits(found)
            if missing <= 0 and (lowered or missing > -1 or bits == least):
                return bits, found
            if missing > 0 and bits == _MOST_SCALE_BITS:
                error = found.bias + found.noise * self.flooding
                raise TransformError(
                    f"{self._asked} needs an error below {self._goal.tolerance:.2g}, and the least "
                    f"that any scale gives is {error:.2g}, or {-_bits(error):.0f} bits, at depth "
                    f"{depths.deepest}. Ask for fewer bits, or give samples or tighter bounds"
                )
            lowered |= missing <= 0
            step = math.ceil(min(max(missing, -_MOST_SCALE_BITS), 40))
            bits = min(max(bits + step, least), _MOST_SCALE_BITS)

    def _forecast(self, depths: Depths, scale: float, from_keys: float) -> Forecast:
        if not has_ranges(self._compilation):
            raise TransformError(
                "an input has no bound, so the error has no forecast. Give each input one, with "
                "fc.encrypted or tensor.within, or give a config"
            )
        return forecast(self._compilation, Noise(depths, scale, from_keys))

    def _missing_bits(self, found: Forecast) -> float:
        allowed = self._goal.tolerance - found.bias
        excess = found.noise * self.flooding / allowed if allowed > 0 else math.inf
        return _bits(max(excess, found.noise_strain))


def _chains(depths: Depths, least: int, found: Forecast) -> Iterator[CkksConfig]:
    """A scale may lack primes, or its keys may add too much noise, so larger ones follow."""
    for bits in range(least, min(least + 16, _MOST_SCALE_BITS) + 1):
        spare = (
            _bits(size) - (depths.deepest - depths.of[i]) * bits
            for i, size in found.magnitudes.items()
        )
        base = bits + math.ceil(max(0, *spare) + _HEADROOM_BITS + 1)
        with contextlib.suppress(ParameterError):
            yield CkksConfig.for_depth(
                depths.deepest, scale_bits=bits, slots=depths.slots, base_bits=base
            )


def _cost(config: CkksConfig, depths: Depths) -> float:
    return depths.work * config.N * config.log_n * len(config.moduli) * (len(config.digits) + 2)


def _bits(size: float) -> float:
    return math.log2(size) if size > 0 else -math.inf if size == 0 else math.inf
