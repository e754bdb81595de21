"""Large dense layers that change the length of many rows, as a transformer's feed-forward ones do.

Between rows of different lengths, every diagonal fills a plaintext: a layer from 128 to 512
features on 32 tokens needs 2 GB of them. So the short rows are first moved into rows of the long
length. The layer then applies to each row by itself, and its diagonals repeat. The price is one
depth.
"""

from dataclasses import dataclass, replace

import numpy as np

from ringloom.compile.packing.layouts import power_of_two
from ringloom.ir.slot_layout import Layout
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.layers import MatrixProduct
from ringloom.ops.linear_maps.packed import Placed, Places, RowByRow

_MANY_WEIGHTS = 1 << 14
_SHORTEST_RUN = 8  # An encoded diagonal is held compactly only if it repeats this often.


@dataclass(frozen=True)
class WideLayer:
    """`rows @ weights`. Its operand and its result lie in rows of one length."""

    product: MatrixProduct

    @classmethod
    def of(cls, linear_map: LinearMap, slots: int) -> "WideLayer | None":
        """Return the layer, if the map is one that gains from this method."""
        if not isinstance(linear_map, MatrixProduct) or not linear_map.acts_on_rows:
            return None
        layer = cls(linear_map)
        is_large = linear_map.weights.size >= _MANY_WEIGHTS and layer._stretch > 1
        diagonals_shrink = _SHORTEST_RUN * layer._length <= slots < _SHORTEST_RUN * layer.period
        return layer if is_large and diagonals_shrink and layer._fits else None

    @property
    def period(self) -> int:
        return power_of_two(self._rows) * self._length

    @property
    def widens(self) -> bool:
        return self.product.height > self.product.width

    @property
    def source(self) -> Layout:
        return self._layout(self.product.weights.shape[0])

    @property
    def target(self) -> Layout:
        return self._layout(self.product.weights.shape[1])

    @property
    def row_by_row(self) -> RowByRow:
        """The map from the vector of `source` to that of `target`."""
        sides = (Places(self._length, (size,), (1,)) for size in self.product.weights.shape)
        one_row = replace(self.product, shape=self.product.weights.shape[:1])
        return RowByRow(Placed(one_row, *sides), power_of_two(self._rows))

    @property
    def _rows(self) -> int:
        return self.product.width // len(self.product.weights)

    @property
    def _length(self) -> int:
        return power_of_two(max(self.product.weights.shape))

    @property
    def _stretch(self) -> int:
        return self._length // power_of_two(min(self.product.weights.shape))

    @property
    def _fits(self) -> bool:
        return self._stretch < self._rows and self.period <= 1 << MAX_ENCRYPTED_BITS

    def _layout(self, columns: int) -> Layout:
        """The rows are dealt out in turn, so that moving short rows here takes few diagonals."""
        within, pile = np.divmod(np.arange(self._rows), self._stretch)
        starts = pile * (self.period // self._stretch) + within * self._length
        return Layout(self.period, np.add.outer(starts, np.arange(columns)).ravel())
