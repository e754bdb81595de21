"""How the rows of a table are packed into ciphertexts.

A table is an input or result whose first axis may have any length, such as a DataFrame. A model of
tables is compiled for a single row, and then run on blocks of R rows at once. Each slot of the
single row's layout (see `slot_layout.py`) is widened into R neighbouring slots, called lanes, one
for each row. Slot s of row r is thus slot s R + r of the block. With R = 2 and the rows a and b:

```text
a0 b0 a1 b1 a2 b2 ...
```

The block runs the same Program as one row, with each rotation R times as far, so rows never mix.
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
    """One size of block in which a compiled model can process the rows of a table.

    - `rows` is the number of rows that one run of the Program takes.
    - `work` is the estimated cost of that run, in units of one key switch.
    - `inputs` has the ciphertext type of each encrypted input by name, and `results` that of each
      result in order. Each type has one batch axis, which counts the block's ciphertexts.
    - `checks` is the number of terms in the first result's range check (see `Port`), or 0.
    """

    rows: int
    work: int
    inputs: Mapping[str, CiphertextType]
    results: tuple[CiphertextType, ...]
    checks: int = 0

    def count(self, rows: int) -> int:
        """Return how many blocks of this size a table of `rows` rows needs."""
        return -(-rows // self.rows)

    def table_type(self, state: CiphertextType, rows: int) -> CiphertextType:
        """Return the ciphertext type of a table of `rows` rows, if one block has the type `state`.

        The returned type has a new first batch axis, which counts the blocks.
        """
        return replace(state, axes=(state.axes[0], self.count(rows), *state.batch))

    def message(self, port: Port, array: Floats, number: int, slots: int) -> Floats:
        """Pack block `number` of the input `array` into an array with axes `[ciphertext, slot]`.

        A table's values are mapped to [-1, 1] by `port.ranges`, if the port has ranges. Unused
        lanes of the last block repeat the last row, so that they too stay within the ranges that
        the model was compiled for. An input that is not a table is the same for every row, so it is
        copied to all lanes.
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
        """Unpack decrypted `messages`, `[block, ciphertext, slot]`, into a table of `rows` rows."""
        assert port.layout is not None
        by_lane = messages.reshape(len(messages), -1, self.rows)[:, port.layout.positions]
        cells = by_lane.transpose(0, 2, 1).reshape(-1, port.layout.size)[:rows]
        return torch.from_numpy(np.ascontiguousarray(cells)).reshape(rows, *port.shape[1:])
