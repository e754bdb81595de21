"""Facts about a model's inputs and results that a captured Program's types cannot hold.

These are column names, a range for each element, and which inputs are tables. A table is an input
with any number of rows, and a feature is one position in a row. Capture stores the facts in the
Compilation's `workspace`, where the passes read them.

A `Port` describes one input or result: its shape, its range and, after packing, its slot layout.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ringloom.ir import Compilation
from ringloom.ir.features import Columns
from ringloom.ir.port import Port
from ringloom.values.types import Axes

# The workspace key under which `capture` stores a `Declared`.
DECLARED_KEY = "declared inputs"
# The workspace key of the user's example inputs: an array `[sample, element]` for each input's
# name.
SAMPLES_KEY = "samples"


@dataclass(frozen=True)
class Declared:
    """What the caller of `capture` declared beyond the inputs' shapes and overall bounds.

    - `inputs` has a Port for each input that has column names, a range for each element, or any
      number of rows. Other inputs are left out.
    - `row_shapes` has the shape of one row of each result, if the model takes tables. Such a model
      is captured for a single row.
    - `result_columns` names the entries on the last axis of the model's only result.
    - `is_normalized` is true once the pass `NormalizeFeatures` has run. The Program then expects
      each feature of a table mapped to [-1, 1].
    """

    inputs: Mapping[str, Port] = field(default_factory=dict)
    row_shapes: tuple[Axes, ...] = ()
    result_columns: Columns | None = None
    is_normalized: bool = False

    @staticmethod
    def of(compilation: Compilation) -> "Declared":
        """Return the declarations in a Compilation's workspace, or empty ones if it has none."""
        declared: Declared = compilation.workspace.get(DECLARED_KEY) or Declared()
        return declared

    @property
    def tables(self) -> dict[str, Port]:
        """The inputs that take any number of rows, by name."""
        return {name: port for name, port in self.inputs.items() if port.is_table}

    def added_to(self, name: str, port: Port) -> Port:
        """Return `port` with the column names and element ranges declared for the input `name`.

        The port of a normalized table is returned unchanged, because the declared ranges describe
        its features before they are mapped to [-1, 1].
        """
        own = self.inputs.get(name)
        if own is None or (own.is_table and self.is_normalized):
            return port
        return replace(port, columns=own.columns, ranges=own.ranges)

    def named_result(self, port: Port) -> Port:
        """Return a result's port with `result_columns`, if its last axis has that many entries."""
        columns = self.result_columns
        fits = columns and port.shape[-1:] == (len(columns),)
        return replace(port, columns=columns) if fits else port
