"""The operation `ckks.bootstrap`: its attributes and its type rule.

`expansion.py` explains the method, and a `Recipe` holds what follows from the attributes.
"""

from typing import Any

from ringloom.config import CkksConfig, bootstrap_plan
from ringloom.errors import StateError
from ringloom.ir import Builder, Node, Ref
from ringloom.ops import ckks
from ringloom.ops.bootstrapping.expansion import Expansion
from ringloom.ops.bootstrapping.recipe import Recipe
from ringloom.values.types import CiphertextType, SwitchingKeyType, earliest_keys, show_scale


@ckks.ntt_operation("ckks.bootstrap")
def bootstrap(
    config: CkksConfig,
    x: CiphertextType,
    *keys: SwitchingKeyType,
    slots: int,
    periodic: int,
    bound: float,
    key_size: str,
    second_pass_bits: int,
    scale: float,
) -> CiphertextType:
    """Return a ciphertext with the values of x, at depth 0 and at `scale`.

    `keys` must include all of `Recipe.required_keys`. The attributes are:

    - `slots`: how many slots are refreshed, a power of two.
    - `periodic`: nonzero if the message repeats its first `slots` values, and 0 if zeros follow
      them.
    - `bound`: the largest magnitude of a slot. The result loses precision fast beyond it.
    - `key_size`: "fast", or "small" for fewer rotation keys and more time.
    - `second_pass_bits`: 0 for one pass. Otherwise a second pass removes the error of the first.
      That error must be at most `bound / 2**second_pass_bits`.
    """
    recipe = Recipe(config, slots, periodic, bound, key_size, second_pass_bits, scale)
    if not 0 <= ckks.require_relinearized(x).depth <= config.max_depth:
        raise StateError(f"expected a ciphertext at depth 0 to {config.max_depth}, found {x.depth}")
    result = CiphertextType.at(config, x.axes, 0, ckks.require_usable_scale(config, scale))
    bootstrap_plan.check_resolution(config.log_n, scale, bound)
    check_scale(recipe, entry_scale(recipe, x))
    given = {key.name: key for key in earliest_keys(keys)}
    for wanted in recipe.required_keys:
        if wanted.name not in given or not given[wanted.name].serves(wanted):
            raise StateError(
                f"the bootstrap needs {wanted.describe()}. Make the keys with "
                "create_evaluation_keys, and pass this same Bootstrap as one of the circuits"
            )
    return result


@bootstrap.expands
def _(b: Builder, x: Ref, *keys: Ref, **attributes: Any) -> Ref:
    return Expansion(b, Recipe(b.config, **attributes), keys).refreshed(x)


def recipe_of(node: Node) -> Recipe:
    """Return the Recipe of a `ckks.bootstrap` node."""
    return Recipe(node.config, **node.attributes)


def entry_scale(recipe: Recipe, x: CiphertextType) -> float:
    """Return the scale at which x enters the bootstrap, once it is brought to `max_depth`.

    That is x's own scale, unless `recipe.accepts_scale` refuses it and x is not yet at `max_depth`.
    x is then moved to the scale `config.scale_at(max_depth)`.
    """
    last = recipe.config.max_depth
    keeps_its_own = x.depth == last or recipe.accepts_scale(x.scale)
    return x.scale if keeps_its_own else recipe.config.scale_at(last)


def check_scale(recipe: Recipe, scale: float) -> None:
    """Raise a StateError if the bootstrap cannot take an input at `scale`."""
    if not recipe.accepts_scale(scale):
        raise StateError(
            f"at scale {show_scale(scale)}, values up to {recipe.bound} are too close to the base "
            "modulus. Use the scale of the last depth, or give for_bootstrap a larger bound"
        )
