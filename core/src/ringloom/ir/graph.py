"""`Node`, one step of a Program, and `Graph`, a read-only view of a whole Program."""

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
    """One step of a Program: an operation that is applied to operands, and defines its results."""

    config: CkksConfig
    """The CKKS parameters of the Program."""

    operation: Operation
    """The definition of the operation, with its type rule and its expansion."""

    operands: tuple[Ref, ...]
    """The values that this step reads, in order."""

    attributes: Mapping[str, Any]
    """The operation's constant arguments by name, such as the `value` of `ckks.add_scalar`."""

    results: tuple[Ref, ...]
    """The values that this step defines."""

    source: str | None = None
    """Where the step came from in the user's code, such as "model.py:3", if that is known."""

    implementation: str | None = None
    """The name of the backend that must run this step, or None to let linking choose."""

    @property
    def name(self) -> str:
        """The operation's name, such as "ckks.add"."""
        return self.operation.name

    @property
    def operand_types(self) -> tuple[ValueType, ...]:
        """The type of each operand."""
        return tuple(ref.type for ref in self.operands)

    @property
    def label(self) -> str:
        """A description for error messages, such as "ckks.add at model.py:3"."""
        return f"{self.name} at {printable(self.source)}" if self.source else self.name


class Graph(Protocol):
    """The fields of a `Program`, for `printer.py` and `drawing.py`, which cannot import it."""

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
    """Return whether `ref` is an encrypted tensor that is not yet lowered to ciphertexts."""
    return isinstance(ref.type, TensorType) and ref.type.encrypted
