"""Writes a Program as text, with one statement on each line. `parser.py` describes the syntax.

Names and source locations come from users, so they appear only as JSON strings, where they cannot
be mistaken for syntax.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ringloom.config import CkksConfig
from ringloom.ir.graph import Graph, Node
from ringloom.ir.ref import Ref
from ringloom.ir.structure import leaves
from ringloom.ir.type_text import format_type
from ringloom.values.types import ValueType

HEADER = "ringloom.program 1"


def print_program(program: Graph) -> str:
    return "".join(f"{line}\n" for line in _Printer(program.config).lines(program))


def format_tree(tree: Any, name: Callable[[Any], str]) -> str:
    """Return nested lists, tuples and dicts as text, writing each leaf as `name(leaf)`."""
    if not isinstance(tree, list | tuple | dict):
        return name(tree)
    if isinstance(tree, dict):
        items = (f"{json.dumps(key)}: {format_tree(item, name)}" for key, item in tree.items())
        return f"{{{', '.join(items)}}}"
    inner = ", ".join(format_tree(item, name) for item in tree)
    return f"[{inner}]" if isinstance(tree, list) else f"({inner})"


class _Printer:
    """Writes one Program, and numbers its values %0, %1, ... in the order of their definitions."""

    def __init__(self, config: CkksConfig) -> None:
        self._config = config
        self._numbers: dict[int, int] = {}

    def lines(self, program: Graph) -> Iterator[str]:
        yield HEADER
        yield f"parameters {json.dumps(self._config.dumps() if self._config else None)}"
        for name, tree in program.inputs.items():
            refs = self._define(leaves(tree))
            yield f"input {json.dumps(name)} {self._tree(tree)} : {self._types(refs)}".rstrip()
        for symbol, ref in program.materials.items():
            self._define([ref])
            yield f"material {json.dumps(symbol)} {self._tree(ref)} : {self._types([ref])}"
        yield from map(self._node, program.operations)
        yield f"return {self._tree(program.outputs)}"

    def _node(self, node: Node) -> str:
        results = ", ".join(map(self._tree, self._define(node.results)))
        parts = [f"{results} = {node.name}({', '.join(map(self._tree, node.operands))})"]
        if node.attributes:
            parts.append(json.dumps(node.attributes, default=self._attribute))
        parts.append(f": {self._types(node.results)}")
        if node.implementation is not None:
            parts.append(f"using {json.dumps(node.implementation)}")
        if node.source is not None:
            parts.append(f"at {json.dumps(node.source)}")
        return " ".join(parts)

    def _define(self, refs: Sequence[Ref]) -> Sequence[Ref]:
        """Give each of `refs` the next number, and return `refs`."""
        for ref in refs:
            self._numbers[ref.index] = len(self._numbers)
        return refs

    def _types(self, refs: Sequence[Ref]) -> str:
        return ", ".join(format_type(self._config, ref.type) for ref in refs)

    def _attribute(self, value: ValueType | complex) -> Any:
        """Return a JSON form of an attribute that JSON cannot hold: a type or a complex number."""
        if isinstance(value, ValueType):
            return format_type(self._config, value)
        return {"real": value.real, "imag": value.imag}

    def _tree(self, tree: Any) -> str:
        return format_tree(tree, lambda ref: f"%{self._numbers[ref.index]}")
