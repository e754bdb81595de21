"""The nodes and values of a Program."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ringloom.config import CkksConfig
from ringloom.errors import printable
from ringloom.ir.operation import Operation
from ringloom.ir.ref import Ref
from ringloom.values.types import TensorType, ValueType


@dataclass(frozen=True, slots=True)
class Node:
    """One use of an operation. `source` is the user's line, `implementation` a backend's name."""

    config: CkksConfig
    operation: Operation
    operands: tuple[Ref, ...]
    attributes: Mapping[str, Any]
    results: tuple[Ref, ...]
    source: str | None = None
    implementation: str | None = None

    @property
    def name(self) -> str:
        return self.operation.name

    @property
    def operand_types(self) -> tuple[ValueType, ...]:
        return tuple(ref.type for ref in self.operands)

    @property
    def label(self) -> str:
        """How an error refers to this node."""
        return f"{self.name} at {printable(self.source)}" if self.source else self.name


class Graph(Protocol):
    """The fields of a `Program`, which are all that the printer and the drawing code read."""

    @property
    def config(self) -> CkksConfig: ...
    @property
    def inputs(self) -> Mapping[str, Any]: ...
    @property
    def materials(self) -> Mapping[str, Ref]: ...
    @property
    def operations(self) -> tuple[Node, ...]: ...
    @property
    def outputs(self) -> Any: ...


def is_encrypted_tensor(ref: Ref) -> bool:
    return isinstance(ref.type, TensorType) and ref.type.encrypted
