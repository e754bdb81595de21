"""A bootstrap for CKKS parameters that were made without one, as `ringloom.compat` needs.

OpenFHE fixes the modulus chain before a program asks for a bootstrap. So the bootstrap runs under a
second, inner set of parameters. The inner set shares the ring and the secret with the caller's
outer set, and also the primes that a refreshed ciphertext has. Its other primes, which the
bootstrap uses up, are its own. A ciphertext that has only shared primes is valid under both sets,
so it passes from one to the other with no arithmetic.
"""

from collections.abc import Sequence
from dataclasses import replace

from ringloom.backend import OperationBackend
from ringloom.circuits.bootstrap import BootstrapRunner, bootstrap_recipe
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
    """A bootstrap that returns ciphertexts of `engine` to `depth`, under parameters of its own.

    - `slots` is the period with which the message repeats over the ring's slots.
    - `bound` is the largest magnitude of a slot.
    - `level_budget` gives the number of depths for the transform into slots (CoeffToSlot), and the
      number for the transform to coefficients (SlotToCoeff).
    - `security_bits` is the security that the inner parameters must reach, or None for no check.
    - `coefficients_first` puts the transform to coefficients before the modulus is raised, instead
      of at the end.

    `config` is the inner parameters. An input must be at `latest_depth` or earlier. That is the
    outer chain's last depth, less the depths of the transform to coefficients if it comes first.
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
        order: dict[str, int | str] = {"iterations": 2}
        if coefficients_first:
            order = {"iterations": 1, "messages": "complex"}
        plan = BootstrapPlan.parse({"bound": bound, "level_budget": level_budget} | order)
        self.latest_depth = engine.config.max_depth - plan.depth_below
        if depth > self.latest_depth:
            raise ParameterError(
                f"the transform to coefficients takes {plan.depth_below} depths, and this "
                f"bootstrap leaves only {engine.config.max_depth - depth}. Use a deeper chain"
            )
        self.config = attached_config(engine.config, depth, plan, security_bits)
        self._outer_engine, self._depth = engine, depth
        self._inner_engine = Engine(self.config, backend=engine.backend)
        self._runner = BootstrapRunner(
            bootstrap_recipe(
                self.config, slots=slots, periodic=True, bound=plan.bound, key_size="fast"
            )
        )
        # With `coefficients_first`, the modular reduction is fitted to all values up to the bound,
        # so its slope near 0 is slightly below 1. Most messages are far smaller than the bound,
        # and become more precise if the result's scale corrects for that slope.
        self._gain = GAIN_NEAR_ZERO if coefficients_first else 1.0

    def create_keys(self, secret: SecretKey) -> EvaluationKeys:
        """Make the bootstrap's keys, under the inner parameters, for a secret of the outer ones."""
        # This Engine has no workspace, so no memory budget or sharding applies to the secret.
        unmanaged_engine = Engine(
            self._outer_engine.config,
            backend=OperationBackend(self._outer_engine.backend.registry.backends),
        )
        # The secret's coefficients are -1, 0 or 1, so its residues modulo one prime determine it.
        row = unmanaged_engine.dispatcher.apply(rns.inverse_ntt, secret).data[:1].long()
        ternary = integer_operand(
            self.config, row - secret.type.primes[0] * (row > 1), secret.device
        )
        (inner_secret,) = self._inner_engine.dispatcher.run(rlwe.secret_key, [ternary], {})
        inner_secret.key_id = secret.key_id
        return self._inner_engine.create_keys_of_types(inner_secret, self._runner.required_keys)

    def forget_constants(self) -> None:
        """Free the encoded diagonals of the transforms. The next call encodes them again."""
        self._runner.forget_constants()

    def fits(self, keys: object) -> bool:
        """Tell whether `keys` is a key set with exactly this bootstrap's parameters and keys."""
        wanted = {key.name for key in self._runner.required_keys}
        if not isinstance(keys, EvaluationKeys):
            return False
        return keys.config == self.config and {key.type.name for key in keys} == wanted

    def __call__(
        self, keys: EvaluationKeys, x: Ciphertext, second_pass_bits: int | None
    ) -> Ciphertext:
        """Return the refreshed `x`, using keys from `create_keys`.

        With `second_pass_bits`, the first pass's error is bootstrapped too, and subtracted. That
        error must be at most `bound / 2**second_pass_bits`. With `coefficients_first`, the
        parameters are made for one pass only, so `second_pass_bits` must be None.
        """
        outer, inner = self._outer_engine.config, self.config
        x = self._outer_engine.drop_to_depth(x, self.latest_depth)
        last = _reinterpreted(inner, x, inner.max_depth, x.scale)
        evaluator, scale = Evaluator(self._inner_engine, keys), outer.scale_at(self._depth)
        overrides = {"second_pass_bits": second_pass_bits or 0, "scale": scale / self._gain}
        refreshed = self._runner.run(evaluator, last, **overrides)
        return _reinterpreted(outer, refreshed, self._depth, scale)


def _reinterpreted(config: CkksConfig, x: Ciphertext, depth: int, scale: float) -> Ciphertext:
    """Return a copy of `x` with the same residues, labelled with `config`, `depth` and `scale`.

    `config` must have the primes of `x` at that depth.
    """
    assert x.type.primes == config.primes_at(depth)
    return Ciphertext(
        config, replace(x.type, depth=depth, scale=scale), Resident(x.data.clone()), x.key_id
    )
