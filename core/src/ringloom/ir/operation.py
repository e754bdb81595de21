"""One definition for each operation: a name, a type rule and, unless primitive, an expansion."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_complex, as_integer, as_integers, as_items, as_real
from ringloom.config.rounding import check_rounding
from ringloom.errors import ParameterError, RingloomError, StateError
from ringloom.ir.ref import Ref
from ringloom.ir.type_text import parse_type
from ringloom.values.types import ValueType

# `rule(config, *operand_types, **attributes)` returns the types of the results.
Rule = Callable[..., ValueType | Sequence[ValueType]]
# `expansion(builder, *operands, **attributes)` emits simpler operations and returns the results.
Expansion = Callable[..., Ref | Sequence[Ref]]
# `coerce(builder, operand)` returns the operand, or emits a conversion of it and returns that.
Coercion = Callable[..., Ref]

_OPERATIONS: dict[str, Operation] = {}
# Called when a name is unknown, so that the plugins which define operations get loaded.
loaders: list[Callable[[], object]] = []


def _as_complex(value: Any, name: str) -> complex:
    return as_complex(complex(**value) if isinstance(value, dict) else value, name)


def _as_text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise ParameterError(f"{name} must be a string, found {type(value).__name__}")
    return value


_CONVERTERS: dict[Any, Callable[[Any, str], Any]] = {
    int: as_integer,
    float: as_real,
    str: _as_text,
    tuple[tuple[float, ...], ...]: lambda v, name: tuple(
        tuple(as_real(x, name) for x in as_items(row, name)) for row in as_items(v, name)
    ),
    complex: _as_complex,
    tuple[complex, ...]: lambda v, name: tuple(_as_complex(x, name) for x in as_items(v, name)),
    tuple[int, ...]: as_integers,
    tuple[tuple[int, ...], ...]: lambda v, name: tuple(
        as_integers(row, name) for row in as_items(v, name)
    ),
}


class Emitter(Protocol):
    """The one method of `Builder` that calling an Operation needs."""

    def emit(
        self, operation: Operation, operands: Sequence[Ref], attributes: Mapping[str, Any]
    ) -> tuple[Ref, ...]: ...


class Operation:
    """An operation, read off its type rule `rule(config, *operand_types, **attributes)`.

    The rule's annotations give the kinds of the operands and the attributes. The rule validates
    the rest and returns the result types. `in_place` promises that a kernel gives the right result
    when it is handed one of its operands as that result. `coerce` adapts each operand first.
    One that `communicates` is run by all shards together, even by those that need no result.
    With `operands_optional`, a rule that has only `*operands` may be given none.
    """

    def __init__(
        self,
        name: str,
        rule: Rule,
        in_place: bool,
        coerce: Coercion | None,
        communicates: bool,
        operands_optional: bool = False,
    ) -> None:
        self.communicates = communicates
        self._operands_optional = operands_optional or communicates
        self.name = name
        self.__doc__ = rule.__doc__
        self.in_place = in_place
        self.coerce = coerce
        self.expansion: Expansion | None = None
        self._rule = rule
        hints = typing.get_type_hints(rule)
        parameters = list(inspect.signature(rule).parameters.values())[1:]
        operands = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self.operand_kinds: dict[str, Any] = {p.name: hints[p.name] for p in operands}
        self.variadic = next((p.name for p in operands if p.kind is p.VAR_POSITIONAL), None)
        self.attribute_kinds = {p.name: hints[p.name] for p in parameters[len(operands) :]}
        self.returns_many = typing.get_origin(hints.get("return")) is list

    def expands(self, expansion: Expansion) -> Expansion:
        """Register `expansion(builder, *operands, **attributes)`, which emits simpler steps."""
        self.expansion = expansion
        return expansion

    def __call__(self, builder: Emitter, *operands: Ref, **attributes: Any) -> Ref:
        """Emit this operation, and return its only result."""
        (result,) = builder.emit(self, operands, attributes)
        return result

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_operation, (self.name,)

    def normalize(self, config: CkksConfig, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the attributes as plain hashable values, in the rule's order."""
        if attributes.keys() != self.attribute_kinds.keys():
            raise ParameterError(
                f"{self.name}: expected attributes {list(self.attribute_kinds)}, "
                f"found {list(attributes)}"
            )
        return {
            name: _convert(config, kind, attributes[name], f"{self.name}: {name}")
            for name, kind in self.attribute_kinds.items()
        }

    def infer(
        self, config: CkksConfig, operands: Sequence[ValueType], attributes: Mapping[str, Any]
    ) -> tuple[ValueType, ...]:
        check_rounding(self.name)
        try:
            self._check_kinds(operands)
            results = self._rule(config, *operands, **attributes)
        except RingloomError as error:
            raise type(error)(f"{self.name}: {error}") from None
        return (results,) if isinstance(results, ValueType) else tuple(results)

    def kinds_of(self, count: int) -> list[Any]:
        """Return the class of type that each of `count` operands must have."""
        kinds = list(self.operand_kinds.values())
        if self.variadic is None:
            if count != len(kinds):
                raise StateError(f"expected {len(kinds)} operands, found {count}")
            return kinds
        *fixed, rest = kinds
        if count < (least := len(fixed) or int(not self._operands_optional)):
            raise StateError(f"expected at least {least} operands, found {count}")
        return [*fixed, *[rest] * (count - len(fixed))]

    def _check_kinds(self, operands: Sequence[ValueType]) -> None:
        kinds = self.kinds_of(len(operands))
        for position, (operand, kind) in enumerate(zip(operands, kinds, strict=True), 1):
            if not isinstance(operand, kind):
                raise StateError(
                    f"expected {kind.noun} as operand {position}, found {operand.describe()}"
                )


def operation(
    name: str,
    *,
    in_place: bool = False,
    coerce: Coercion | None = None,
    communicates: bool = False,
    operands_optional: bool = False,
) -> Callable[[Rule], Operation]:
    """Define the operation `name` by the type rule that this decorates."""

    def define(rule: Rule) -> Operation:
        if name in _OPERATIONS:
            raise ParameterError(f"an operation named {name} is already defined")
        _OPERATIONS[name] = Operation(name, rule, in_place, coerce, communicates, operands_optional)
        return _OPERATIONS[name]

    return define


def find_operation(name: str) -> Operation:
    if name not in _OPERATIONS:
        for load in loaders:
            load()
    if name not in _OPERATIONS:
        family = name.partition(".")[0]
        known = any(other.startswith(f"{family}.") for other in _OPERATIONS)
        remedy = "" if known else f". Install the plugin that defines {family!r} operations"
        raise ParameterError(f"unknown operation {name!r}{remedy}")
    return _OPERATIONS[name]


def _convert(config: CkksConfig, kind: Any, value: Any, name: str) -> Any:
    if kind is ValueType:
        return value if isinstance(value, ValueType) else parse_type(config, str(value))
    return _CONVERTERS[kind](value, name)
