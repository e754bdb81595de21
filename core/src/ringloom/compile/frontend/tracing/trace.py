"""`Trace`, which builds the Program while a PyTorch function is being captured.

A `Ref` names one value of that Program, and its `type` gives the shape and whether it is encrypted.

Operators that only move elements are captured with one trick. `numbered(x)` makes an ordinary
tensor of the positions of `x`'s elements, counted from 1. torch's own operator runs on those
positions, so each element of its result says which element of `x` belongs there. `Trace.gather`
then emits that rearrangement. For a vector of three, `numbered(x).flip(0)` is `[3, 2, 1]`.
"""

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
from ringloom.errors import CaptureError, RingloomError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import find_operation
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS, check_tensor_shape
from ringloom.ops.tensor import in_the_clear
from ringloom.values.messages import as_real_array
from ringloom.values.types import TensorType


@dataclass(frozen=True)
class Step:
    """A record of one call of `Trace.emit`, so that a rule can see how its operand was computed."""

    name: str
    operands: list[Ref]
    attributes: Mapping[str, Any]


class Trace:
    """The Program under construction, with the methods by which rules add operations to it.

    A constant of the Program is called a material, and its name is called its symbol. `names` maps
    the storage address of each of the model's weights to the weight's name, from which its symbol
    is made. The attributes are:

    - `sources` finds the user's line and layer for each operation.
    - `builder` holds the operations so far, and `bindings` holds each material's tensor, by symbol.
    - `is_open` is true until the Program is complete. After that, its traced tensors are refused.
    - `masks` tracks which values hold attention masks.
    - `steps` has the `Step` that made each result of `emit`, by the result's `Ref.index`.
    - `decomposing` is the stack of ATen operators that are being decomposed, the outermost first.
    - `builder_error` is the last error that `emit` got from the builder. Its message already names
      the user's line, so capture checks for this error in order not to name the line twice.
    """

    def __init__(self, names: Mapping[int, str], sources: Sources) -> None:
        self.sources = sources
        self.builder = Builder()
        self.bindings: dict[str, torch.Tensor] = {}
        self.is_open = True
        self.masks = Masks()
        self.steps: dict[int, Step] = {}
        self.decomposing: list[Any] = []
        self.builder_error: RingloomError | None = None
        self._weight_names = dict(names)
        self._host_copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._constants: dict[object, Ref] = {}  # The materials, by their shape and contents.
        # The data of the materials, and of each result that `value_of` computed, by `Ref.index`.
        self._known_values: dict[int, torch.Tensor] = {}
        self._symbols = Symbols()

    def on_host(self, value: Any) -> Any:
        """Return a GPU tensor's CPU copy, which is made only once, and anything else as it is."""
        if not (isinstance(value, torch.Tensor) and value.is_cuda):
            return value
        if id(value) not in self._host_copies:
            copy = value.detach().cpu()
            # The original is kept alive, so that its `id` is not reused.
            self._host_copies[id(value)] = value, copy
            if name := self._weight_names.get(value.untyped_storage().data_ptr()):
                self._weight_names[copy.untyped_storage().data_ptr()] = name
        return self._host_copies[id(value)][1]

    def operand(self, value: Any, stem: str = "constant") -> Ref:
        """Return a Ref as it is, and turn a number, array or tensor into a material.

        The material holds a float64 copy, in which minus infinity becomes the finite number
        `MASKED`, as `masks.py` explains. Equal constants share one material. The symbol starts with
        the weight's name if `value` is a weight of the model, and otherwise with `stem`.
        """
        if isinstance(value, Ref):
            return value
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            stem = self._weight_names.get(value.untyped_storage().data_ptr(), stem)
            check_size(False, value.shape)
        value, is_infinite = without_infinity(value)
        array = as_real_array(value, repr(stem), functools.partial(check_size, False)).copy()
        key = array.shape, hashlib.sha256(array.data).digest(), is_infinite
        if key not in self._constants:
            symbol = self._symbols.new(stem)
            self._constants[key] = self.builder.material(symbol, TensorType(array.shape, False))
            self.bindings[symbol] = torch.from_numpy(array)
            self._known_values[self._constants[key].index] = self.bindings[symbol]
            self.masks.note_constant(self._constants[key], array, is_infinite)
        return self._constants[key]

    def emit(self, name: str, *operands: Any, **attributes: Any) -> Ref:
        """Append `tensor.<name>` on these Refs or constants, and return its result."""
        if any(torch.is_tensor(x) and x.numel() > 1 << MAX_ENCRYPTED_BITS for x in operands):
            # A constant has more elements than any encrypted tensor may have. If the operation is
            # invalid, say so before `operand` spends memory on a copy of that constant.
            _check_types(f"tensor.{name}", operands, attributes)
        refs = [self.operand(value) for value in operands]
        try:
            (result,) = self.builder.emit(f"tensor.{name}", refs, attributes)
        except RingloomError as error:
            self.builder_error = error
            raise
        self.masks.note_operation(name, refs, result)
        self.steps[result.index] = Step(name, refs, attributes)
        return result

    def value_of(self, x: Ref) -> torch.Tensor | None:
        """Return the tensor that `x` holds if it depends on no input, and otherwise None."""
        if x.index in self._known_values:
            return self._known_values[x.index]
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
        self._known_values[x.index] = in_the_clear(operation, config, **attributes)(*operands)
        return self._known_values[x.index]

    def apply(self, function: str, x: Any) -> Ref:
        """Emit `function(x)`, for the name of an elementwise function in `ops/activations.py`."""
        return self.emit("apply", x, function=function)

    def scaled(self, x: Any, factor: Any) -> Any:
        """Return `x * factor`, and emit nothing if the factor is 1."""
        return x if factor == 1 else self.emit("multiply", x, factor)

    def reshape(self, x: Ref, shape: Any) -> Ref:
        """Return `x` with this shape, and emit nothing if it already has it."""
        return x if tuple(shape) == x.type.axes else self.emit("reshape", x, shape=shape)

    def expand(self, x: Ref, shape: Sequence[int]) -> Ref:
        """Return `x` broadcast to this shape, and emit nothing if it already has it."""
        if tuple(shape) == x.type.axes:
            return x
        return self.gather(x, numbered(x).expand(shape))

    def gather(self, x: Ref, positions: torch.Tensor) -> Ref:
        """Return a tensor of the shape of `positions`, whose elements are taken from `x`.

        Each position counts the elements of the flattened `x` from 1, as `numbered` does, and a
        position of 0 gives a zero. If `positions` takes all the elements in their original order,
        only a reshape is needed.
        """
        has_all = positions.numel() == x.type.size
        if has_all and torch.equal(positions.flatten(), numbered(x).flatten()):
            return self.reshape(x, positions.shape)
        return self.emit("gather", x, self.operand(positions - 1, "indices"))

    def linear(self, x: Ref, rows: Any, columns: Any, weights: Any, shape: Sequence[int]) -> Ref:
        """Multiply the flattened `x` by a sparse matrix, and return the result with this shape.

        The matrix has the entries `weights` at `rows` and `columns`, which count from 0. These
        three arrays broadcast against each other.
        """
        arrays = (torch.as_tensor(array).double().numpy() for array in (rows, columns, weights))
        entries = np.stack(np.broadcast_arrays(*arrays)).reshape(3, -1)
        return self.emit("linear", x, self.operand(entries, "entries"), shape=shape)


