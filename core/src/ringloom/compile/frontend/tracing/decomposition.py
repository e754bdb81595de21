"""Finds the decomposition into simpler operators for an ATen operator that has no rule.

Most decompositions are torch's own. The rest are formulas, which are functions in `operators/` that
compute an operator with other torch operators. In this module, `func` is one overload of an
operator, such as `torch.ops.aten.add.Tensor`.
"""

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
    """Tell whether an operator changes its first operand, as `add_` does."""
    name: str = func.overloadpacket.__name__
    return name.endswith("_") and not name.endswith("__")


@functools.cache
def out_of_place(func: Any) -> Any:
    """Return the out-of-place form of an in-place operator, such as `add` for `add_`, or None."""
    packet = getattr(torch.ops.aten, name_of(func), None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return next((op for op in overloads if _argument_types(op) == _argument_types(func)), None)


@functools.cache
def is_composite(func: Any) -> bool:
    """Tell whether torch defines an operator in terms of others, as it does `matmul`."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)


def decomposition_of(func: Any) -> Rule | None:
    """Return a function that computes an operator from simpler ones, or None if there is none.

    The function takes the operator's arguments. For an ATen operator, the first choice is torch's
    own definition if `is_composite` holds, then a formula, and then torch's table of
    decompositions. That table is not used for random operators, since a Program draws no random
    numbers.

    Many of torch's decompositions end in its primitive operators, the `prims`. Each of those is
    computed by its formula if it has one, and otherwise by the equivalent ATen operator.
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
