"""Functions on trees: the nested lists, tuples and dicts that a Program takes and returns.

A leaf is any item that is not a list, a tuple or a dict. A lone leaf is a tree too.
"""

from collections.abc import Callable, Iterator
from typing import Any

from ringloom.errors import ParameterError, StateError

MAX_NESTING = 32


def map_leaves(function: Callable[[Any], Any], tree: Any, nesting: int = MAX_NESTING) -> Any:
    """Return a copy of nested lists, tuples and dicts, with `function` applied to each leaf.

    A leaf is any item that is not such a container. Containers that nest more than `nesting` levels
    deep raise a `ParameterError`.
    """
    if not isinstance(tree, list | tuple | dict):
        return function(tree)
    if not nesting:
        raise ParameterError(f"inputs and outputs nest at most {MAX_NESTING} containers deep")
    if isinstance(tree, dict):
        return {key: map_leaves(function, item, nesting - 1) for key, item in tree.items()}
    items = [map_leaves(function, item, nesting - 1) for item in tree]
    return items if isinstance(tree, list) else tuple(items)


def leaves(tree: Any) -> list[Any]:
    """Return all the items in nested lists, tuples and dicts as one flat list, in order."""
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def match_leaves(template: Any, tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield `(path, item)` for the item of `tree` at each leaf of `template`, in order.

    `path` names the whole tree, and is extended with indices and keys, as in `result[0]['y']`. A
    `StateError` is raised unless each container of `template` is matched in `tree` by one with the
    same keys or length. A list and a tuple match each other.
    """
    if isinstance(template, dict):
        if not isinstance(tree, dict) or tree.keys() != template.keys():
            found = f"the keys {list(tree)}" if isinstance(tree, dict) else type(tree).__name__
            raise StateError(f"{path} must be a dict with the keys {list(template)}, found {found}")
        for key, item in template.items():
            yield from match_leaves(item, tree[key], f"{path}[{key!r}]")
    elif isinstance(template, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(template):
            found = str(len(tree)) if isinstance(tree, list | tuple) else type(tree).__name__
            raise StateError(
                f"{path} must be a list or tuple of {len(template)} items, found {found}"
            )
        for index, item in enumerate(template):
            yield from match_leaves(item, tree[index], f"{path}[{index}]")
    else:
        yield path, tree
