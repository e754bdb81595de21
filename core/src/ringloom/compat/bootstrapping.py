"""The bootstrap calls that both libraries have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ringloom.circuits.attached_bootstrap import AttachedBootstrap
from ringloom.compat import parameters
from ringloom.compat.arithmetic import Arithmetic
from ringloom.compat.values import Ciphertext, PrivateKey
from ringloom.config.arguments import as_integer, as_integers
from ringloom.config.bootstrap_plan import MAX_STAGE_BITS
from ringloom.errors import MaterialError, NotSupportedError, ParameterError
from ringloom.values.keys import EvaluationKeys

_LEAST_ZOOM_BITS, _MOST_ZOOM_BITS = 12, 30
_BEYOND_THEIRS = 4  # bits: one pass is as precise as OpenFHE's, and the bound is 2^6


@dataclass
class Setup:
    slots: int
    level_budget: tuple[int, ...]
    depth: int
    circuit: AttachedBootstrap
    keys: dict[str, EvaluationKeys] = field(default_factory=dict)


class Bootstrapping(Arithmetic):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._setups: dict[int, Setup] = {}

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
        if BTSlotsEncoding:
            raise NotSupportedError("BTSlotsEncoding is not supported. Leave it out")
        as_integers(dim1, "dim1")
        as_integer(correctionFactor, "correctionFactor", 0)
        setup = self._setup_for(levelBudget, slots)
        self._setups[setup.slots] = setup

    def _setup_for(self, level_budget: Sequence[int], slots: int) -> Setup:
        """Return the context's set-up with this budget, or else a new one that it does not hold."""
        count = self._as_slots(slots or self._config.num_slots)
        most, has = max(count.bit_length() - 1, 1), self._config.max_depth
        budget = tuple(min(max(n, 1), most) for n in parameters.as_level_budget(level_budget))
        if count in self._setups and self._setups[count].level_budget == budget:
            return self._setups[count]
        if (needed := parameters.bootstrap_depth(budget, self._options["SecretKeyDist"])) > has:
            raise ParameterError(
                f"a bootstrap with the level budget {list(budget)} needs a multiplicative depth of "
                f"{needed}, and then the levels to be left after it; the context has {has}"
            )
        depth, ours = (
            min(needed, has - 1),
            [max(n, math.ceil(most / MAX_STAGE_BITS)) for n in budget],
        )
        security = parameters.security_bits(self._options)
        circuit = AttachedBootstrap(
            self._engine, depth, count, parameters.BOOTSTRAP_BOUND, ours, security
        )
        return Setup(count, budget, depth, circuit)

    def EvalBootstrapKeyGen(self, privateKey: PrivateKey, slots: int) -> None:
        secret, count = self._secret(privateKey), self._as_slots(slots or self._config.num_slots)
        if count not in self._setups:
            raise MaterialError(f"call EvalBootstrapSetup for {count} slots before making its keys")
        self._setups[count].keys[secret.key_id] = self._setups[count].circuit.create_keys(secret)

    def EvalBootstrap(
        self, ciphertext: Ciphertext, numIterations: int = 1, precision: int = 0
    ) -> Ciphertext:
        """`precision` is the bits that one iteration gives. Values must be within 64."""
        x = self._own("EvalBootstrap", ciphertext, Ciphertext)
        twice = as_integer(numIterations, "numIterations", 1, 2) == 2
        zoom = as_integer(precision, "precision", 0) + _BEYOND_THEIRS
        usable = [n for n, s in self._setups.items() if n >= x._slots and x.GetKeyTag() in s.keys]
        if not usable:
            raise MaterialError(
                f"EvalBootstrap: call EvalBootstrapSetup and EvalBootstrapKeyGen for {x._slots} "
                "slots, with this ciphertext's secret key"
            )
        setup = self._setups[min(usable)]
        if self._levels.depth(x._state) <= setup.depth:
            return x.Clone()  # as a bootstrap would leave it no more levels than it has
        zoom = min(max(zoom, _LEAST_ZOOM_BITS), _MOST_ZOOM_BITS)
        value = setup.circuit(setup.keys[x.GetKeyTag()], x._value, zoom if twice else None)
        if self._residency:
            self._residency.manage(value)
        return Ciphertext(self, value, self._levels.after_bootstrap(setup.depth), x._slots)

    def EvalBootstrapInPlace(
        self, ciphertext: Ciphertext, numIterations: int = 1, precision: int = 0
    ) -> None:
        result = self.EvalBootstrap(ciphertext, numIterations, precision)
        ciphertext._become(result)
