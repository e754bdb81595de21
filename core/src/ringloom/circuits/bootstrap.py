"""The `Bootstrap` circuit, which refreshes a ciphertext whose depths are used up.

The mathematics is in `ops/bootstrapping/`. This module checks the options, forecasts the keys,
error and time, and runs the operation.
"""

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

# A Dispatcher links and runs single operations. A bootstrap caches one for each of this many pairs
# of an Engine and a device.
_CACHED_DISPATCHERS = 2
# Each Dispatcher caches this many linked Programs: one for each depth, scale and shape of input.
_CACHED_PROGRAMS = 4
# `estimate_seconds` times this many rotations, and takes the fastest.
_TIMED_ROTATIONS = 5


class Bootstrap:
    """A circuit that returns a ciphertext to depth 0, with the same values.

    Call it as `bootstrap(evaluator, x)`. Nothing can check the values under encryption, so the
    result is wrong if they exceed `bound`, or do not have the form that `slots` promises.

    - `config` is parameters from `CkksConfig.for_bootstrap`.
    - `slots` is the number of leading slots to refresh: a power of two, by default all. Fewer are
      faster. The other slots must be zero.
    - With `periodic`, the other slots must instead repeat the leading ones.
    - `bound` is the largest magnitude of a slot, by default the bound that `config` was made for. A
      smaller bound gives a smaller error.
    - `keys` is `"fast"`, or `"small"` for keys of about half the size and a slower bootstrap.

    These attributes are known before any key is made, as are `error_bound` and `estimate_seconds`:

    - `required_keys` lists the keys, and `key_bytes` is their size in memory.
    - `depth` is the number of rescales that the bootstrap uses itself. They are additional to the
      `config.max_depth` that it gives back.
    - `failure_probability` is the chance that a bootstrap fails altogether, because a coefficient
      leaves the range of the modular reduction.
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
        all_slots = config.num_slots
        self.slots = all_slots if slots is None else as_integer(slots, "slots", 1, all_slots)
        self.bound = plan.bound if bound is None else as_real(bound, "bound")
        self._recipe = recipe = bootstrap_recipe(
            config, slots=self.slots, periodic=periodic, bound=self.bound, key_size=keys
        )
        self.required_keys = recipe.required_keys
        self.key_bytes = sum(key.nbytes(config) for key in self.required_keys)
        self.depth = plan.depth + plan.depth_below
        self.failure_probability = recipe.failure_probability
        self._runner = BootstrapRunner(recipe)

    @functools.cached_property
    def error_bound(self) -> float:
        """A statistical bound on the error that one bootstrap adds to a slot.

        It is the largest bias for values within `bound`, plus 12 standard deviations of the noise.
        """
        scale = self.config.scale_at(self.config.max_depth)
        operation.check_scale(self._recipe, scale)
        return error_of(self._recipe, scale).bound

    def estimate_seconds(self, engine: Engine, *, device: torch.device | str = "cpu") -> float:
        """Return an estimate of the seconds that one bootstrap takes with `engine` on `device`.

        It needs no keys: it times a rotation of made-up data, and scales that by the work of a
        bootstrap. The first real bootstrap takes longer, as it also encodes its transforms.
        """
        config = self.config
        if not isinstance(engine, Engine) or engine.config != config:
            raise StateError(f"expected an Engine for {config}, found {engine!r}")
        last = CiphertextType.at(config, (2,), config.max_depth, config.scale_at(config.max_depth))
        bootstrap_work = work_of(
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
            result.data[0, 0, 0].item()  # Reading an element waits for a GPU to finish.
            seconds.append(time.perf_counter() - start)
        return min(seconds) * bootstrap_work / work_of(config, key_switching.rotate, sample, {})

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        """Return the values of `x` at depth 0. `evaluator` must hold the `required_keys`."""
        require_config(self.config, evaluator)
        return self._runner.run(evaluator, evaluator.finish_product("Bootstrap", x))

    def __repr__(self) -> str:
        return f"<Bootstrap of {self.slots} slots, {len(self.required_keys)} keys, {self.config}>"


def bootstrap_recipe(
    config: CkksConfig, *, slots: int, periodic: bool, bound: float, key_size: str
) -> Recipe:
    """Return the Recipe that fixes a bootstrap's steps and keys, or raise a ParameterError.

    The arguments are those of `Bootstrap`, where `key_size` has the name `keys`.
    """
    plan = bootstrap_plan.plan_of(config)
    # `plan.messages` is set if SlotToCoeff runs first. The first pass then leaves a different error
    # in every slot, whatever the message, so a second pass must refresh all slots to remove it.
    needs_all_slots = plan.messages and plan.iterations == 2
    recipe = Recipe(
        config,
        config.num_slots if needs_all_slots else slots,
        periodic=int(bool(periodic)),
        bound=bound,
        key_size=key_size,
        second_pass_bits=SECOND_PASS_BITS if plan.iterations == 2 else 0,
        scale=config.default_scale,
    )
    bootstrap_plan.check_resolution(config.log_n, config.default_scale, bound)
    if bound > plan.bound and not recipe.accepts_scale(config.scale_at(config.max_depth)):
        raise ParameterError(
            f"these parameters were made for values up to {plan.bound}, and their primes are "
            f"too small for {bound}. Give for_bootstrap that bound"
        )
    return recipe


class BootstrapRunner:
    """Runs the operation `ckks.bootstrap` for one Recipe, and caches its encoded diagonals.

    The diagonals of a bootstrap's linear transforms are large. The Engine's cache of linked
    Programs would keep them for as long as the Engine lives, so this object links through
    Dispatchers of its own, and the diagonals are freed together with this object.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self.required_keys = recipe, recipe.required_keys
        self._dispatcher_for = functools.lru_cache(_CACHED_DISPATCHERS)(_separate_dispatcher)

    def run(self, evaluator: Evaluator, x: Ciphertext, **overrides: Any) -> Ciphertext:
        """Bootstrap `x`. `overrides` replace attributes of the operation, such as `scale`."""
        keys = [
            evaluator.keys.key_named(key.name, f"{key.noun} from a bootstrap's keys")
            for key in self.required_keys
        ]
        dispatcher = self._dispatcher_for(evaluator.engine.dispatcher, x.device)
        attributes = self._recipe.attributes | overrides
        result: Ciphertext = dispatcher.apply(operation.bootstrap, x, *keys, **attributes)
        return result

    def forget_constants(self) -> None:
        """Free the encoded diagonals. The next run encodes them again."""
        self._dispatcher_for.cache_clear()


def _separate_dispatcher(original: Dispatcher, device: torch.device) -> Dispatcher:
    """Return a Dispatcher like `original` whose Programs share their encoded diagonals."""
    backend = copy.copy(original.backend)
    resources = CkksDeviceResources(config=original.config, device=device)
    backend.workspace = {WORKSPACE_KEY: resources} | backend.workspace
    return Dispatcher(original.config, backend, _CACHED_PROGRAMS)
