"""Ref."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Ref:
    """Ref."""

    index: int
    type: Any
