"""Checks that a model with a table input treats each row independently of the others.

A table is an input with any number of rows. Its model is compiled for one row, and many rows then
run side by side in the slots. That gives wrong results for a function that mixes its rows or counts
them, and a capture of one row cannot reveal this. So the function is also captured for `TRIAL_ROWS`
rows, both Programs run in the clear, and their results are compared.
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

TRIAL_ROWS = 5  # The number of rows in the second capture.
# Two results agree if they differ by at most this share of the first one's largest magnitude.
_TOLERANCE = 1e-9
_REMEDY = "To compute across rows, give the input's first axis a fixed size"


def row_shapes(several: Compilation) -> tuple[Axes, ...]:
    """Return the shape of one row of each result, given the capture for `TRIAL_ROWS` rows.

    Raise a `CaptureError` if a result's first axis does not have one entry for each row.
    """
    outputs = several.program.outputs
    for path, ref in match_leaves(outputs, outputs, "the result"):
        if ref.type.axes[:1] != (TRIAL_ROWS,):
            raise CaptureError(
                f"an input has any number of rows, so {path} must have a row for each of them, but "
                f"for {TRIAL_ROWS} rows it has shape {list(ref.type.axes)}. {_REMEDY}"
            )
    return tuple(ref.type.axes[1:] for ref in leaves(outputs))


def check_rows(one: Compilation, several: Compilation, inputs: Mapping[str, Input]) -> None:
    """Raise a `CaptureError` unless example rows give the same results alone as together.

    `one` is the capture for one row, and `several` is the capture for `TRIAL_ROWS` rows.
    """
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
                "an input has any number of rows, so the result for a row must depend on that row "
                "alone, but this function's result for a row changes when other rows are present. "
                f"{_REMEDY}"
            )


def _example(item: Input, random: np.random.Generator) -> Floats:
    """Return an example of an input, which for a table has `TRIAL_ROWS` rows.

    The example comes from the samples, or is random within the input's range if there are none. A
    table's rows must all differ, or mixing them would not show. So a table also gets random rows if
    it has too few samples, or if two of the chosen ones are equal.
    """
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
    # A public input gets whole numbers, since it may hold indices or a mask.
    return values if item.type.encrypted else np.ceil(values)


def _are_close(x: Floats, y: Floats) -> bool:
    if x.shape != y.shape:
        return False
    size = np.abs(x[np.isfinite(x)]).max(initial=1e-3)
    return np.allclose(x, y, rtol=0, atol=_TOLERANCE * size, equal_nan=True)
