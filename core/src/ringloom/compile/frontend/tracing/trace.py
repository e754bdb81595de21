"""The Program that a running PyTorch function is writing."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ringloom.compile.frontend.tracing.masks import Masks, without_infinity
from ringloom.compile.frontend.tracing.sources import Sources
from ringloom.compile.symbols import Symbols
from ringloom.errors import CaptureError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import find_operation
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS, check_tensor_shape
from ringloom.ops.tensor import in_the_clear
from ringloom.values.messages import as_real_array
from ringloom.values.types import TensorType


@dataclass(frozen=True)
class Step:
    """The arguments of one call of `Trace.emit`."""

    name: str
    operands: list[Ref]
    attributes: Mapping[str, Any]


class Trace:
    """`names` gives the symbol of each of a module's tensors, by the address of its storage."""

    def __init__(self, names: Mapping[int, str], sources: Sources) -> None:
        self.sources = sources
        self.builder = Builder()
        self.bindings: dict[str, torch.Tensor] = {}
        self.is_open = True
        self.masks = Masks()
        self.steps: dict[int, Step] = {}  # by the index of the result
        self.decomposing: list[Any] = []  # the operators, starting with the user's
        self._names = dict(names)
        self._host_copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._constants: dict[object, Ref] = {}
        self._values: dict[int, torch.Tensor] = {}
        self._symbols = Symbols()

    def on_host(self, value: Any) -> Any:
        """Return a tensor that is on a GPU as a copy on the host, and anything else as it is."""
        if not (isinstance(value, torch.Tensor) and value.is_cuda):
            return value
        if id(value) not in self._host_copies:  # The original is kept, so its id stays its own.
            copy = value.detach().cpu()
            self._host_copies[id(value)] = value, copy
            if name := self._names.get(value.untyped_storage().data_ptr()):
                self._names[copy.untyped_storage().data_ptr()] = name
        return self._host_copies[id(value)][1]

    def operand(self, value: Any, stem: str = "constant") -> Ref:
        """Return a Ref as it is, and anything else as a material that holds a copy of it."""
        if isinstance(value, Ref):
            return value
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            stem = self._names.get(value.untyped_storage().data_ptr(), stem)
            check_size(False, value.shape)
        value, is_infinite = without_infinity(value)
        array = as_real_array(value, repr(stem), functools.partial(check_size, False)).copy()
        key = array.shape, hashlib.sha256(array.data).digest(), is_infinite
        if key not in self._constants:
            symbol = self._symbols.new(stem)
            self._constants[key] = self.builder.material(symbol, TensorType(array.shape, False))
            self.bindings[symbol] = torch.from_numpy(array)
            self._values[self._constants[key].index] = self.bindings[symbol]
            self.masks.note_constant(self._constants[key], array, is_infinite)
        return self._constants[key]

    def emit(self, name: str, *operands: Any, **attributes: Any) -> Ref:
        if any(torch.is_tensor(x) and x.numel() > 1 << MAX_ENCRYPTED_BITS for x in operands):
            _check_types(f"tensor.{name}", operands, attributes)  # before the copy is made
        refs = [self.operand(value) for value in operands]
        (result,) = self.builder.emit(f"tensor.{name}", refs, attributes)
        self.masks.note_operation(name, refs, result)
        self.steps[result.index] = Step(name, refs, attributes)
        return result

    def value_of(self, x: Ref) -> torch.Tensor | None:
        """Compute a value that depends on no input. For any other, return None."""
        if x.index in self._values:
            return self._values[x.index]
        step = self.steps.get(x.index)
        if step is None:
            return None
        operands = []
        for ref in step.operands:
            if (value := self.value_of(ref)) is None:
                return None
            operands.append(value)
        operation, config = find_operation(f"tensor.{step.name}"), self.builder.config
        attributes = operation.normalize(config, step.attributes)
        self._values[x.index] = in_the_clear(operation, config, **attributes)(*operands)
        return self._values[x.index]

    def apply(self, function: str, x: Any) -> Ref:
        return self.emit("apply", x, function=function)

    def scaled(self, x: Any, factor: Any) -> Any:
        return x if factor == 1 else self.emit("multiply", x, factor)

    def reshape(self, x: Ref, shape: Any) -> Ref:
        return x if tuple(shape) == x.type.axes else self.emit("reshape", x, shape=shape)

    def expand(self, x: Ref, shape: Sequence[int]) -> Ref:
        if tuple(shape) == x.type.axes:
            return x
        return self.gather(x, numbered(x).expand(shape))

    def gather(self, x: Ref, positions: torch.Tensor) -> Ref:
        """`positions` count x's elements from 1, and 0 stands for a zero."""
        has_all = positions.numel() == x.type.size
        if has_all and torch.equal(positions.flatten(), numbered(x).flatten()):
            return self.reshape(x, positions.shape)
        return self.emit("gather", x, self.operand(positions - 1, "indices"))

    def linear(self, x: Ref, rows: Any, columns: Any, weights: Any, shape: Sequence[int]) -> Ref:
        """Multiply the flattened x by a sparse matrix, whose three arrays of entries broadcast."""
        arrays = (torch.as_tensor(array).double().numpy() for array in (rows, columns, weights))
        entries = np.stack(np.broadcast_arrays(*arrays)).reshape(3, -1)
        return self.emit("linear", x, self.operand(entries, "entries"), shape=shape)


def is_encrypted(x: Any) -> bool:
    return isinstance(x, Ref) and x.type.encrypted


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
