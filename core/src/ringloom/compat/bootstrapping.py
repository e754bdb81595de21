"""The CryptoContext's bootstrap calls, which both OpenFHE and FIDESlib have.

A program first sets up a bootstrap for a number of slots, then makes its keys, and then calls it.
The work is done by an `AttachedBootstrap`, which has primes and keys of its own. Its result is put
at the level where OpenFHE's bootstrap would leave it, because programs plan for that level.

A bootstrap has two linear transforms: from coefficients to slots, and from slots to coefficients.
The latter is called the transform to coefficients below.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np

from ringloom.circuits.attached_bootstrap import AttachedBootstrap
from ringloom.compat import parameters
from ringloom.compat.levels import LevelState
from ringloom.compat.options import SecretKeyDist
from ringloom.compat.rotations import conjugation_index
from ringloom.compat.series import Series, SeriesPowers, openfhe_series_depth
from ringloom.compat.values import Ciphertext, PrivateKey
from ringloom.config.arguments import as_complexes, as_integer, as_integers
from ringloom.config.bootstrap_plan import MAX_STAGE_BITS
from ringloom.errors import MaterialError, ParameterError, StateError
from ringloom.ops.chebyshev import interpolate
from ringloom.values.keys import EvaluationKeys

# A second pass multiplies the first pass's error by 2^bits, with `bits` within these limits.
_MIN_SECOND_PASS_BITS, _MAX_SECOND_PASS_BITS = 12, 30
# One pass here is as precise as one pass in OpenFHE, but accepts values up to 2^6. Its error can
# therefore be magnified by this many bits more than the `precision` that the caller states.
_EXTRA_SECOND_PASS_BITS = 4
# The functional bootstrap computes exp(i pi y / 2), for y in [-1, 1], in this many depths. They
# allow a Chebyshev series of degree 15, whose error is about 2e-15.
_EXPONENTIAL_DEPTH = 4


class Variant(StrEnum):
    """The kinds of bootstrap that a program can set up. Files store these values.

    - `STANDARD` raises the modulus first, and ends with the transform to coefficients.
    - `SLOTS_ENCODING`, which `BTSlotsEncoding=True` selects, begins with that transform.
    - `FUNCTIONAL` begins with that transform too. It serves `EvalFEFuncBootstrap`, which evaluates
      a Fourier series on the bootstrapped values.
    """

    STANDARD = "standard"
    SLOTS_ENCODING = "slots_encoding"
    FUNCTIONAL = "functional"


@dataclass
class Setup:
    """One bootstrap that has been set up, with its keys.

    - `level_budget` has the numbers of levels that OpenFHE would spend on the two transforms.
    - `depth` is the Ringloom depth at which `circuit` returns a ciphertext.
    - `keys` has the circuit's key set for each secret key, by the secret's tag (its `key_id`).
    - `correction_factor` is the program's `correctionFactor`, or 0 for OpenFHE's default. It does
      not affect the circuit.
    """

    slots: int
    level_budget: tuple[int, ...]
    variant: Variant
    depth: int
    circuit: AttachedBootstrap
    keys: dict[str, EvaluationKeys] = field(default_factory=dict)
    correction_factor: int = 0


class Bootstrapping(Series):
    """The layer of a CryptoContext that bootstraps.

    `bootstrap_setups` has one Setup for each number of slots.
    """

    # EvalBootstrapKeyGen also makes rotation keys for these indexes. See `companion_indexes`.
    _SPARE_ROTATIONS: ClassVar[tuple[int, ...]] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.bootstrap_setups: dict[int, Setup] = {}
        self._correction_factor = 0

    GetBootstrapDepth = staticmethod(parameters.bootstrap_depth)

    def EvalBootstrapSetup(
        self,
        levelBudget: Sequence[int] = (5, 4),
        dim1: Sequence[int] = (0, 0),
        slots: int = 0,
        correctionFactor: int = 0,
        precompute: bool = True,
        BTSlotsEncoding: bool = False,
    ) -> None:
        """Set up a bootstrap for `slots` values, or for all the ring's slots if that is 0.

        `dim1`, `correctionFactor` and `precompute` tune OpenFHE's algorithm. They are accepted, but
        Ringloom makes those choices itself.
        """
        as_integers(dim1, "dim1")
        factor = as_integer(correctionFactor, "correctionFactor", 0)
        variant = Variant.SLOTS_ENCODING if BTSlotsEncoding else Variant.STANDARD
        setup = self.matching_setup(levelBudget, slots, variant)
        setup.correction_factor = factor
        self.bootstrap_setups[setup.slots] = setup
        self._correction_factor = self._correction_factor_of(setup)

    def EvalBootstrapPrecompute(self, slots: int = 0) -> None:
        """Check that the bootstrap is set up. Its constants are encoded at its first call."""
        self.existing_setup(slots)

    def EvalBootstrapKeyGen(self, privateKey: PrivateKey, slots: int) -> None:
        secret, setup = self._native_secret(privateKey), self.existing_setup(slots)
        setup.keys[secret.key_id] = setup.circuit.create_keys(secret.to(self.runtime.device))
        self.EvalRotateKeyGen(privateKey, self.companion_indexes())

    def EvalBootstrap(
        self, ciphertext: Ciphertext, numIterations: int = 1, precision: int = 0
    ) -> Ciphertext:
        """Return the ciphertext with its levels restored. Its values must be within 64 of zero.

        With `numIterations=2`, a second pass bootstraps the error of the first and subtracts it.
        `precision` is then the precision of one pass, in bits. If a bootstrap would gain no levels,
        the result is simply a copy.
        """
        x = self._checked("EvalBootstrap", ciphertext, Ciphertext)
        twice = as_integer(numIterations, "numIterations", 1, 2) == 2
        bits = as_integer(precision, "precision", 0) + _EXTRA_SECOND_PASS_BITS
        bits = min(max(bits, _MIN_SECOND_PASS_BITS), _MAX_SECOND_PASS_BITS)
        setup = self._setup_serving("EvalBootstrap", x, is_functional=False)
        if self._levels.depth(x.level_state) <= setup.depth:
            # A bootstrap would leave x no more levels than it already has.
            return x.Clone()
        if setup.variant is Variant.STANDARD:
            return self._run_bootstrap(setup, x, bits if twice else None)
        result = self._run_bootstrap(setup, x)
        if not twice:
            return result
        # This variant's circuit has no second pass of its own, so the pass is composed here.
        error = self._run_bootstrap(setup, self.EvalMultNoCheck(self.EvalSub(x, result), 1 << bits))
        return self.EvalAdd(self.EvalMult(error, 2.0**-bits), result)

    # The set-up, and not the call, decides whether the transform to coefficients comes first.
    EvalBootstrapStCFirst = EvalBootstrap

    def EvalBootstrapInPlace(
        self, ciphertext: Ciphertext, numIterations: int = 1, precision: int = 0
    ) -> None:
        result = self.EvalBootstrap(ciphertext, numIterations, precision)
        ciphertext.overwrite_with(result)

    @staticmethod
    def GetFEFBTDepth(
        levelBudget: Sequence[int],
        coefficients: Sequence[complex],
        skd: Any = SecretKeyDist.SPARSE_TERNARY,
        firstModSize: int = 60,
    ) -> int:
        """Return the levels that OpenFHE's `EvalFEFuncBootstrap` takes, including its series."""
        refresh = parameters.functional_bootstrap_depth(levelBudget, skd)
        return refresh + openfhe_series_depth(coefficients)

    def EvalFEFuncBootstrapSetup(
        self, levelBudget: Sequence[int] = (5, 4), dim1: Sequence[int] = (0, 0), slots: int = 0
    ) -> None:
        as_integers(dim1, "dim1")
        setup = self.matching_setup(levelBudget, slots, Variant.FUNCTIONAL)
        self.bootstrap_setups[setup.slots] = setup

    def EvalFEFuncBootstrap(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex]
    ) -> Ciphertext:
        """Bootstrap the ciphertext x, and return a function of x given as a Fourier series.

        The values of x must be within 1/2 of zero. The result is twice the real part of the sum of
        `coefficients[k] * exp(i pi k x)`.
        """
        powers = self.EvalFEFuncBootstrapPrecompute(ciphertext, coefficients)
        return self.EvalFEFuncBootstrapWithPrecomp(powers, coefficients)

    def EvalFEFuncBootstrapPrecompute(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex]
    ) -> SeriesPowers:
        """Bootstrap the ciphertext x and compute exp(i pi x), which Fourier series can share."""
        call = "EvalFEFuncBootstrapPrecompute"
        x = self._checked(call, ciphertext, Ciphertext)
        fresh = self._run_bootstrap(self._setup_serving(call, x, is_functional=True), x)
        degree = 2**_EXPONENTIAL_DEPTH - 1
        series = interpolate(lambda y: np.exp(0.5j * np.pi * y), degree)
        return SeriesPowers(
            call, self._series(call, self._twice_real_part(fresh), list(series), (-1, 1))
        )

    def EvalFEFuncBootstrapWithPrecomp(
        self, powers: SeriesPowers, coefficients: Sequence[complex]
    ) -> Ciphertext:
        exponential = self._checked_powers(powers, "EvalFEFuncBootstrapPrecompute").argument
        series = list(as_complexes(coefficients, "coefficients"))
        total = self._series("EvalFEFuncBootstrap", exponential, series, None)
        return self._twice_real_part(total)

    def _twice_real_part(self, x: Ciphertext) -> Ciphertext:
        """Return `x` plus its conjugate."""
        return self.EvalAdd(x, self.EvalRotate(x, conjugation_index(self._config)))

    def _counted_as_rescaled(self, x: Ciphertext) -> Ciphertext:
        """Return `x` with the level that OpenFHE would report after rescaling to scale degree 1."""
        state = LevelState(x.level_state.level_after_rescales, 1)
        return Ciphertext(self, x.native, state, x.slot_count)

    def _run_bootstrap(
        self, setup: Setup, x: Ciphertext, second_pass_bits: int | None = None
    ) -> Ciphertext:
        """Run the circuit of `setup` on `x`, with a second pass if `second_pass_bits` is given."""
        value, latest = self._relinearized(x), setup.circuit.latest_depth
        if value.depth > latest:
            raise StateError(
                f"this bootstrap starts with the transform to coefficients, for which the "
                f"ciphertext must have {self._config.max_depth - latest} levels left, and it has "
                f"{self._config.max_depth - value.depth}. Bootstrap earlier"
            )
        value = setup.circuit(setup.keys[x.GetKeyTag()], value, second_pass_bits)
        if self.runtime.residency:
            self.runtime.residency.manage(value)
        state = self._levels.after_bootstrap(setup.depth)
        result = Ciphertext(self, value, state, x.slot_count)
        is_rescaled = self._levels.is_manual and setup.variant is not Variant.STANDARD
        return self._counted_as_rescaled(result) if is_rescaled else result

    def matching_setup(self, level_budget: Sequence[int], slots: int, variant: Variant) -> Setup:
        """Return the Setup in `bootstrap_setups` that has these options, or else a new Setup.

        A new Setup is not stored, so the caller can make further checks before it stores it.
        """
        count = self.runtime.as_slot_count(slots or self._config.num_slots)
        max_depth = self._config.max_depth
        # A transform has log2(slots) butterfly stages, and cannot use more levels than that.
        stages = max(count.bit_length() - 1, 1)
        budget = tuple(min(max(n, 1), stages) for n in parameters.as_level_budget(level_budget))
        existing = self.bootstrap_setups.get(count)
        if existing and (existing.level_budget, existing.variant) == (budget, variant):
            return existing
        distribution = self.runtime.options["SecretKeyDist"]
        # `needed` is the levels that OpenFHE's bootstrap takes. A transform to coefficients that
        # comes first spends levels of the input, so it does not count towards the result's depth.
        if variant is Variant.FUNCTIONAL:
            needed = parameters.functional_bootstrap_depth(budget, distribution)
            depth = needed - budget[1] - _EXPONENTIAL_DEPTH
        elif variant is Variant.STANDARD:
            needed = parameters.bootstrap_depth(budget, distribution)
            # The result always has at least one level left.
            depth = min(needed, max_depth - 1)
        else:
            needed = parameters.bootstrap_depth(budget, distribution)
            depth = needed - budget[1]
        if needed > max_depth:
            raise ParameterError(
                f"a bootstrap with the level budget {list(budget)} needs a multiplicative depth of "
                f"{needed}, plus the levels that are to be left after it; the context has "
                f"{max_depth}. Use SetMultiplicativeDepth"
            )
        circuit = AttachedBootstrap(
            self.runtime.engine,
            depth,
            count,
            parameters.BOOTSTRAP_BOUND,
            [max(n, math.ceil(stages / MAX_STAGE_BITS)) for n in budget],
            parameters.security_bits(self.runtime.options),
            coefficients_first=variant is not Variant.STANDARD,
        )
        return Setup(count, budget, variant, depth, circuit)

    def existing_setup(self, slots: int) -> Setup:
        """Return the context's Setup for `slots`, where 0 stands for all the ring's slots."""
        count = self.runtime.as_slot_count(slots or self._config.num_slots)
        if count not in self.bootstrap_setups:
            raise MaterialError(f"call EvalBootstrapSetup for {count} slots first")
        return self.bootstrap_setups[count]

    def _setup_serving(self, call: str, x: Ciphertext, is_functional: bool) -> Setup:
        """Return the Setup with the fewest slots that can bootstrap `x`.

        It must have enough slots and have keys for the secret key of `x`. Its variant must be
        `FUNCTIONAL` exactly if `is_functional` is set. `call` is the call to name in errors.
        """
        for slots, setup in sorted(self.bootstrap_setups.items()):
            suits_call = (setup.variant is Variant.FUNCTIONAL) == is_functional
            if suits_call and slots >= x.slot_count and x.GetKeyTag() in setup.keys:
                return setup
        setting_up = "EvalFEFuncBootstrapSetup" if is_functional else "EvalBootstrapSetup"
        raise MaterialError(
            f"{call}: call {setting_up} and EvalBootstrapKeyGen for {x.slot_count} slots, with "
            "this ciphertext's secret key"
        )

    def _correction_factor_of(self, setup: Setup) -> int:
        return setup.correction_factor or parameters.default_correction_factor(
            self.runtime.options, self._config.N, setup.slots, setup.variant is not Variant.STANDARD
        )

    def companion_indexes(self) -> list[int]:
        """Return the rotation indexes that `EvalBootstrapKeyGen` passes to `EvalRotateKeyGen`.

        In OpenFHE, a bootstrap's keys also serve conjugation and many rotations. Here a bootstrap's
        keys have different primes from the context, so they serve no other call. The keys for these
        indexes make up for that, and other rotations are composed from them.
        """
        return [conjugation_index(self._config), *self._SPARE_ROTATIONS]

    def _has_bootstrap_keys(self, tag: str) -> bool:
        return any(tag in setup.keys for setup in self.bootstrap_setups.values())
