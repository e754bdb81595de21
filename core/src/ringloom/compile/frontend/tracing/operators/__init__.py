"""The rules and formulas of PyTorch's operators, with a module for each family.

An operator that has neither is left to torch's decompositions, which end in those that do.
"""

from typing import Any

from ringloom.compile.frontend.tracing.decomposition import is_composite, name_of
from ringloom.compile.frontend.tracing.operators import (  # noqa: F401, as each fills the tables
    arithmetic,
    attention,
    convolution,
    indexing,
    logic,
    norms,
    piecewise,
    pooling,
    products,
    reductions,
    shapes,
    smooth,
)
from ringloom.compile.frontend.tracing.registry import RULES, Rule
from ringloom.ops.activations import is_activation


def rule_for(func: Any) -> Rule | None:
    if func.namespace != "aten" or is_composite(func):
        return None
    name = name_of(func)
    return RULES.get(name) or (smooth.activation if is_activation(name) else None)
