"""The Program that a running PyTorch function is writing."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch

from ringloom.compile.symbols import Symbols
from ringloom.ir import Builder, Ref
from ringloom.values.messages import as_real_array
from ringloom.values.types import TensorType


class Trace:
    """`names` gives the symbol of each of a module's tensors, by the address of its storage."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self.builder = Builder()
        self.bindings: dict[str, torch.Tensor] = {}
        self.is_open = True
        self._names = names
        self._constants: dict[object, Ref] = {}
        self._symbols = Symbols()

    def operand(self, value: Any, stem: str = "constant") -> Ref:
        """Return a Ref as it is, and anything else as a material that holds a copy of it."""
        if isinstance(value, Ref):
            return value
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            stem = self._names.get(value.untyped_storage().data_ptr(), stem)
        array = as_real_array(value, stem).copy()
        key = array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._constants:
            symbol = self._symbols.new(stem)
            self._constants[key] = self.builder.material(symbol, TensorType(array.shape, False))
            self.bindings[symbol] = torch.from_numpy(array)
        return self._constants[key]

    def emit(self, name: str, *operands: Any, **attributes: Any) -> Ref:
        refs = [self.operand(value) for value in operands]
        return self.builder.emit(f"tensor.{name}", refs, attributes)[0]

    def reshape(self, x: Ref, shape: Any) -> Ref:
        return x if tuple(shape) == x.type.axes else self.emit("reshape", x, shape=shape)

    def gather(self, x: Ref, positions: torch.Tensor) -> Ref:
        """`positions` count x's elements from 1, and 0 stands for a zero."""
        if torch.equal(positions.flatten(), numbered(x).flatten()):
            return self.reshape(x, positions.shape)
        return self.emit("gather", x, self.operand(positions - 1, "indices"))


def numbered(x: Ref) -> torch.Tensor:
    return torch.arange(1, x.type.size + 1, dtype=torch.float64).view(x.type.axes)
