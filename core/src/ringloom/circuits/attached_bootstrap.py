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
from ringloom.eager.random_operands import integer_operand
from ringloom.errors import ParameterError
from ringloom.ops import rlwe, rns
from ringloom.ops.bootstrapping.reduction import GAIN_NEAR_ZERO
from ringloom.values.keys import EvaluationKeys, SecretKey
from ringloom.values.slots import Ciphertext
from ringloom.values.storage import Resident


class AttachedBootstrap:
    """Returns periodic messages within `bound` to `depth` of the Engine's chain.

    It takes a ciphertext at `latest_depth` or earlier. That is the chain's last depth, unless the
    transform to coefficients comes first and needs some for itself.
    """

    def __init__(
        self,
        engine: Engine,
        depth: int,
        slots: int,
        bound: float,
        level_budget: Sequence[int],
        security_bits: int | None,
        coefficients_first: bool = False,
    ) -> None:
        order = (
            {"iterations": 1, "messages": "complex"} if coefficients_first else {"iterations": 2}
        )
        plan = BootstrapPlan.parse({"bound": bound, "level_budget": level_budget} | order)
        self.latest_depth = engine.config.max_depth - plan.depth_below
        if depth > self.latest_depth:
            raise ParameterError(
                f"the transform to coefficients takes {plan.depth_below} depths, and this "
                f"bootstrap leaves only {engine.config.max_depth - depth}. Use a deeper chain"
            )
        self.config = attached_config(engine.config, depth, plan, security_bits)
        self._outer, self._depth = engine, depth
        self._engine = Engine(self.config, backend=engine.backend)
        self._circuit = Bootstrap(self.config, slots=slots, periodic=True)
        # With coefficients first, the reduction is fitted to values all over the bound. Those here
        # are mostly far within it, and become more precise if the scale undoes the gain near 0.
        self._gain = GAIN_NEAR_ZERO if coefficients_first else 1.0

    def create_keys(self, secret: SecretKey) -> EvaluationKeys:
        plain = Engine(
            self._outer.config, backend=OperationBackend(self._outer.backend.registry.backends)
        )
        row = plain.dispatcher.apply(rns.inverse_ntt, secret).data[:1].long()
        ternary = integer_operand(
            self.config, row - secret.type.primes[0] * (row > 1), secret.device
        )
        (same,) = self._engine.dispatcher.run(rlwe.secret_key, [ternary], {})
        same.key_id = secret.key_id
        return self._engine.create_keys_of_types(same, self._circuit.required_keys)

    def forget_constants(self) -> None:
        self._circuit._dispatcher_for.cache_clear()

    def fits(self, keys: object) -> bool:
        wanted = {key.name for key in self._circuit.required_keys}
        if not isinstance(keys, EvaluationKeys):
            return False
        return keys.config == self.config and {key.type.name for key in keys} == wanted

    def __call__(self, keys: EvaluationKeys, x: Ciphertext, zoom_bits: int | None) -> Ciphertext:
        """With `zoom_bits`, a second pass removes an error that is that far within the bound.

        Only the order with coefficients last has a second pass.
        """
        outer, inner = self._outer.config, self.config
        x = self._outer.drop_to_depth(x, self.latest_depth)
        last = _under(inner, x, inner.max_depth, x.scale)
        evaluator, scale = Evaluator(self._engine, keys), outer.scale_at(self._depth)
        changes = {"second_pass_bits": zoom_bits or 0, "scale": scale / self._gain}
        return _under(outer, self._circuit._apply(evaluator, last, **changes), self._depth, scale)


def _under(config: CkksConfig, x: Ciphertext, depth: int, scale: float) -> Ciphertext:
    assert x.type.primes == config.primes_at(depth)
    return Ciphertext(
        config, replace(x.type, depth=depth, scale=scale), Resident(x.data.clone()), x.key_id
    )
