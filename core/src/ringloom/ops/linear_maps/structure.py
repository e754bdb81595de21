"""Converts a linear map to and from the form in which a Program holds it.

That form is a JSON text, the map's structure, and a list of arrays, which become operands of the
operation that uses the map. In the text, each map or layout is called a part, and is written
`[kind, {field: value}]`. An array is written `{"operand": index}`. For example, this is
`x @ weights` for an x of shape (1, 8):

```text
["matrix_product",{"shape":[1,8],"weights":{"operand":0},"weights_first":false}]
```

The text may come from an untrusted file, so reading it checks types, sizes and nesting.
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

# These names and the names of the classes' fields are in saved Programs, so they must not change.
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
_SHAPE_FIELDS = "shape", "to"  # The fields that hold a tensor's shape.
_MOST_NESTING = 32  # The most levels of parts within parts.
# The limit on a map's height and width, and on the magnitude of every integer in a field.
_MOST_ELEMENTS = 4 * MAX_PERIOD
# The errors that parsing a malformed structure, or making a map from its fields, can raise.
_PARSE_ERRORS = (TypeError, ValueError, KeyError, IndexError, AttributeError, RuntimeError)


def stored(linear_map: LinearMap) -> tuple[str, list[Floats]]:
    """Return the structure of a map as JSON text, and the arrays that the text refers to."""
    arrays: list[Floats] = []

    def to_json(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            arrays.append(item)
            return {"operand": len(arrays) - 1}
        if type(item) in _NAMES:
            return [
                _NAMES[type(item)],
                {f.name: to_json(getattr(item, f.name)) for f in fields(item)},
            ]
        return item

    return json.dumps(to_json(linear_map), separators=(",", ":")), arrays


def restored(structure: str, arrays: Sequence[Floats]) -> LinearMap:
    """Rebuild a map from the text and the arrays that `stored` returned for it.

    The text need not be trusted: a malformed one raises a StateError.
    """
    try:
        linear_map = _parse_part(json.loads(structure), arrays, _MOST_NESTING)
        if not isinstance(linear_map, LinearMap):
            raise ValueError("the outermost part is a layout, not a map")
    except _PARSE_ERRORS as error:
        raise StateError(f"the structure of a linear map is malformed: {error!r:.200}") from None
    return linear_map


@functools.lru_cache(maxsize=1024)
def dimensions(structure: str, shapes: tuple[Axes, ...]) -> tuple[int, int]:
    """Return the height and the width of a map whose arrays have these shapes."""
    linear_map = restored(structure, [np.broadcast_to(0.0, shape) for shape in shapes])
    return linear_map.height, linear_map.width


def _parse_part(item: Any, arrays: Sequence[Floats], nesting: int) -> Any:
    """Build the map or layout that the JSON value `item` describes.

    `nesting` is the number of levels of parts that are still allowed, including this one.
    """
    if not nesting:
        raise ValueError(f"the parts are nested more than {_MOST_NESTING} levels deep")
    name, values = item
    kind = _KINDS[name]
    part = kind(**{f.name: _parse_field(f, values[f.name], arrays, nesting) for f in fields(kind)})
    if isinstance(part, LinearMap) and not all(
        0 < size <= _MOST_ELEMENTS for size in (part.height, part.width)
    ):
        raise ValueError(
            f"a map must have 1 to {_MOST_ELEMENTS} rows and columns, found {part.height} by "
            f"{part.width}"
        )
    return part


def _parse_field(field: Field[Any], value: Any, arrays: Sequence[Floats], nesting: int) -> Any:
    """Return the value of one dataclass field from its JSON `value`, checked against its type."""
    kind: Any = field.type
    if kind in (LinearMap, packed.Places):
        found = _parse_part(value, arrays, nesting - 1)
        is_right = isinstance(found, kind)
    elif kind in (int, bool):
        found, is_right = value, type(value) is kind and abs(value) <= _MOST_ELEMENTS
    elif kind == tuple[int, ...]:
        found = tuple(value)
        is_right = all(type(n) is int and abs(n) <= _MOST_ELEMENTS for n in found)
        if is_right and field.name in _SHAPE_FIELDS and min(found, default=1) < 1:
            raise ValueError(f"a shape must have lengths of 1 or more, found {value!r:.60}")
    elif value is None and kind == Floats | None:
        return None
    else:
        found, is_right = arrays[value["operand"]], True
    if not is_right:
        raise ValueError(
            f"the field {field.name} has the wrong type, or an integer beyond {_MOST_ELEMENTS} in "
            f"magnitude: {value!r:.60}"
        )
    return found
