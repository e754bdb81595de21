"""`Ref`, the name of a value inside a Program."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Ref:
    """A reference to an SSA value in a Program: an input, a material or a result of an operation.

    It holds no data. A `Builder` creates Refs, and accepts only its own as operands.
    """

    index: int
    """A number that identifies the value within its Program."""

    type: Any
    """The value's type, such as a `CiphertextType` with its shape, depth and scale."""
