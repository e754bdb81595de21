"""How the rows of a table lie in ciphertexts.

A model of tables is compiled for one row. A block of R rows then stretches each slot of that row's
vector into R neighbouring slots, its lanes, so slot s of row r is slot s R + r of the block. The
Program is the same with each rotation R times as far, and rows never mix.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ringloom.ir.slot_layout import Layout
from ringloom.values.sparse import Floats
from ringloom.values.types import CiphertextType


@dataclass(frozen=True)
class Block:
    """`rows` rows that one run of a Program takes together, at the cost of `work` key switches.

    `inputs` has the state of each encrypted input, and `results` that of each result in order.
    Each state has one batch axis.
    """

    rows: int
    work: int
    inputs: Mapping[str, CiphertextType]
    results: tuple[CiphertextType, ...]

    def count(self, rows: int) -> int:
        """Return how many such blocks hold a table."""
        return -(-rows // self.rows)

    def table_type(self, state: CiphertextType, rows: int) -> CiphertextType:
        """Return the state of a whole table, whose first batch axis counts its blocks."""
        return replace(state, axes=(state.axes[0], self.count(rows), *state.batch))

    def to_slots(self, layout: Layout, rows: Floats, slots: int) -> Floats:
        """Return `[ciphertext, slot]` for up to a block of rows.

        The last row fills the spare lanes, so that they too stay within every range.
        """
        filled = rows.reshape(len(rows), -1)[np.arange(self.rows).clip(max=len(rows) - 1)]
        vector = layout.spread(filled).T.ravel()
        count = layout.ciphertexts(slots // self.rows)
        repeated = np.tile(vector, max(slots // len(vector), 1))
        return repeated[: count * slots].reshape(count, slots)

    def from_slots(self, layout: Layout, message: Floats) -> Floats:
        """Return `[row, element]` for `[block, ciphertext, slot]`, with the spare lanes."""
        by_lane = message.reshape(len(message), -1, self.rows)[:, layout.positions]
        return by_lane.transpose(0, 2, 1).reshape(-1, layout.size)