def is_encrypted(x: Any) -> bool:
    return isinstance(x, Ref) and x.type.encrypted


def numbered(x: Ref) -> torch.Tensor:
    """Return an ordinary tensor of the shape of `x` that holds 1, 2, 3, ... in row-major order.

    Counting from 1 leaves 0 for the zeros that an operator such as padding inserts.
    """
    return torch.arange(1, x.type.size + 1, dtype=torch.float64).view(x.type.axes)


def without_data(x: Ref) -> torch.Tensor:
    """Return a tensor of the shape of `x` with no data, for finding an operator's result shapes."""
    return torch.empty(x.type.axes, dtype=torch.float64, device="meta")


def check_size(is_encrypted: bool, shape: Sequence[int]) -> None:
    """Raise a `CaptureError` if a tensor of this shape has too many axes or elements for a Program.

    The limit on elements depends on `is_encrypted`. A shape with no elements always passes.
    """
    if 0 in shape:
        return
    try:
        check_tensor_shape(TensorType(tuple(shape), is_encrypted))
    except ValueError as error:
        raise CaptureError(f"{error}; found shape {list(shape)}") from None


def _check_types(operation: str, operands: Sequence[Any], attributes: Mapping[str, Any]) -> None:
    """Run an operation's type rule on the operands' shapes alone, to raise its errors early."""
    scratch = Builder()
    types = [
        x.type if isinstance(x, Ref) else TensorType(tuple(np.shape(x)), False) for x in operands
    ]
    scratch.emit(operation, scratch.input("operands", types), attributes)
