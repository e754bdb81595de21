"""Writes an ATen operator that has no rule with other operators, mostly as torch itself does."""

import functools
from typing import Any

import torch
from torch._decomp import decomposition_table

from ringloom.compile.frontend.tracing.registry import FORMULAS, Rule


def name_of(func: Any) -> str:
    """Return an operator's name, such as `add` for `aten.add_.Tensor`."""
    name: str = func.overloadpacket.__name__
    return name.removesuffix("_") if is_in_place(func) else name


def is_in_place(func: Any) -> bool:
    name: str = func.overloadpacket.__name__
    return name.endswith("_") and not name.endswith("__")


@functools.cache
def out_of_place(func: Any) -> Any:
    """Return the operator that returns what `func` writes in place, or None."""
    packet = getattr(torch.ops.aten, name_of(func), None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return next((op for op in overloads if _argument_types(op) == _argument_types(func)), None)


@functools.cache
def is_composite(func: Any) -> bool:
    """Tell whether torch defines this operator by other ones, as it does `matmul` and `reshape`."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)


def decomposition_of(func: Any) -> Rule | None:
    """Return a function of the operator's arguments that computes it with other operators.

    Many of torch's decompositions end in its `prims`, each of which names its ATen equivalent.
    """
    if func.namespace == "prims":
        return FORMULAS.get(f"prims.{name_of(func)}") or getattr(func, "impl_aten", None)
    if func.namespace != "aten":
        return None
    if is_composite(func):
        decompose: Rule = func.decompose
        return decompose
    if name_of(func) in FORMULAS:
        return FORMULAS[name_of(func)]
    if torch.Tag.nondeterministic_seeded in func.tags:
        return None
    return decomposition_table.get(func)


def _argument_types(func: Any) -> list[str]:
    return [str(argument.type) for argument in func._schema.arguments]
