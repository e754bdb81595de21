"""A bootstrap for a chain that was made without one.

It has parameters of its own, which share the ring, the secret and the last primes. So a ciphertext
at the last depth is also one of those parameters, and the refreshed one is also one of the chain's.
"""

from collections.abc import Sequence
from dataclasses import replace

from ringloom.backend import OperationBackend
from ringloom.circuits.bootstrap import Bootstrap
from ringloom.circuits.evaluator import Evaluator
from ringloom.config import CkksConfig
from ringloom.config.attached import attached_config
from ringloom.config.bootstrap_plan import BootstrapPlan
from ringloom.eager import Engine
from ringloom.ops import rlwe, rns
from ringloom.values.keys import EvaluationKeys, SecretKey
from ringloom.values.slots import Ciphertext
from ringloom.values.storage import Resident


class AttachedBootstrap:
    """Returns periodic messages within `bound` to `depth` of the Engine's chain."""

    def __init__(
        self,
        engine: Engine,
        depth: int,
        slots: int,
        bound: float,
        level_budget: Sequence[int],
        security_bits: int | None,
    ) -> None:
        plan = BootstrapPlan.parse({"bound": bound, "level_budget": level_budget, "iterations": 2})
        self.config = attached_config(engine.config, depth, plan, security_bits)
        self._outer, self._depth = engine, depth
        self._engine = Engine(self.config, backend=engine.backend)
        self._circuit = Bootstrap(self.config, slots=slots, periodic=True)

    def create_keys(self, secret: SecretKey) -> EvaluationKeys:
        plain = Engine(
            self._outer.config, backend=OperationBackend(self._outer.backend.registry.backends)
        )
        row = plain._dispatcher.apply(rns.inverse_ntt, secret).data[:1].long()
        ternary = self._engine._integers(row - secret.type.primes[0] * (row > 1), secret.device)
        (same,) = self._engine._dispatcher.run(rlwe.secret_key, [ternary], {})
        same.key_id = secret.key_id
        return self._engine._create_keys(same, self._circuit.required_keys)

    def fits(self, keys: object) -> bool:
        wanted = {key.name for key in self._circuit.required_keys}
        if not isinstance(keys, EvaluationKeys):
            return False
        return keys.config == self.config and {key.type.name for key in keys} == wanted

    def __call__(self, keys: EvaluationKeys, x: Ciphertext, zoom_bits: int | None) -> Ciphertext:
        """With `zoom_bits`, a second pass removes an error that is that far within the bound."""
        outer, inner = self._outer.config, self.config
        last = _under(inner, self._outer.drop_to_depth(x, outer.max_depth), inner.max_depth)
        evaluator, scale = Evaluator(self._engine, keys), outer.scale_at(self._depth)
        result = self._circuit._apply(evaluator, last, second_pass_bits=zoom_bits or 0, scale=scale)
        return _under(outer, result, self._depth)


def _under(config: CkksConfig, x: Ciphertext, depth: int) -> Ciphertext:
    assert x.type.primes == config.primes_at(depth)
    return Ciphertext(config, replace(x.type, depth=depth), Resident(x.data.clone()), x.key_id)
