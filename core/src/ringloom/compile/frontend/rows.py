"""The check that a model of tables treats each row by itself.

Such a model is compiled for one row, and many rows then run side by side. That is wrong for a
function that mixes its rows or counts them, which one row cannot show. So the function is also
captured for a few rows, and both Programs run in the clear.
"""

from collections.abc import Mapping

import numpy as np

from ringloom.compile.frontend.inputs import Input
from ringloom.compile.interpreter import evaluate
from ringloom.errors import CaptureError
from ringloom.ir import Compilation
from ringloom.ir.structure import leaves, match_leaves
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes

TRIAL_ROWS = 5
_TOLERANCE = 1e-9  # of a result's largest magnitude
_REMEDY = "Give the first axis a fixed size to work across rows"


def row_shapes(several: Compilation) -> tuple[Axes, ...]:
    """Return the shape of a row of each result of the Program for `TRIAL_ROWS` rows."""
    outputs = several.program.outputs
    for path, ref in match_leaves(outputs, outputs, "the result"):
        if ref.type.axes[:1] != (TRIAL_ROWS,):
            raise CaptureError(
                f"with any number of rows, {path} must have a row for each of them, and for "
                f"{TRIAL_ROWS} rows it has shape {list(ref.type.axes)}. {_REMEDY}"
            )
    return tuple(ref.type.axes[1:] for ref in leaves(outputs))


def check_rows(one: Compilation, several: Compilation, inputs: Mapping[str, Input]) -> None:
    random = np.random.default_rng(0)
    values = {name: _example(item, random) for name, item in inputs.items()}
    together = leaves(evaluate(several, *values.values()))
    for row in range(TRIAL_ROWS):
        operands = (x[row : row + 1] if inputs[name].is_table else x for name, x in values.items())
        alone = leaves(evaluate(one, *operands))
        is_same = len(alone) == len(together) and all(
            _are_close(x.numpy().ravel(), y[row].numpy().ravel())
            for x, y in zip(alone, together, strict=True)
        )
        if not is_same:
            raise CaptureError(
                "with any number of rows, each row of a result must depend on that row alone, and "
                f"this function gives a row another result beside other rows. {_REMEDY}"
            )


def _example(item: Input, random: np.random.Generator) -> Floats:
    shape = (TRIAL_ROWS, *item.type.axes[1:]) if item.is_table else item.type.axes
    if item.samples is not None and not item.is_table:
        return item.samples[:1].reshape(shape)
    if item.samples is not None and len(item.samples) >= TRIAL_ROWS:
        chosen = item.samples[random.choice(len(item.samples), TRIAL_ROWS, replace=False)]
        if len(np.unique(chosen, axis=0)) == TRIAL_ROWS:
            return chosen.reshape(shape)
    assert item.range is not None
    low, high = (item.ranges.low, item.ranges.high) if item.ranges else item.range
    values: Floats = random.uniform(low, high, shape)
    return values if item.type.encrypted else np.ceil(values)  # which may be indices or a mask


def _are_close(x: Floats, y: Floats) -> bool:
    if x.shape != y.shape:
        return False
    size = np.abs(x[np.isfinite(x)]).max(initial=1e-3)
    return np.allclose(x, y, rtol=0, atol=_TOLERANCE * size, equal_nan=True)
