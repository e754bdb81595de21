"""Chooses Ringloom parameters for OpenFHE's options, and gives the depth of OpenFHE's bootstrap."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ringloom.compat.options import ScalingTechnique, SecretKeyDist, SecurityLevel, member_of
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer, as_integers
from ringloom.config.bootstrap_plan import COEFFICIENT_RATIO_BITS
from ringloom.config.security import max_modulus_bits
from ringloom.errors import ParameterError

Options = Mapping[str, Any]

# The largest magnitude of a bootstrapped value. OpenFHE states no such bound, and its error grows
# only slowly beyond 1, so programs may rely on larger values.
BOOTSTRAP_BOUND = 64

# The values of log2(N) that are tried.
_LOG_RINGS = range(10, 18)
_SPARSE_SECRETS = (SecretKeyDist.SPARSE_TERNARY, SecretKeyDist.SPARSE_ENCAPSULATED)
# The Hamming weight of OpenFHE's sparse secrets.
_SPARSE_WEIGHT = 192
# The levels that the modular reduction in OpenFHE's bootstrap takes, for each kind of secret.
_UNIFORM_REDUCTION, _SPARSE_REDUCTION = 14, 10
# A scale takes one prime for every this many bits.
_PRIME_BITS = 50
# The number of successive scales, one bit apart, that are tried if the ring has too few primes.
_SCALES_TRIED = 12
_SECURITY_BITS = {
    SecurityLevel.HEStd_128_classic: 128,
    SecurityLevel.HEStd_192_classic: 192,
    SecurityLevel.HEStd_256_classic: 256,
    SecurityLevel.HEStd_NotSet: None,
}


def security_bits(options: Options) -> int | None:
    """Return the security level that the options ask for, or None for `HEStd_NotSet`."""
    return _SECURITY_BITS[options["SecurityLevel"]]


def config_for(options: Options) -> CkksConfig:
    """Return the Ringloom parameters that meet OpenFHE's options.

    Unless `RingDim` is set, the ring is the smallest that works and is no smaller than OpenFHE's
    choice. A program that leaves the batch size at its default then has at least as many slots as
    it would have in OpenFHE.
    """
    ring, batch, bits = options["RingDim"], options["BatchSize"], security_bits(options)
    if not (ring or bits):
        raise ParameterError("with HEStd_NotSet, choose the ring with SetRingDim")
    if ring and 2 * batch > ring:
        raise ParameterError(
            f"a batch of {batch} does not fit the {ring // 2} slots of RingDim {ring}"
        )
    if options["FirstModSize"] < options["ScalingModSize"]:
        raise ParameterError(
            f"FirstModSize must be at least ScalingModSize, which is {options['ScalingModSize']}; "
            f"found {options['FirstModSize']}"
        )
    *smaller, largest = [ring.bit_length() - 1] if ring else _candidate_rings(options, bits or 0)
    for log_n in smaller:
        with contextlib.suppress(ParameterError):
            return _config_on_ring(options, log_n)
    return _config_on_ring(options, largest)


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
    """Return the number of levels that OpenFHE's bootstrap takes.

    Call it with `(levelBudget, keyDist)` or `(depth, levelBudget, keyDist)`. `levelBudget` is the
    levels of the two linear transforms, `keyDist` is a `SecretKeyDist`, and `depth` is the levels
    of the series in the modular reduction.
    """
    arguments += tuple(named for named in (depth, levelBudget, keyDist) if named is not None)
    if len(arguments) not in (2, 3):
        raise ParameterError(
            "GetBootstrapDepth takes (levelBudget, keyDist) or (depth, levelBudget, keyDist), "
            f"found {len(arguments)} arguments"
        )
    *series_depth, budget, secret = arguments
    sparse = member_of(SecretKeyDist)(secret, "keyDist") in _SPARSE_SECRETS
    reduction = _SPARSE_REDUCTION if sparse else _UNIFORM_REDUCTION
    if series_depth:
        reduction = as_integer(series_depth[0], "depth", 0) + (0 if sparse else 5)
    return reduction + sum(as_level_budget(budget))


def functional_bootstrap_depth(budget: Sequence[int], secret: Any) -> int:
    """Return the levels that OpenFHE's `EvalFEFuncBootstrap` takes, before the caller's series."""
    return bootstrap_depth(budget, secret) - (secret in _SPARSE_SECRETS)


def default_correction_factor(
    options: Options, ring: int, slots: int, coefficients_first: bool
) -> int:
    """Return the correction factor that OpenFHE 1.6.1 uses if a program gives none.

    That factor is the number of bits by which a bootstrap keeps its values below the first modulus.
    OpenFHE's authors fitted the linear formulas to their measurements. `ring` is N.
    `coefficients_first` is set for a bootstrap that begins with the transform to coefficients.
    """
    size = 2 * math.log2(ring) + math.log2(slots)
    if options["ScalingTechnique"] in (ScalingTechnique.FIXEDMANUAL, ScalingTechnique.FIXEDAUTO):
        line = 13.855 - 0.0645 * size if coefficients_first else 14.284 - 0.1516 * size
        return min(max(round(line), 6), 13)
    line = 19.763 - 0.1887 * size if coefficients_first else 19.081 - 0.2419 * size
    return min(max(round(line), 7), 14)


def as_level_budget(budget: Sequence[int]) -> tuple[int, ...]:
    """Return a caller's `levelBudget` as a pair of integers that are not negative."""
    if len(levels := as_integers(budget, "levelBudget")) != 2 or min(levels) < 0:
        raise ParameterError(f"levelBudget must be two counts of levels, found {levels}")
    return levels


