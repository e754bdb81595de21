"""The Ringloom parameters that meet a set of OpenFHE's options."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ringloom.compat.options import ScalingTechnique, SecretKeyDist, member_of
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer, as_integers
from ringloom.config.bootstrap_plan import COEFFICIENT_RATIO_BITS
from ringloom.config.security import max_modulus_bits
from ringloom.errors import ParameterError

Options = Mapping[str, Any]

# OpenFHE declares no bound, and its error grows only slowly beyond 1.
BOOTSTRAP_BOUND = 64

_RINGS = range(10, 18)
_SPARSE = (SecretKeyDist.SPARSE_TERNARY, SecretKeyDist.SPARSE_ENCAPSULATED)
_SPARSE_WEIGHT = 192
_UNIFORM_REDUCTION, _SPARSE_REDUCTION = 14, 10  # OpenFHE's depths for the modular reduction
_PRIME_BITS, _SPARE_SCALE_BITS = 50, 12


def security_bits(options: Options) -> int | None:
    level = options["SecurityLevel"].name.split("_")[1]
    return int(level) if level.isdigit() else None


def config_for(options: Options) -> CkksConfig:
    """The ring is no smaller than OpenFHE's, so that the default batch holds as much."""
    ring, batch, level = options["RingDim"], options["BatchSize"], security_bits(options)
    if not (ring or level):
        raise ParameterError("with HEStd_NotSet, choose the ring with SetRingDim")
    if ring and 2 * batch > ring:
        raise ParameterError(
            f"a batch of {batch} does not fit the {ring // 2} slots of RingDim {ring}"
        )
    if options["FirstModSize"] < options["ScalingModSize"]:
        raise ParameterError("FirstModSize must be at least ScalingModSize")
    *smaller, largest = [ring.bit_length() - 1] if ring else _rings(options, level or 0)
    for log_n in smaller:
        with contextlib.suppress(ParameterError):
            return _on_ring(options, log_n)
    return _on_ring(options, largest)


def composite_degree(options: Options) -> int:
    """Return the number of primes that OpenFHE would use for each level."""
    if options["ScalingTechnique"] is ScalingTechnique.COMPOSITESCALINGAUTO:
        return math.ceil(float(options["FirstModSize"] / options["RegisterWordSize"]))
    if options["ScalingTechnique"] is ScalingTechnique.COMPOSITESCALINGMANUAL:
        return int(options["CompositeDegree"])
    return 1


def bootstrap_depth(
    *arguments: Any, depth: Any = None, levelBudget: Any = None, keyDist: Any = None
) -> int:
    """`([depth,] levelBudget, keyDist)`: the levels that OpenFHE's bootstrap takes."""
    arguments += tuple(named for named in (depth, levelBudget, keyDist) if named is not None)
    if len(arguments) not in (2, 3):
        raise ParameterError("GetBootstrapDepth takes a level budget and a secret key distribution")
    *series, budget, secret = arguments
    sparse = member_of(SecretKeyDist)(secret, "keyDist") in _SPARSE
    reduction = _SPARSE_REDUCTION if sparse else _UNIFORM_REDUCTION
    if series:
        reduction = as_integer(series[0], "depth", 0) + (0 if sparse else 5)
    return reduction + sum(as_level_budget(budget))


def functional_bootstrap_depth(budget: Sequence[int], secret: Any) -> int:
    """Return the levels that OpenFHE's functional bootstrap takes, without its series."""
    return bootstrap_depth(budget, secret) - (secret in _SPARSE)


def default_correction_factor(
    options: Options, ring: int, slots: int, coefficients_first: bool
) -> int:
    """Return the bits by which OpenFHE 1.6.1 keeps a bootstrap's values below the first modulus.

    Its authors fitted these lines to their measurements.
    """
    size = 2 * math.log2(ring) + math.log2(slots)
    if options["ScalingTechnique"] in (ScalingTechnique.FIXEDMANUAL, ScalingTechnique.FIXEDAUTO):
        line = 13.855 - 0.0645 * size if coefficients_first else 14.284 - 0.1516 * size
        return min(max(round(line), 6), 13)
    line = 19.763 - 0.1887 * size if coefficients_first else 19.081 - 0.2419 * size
    return min(max(round(line), 7), 14)


def as_level_budget(budget: Sequence[int]) -> tuple[int, ...]:
    if len(levels := as_integers(budget, "levelBudget")) != 2 or min(levels) < 0:
        raise ParameterError(f"levelBudget must be two counts of levels, found {levels}")
    return levels


def _rings(options: Options, level: int) -> list[int]:
    depth, scale, first = (
        options[n] for n in ("MultiplicativeDepth", "ScalingModSize", "FirstModSize")
    )
    extra = options["ScalingTechnique"] is ScalingTechnique.FLEXIBLEAUTOEXT
    digits = options["NumLargeDigits"] or (3 if depth > 3 else 2)
    widest = first + scale * (math.ceil((depth + 1 + extra) / digits) - 1)
    theirs = first + depth * scale + 20 * extra + 60 * math.ceil(widest / 60)
    fitting = [
        n
        for n in _RINGS
        if theirs <= max_modulus_bits(n, level) and 2 * options["BatchSize"] <= 1 << n
    ]
    if 2 * options["BatchSize"] > 1 << _RINGS[-1]:
        raise ParameterError(f"a batch has at most {1 << _RINGS[-2]} slots")
    return fitting or [_RINGS[-1]]


def _on_ring(options: Options, log_n: int) -> CkksConfig:
    """A scale for which the ring has too few primes gives way to a wider one."""
    depth, asked = options["MultiplicativeDepth"], options["ScalingModSize"]
    headroom = max(options["FirstModSize"] - asked + 1, 3)
    if depth >= _SPARSE_REDUCTION + 2:
        headroom = max(headroom, BOOTSTRAP_BOUND.bit_length() + COEFFICIENT_RATIO_BITS)
    if options["SecretKeyDist"] in _SPARSE:  # whose roundings are smaller than a uniform secret's
        asked += max(math.ceil((log_n - math.log2(1.5 * _SPARSE_WEIGHT)) / 2), 0)
    least, errors = max(asked, log_n + 2), []
    # OpenFHE rescales late, which keeps up to two more bits. They are added where they are free.
    ample = min(least + 2, math.ceil(least / _PRIME_BITS) * _PRIME_BITS)
    for scale in dict.fromkeys((ample, *range(least, least + _SPARE_SCALE_BITS))):
        try:
            return CkksConfig.for_depth(
                depth,
                scale_bits=scale,
                slots=1 << max(log_n - 1, 0),
                security_bits=security_bits(options),
                base_bits=scale + headroom,
            )
        except ParameterError as error:
            errors.append(error)
    raise errors[ample > least]
