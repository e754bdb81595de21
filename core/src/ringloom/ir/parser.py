"""Reads the text form of a Program. Its statements are, one on each line:

```text
ringloom.program 1
parameters NAME_OR_MAPPING_OR_NULL
input "name" TREE : TYPE, ...
material "symbol" %value : TYPE
%result, ... = operation(%operand, ...) {ATTRIBUTES} : TYPE, ... using "backend" at "source"
return TREE
```

A TREE is a `%value`, or nested lists, tuples and dicts of them. Everything after an operation's
operands is optional. Strings, parameters and attributes are JSON, and `type_text.py` reads types.
Blank lines, and lines that start with `#`, are skipped.

Each statement is replayed on a Builder, so every type rule runs again. Text from an untrusted
source therefore cannot produce a Program whose types are wrong.
"""

import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Protocol, TypeVar

from ringloom.config import CkksConfig
from ringloom.errors import FormatError, RingloomError
from ringloom.ir import type_text
from ringloom.ir.printer import HEADER
from ringloom.ir.ref import Ref
from ringloom.ir.structure import MAX_NESTING, leaves, map_leaves
from ringloom.values.types import DiagonalsType, ValueType

_SPACE = re.compile(r"\s*")
_NAME = re.compile(r"%\w+")
_WORD = re.compile(r"[\w.]+")
_TYPE = re.compile(type_text.PATTERN)
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_JSON = json.JSONDecoder()

Program_co = TypeVar("Program_co", covariant=True)


class ProgramBuilder(Protocol[Program_co]):
    """The members of `Builder` that the parser uses. `Program.parse` supplies that class."""

    config: CkksConfig
    source: str | None

    def input(self, name: str, types: Any) -> Any: ...
    def material(self, symbol: str, value_type: ValueType) -> Ref: ...
    def emit(
        self,
        operation: str,
        operands: Sequence[Ref],
        attributes: Mapping[str, Any],
        *,
        implementation: str | None,
    ) -> tuple[Ref, ...]: ...
    def finish(self, outputs: Any) -> Program_co: ...


NewBuilder = Callable[[CkksConfig | None], ProgramBuilder[Program_co]]


