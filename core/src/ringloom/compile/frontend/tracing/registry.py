"""The tables in which the modules of `operators/` register how each operator is captured.

ATen operators are the low-level operators that torch turns every call into. There are three kinds
of entry:

- A rule emits tensor operations. It is called as `rule(trace, func, *args, **kwargs)`, where `func`
  is the ATen operator and the rest are its arguments, with a Ref in place of each traced tensor.
- A formula computes an ATen operator with other torch operators. It is used where torch's own
  decomposition is missing, or would cost more on encrypted data. It takes the operator's arguments.
- A call formula computes a Python-level function, such as `functional.normalize`, with other torch
  operators. `calls.py` runs it instead of that function, before torch can turn the function into
  ATen operators. It takes the function's arguments.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = Callable[..., Any]
Function = TypeVar("Function", bound=Rule)

RULES: dict[str, Rule] = {}
FORMULAS: dict[str, Rule] = {}
CALL_FORMULAS: dict[Callable[..., Any], Rule] = {}


def rule(names: str) -> Callable[[Function], Function]:
    """Return a decorator that registers a rule for the ATen operators in `names`.

    The names are separated by spaces. A name covers the operator's in-place form and all its
    overloads, except for any overload that torch defines in terms of other operators.
    """
    return _decorator_for(RULES, names.split())


def formula(names: str) -> Callable[[Function], Function]:
    """Return a decorator that registers a formula for the space-separated operators in `names`."""
    return _decorator_for(FORMULAS, names.split())


def call_formula(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    """Return a decorator that registers a call formula for these PyTorch functions or methods."""
    return _decorator_for(CALL_FORMULAS, list(functions))


def _decorator_for(table: dict[Any, Rule], keys: list[Any]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(keys, function))
        return function

    return register
