"""What the inputs' descriptions say beyond the Program, which passes find in the workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ringloom.ir import Compilation
from ringloom.ir.features import Columns
from ringloom.ir.port import Port
from ringloom.values.types import Axes

DECLARED_KEY = "declared inputs"
SAMPLES_KEY = "samples"


@dataclass(frozen=True)
class Declared:
    """`inputs` has those with column names, with ranges by element, or with any number of rows.

    A model of tables is captured for one row, and `row_shapes` has the shape of a row of each
    result. `is_normalized` tells whether its Program takes each feature mapped to [-1, 1].
    `result_columns` names the last axis of a model's only result.
    """

    inputs: Mapping[str, Port] = field(default_factory=dict)
    row_shapes: tuple[Axes, ...] = ()
    result_columns: Columns | None = None
    is_normalized: bool = False

    @staticmethod
    def of(compilation: Compilation) -> "Declared":
        declared: Declared = compilation.workspace.get(DECLARED_KEY) or Declared()
        return declared

    @property
    def tables(self) -> dict[str, Port]:
        return {name: port for name, port in self.inputs.items() if port.is_table}

    def added_to(self, name: str, port: Port) -> Port:
        """Return the port of an input of the Program, with what was declared for it."""
        own = self.inputs.get(name)
        if own is None or (own.is_table and self.is_normalized):
            return port
        return replace(port, columns=own.columns, ranges=own.ranges)

    def named_result(self, port: Port) -> Port:
        columns = self.result_columns
        fits = columns and port.shape[-1:] == (len(columns),)
        return replace(port, columns=columns) if fits else port
