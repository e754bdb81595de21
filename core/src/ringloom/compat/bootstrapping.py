"""The bootstrap calls that both libraries have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np

from ringloom.circuits.attached_bootstrap import AttachedBootstrap
from ringloom.compat import parameters
from ringloom.compat.levels import State
from ringloom.compat.options import SecretKeyDist
from ringloom.compat.series import Series, SeriesPowers, openfhe_series_depth
from ringloom.compat.values import Ciphertext, PrivateKey
from ringloom.config.arguments import as_complexes, as_integer, as_integers
from ringloom.config.bootstrap_plan import MAX_STAGE_BITS
from ringloom.errors import MaterialError, ParameterError, StateError
from ringloom.ops.chebyshev import interpolate
from ringloom.values.keys import EvaluationKeys

_LEAST_ZOOM_BITS, _MOST_ZOOM_BITS = 12, 30
_BEYOND_THEIRS = 4  # bits: one pass is as precise as OpenFHE's, and the bound is 2^6
_EXPONENTIAL_DEPTH = 4  # for a series of degree 15, which is within 1e-15 of exp(i pi y / 2)


class Variant(StrEnum):
    """Which bootstrap is set up. All but the first begin with the transform to coefficients."""

    STANDARD = "standard"
    SLOTS_ENCODING = "slots_encoding"
    FUNCTIONAL = "functional"


@dataclass
class Setup:
    """`depth` is where the circuit returns a ciphertext, and `keys` are by the secret's tag."""

    slots: int
    level_budget: tuple[int, ...]
    variant: Variant
    depth: int
    circuit: AttachedBootstrap
    keys: dict[str, EvaluationKeys] = field(default_factory=dict)
    correction_factor: int = 0


