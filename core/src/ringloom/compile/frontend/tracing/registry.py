"""The tables in which the modules of `operators/` say how each operator is captured.

- A rule emits tensor operations. It takes the Trace, the ATen operator and that operator's
  arguments, with a Ref for each traced one.
- A formula writes an ATen operator with other torch operators, where torch's own decomposition is
  missing or would cost more. It takes the operator's arguments.
- A call formula does the same for a PyTorch function that torch takes apart before ATen sees it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = Callable[..., Any]
Function = TypeVar("Function", bound=Rule)

RULES: dict[str, Rule] = {}
FORMULAS: dict[str, Rule] = {}
CALL_FORMULAS: dict[Callable[..., Any], Rule] = {}


def rule(names: str) -> Callable[[Function], Function]:
    return _registering(RULES, names.split())


def formula(names: str) -> Callable[[Function], Function]:
    return _registering(FORMULAS, names.split())


def call_formula(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    return _registering(CALL_FORMULAS, list(functions))


def _registering(table: dict[Any, Rule], keys: list[Any]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(keys, function))
        return function

    return register
