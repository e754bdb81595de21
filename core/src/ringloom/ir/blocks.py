"""How the rows of a table lie in ciphertexts.

A model of tables is compiled for one row. A block of R rows then stretches each slot of that row's
vector into R neighbouring slots, its lanes, so slot s of row r is slot s R + r of the block. The
Program is the same with each rotation R times as far, and rows never mix.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from ringloom.ir.port import Port
from ringloom.values.sparse import Floats
from ringloom.values.types import CiphertextType


@dataclass(frozen=True)
class Block:
    """`rows` rows that one run of a Program takes together, at the cost of `work` key switches.

    `inputs` has the state of each encrypted input, and `results` that of each result in order.
    Each state has one batch axis. `checks` counts the terms of the first result's range check.
    """

    rows: int
    work: int
    inputs: Mapping[str, CiphertextType]
    results: tuple[CiphertextType, ...]
    checks: int = 0

    def count(self, rows: int) -> int:
        """Return how many such blocks hold a table."""
        return -(-rows // self.rows)

    def table_type(self, state: CiphertextType, rows: int) -> CiphertextType:
        """Return the state of a whole table, whose first batch axis counts its blocks."""
        return replace(state, axes=(state.axes[0], self.count(rows), *state.batch))

    def message(self, port: Port, array: Floats, number: int, slots: int) -> Floats:
        """Return `[ciphertext, slot]` for a block of a table, which is normalized on the way.

        The last row fills the spare lanes, so that they too stay within every range. An input
        that is no table is the same for every row, so it fills all lanes.
        """
        assert port.layout is not None
        rows = array[None]
        if port.is_table:
            rows = array[number * self.rows : (number + 1) * self.rows]
            rows = port.ranges.normalized(rows) if port.ranges else rows
        filled = rows.reshape(len(rows), -1)[np.arange(self.rows).clip(max=len(rows) - 1)]
        vector = port.layout.spread(filled).T.ravel()
        count = port.layout.ciphertexts(slots // self.rows)
        repeated = np.tile(vector, max(slots // len(vector), 1))
        return repeated[: count * slots].reshape(count, slots)

    def table(self, port: Port, messages: Floats, rows: int) -> torch.Tensor:
        """Return the first `rows` rows of a result, from `[block, ciphertext, slot]`."""
        assert port.layout is not None
        by_lane = messages.reshape(len(messages), -1, self.rows)[:, port.layout.positions]
        cells = by_lane.transpose(0, 2, 1).reshape(-1, port.layout.size)[:rows]
        return torch.from_numpy(np.ascontiguousarray(cells)).reshape(rows, *port.shape[1:])
