"""A portable calculation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ringloom.config import CkksConfig
from ringloom.errors import printable
from ringloom.ir.drawing import draw_program
from ringloom.ir.graph import Node, Ref
from ringloom.ir.printer import print_program
from ringloom.ir.structure import leaves
from ringloom.values.types import SwitchingKeyType


@dataclass(frozen=True, repr=False)
class Program:
    """Operations in order, over named inputs and materials. It holds no data and no key.

    `inputs` maps each argument's name to a Ref or to nested lists, tuples and dicts of Refs, and
    `outputs` is such a structure too. Build one with `ir.Builder` or by capture. `config` is false
    until parameters have been chosen.
    """

    config: CkksConfig
    inputs: Mapping[str, Any]
    materials: Mapping[str, Ref]
    operations: tuple[Node, ...]
    outputs: Any

    @property
    def input_refs(self) -> list[Ref]:
        """The leaves of `inputs`, in order."""
        return [ref for tree in self.inputs.values() for ref in leaves(tree)]

    @property
    def material_descriptions(self) -> dict[str, str]:
        """What each material symbol must be bound to."""
        return {
            symbol: f"{ref.type.describe()}: {ref.type.dtype(self.config)} of shape "
            f"{list(ref.type.shape(self.config))}"
            for symbol, ref in self.materials.items()
        }

    @property
    def required_keys(self) -> tuple[SwitchingKeyType, ...]:
        """The evaluation keys among the materials, for `create_evaluation_keys(circuits=...)`."""
        types = (ref.type for ref in self.materials.values())
        return tuple(key for key in types if isinstance(key, SwitchingKeyType))

    def to_text(self) -> str:
        return print_program(self)

    def to_dot(self) -> str:
        """Return a Graphviz drawing, with a colour for each level of operation."""
        return draw_program(self)

    @staticmethod
    def parse(text: str, *, security_bits: int | None = 128) -> "Program":
        """Read `to_text()` back. Every type, and the parameters' security, is checked again."""
        from ringloom.ir.parser import parse_program  # the parser builds Programs

        return parse_program(text, security_bits)

    def __repr__(self) -> str:
        names = ", ".join(map(printable, self.inputs))
        return (
            f"<Program({names}): {len(self.operations)} operations, "
            f"{len(self.materials)} materials, {self.config}>"
        )
