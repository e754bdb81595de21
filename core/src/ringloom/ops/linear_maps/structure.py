"""A linear map as a Program holds it: a text for its structure, and its arrays as operands.

The text is JSON. A part is `[kind, {field: value}]`, and an array is `{"operand": number}`.
"""

import functools
import json
from collections.abc import Sequence
from dataclasses import Field, fields
from typing import Any

import numpy as np

from ringloom.errors import StateError
from ringloom.ir.slot_layout import MAX_PERIOD
from ringloom.ops.linear_maps import base, composites, folding, layers, packed, views
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes

# Saved Programs have these names, and the names of the classes' fields.
_KINDS: dict[str, type] = {
    "sparse": base.Sparse,
    "scale": views.Scale,
    "gather": views.Gather,
    "spread": views.Spread,
    "slice": views.Slice,
    "sum": views.Sum,
    "convolution": layers.Convolution,
    "matrix_product": layers.MatrixProduct,
    "chain": composites.Chain,
    "total": composites.Total,
    "places": packed.Places,
    "skewed_places": packed.SkewedPlaces,
    "placed": packed.Placed,
    "row_by_row": packed.RowByRow,
    "rotate_and_add": folding.RotateAndAdd,
    "restricted": folding.Restricted,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_SHAPES = "shape", "to"  # the fields that are a tensor's shape
_MOST_NESTING = 32
_MOST_ELEMENTS = 4 * MAX_PERIOD
_MALFORMED = (TypeError, ValueError, KeyError, IndexError, AttributeError, RuntimeError)


def stored(linear_map: LinearMap) -> tuple[str, list[Floats]]:
    arrays: list[Floats] = []

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            arrays.append(item)
            return {"operand": len(arrays) - 1}
        if type(item) in _NAMES:
            return [
                _NAMES[type(item)],
                {f.name: plain(getattr(item, f.name)) for f in fields(item)},
            ]
        return item

    return json.dumps(plain(linear_map), separators=(",", ":")), arrays


def restored(structure: str, arrays: Sequence[Floats]) -> LinearMap:
    """The inverse of `stored`, for a text that may come from a stranger."""
    try:
        linear_map = _part(json.loads(structure), arrays, _MOST_NESTING)
        if not isinstance(linear_map, LinearMap):
            raise ValueError("it is not a map")
    except _MALFORMED as error:
        raise StateError(f"the structure of a linear map is malformed: {error!r:.200}") from None
    return linear_map


@functools.lru_cache(maxsize=1024)
def dimensions(structure: str, shapes: tuple[Axes, ...]) -> tuple[int, int]:
    """Return the height and the width of a map whose arrays have these shapes."""
    linear_map = restored(structure, [np.broadcast_to(0.0, shape) for shape in shapes])
    return linear_map.height, linear_map.width


def _part(item: Any, arrays: Sequence[Floats], nesting: int) -> Any:
    if not nesting:
        raise ValueError(f"it has more than {_MOST_NESTING} levels")
    name, values = item
    kind = _KINDS[name]
    part = kind(**{f.name: _field(f, values[f.name], arrays, nesting) for f in fields(kind)})
    if isinstance(part, LinearMap) and not all(
        0 < size <= _MOST_ELEMENTS for size in (part.height, part.width)
    ):
        raise ValueError(f"a map has 1 to {_MOST_ELEMENTS} rows and columns")
    return part


def _field(field: Field[Any], value: Any, arrays: Sequence[Floats], nesting: int) -> Any:
    kind: Any = field.type
    if kind in (LinearMap, packed.Places):
        found = _part(value, arrays, nesting - 1)
        is_right = isinstance(found, kind)
    elif kind in (int, bool):
        found, is_right = value, type(value) is kind and abs(value) <= _MOST_ELEMENTS
    elif kind == tuple[int, ...]:
        found = tuple(value)
        is_right = all(type(n) is int and abs(n) <= _MOST_ELEMENTS for n in found)
        if is_right and field.name in _SHAPES and min(found, default=1) < 1:
            raise ValueError(f"a shape has lengths of 1 or more, found {value!r:.60}")
    elif value is None and kind == Floats | None:
        return None
    else:
        found, is_right = arrays[value["operand"]], True
    if not is_right:
        raise ValueError(f"a field has the wrong type: {value!r:.60}")
    return found
