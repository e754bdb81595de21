"""Refreshes a ciphertext whose depths are used up."""

import copy
import functools
import time
from typing import Any

import torch

from ringloom.backend.ckks import WORKSPACE_KEY, CkksDeviceResources
from ringloom.circuits.evaluator import Evaluator
from ringloom.circuits.linear_transform import require_config
from ringloom.config import CkksConfig, bootstrap_plan
from ringloom.config.arguments import as_device, as_integer, as_real
from ringloom.eager import Engine
from ringloom.eager.dispatch import Dispatcher
from ringloom.errors import ParameterError, StateError
from ringloom.ops import key_switching
from ringloom.ops.bootstrapping import operation
from ringloom.ops.bootstrapping.error_model import error_of
from ringloom.ops.bootstrapping.recipe import SECOND_PASS_BITS, Recipe
from ringloom.ops.work import work_of
from ringloom.values.slots import Ciphertext
from ringloom.values.storage import Resident
from ringloom.values.types import CiphertextType, RotationKeyType
from ringloom.values.value import wrap

_ENGINES_KEPT, _INPUT_STATES_KEPT = 2, 4
_TIMED_ROTATIONS = 5


class Bootstrap:
    """`bootstrap(evaluator, x)` returns x's values at depth 0, if they are within `bound`.

    With `slots`, it reads that many first slots of a zero-padded message, or with `periodic` a
    message that repeats them. `bound` defaults to that of the parameters. `keys="small"` needs
    fewer keys and more time.

    These are known before any key is made: `required_keys` and their `key_bytes`; `depth`, the
    rescales that it uses itself; `error_bound`, the most that it adds to a slot's error;
    `failure_probability`; and `estimate_seconds`.
    """

    def __init__(
        self,
        config: Any,
        *,
        slots: int | None = None,
        periodic: bool = False,
        bound: float | None = None,
        keys: str = "fast",
    ) -> None:
        self.config = config = CkksConfig.parse(config)
        plan = bootstrap_plan.plan_of(config)
        most = config.num_slots
        self.slots = most if slots is None else as_integer(slots, "slots", 1, most)
        self.bound = plan.bound if bound is None else as_real(bound, "bound")
        self._recipe = recipe = Recipe(
            config,
            # The first pass leaves each slot an error of its own, which only all slots can hold.
            most if plan.messages and plan.iterations == 2 else self.slots,
            periodic=int(bool(periodic)),
            bound=self.bound,
            key_size=keys,
            second_pass_bits=SECOND_PASS_BITS if plan.iterations == 2 else 0,
            scale=config.default_scale,
        )
        usual_scale = config.scale_at(config.max_depth)
        bootstrap_plan.check_resolution(config.log_n, config.default_scale, self.bound)
        if self.bound > plan.bound and not recipe.accepts_scale(usual_scale):
            raise ParameterError(
                f"these parameters were made for values up to {plan.bound}, and their primes are "
                f"too small for {self.bound}. Give for_bootstrap that bound"
            )
        self.required_keys = recipe.required_keys
        self.key_bytes = sum(key.nbytes(config) for key in self.required_keys)
        self.depth = plan.depth + plan.depth_below
        self.failure_probability = recipe.failure_probability
        self._dispatcher_for = functools.lru_cache(_ENGINES_KEPT)(_own_dispatcher)

    @functools.cached_property
    def error_bound(self) -> float:
        scale = self.config.scale_at(self.config.max_depth)
        operation.check_scale(self._recipe, scale)
        return error_of(self._recipe, scale).bound

    def estimate_seconds(self, engine: Engine, *, device: torch.device | str = "cpu") -> float:
        """Time a rotation of made-up data, and scale that by the work of one bootstrap.

        The first call takes longer than this, as it also encodes the transforms.
        """
        config = self.config
        if not isinstance(engine, Engine) or engine.config != config:
            raise StateError(f"expected an Engine for {config}, found {engine!r}")
        last = CiphertextType.at(config, (2,), config.max_depth, config.scale_at(config.max_depth))
        whole = work_of(
            config, operation.bootstrap, [last, *self.required_keys], self._recipe.attributes
        )
        depth = self._recipe.plan.reduction_start
        sample = [last.at(config, (2,), depth, last.scale), RotationKeyType.of(config, depth, 1)]
        tensors = [
            t.blank(config).new_ones(t.shape(config), device=as_device(device)) for t in sample
        ]
        values = [wrap(config, t, Resident(x), None) for t, x in zip(sample, tensors, strict=True)]
        seconds = []
        for _ in range(_TIMED_ROTATIONS):
            start = time.perf_counter()
            (result,) = engine.dispatcher.run(key_switching.rotate, values, {})
            result.data[0, 0, 0].item()  # which waits for a GPU
            seconds.append(time.perf_counter() - start)
        return min(seconds) * whole / work_of(config, key_switching.rotate, sample, {})

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        require_config(self.config, evaluator)
        return self._apply(evaluator, evaluator.finish_product("Bootstrap", x))

    def __repr__(self) -> str:
        return f"<Bootstrap of {self.slots} slots, {len(self.required_keys)} keys, {self.config}>"

    def _apply(self, evaluator: Evaluator, x: Ciphertext, **changes: Any) -> Ciphertext:
        """`changes` replace attributes of the operation."""
        keys = [
            evaluator.keys.key_named(key.name, f"{key.noun} from a bootstrap's keys")
            for key in self.required_keys
        ]
        dispatcher = self._dispatcher_for(evaluator.engine.dispatcher, x.device)
        attributes = self._recipe.attributes | changes
        result: Ciphertext = dispatcher.apply(operation.bootstrap, x, *keys, **attributes)
        return result


def _own_dispatcher(engines: Dispatcher, device: torch.device) -> Dispatcher:
    """Return a Dispatcher whose Programs share their encoded diagonals, which are large.

    They are freed with the Bootstrap, whereas the Engine's own cache would keep them for its life.
    """
    backend = copy.copy(engines.backend)
    resources = CkksDeviceResources(config=engines.config, device=device)
    backend.workspace = {WORKSPACE_KEY: resources} | backend.workspace
    return Dispatcher(engines.config, backend, _INPUT_STATES_KEPT)