class Bootstrapping(Series):
    # A bootstrap's own keys have other primes, so they serve no other call. It therefore comes
    # with ordinary keys for conjugation and for these indexes, from which rotations are composed.
    _SPARE_ROTATIONS: ClassVar[tuple[int, ...]] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._setups: dict[int, Setup] = {}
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
        """`dim1`, `correctionFactor` and `precompute` tune steps that Ringloom tunes itself."""
        as_integers(dim1, "dim1")
        factor = as_integer(correctionFactor, "correctionFactor", 0)
        variant = Variant.SLOTS_ENCODING if BTSlotsEncoding else Variant.STANDARD
        setup = self._setup_for(levelBudget, slots, variant)
        setup.correction_factor = factor
        self._setups[setup.slots] = setup
        self._correction_factor = self._correction_factor_of(setup)

    def EvalBootstrapPrecompute(self, slots: int = 0) -> None:
        """A bootstrap encodes its constants at its first call, so this only checks the set-up."""
        self._setup_of(slots)

    def EvalBootstrapKeyGen(self, privateKey: PrivateKey, slots: int) -> None:
        secret, setup = self._secret(privateKey), self._setup_of(slots)
        setup.keys[secret.key_id] = setup.circuit.create_keys(secret.to(self._device))
        self.EvalRotateKeyGen(privateKey, self._indexes_with_bootstrap())

    def EvalBootstrap(
        self, ciphertext: Ciphertext, numIterations: int = 1, precision: int = 0
    ) -> Ciphertext:
        """`precision` is the bits that one iteration gives. Values must be within 64."""
        x = self._own("EvalBootstrap", ciphertext, Ciphertext)
        twice = as_integer(numIterations, "numIterations", 1, 2) == 2
        zoom = as_integer(precision, "precision", 0) + _BEYOND_THEIRS
        zoom = min(max(zoom, _LEAST_ZOOM_BITS), _MOST_ZOOM_BITS)
        setup = self._setup_serving("EvalBootstrap", x, is_functional=False)
        if self._levels.depth(x._state) <= setup.depth:
            return x.Clone()  # as a bootstrap would leave it no more levels than it has
        if setup.variant is Variant.STANDARD:
            return self._refreshed(setup, x, zoom if twice else None)
        result = self._refreshed(setup, x)
        if not twice:
            return result
        error = self._refreshed(setup, self.EvalMultNoCheck(self.EvalSub(x, result), 1 << zoom))
        return self.EvalAdd(self.EvalMult(error, 2.0**-zoom), result)

    EvalBootstrapStCFirst = EvalBootstrap  # The set-up decides the order.

    def EvalBootstrapInPlace(
        self, ciphertext: Ciphertext, numIterations: int = 1, precision: int = 0
    ) -> None:
        result = self.EvalBootstrap(ciphertext, numIterations, precision)
        ciphertext._become(result)

    @staticmethod
    def GetFEFBTDepth(
        levelBudget: Sequence[int],
        coefficients: Sequence[complex],
        skd: Any = SecretKeyDist.SPARSE_TERNARY,
        firstModSize: int = 60,
    ) -> int:
        refresh = parameters.functional_bootstrap_depth(levelBudget, skd)
        return refresh + openfhe_series_depth(coefficients)

    def EvalFEFuncBootstrapSetup(
        self, levelBudget: Sequence[int] = (5, 4), dim1: Sequence[int] = (0, 0), slots: int = 0
    ) -> None:
        as_integers(dim1, "dim1")
        setup = self._setup_for(levelBudget, slots, Variant.FUNCTIONAL)
        self._setups[setup.slots] = setup

    def EvalFEFuncBootstrap(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex]
    ) -> Ciphertext:
        """Refresh x, within 1/2, and return twice the real part of the sum of c_k exp(i pi k x)."""
        powers = self.EvalFEFuncBootstrapPrecompute(ciphertext, coefficients)
        return self.EvalFEFuncBootstrapWithPrecomp(powers, coefficients)

    def EvalFEFuncBootstrapPrecompute(
        self, ciphertext: Ciphertext, coefficients: Sequence[complex]
    ) -> SeriesPowers:
        """Refresh x and compute exp(i pi x), which several series can share."""
        call = "EvalFEFuncBootstrapPrecompute"
        x = self._own(call, ciphertext, Ciphertext)
        fresh = self._refreshed(self._setup_serving(call, x, is_functional=True), x)
        degree = 2**_EXPONENTIAL_DEPTH - 1
        series = interpolate(lambda y: np.exp(0.5j * np.pi * y), degree)
        return SeriesPowers(
            call, self._series(call, self._twice_real(fresh), list(series), (-1, 1))
        )

    def EvalFEFuncBootstrapWithPrecomp(
        self, powers: SeriesPowers, coefficients: Sequence[complex]
    ) -> Ciphertext:
        exponential = self._prepared(powers, "EvalFEFuncBootstrapPrecompute").argument
        series = list(as_complexes(coefficients, "coefficients"))
        total = self._series("EvalFEFuncBootstrap", exponential, series, None)
        return self._twice_real(total)

    def _twice_real(self, x: Ciphertext) -> Ciphertext:
        return self.EvalAdd(x, self.EvalRotate(x, self.GetCyclotomicOrder() - 1))

    def _counted_as_rescaled(self, x: Ciphertext) -> Ciphertext:
        """Count the rescale that x still owes, under any scaling technique."""
        return Ciphertext(self, x._value, State(x._state.settled, 1), x._slots)

    def _refreshed(self, setup: Setup, x: Ciphertext, zoom: int | None = None) -> Ciphertext:
        value, latest = self._relinearized(x), setup.circuit.latest_depth
        if value.depth > latest:
            raise StateError(
                f"this bootstrap starts with the transform to coefficients, for which the "
                f"ciphertext must have {self._config.max_depth - latest} levels left, and it has "
                f"{self._config.max_depth - value.depth}. Bootstrap earlier"
            )
        value = setup.circuit(setup.keys[x.GetKeyTag()], value, zoom)
        if self._residency:
            self._residency.manage(value)
        state = self._levels.after_bootstrap(setup.depth)
        result = Ciphertext(self, value, state, x._slots)
        is_rescaled = self._levels.is_manual and setup.variant is not Variant.STANDARD
        return self._counted_as_rescaled(result) if is_rescaled else result

    def _setup_for(self, level_budget: Sequence[int], slots: int, variant: Variant) -> Setup:
        """Return the context's set-up if it is like this, or else a new one, without adding it."""
        count = self._as_slots(slots or self._config.num_slots)
        most, has = max(count.bit_length() - 1, 1), self._config.max_depth
        budget = tuple(min(max(n, 1), most) for n in parameters.as_level_budget(level_budget))
        held = self._setups.get(count)
        if held and (held.level_budget, held.variant) == (budget, variant):
            return held
        secret = self._options["SecretKeyDist"]
        if variant is Variant.FUNCTIONAL:
            needed = parameters.functional_bootstrap_depth(budget, secret)
            depth = needed - budget[1] - _EXPONENTIAL_DEPTH
        else:
            needed = parameters.bootstrap_depth(budget, secret)
            depth = min(needed, has - 1) if variant is Variant.STANDARD else needed - budget[1]
        if needed > has:
            raise ParameterError(
                f"a bootstrap with the level budget {list(budget)} needs a multiplicative depth of "
                f"{needed}, and then the levels to be left after it; the context has {has}"
            )
        circuit = AttachedBootstrap(
            self._engine,
            depth,
            count,
            parameters.BOOTSTRAP_BOUND,
            [max(n, math.ceil(most / MAX_STAGE_BITS)) for n in budget],
            parameters.security_bits(self._options),
            coefficients_first=variant is not Variant.STANDARD,
        )
        return Setup(count, budget, variant, depth, circuit)

    def _setup_of(self, slots: int) -> Setup:
        if (count := self._as_slots(slots or self._config.num_slots)) not in self._setups:
            raise MaterialError(f"call EvalBootstrapSetup for {count} slots first")
        return self._setups[count]

    def _setup_serving(self, call: str, x: Ciphertext, is_functional: bool) -> Setup:
        """Return the set-up with the fewest slots that holds x, and has keys for it."""
        for slots, setup in sorted(self._setups.items()):
            suits_call = (setup.variant is Variant.FUNCTIONAL) == is_functional
            if suits_call and slots >= x._slots and x.GetKeyTag() in setup.keys:
                return setup
        setting_up = "EvalFEFuncBootstrapSetup" if is_functional else "EvalBootstrapSetup"
        raise MaterialError(
            f"{call}: call {setting_up} and EvalBootstrapKeyGen for {x._slots} slots, with this "
            "ciphertext's secret key"
        )

    def _correction_factor_of(self, setup: Setup) -> int:
        return setup.correction_factor or parameters.default_correction_factor(
            self._options, self._config.N, setup.slots, setup.variant is not Variant.STANDARD
        )

    def _indexes_with_bootstrap(self) -> list[int]:
        return [self.GetCyclotomicOrder() - 1, *self._SPARE_ROTATIONS]

    def _has_bootstrap_keys(self, tag: str) -> bool:
        return any(tag in setup.keys for setup in self._setups.values())