def parse_program(
    text: str, security_bits: int | None, new_builder: NewBuilder[Program_co]
) -> Program_co:
    """Return the Program in `text`, or raise a `FormatError`.

    `new_builder(config)` creates the Builder once the `parameters` line has been read. Those
    parameters must meet `security_bits`.
    """
    if not isinstance(text, str):
        raise FormatError(f"expected a Program's text as a str, found {type(text).__name__}")
    numbered = enumerate(map(str.strip, io.StringIO(text.removeprefix("\ufeff"), newline=None)), 1)
    lines = [(number, line) for number, line in numbered if line and not line.startswith("#")]
    if not lines or lines[0][1].split() != HEADER.split():
        found = repr(lines[0][1][:40]) if lines else "nothing"
        raise FormatError(f"a Program starts with {HEADER!r}, found {found}")
    reader = _Reader(security_bits, new_builder)
    for number, line in lines[1:]:
        try:
            reader.statement(_Cursor(line))
        except (RingloomError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise FormatError(f"line {number}: {error}") from None
    if reader.program is None:
        raise FormatError("the text ends before its `return` line; it may be truncated")
    return reader.program


def parse_tree(text: str) -> Any:
    """Return the nested containers in text such as `[%0, {"y": %1}]`. The leaves stay strings."""
    try:
        cursor = _Cursor(text)
        tree = cursor.tree()
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the structure is malformed: {error}") from None
    cursor.end()
    return tree


class _Cursor:
    """A position in one line of text. Each method that reads a token skips the spaces before it."""

    def __init__(self, line: str) -> None:
        self._line = line
        self._at = 0

    def peek(self, token: str) -> bool:
        """Return whether `token` comes next, without consuming it."""
        self._skip_spaces()
        return self._line.startswith(token, self._at)

    def accept(self, token: str) -> bool:
        """Consume `token` if it comes next, and return whether it did."""
        found = self.peek(token)
        if found:
            self._at += len(token)
        return found

    def expect(self, token: str) -> None:
        """Consume `token`, or raise a `FormatError`."""
        if not self.accept(token):
            raise self.error(repr(token))

    def match(self, pattern: re.Pattern[str], what: str) -> str:
        """Consume and return a match of `pattern`, or raise an error: `what` was expected."""
        self._skip_spaces()
        if not (found := pattern.match(self._line, self._at)):
            raise self.error(what)
        self._at = found.end()
        return found[0]

    def literal(self, *kinds: type) -> Any:
        """Consume and return a JSON value, whose Python type must be one of `kinds`."""
        self._skip_spaces()
        value, end = _JSON.raw_decode(self._line, self._at)
        if type(value) not in kinds:
            raise self.error(f"a JSON {kinds[0].__name__}")
        self._at = end
        return value

    def listed(self, pattern: re.Pattern[str], what: str) -> list[str]:
        """Consume and return one or more matches of `pattern` that are separated by commas."""
        items = [self.match(pattern, what)]
        while self.accept(","):
            items.append(self.match(pattern, what))
        return items

    def tree(self, nesting: int = MAX_NESTING) -> Any:
        """Consume and return a `%name`, or containers of names up to `nesting` levels deep."""
        opener = next((token for token in _CLOSERS if self.accept(token)), None)
        if opener is None:
            return self.match(_NAME, "a value such as %0")
        if not nesting:
            raise FormatError(f"containers nest at most {MAX_NESTING} deep")
        items: dict[Any, Any] = {}
        while not self.accept(_CLOSERS[opener]):
            if items:
                self.expect(",")
            key = len(items)
            if opener == "{":
                if (key := self.literal(str, int)) in items:
                    raise FormatError(f"the key {key!r} is repeated")
                self.expect(":")
            items[key] = self.tree(nesting - 1)
        if opener == "{":
            return items
        return list(items.values()) if opener == "[" else tuple(items.values())

    def end(self) -> None:
        """Raise a `FormatError` if anything is left on the line."""
        if self._line[self._at :].strip():
            raise self.error("the end of the line")

    def error(self, expected: str) -> FormatError:
        """Return an error that quotes what was `expected` and the text at this position."""
        return FormatError(f"expected {expected}, found {self._line[self._at : self._at + 40]!r}")

    def _skip_spaces(self) -> None:
        self._at = _SPACE.match(self._line, self._at).end()  # type: ignore[union-attr]


class _Reader(Generic[Program_co]):
    """Replays statements on a Builder. `program` is set once the `return` line has been read."""

    def __init__(self, security_bits: int | None, new_builder: NewBuilder[Program_co]) -> None:
        self.program: Program_co | None = None
        self._new_builder = new_builder
        self._security_bits = security_bits
        self._builder: ProgramBuilder[Program_co] | None = None
        self._refs: dict[str, Ref] = {}

    def statement(self, line: _Cursor) -> None:
        if self.program is not None:
            raise line.error("nothing after the `return` line")
        if (builder := self._builder) is None:
            line.expect("parameters")
            source = line.literal(dict, str, type(None))
            config = (
                None
                if source is None
                else CkksConfig.parse(source, security_bits=self._security_bits)
            )
            self._builder = self._new_builder(config)
        elif line.accept("input"):
            self._input(builder, line)
        elif line.accept("material"):
            symbol, name = line.literal(str), line.match(_NAME, "a value such as %0")
            (value_type,) = self._types(builder, line, 1)
            self._define([name], [builder.material(symbol, value_type)])
        elif line.accept("return"):
            self.program = builder.finish(map_leaves(self._ref, line.tree()))
        else:
            self._node(builder, line)
        line.end()

    def _input(self, builder: ProgramBuilder[Program_co], line: _Cursor) -> None:
        name, tree = line.literal(str), line.tree()
        types = iter(self._types(builder, line, len(leaves(tree))))
        refs = builder.input(name, map_leaves(lambda _: next(types), tree))
        self._define(leaves(tree), leaves(refs))

    def _node(self, builder: ProgramBuilder[Program_co], line: _Cursor) -> None:
        names = line.listed(_NAME, "input, material, return or a value such as %0")
        line.expect("=")
        name = line.match(_WORD, "an operation")
        line.expect("(")
        operands = [] if line.peek(")") else [*map(self._ref, line.listed(_NAME, "an operand"))]
        line.expect(")")
        attributes = line.literal(dict) if line.peek("{") else {}
        stated = self._types(builder, line, len(names)) if line.peek(":") else None
        implementation = line.literal(str) if line.accept("using") else None
        builder.source = line.literal(str) if line.accept("at") else None
        results = builder.emit(name, operands, attributes, implementation=implementation)
        self._define(names, list(results))
        pairs = zip(stated or (), results, strict=False)
        if not all(_matches(builder.config, given, ref.type) for given, ref in pairs):
            actual = ", ".join(type_text.format_type(builder.config, r.type) for r in results)
            raise FormatError(f"{name} gives {actual}, not the stated type")

    def _types(
        self, builder: ProgramBuilder[Program_co], line: _Cursor, count: int
    ) -> list[ValueType]:
        """Consume a colon and exactly `count` types, and return the types."""
        line.expect(":")
        texts = line.listed(_TYPE, "a type") if count else []
        if len(texts) != count:
            raise FormatError(f"expected {count} types, found {len(texts)}")
        return [type_text.parse_type(builder.config, text) for text in texts]

    def _define(self, names: list[str], refs: list[Ref]) -> None:
        """Record which Ref each new `%name` stands for."""
        if len(names) != len(refs):
            raise FormatError(f"expected {len(refs)} names for the results, found {len(names)}")
        for name, ref in zip(names, refs, strict=True):
            if self._refs.setdefault(name, ref) is not ref:
                raise FormatError(f"{name} is defined twice")

    def _ref(self, name: str) -> Ref:
        if name not in self._refs:
            raise FormatError(f"{name} is used before it is defined")
        return self._refs[name]


def _matches(config: CkksConfig, stated: ValueType, actual: ValueType) -> bool:
    """Return whether the type that the text states for a result agrees with the inferred one.

    The two must be equal, with one exception. If `config.has_short_key_switch`, a linear
    transform's encoded diagonals have limbs for only some special primes, but the text may state
    all the special primes. That is harmless: the diagonals are computed at link time, so the text
    holds no data for the extra limbs.
    """
    if isinstance(actual, DiagonalsType) and config.has_short_key_switch:
        q_primes = tuple(prime for prime in actual.primes if prime not in config.p_moduli)
        return stated in (actual, replace(actual, primes=config.p_moduli + q_primes))
    return stated == actual
