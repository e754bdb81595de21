"""Stores how values are nested in lists, tuples and dicts.

A record holds its values in one flat list. Its field `structure` holds the nesting as text, with a
numbered placeholder for each value. For example, `(a, [b, c])` is stored as `(%0, [%1, %2])`.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from ringloom.errors import FormatError, ParameterError
from ringloom.ir.parser import parse_tree
from ringloom.ir.printer import format_tree
from ringloom.ir.structure import leaves, map_leaves
from ringloom.serialization.records import Record


def structure_text(tree: Any) -> str:
    """Return the nesting of `tree` as text, with `%0`, `%1` and so on in place of its values."""
    _check_keys(tree)
    numbers = itertools.count()
    return format_tree(tree, lambda _: f"%{next(numbers)}")


def read_structure(record: Record, items: Sequence[Any]) -> Any:
    """Return the flat `items` nested as the record's field `structure` describes."""
    structure = parse_tree(record.get("structure", str))
    if (count := len(leaves(structure))) != len(items):
        raise FormatError(
            f"the structure has {count} placeholders, but there are {len(items)} values"
        )
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), structure)


def _check_keys(tree: Any) -> None:
    """Refuse a tree in which any dict has a key that is neither a string nor an integer."""
    if isinstance(tree, dict):
        for key in tree:
            if isinstance(key, bool) or not isinstance(key, str | int):
                raise ParameterError(
                    f"a saved dict must have strings or integers as keys, found {key!r}"
                )
        tree = list(tree.values())
    for item in tree if isinstance(tree, list | tuple) else ():
        _check_keys(item)
