"""How operations are defined, and the registry that finds one by its name.

An operation has a name and a type rule: a function that validates the operands' types and returns
the results' types. A composite operation also has an expansion, which emits the simpler operations
that it is made of. An operation without an expansion is a primitive. This defines a composite:

```python
@operation("acme.double")
def double(config: CkksConfig, x: CiphertextType) -> CiphertextType:
    return x


@double.expands
def _(builder: Builder, x: Ref) -> Ref:
    return builder.emit("ckks.add", [x, x])[0]
```
"""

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
# `find_operation` calls these functions when a name is unknown. `backend/discovery.py` adds a
# function that loads the installed plugins, which may define further operations.
loaders: list[Callable[[], object]] = []


def _as_complex(value: Any, name: str) -> complex:
    """Convert a number, or the dict of `real` and `imag` that stands for one in Program text."""
    return as_complex(complex(**value) if isinstance(value, dict) else value, name)


def _as_text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise ParameterError(f"{name} must be a string, found {type(value).__name__}")
    return value


# For each annotation that an attribute may have, the function that validates and converts a value.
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
    """The definition of an operation. The `operation` decorator creates one.

    The decorator's docstring explains the arguments. These members come from the rule's signature:

    - `operand_kinds` maps each operand's name to the class that its type must have.
    - `variadic` is the name of the rule's `*operands` parameter, or None if it has none.
    - `attribute_kinds` maps the name of each attribute (constant argument) to its annotation.
    - `returns_many` is true if the rule is annotated to return a list.

    `expansion` is None for a primitive.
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
        """Register the decorated function as this operation's expansion.

        It is called as `expansion(builder, *operands, **attributes)`. It must emit simpler
        operations, and return the Ref of the result, or a sequence of Refs.
        """
        self.expansion = expansion
        return expansion

    def __call__(self, builder: Emitter, *operands: Ref, **attributes: Any) -> Ref:
        """Emit this operation, which must have one result, into `builder`, and return its Ref."""
        (result,) = builder.emit(self, operands, attributes)
        return result

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        # An operation is pickled by its name, so that unpickling finds the registered object.
        return find_operation, (self.name,)

    def normalize(self, config: CkksConfig, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Validate `attributes`, and return them as plain hashable values in the rule's order."""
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
        """Run the type rule on the operands' types, and return the results' types.

        A Ringloom error from the rule gets this operation's name at the start of its message.
        """
        check_rounding(self.name)
        try:
            self._check_kinds(operands)
            results = self._rule(config, *operands, **attributes)
        except RingloomError as error:
            raise type(error)(f"{self.name}: {error}") from None
        return (results,) if isinstance(results, ValueType) else tuple(results)

    def kinds_of(self, count: int) -> list[Any]:
        """Return the class that each operand's type must have, in a call with `count` operands.

        Raise a `StateError` if the operation does not take that many.
        """
        kinds = list(self.operand_kinds.values())
        if self.variadic is None:
            if count != len(kinds):
                raise StateError(f"expected {len(kinds)} operands, found {count}")
            return kinds
        *fixed, rest = kinds
        least = len(fixed) if fixed or self._operands_optional else 1
        if count < least:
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
    """Return a decorator that defines an operation by its type rule, under a new `name`.

    The rule is called as `rule(config, *operand_types, **attributes)`. The annotation of each
    positional parameter after `config` is the class that this operand's type must have.
    Keyword-only parameters are the attributes, which are constants, and each is converted to its
    annotated type. The rule checks everything else, and returns the result's type, or a list of
    types.

    - `in_place` promises that a kernel still gives the right result if the result's tensor is one
      of its operands.
    - `coerce(builder, operand)` is applied to each operand before the rule, and may emit a
      conversion.
    - `communicates` marks an operation that exchanges data between shards, the parts of a
      distributed run. All shards run it together, even those that do not need its result. It
      implies `operands_optional`.
    - `operands_optional` allows zero operands, if the rule's only operand parameter is `*operands`.

    The decorated name becomes the operation. Calling it with a Builder and operands emits it, and
    its `expands` decorator registers an expansion into simpler operations.
    """

    def define(rule: Rule) -> Operation:
        if name in _OPERATIONS:
            raise ParameterError(f"an operation named {name} is already defined")
        _OPERATIONS[name] = Operation(name, rule, in_place, coerce, communicates, operands_optional)
        return _OPERATIONS[name]

    return define


def find_operation(name: str) -> Operation:
    """Return the operation called `name`. If it is unknown, load the plugins and look again."""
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
    """Convert an attribute's `value` to the annotation `kind`. A ValueType may be given as text."""
    if kind is ValueType:
        return value if isinstance(value, ValueType) else parse_type(config, str(value))
    return _CONVERTERS[kind](value, name)
