"""The operations that make a map's diagonals from its weights, when a Program is linked."""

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

_latest = threading.local()  # the map whose blocks this thread is working through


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
    """The diagonals by which a packed map takes ciphertext `source` to ciphertext `target`.

    `steps` has the giant and the baby step of each, and they repeat after `period` slots.
    """
    if any(array.encrypted for array in arrays):
        raise StateError("the arrays of a linear map must be public")
    sides = dimensions(structure, tuple(array.axes for array in arrays))
    if (
        any(size.bit_count() != 1 for size in (*sides, period))
        or not 0 < period <= config.num_slots
    ):
        raise StateError("a packed map's sides and period are powers of two, within the slots")
    if not steps or any(len(pair) != 2 for pair in steps):
        raise StateError("expected a giant step and a baby step for each diagonal")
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
    """As `ckks.map_diagonals` on 1 / `lanes` of the slots, with each entry `lanes` times over.

    A diagonal of period 1 stays one number.
    """
    if lanes < 1 or lanes.bit_count() != 1 or period * lanes > config.num_slots:
        raise StateError("the lanes are a power of two, and a period of them fits the slots")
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
    """Return the result of `ckks.map_diagonals` or `ckks.lane_diagonals`."""
    form = _form_of(structure, [array.numpy() for array in arrays], config.num_slots // lanes)
    block = next((b for b in form.blocks if (b.target, b.source) == (target, source)), None)
    rows = form.diagonals(block, period) if block else np.zeros((0, period))
    if block is None or block.rows.stop == form.diagonal_count:
        _latest.entry = None
    given = {s % form.span: row for s, row in zip(block.steps if block else (), rows, strict=True)}
    wanted = {giant + baby: (giant + baby) % form.span for giant, baby in steps}
    if rows.shape[1] != period or not given.keys() <= set(wanted.values()):
        raise MaterialError(
            "the weights of a layer have diagonals that it was not lowered with. After changing "
            "weights, lower the model again"
        )
    diagonals = {step: given.get(offset, np.zeros(period)) for step, offset in wanted.items()}
    stacked = stacked_diagonals(diagonals, steps)
    return torch.from_numpy(stacked.repeat(lanes, axis=1) if min(lanes, period) > 1 else stacked)


def _form_of(structure: str, arrays: Sequence[Floats], slots: int) -> DiagonalForm:
    """Keep one map's table while its blocks are asked for, so that it is made only once."""
    digests = [hashlib.sha256(np.ascontiguousarray(array).data).digest() for array in arrays]
    key = structure, slots, digests
    entry: tuple[object, DiagonalForm] | None = getattr(_latest, "entry", None)
    if entry is None or entry[0] != key:
        entry = _latest.entry = key, DiagonalForm(restored(structure, arrays), slots)
    return entry[1]