def _candidate_rings(options: Options, bits: int) -> list[int]:
    """Return log2(N) for each ring that is large enough for the options, in ascending order.

    Such a ring has slots for the batch, and has `bits` bits of security with the modulus that
    OpenFHE would choose. If no ring is that secure, the largest is returned alone.
    """
    depth, scale, first = (
        options[n] for n in ("MultiplicativeDepth", "ScalingModSize", "FirstModSize")
    )
    extra = options["ScalingTechnique"] is ScalingTechnique.FLEXIBLEAUTOEXT
    digits = options["NumLargeDigits"] or (3 if depth > 3 else 2)
    # OpenFHE's QP is the first modulus, the scaling primes, the 20-bit prime of FLEXIBLEAUTOEXT,
    # and enough special primes of 60 bits to cover the widest digit.
    widest = first + scale * (math.ceil((depth + 1 + extra) / digits) - 1)
    openfhe_bits = first + depth * scale + 20 * extra + 60 * math.ceil(widest / 60)
    fitting = [
        n
        for n in _LOG_RINGS
        if openfhe_bits <= max_modulus_bits(n, bits) and 2 * options["BatchSize"] <= 1 << n
    ]
    if 2 * options["BatchSize"] > 1 << _LOG_RINGS[-1]:
        raise ParameterError(
            f"BatchSize must be at most {1 << _LOG_RINGS[-2]}, found {options['BatchSize']}"
        )
    return fitting or [_LOG_RINGS[-1]]


def _config_on_ring(options: Options, log_n: int) -> CkksConfig:
    """Return parameters for the options with N = 2^log_n.

    If the ring has too few primes for the requested scale, wider scales are tried.
    """
    depth, asked = options["MultiplicativeDepth"], options["ScalingModSize"]
    headroom = max(options["FirstModSize"] - asked + 1, 3)
    if depth >= _SPARSE_REDUCTION + 2:
        # A chain this deep may be bootstrapped later, which needs a base with more bits beyond the
        # scale.
        headroom = max(headroom, BOOTSTRAP_BOUND.bit_length() + COEFFICIENT_RATIO_BITS)
    if options["SecretKeyDist"] in _SPARSE_SECRETS:
        # Ringloom's secret is always uniform, which gives larger rounding errors than a sparse
        # one. The scale gains the bits that make up for that.
        asked += max(math.ceil((log_n - math.log2(1.5 * _SPARSE_WEIGHT)) / 2), 0)
    least, errors = max(asked, log_n + 2), []
    # OpenFHE rescales late, which keeps up to two more bits of precision. The first scale that is
    # tried adds those bits, as far as they need no further prime.
    ample = min(least + 2, math.ceil(least / _PRIME_BITS) * _PRIME_BITS)
    for scale in dict.fromkeys((ample, *range(least, least + _SCALES_TRIED))):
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
    # Report the failure of the scale `least`, which is the nearest to what the caller asked for.
    raise errors[1 if ample > least else 0]
