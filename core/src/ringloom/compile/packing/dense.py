"""Computes large dense layers row by row, so that their encoded weights stay small.

A row here is one vector of features, such as a token's. This module is for a layer that changes the
length of many rows, as a transformer's feed-forward layers do. If the input rows and the output
rows take different numbers of slots, every diagonal fills a whole plaintext: a layer from 128 to
512 features on 32 tokens needs 2 GB of them. So the shorter rows are padded to the length of the
longer ones. The layer then applies to each row by itself, and its diagonals repeat with every row.
The price is one more depth, for moving the shorter rows into or out of that padded layout.
"""

from dataclasses import dataclass, replace

import numpy as np

from ringloom.compile.packing.layouts import power_of_two
from ringloom.ir.slot_layout import Layout
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.ops.linear_maps.layers import MatrixProduct
from ringloom.ops.linear_maps.packed import Placed, Places, RowByRow

# Only a layer with at least this many weights is computed row by row.
_MANY_WEIGHTS = 1 << 14
# An encoded diagonal is stored compactly only if it repeats at least this often in a plaintext.
_LEAST_REPEATS = 8


@dataclass(frozen=True)
class WideLayer:
    """A layer `rows @ weights`, laid out so that input rows and output rows take equal space."""

    product: MatrixProduct

    @classmethod
    def of(cls, linear_map: LinearMap, slots: int) -> "WideLayer | None":
        """Return the map as a WideLayer if it gains from going row by row, and otherwise None."""
        if not isinstance(linear_map, MatrixProduct) or not linear_map.acts_on_rows:
            return None
        layer = cls(linear_map)
        return layer if layer.is_worthwhile(slots) else None

    def is_worthwhile(self, slots: int) -> bool:
        """Tell whether the layer is large and gets shorter diagonals by going row by row.

        The diagonals get shorter if one row fits `_LEAST_REPEATS` times into `slots`, but the whole
        vector does not. The layer must also change the rows' padded length, have more rows than the
        factor of that change (`_stretch`), and stay within the size limit for an encrypted tensor.
        """
        is_large = self.product.weights.size >= _MANY_WEIGHTS and self._stretch > 1
        diagonals_shrink = _LEAST_REPEATS * self._row_slots <= slots < _LEAST_REPEATS * self.period
        fits = self._stretch < self._row_count and self.period <= 1 << MAX_ENCRYPTED_BITS
        return is_large and diagonals_shrink and fits

    @property
    def period(self) -> int:
        """The length of the packed vector, which is the same for the operand and the result."""
        return power_of_two(self._row_count) * self._row_slots

    @property
    def widens(self) -> bool:
        """Whether the output rows are longer than the input rows."""
        return self.product.height > self.product.width

    @property
    def source(self) -> Layout:
        """The layout that the operand must have."""
        return self._layout(self.product.weights.shape[0])

    @property
    def target(self) -> Layout:
        """The layout that the result has."""
        return self._layout(self.product.weights.shape[1])

    @property
    def row_by_row(self) -> RowByRow:
        """The layer as a map from a vector in the layout `source` to one in the layout `target`."""
        sides = (Places(self._row_slots, (size,), (1,)) for size in self.product.weights.shape)
        one_row = replace(self.product, shape=self.product.weights.shape[:1])
        return RowByRow(Placed(one_row, *sides), power_of_two(self._row_count))

    @property
    def _row_count(self) -> int:
        return self.product.width // len(self.product.weights)

    @property
    def _row_slots(self) -> int:
        """The slots that each row takes: the longer row length, padded to a power of two."""
        return power_of_two(max(self.product.weights.shape))

    @property
    def _stretch(self) -> int:
        """The long row length divided by the short one, both padded to powers of two."""
        return self._row_slots // power_of_two(min(self.product.weights.shape))

    def _layout(self, columns: int) -> Layout:
        """Return the layout of rows with `columns` elements.

        The vector is cut into `_stretch` equal sections, and row r goes to section r mod
        `_stretch`. Compared with a layout that has the shorter rows back to back, all the rows of
        one section are then displaced by the same distance. So converting between the two layouts
        takes only one diagonal for each section.
        """
        place_in_section, section = np.divmod(np.arange(self._row_count), self._stretch)
        starts = section * (self.period // self._stretch) + place_in_section * self._row_slots
        return Layout(self.period, np.add.outer(starts, np.arange(columns)).ravel())
