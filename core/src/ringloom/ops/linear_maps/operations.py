"""The operations that compute a linear map's diagonals from its weights.

A lowered Program holds each map's weights, which are much smaller than its diagonals. These
operations depend on no input, so they run once, on the host, when the Program is linked.
`diagonal_form.py` explains the diagonals and their blocks.
"""

import hashlib
import threading
from collections.abc import Sequence

import numpy as np
import torch

from ringloom.config import CkksConfig
from ringloom.errors import MaterialError, StateError
from ringloom.ir.operation import operation
from ringloom.ops.diagonals import stacked_diagonals
from ringloom.ops.hoisting import Terms
from ringloom.ops.linear_maps.diagonal_form import DiagonalForm
from ringloom.ops.linear_maps.structure import dimensions, restored
from ringloom.values.sparse import Floats
from ringloom.values.types import MessageType, TensorType

# Each thread caches the DiagonalForm of one map in `_form_cache.entry`, as a pair (key, form).
_form_cache = threading.local()


@operation("ckks.map_diagonals", operands_optional=True)
def map_diagonals(
    config: CkksConfig,
    *arrays: TensorType,
    structure: str,
    target: int,
    source: int,
    steps: Terms,
    period: int,
) -> MessageType:
    """Return the diagonals of one block of a packed map, as a message `[diagonal, period]`.

    `structure` and `arrays` describe the map, as in `structure.py`. The block is the part that
    takes ciphertext number `source` of the input to ciphertext number `target` of the result.
    `steps` has a (giant, baby) pair for each diagonal, and each diagonal is rotated back by its
    giant step, as `ckks.linear_transform` expects. The diagonals repeat after `period` slots.
    """
    if any(array.encrypted for array in arrays):
        raise StateError("the arrays of a linear map must be public")
    sides = dimensions(structure, tuple(array.axes for array in arrays))
    if any(size.bit_count() != 1 for size in sides):
        raise StateError(f"a packed map's height and width must be powers of two, found {sides}")
    if period.bit_count() != 1 or not 0 < period <= config.num_slots:
        raise StateError(
            f"the period must be a power of two from 1 to {config.num_slots}, found {period}"
        )
    if not steps or any(len(pair) != 2 for pair in steps):
        raise StateError(
            "expected one or more diagonals, with a giant step and a baby step for each, found "
            f"{steps!s:.100}"
        )
    return MessageType((len(steps), period), False)


@operation("ckks.lane_diagonals", operands_optional=True)
def lane_diagonals(
    config: CkksConfig,
    *arrays: TensorType,
    structure: str,
    target: int,
    source: int,
    steps: Terms,
    period: int,
    lanes: int,
) -> MessageType:
    """Return the diagonals that apply a packed map to `lanes` interleaved inputs at once.

    Each input, such as one row of a table, has a lane: entry j of input r is in slot
    `j * lanes + r` of the ciphertext. The diagonals are those of `ckks.map_diagonals` for the slots
    of one lane, with each entry repeated `lanes` times. `steps` and `period` are also measured in
    the slots of one lane. A diagonal of period 1 stays a single number.
    """
    if lanes < 1 or lanes.bit_count() != 1:
        raise StateError(f"the number of lanes must be a power of two, found {lanes}")
    if period * lanes > config.num_slots:
        raise StateError(f"{lanes} lanes of period {period} do not fit {config.num_slots} slots")
    where = {"target": target, "source": source, "steps": steps, "period": period}
    map_diagonals.infer(config, arrays, {"structure": structure, **where})
    return MessageType((len(steps), period * lanes if period > 1 else 1), False)


def compute_diagonals(
    config: CkksConfig,
    *arrays: torch.Tensor,
    structure: str,
    target: int,
    source: int,
    steps: Terms,
    period: int,
    lanes: int = 1,
) -> torch.Tensor:
    """Compute `ckks.map_diagonals` or `ckks.lane_diagonals` on the host.

    A diagonal that `steps` lists but the weights leave empty is zero. Weights that need a diagonal
    which `steps` lacks, or a longer period, raise a MaterialError.
    """
    form = _form_of(structure, [array.numpy() for array in arrays], config.num_slots // lanes)
    block = next((b for b in form.blocks if (b.target, b.source) == (target, source)), None)
    rows = form.diagonals(block, period) if block else np.zeros((0, period))
    if block is None or block.rows.stop == form.diagonal_count:
        _form_cache.entry = None  # No further block is expected, so the cached table can be freed.
    # Offsets that are congruent modulo the span name the same diagonal.
    given = {s % form.span: row for s, row in zip(block.steps if block else (), rows, strict=True)}
    wanted = {giant + baby: (giant + baby) % form.span for giant, baby in steps}
    if rows.shape[1] != period or not given.keys() <= set(wanted.values()):
        raise MaterialError(
            "the weights of a layer need other diagonals, or a longer period, than the layer was "
            "lowered with. After changing weights, lower the model again"
        )
    diagonals = {step: given.get(offset, np.zeros(period)) for step, offset in wanted.items()}
    stacked = stacked_diagonals(diagonals, steps)
    return torch.from_numpy(stacked.repeat(lanes, axis=1) if min(lanes, period) > 1 else stacked)


def _form_of(structure: str, arrays: Sequence[Floats], slots: int) -> DiagonalForm:
    """Return the map's DiagonalForm, from the cache if this thread last asked for that map.

    The blocks of one map are requested one after another, so the map's `table` of diagonals is
    built only once.
    """
    digests = [hashlib.sha256(np.ascontiguousarray(array).data).digest() for array in arrays]
    key = structure, slots, digests
    entry: tuple[object, DiagonalForm] | None = getattr(_form_cache, "entry", None)
    if entry is None or entry[0] != key:
        entry = _form_cache.entry = key, DiagonalForm(restored(structure, arrays), slots)
    return entry[1]
