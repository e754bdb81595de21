"""Nested lists, tuples and dicts, as the field `structure` of a record."""

import itertools
from collections.abc import Sequence
from typing import Any

from ringloom.errors import FormatError, ParameterError
from ringloom.ir.parser import parse_tree
from ringloom.ir.printer import format_tree
from ringloom.ir.structure import leaves, map_leaves
from ringloom.serialization.records import Record


def structure_text(tree: Any) -> str:
    """Return the containers of `tree` as text, with %0, %1 and so on for its leaves."""
    _check_keys(tree)
    numbers = itertools.count()
    return format_tree(tree, lambda _: f"%{next(numbers)}")


def read_structure(record: Record, items: Sequence[Any]) -> Any:
    """Return `items` in the containers that `structure_text` described."""
    structure = parse_tree(record.get("structure", str))
    if (count := len(leaves(structure))) != len(items):
        raise FormatError(f"the structure has {count} places, for {len(items)} values")
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), structure)


def _check_keys(tree: Any) -> None:
    if isinstance(tree, dict):
        for key in tree:
            if isinstance(key, bool) or not isinstance(key, str | int):
                raise ParameterError(f"a saved dict has strings or integers as keys, found {key!r}")
        tree = list(tree.values())
    for item in tree if isinstance(tree, list | tuple) else ():
        _check_keys(item)
