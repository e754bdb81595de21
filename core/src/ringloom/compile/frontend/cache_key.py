"""The key under which `fc.compile` caches the Program that it compiled for a call.

The key holds the facts about the arguments that the Program depends on, such as their nesting,
shapes, depths, scales and devices. It never holds the contents of a tensor. A static argument,
which is any other than a tensor or a CKKS value, is held whole. Each fact has a label, so that the
error for a cache miss can say what differed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ringloom.errors import printable
from ringloom.ir.structure import map_leaves, match_leaves
from ringloom.values.types import SlotsType
from ringloom.values.value import Value

# Pairs of a label, such as "x: depth", and the hashable value that the call has for it.
CacheKey = tuple[tuple[str, object], ...]

# Static arguments of these types are compared by their repr, and all others by identity.
_REPR_TYPES = (bool, int, float, complex, str, bytes, range, type(None), np.generic, torch.dtype)


@dataclass(frozen=True)
class _ByIdentity:
    """Wraps an object so that it is hashed and compared by its `id`.

    `held` keeps the object alive, so that no other object can get the same `id`.
    """

    identity: int
    held: Any = field(compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # An unpickled object has a new `id`, so the wrapper is built again around it.
        return _identified, (self.held,)

    def __str__(self) -> str:
        return f"{type(self.held).__name__} at {self.identity:#x}"


def _identified(held: Any) -> _ByIdentity:
    return _ByIdentity(id(held), held)


def cache_key_of(arguments: Mapping[str, Any]) -> CacheKey:
    """Return the cache key for a call with these named arguments."""
    facts: list[tuple[str, object]] = []
    for name, tree in arguments.items():
        if isinstance(tree, list | tuple | dict):
            facts.append((f"{printable(name)}: structure", _outline(tree)))
        for path, leaf in match_leaves(tree, tree, printable(name)):
            facts += [(f"{path}: {fact}", value) for fact, value in _facts(leaf).items()]
    return tuple(facts)


def differences(prepared: CacheKey, given: CacheKey) -> list[str]:
    """Return a phrase for each fact in which the two keys differ.

    For example, "x: depth is 1, not 0" means that `given` has depth 1 and `prepared` has depth 0.
    """
    old, new = dict(prepared), dict(given)
    return [
        f"{fact} is {_fact_text(new, fact)}, not {_fact_text(old, fact)}"
        for fact in {**new, **old}
        if old.get(fact, ...) != new.get(fact, ...)
    ]


def is_public_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _facts(leaf: Any) -> dict[str, object]:
    """Return the cache key's facts about one CKKS value, tensor or static object."""
    if isinstance(leaf, Value):
        facts = {"parameters": leaf.config, "device": leaf.device, "packing": leaf.packing}
        if not isinstance(state := leaf.type, SlotsType):
            return facts | {"kind": state.describe()}
        return facts | {
            "kind": state.noun,
            "batch shape": state.batch,
            "components": state.axes[: state.batch_start],
            "depth": state.depth,
            "scale": state.scale,
            "domain": state.domain,
        }
    if is_public_tensor(leaf):
        is_complex = leaf.is_complex() if torch.is_tensor(leaf) else np.iscomplexobj(leaf)
        return {
            "kind": "a complex tensor" if is_complex else "a tensor",
            "shape": tuple(leaf.shape),
        }
    return {"value": repr(leaf) if isinstance(leaf, _REPR_TYPES) else _identified(leaf)}


def _outline(tree: Any) -> str:
    """Return the nesting of lists, tuples and dicts as text, such as `[_, (_, _)]`."""
    return repr(map_leaves(lambda leaf: ..., tree)).replace("Ellipsis", "_")


def _fact_text(facts: dict[str, object], fact: str) -> str:
    """Return a fact's value as short text for an error."""
    return str(facts[fact])[:200] if fact in facts else "absent"
