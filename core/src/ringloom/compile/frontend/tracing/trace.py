"""The Program that a running PyTorch function is writing."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ringloom.compile.frontend.tracing.sources import Sources
from ringloom.compile.symbols import Symbols
from ringloom.errors import CaptureError
from ringloom.ir import Builder, Ref
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS, check_tensor_shape
from ringloom.values.messages import as_real_array
from ringloom.values.types import TensorType


class Trace:
    """`names` gives the symbol of each of a module's tensors, by the address of its storage."""

    def __init__(self, names: Mapping[int, str], sources: Sources) -> None:
        self.sources = sources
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
        array = as_real_array(value, repr(stem), functools.partial(check_size, False)).copy()
        key = array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._constants:
            symbol = self._symbols.new(stem)
            self._constants[key] = self.builder.material(symbol, TensorType(array.shape, False))
            self.bindings[symbol] = torch.from_numpy(array)
        return self._constants[key]

    def emit(self, name: str, *operands: Any, **attributes: Any) -> Ref:
        if any(torch.is_tensor(x) and x.numel() > 1 << MAX_ENCRYPTED_BITS for x in operands):
            _check_types(f"tensor.{name}", operands, attributes)  # before the copy is made
        refs = [self.operand(value) for value in operands]
        return self.builder.emit(f"tensor.{name}", refs, attributes)[0]

    def reshape(self, x: Ref, shape: Any) -> Ref:
        return x if tuple(shape) == x.type.axes else self.emit("reshape", x, shape=shape)

    def gather(self, x: Ref, positions: torch.Tensor) -> Ref:
        """`positions` count x's elements from 1, and 0 stands for a zero."""
        has_all = positions.numel() == x.type.size
        if has_all and torch.equal(positions.flatten(), numbered(x).flatten()):
            return self.reshape(x, positions.shape)
        return self.emit("gather", x, self.operand(positions - 1, "indices"))


def numbered(x: Ref) -> torch.Tensor:
    return torch.arange(1, x.type.size + 1, dtype=torch.float64).view(x.type.axes)


def without_data(x: Ref) -> torch.Tensor:
    """Return a tensor on which an operator works out its result's shape, and allocates nothing."""
    return torch.empty(x.type.axes, dtype=torch.float64, device="meta")


def check_size(is_encrypted: bool, shape: Sequence[int]) -> None:
    """Refuse a tensor that is too large for a Program."""
    if 0 in shape:
        return
    try:
        check_tensor_shape(TensorType(tuple(shape), is_encrypted))
    except ValueError as error:
        raise CaptureError(f"{error}; found shape {list(shape)}") from None


def _check_types(operation: str, operands: Sequence[Any], attributes: Mapping[str, Any]) -> None:
    scratch = Builder()
    types = [
        x.type if isinstance(x, Ref) else TensorType(tuple(np.shape(x)), False) for x in operands
    ]
    scratch.emit(operation, scratch.input("operands", types), attributes)
