"""How each of PyTorch's operators is captured, with one module for each family of operators.

A function under `@rule` emits tensor operations into the Trace. One under `@formula` or
`@call_formula` computes its operator with other torch operators. `../registry.py` describes the
three kinds. An operator with the name of a function in `ops/activations.py` has the default rule
`smooth.activation`. Any other operator is left to torch's decompositions, and is refused unless
those end in operators that have rules. Start with `arithmetic.py`, which has the simplest rules.

A rule's parameters are `trace`, the ATen operator `func`, and then that operator's own arguments.
A traced argument arrives as a `Ref`, which names a value of the Program. A formula takes only the
operator's arguments, with traced tensors left as tensors.

Many rules move elements by their "positions". `numbered(x)` is an ordinary tensor of the shape of
`x` that holds 1, 2, 3, ..., and torch's own operator is run on it. `trace.gather(x, positions)`
then emits a "gather", which takes the elements of `x` at those positions, and a zero at position 0.
"""

from typing import Any

from ringloom.compile.frontend.tracing.decomposition import is_composite, name_of

# Importing each of these modules registers its rules and formulas.
from ringloom.compile.frontend.tracing.operators import (  # noqa: F401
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
    """Return the rule for the ATen operator `func`, or None if it must be decomposed."""
    if func.namespace != "aten" or is_composite(func):
        return None
    name = name_of(func)
    return RULES.get(name) or (smooth.activation if is_activation(name) else None)
