"""What a specialization depends on: all about a call but the contents of its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ringloom.errors import printable
from ringloom.ir.structure import map_leaves, match_leaves
from ringloom.values.types import SlotsType
from ringloom.values.value import Value

Conditions = tuple[tuple[str, object], ...]

_BY_VALUE = (bool, int, float, complex, str, bytes, range, type(None), np.generic, torch.dtype)


@dataclass(frozen=True)
class _Object:
    """Equals only itself, and keeps it alive so that its identity stays its own."""

    identity: int
    held: Any = field(compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _identified, (self.held,)  # the copy has another identity

    def __str__(self) -> str:
        return f"{type(self.held).__name__} at {self.identity:#x}"


def _identified(held: Any) -> _Object:
    return _Object(id(held), held)


def conditions_of(arguments: Mapping[str, Any]) -> Conditions:
    """Return pairs of a fact's name and its value."""
    facts: list[tuple[str, object]] = []
    for name, tree in arguments.items():
        if isinstance(tree, list | tuple | dict):
            facts.append((f"{printable(name)}: structure", _outline(tree)))
        for path, leaf in match_leaves(tree, tree, printable(name)):
            facts += [(f"{path}: {fact}", value) for fact, value in _facts(leaf).items()]
    return tuple(facts)


def differences(prepared: Conditions, given: Conditions) -> list[str]:
    old, new = dict(prepared), dict(given)
    return [
        f"{fact} is {_shown(new, fact)}, not {_shown(old, fact)}"
        for fact in {**new, **old}
        if old.get(fact, ...) != new.get(fact, ...)
    ]


def is_public_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _facts(leaf: Any) -> dict[str, object]:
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
    return {"value": repr(leaf) if isinstance(leaf, _BY_VALUE) else _identified(leaf)}


def _outline(tree: Any) -> str:
    return repr(map_leaves(lambda leaf: ..., tree)).replace("Ellipsis", "_")


def _shown(facts: dict[str, object], fact: str) -> str:
    return str(facts[fact])[:200] if fact in facts else "absent"
