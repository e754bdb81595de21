"""Runs a linearized tensor Program over a model of its values. All values are flattened."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

import numpy as np

from ringloom.compile.queries import (
    Constants,
    input_ports,
    is_linear,
    last_uses,
    not_linearized,
    producers,
    product_shape,
)
from ringloom.ir import Compilation, Node, Ref
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.port import Port, Range
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation
from ringloom.ops.bootstrapping.error_model import Error
from ringloom.ops.linear_maps.base import LinearMap
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes, TensorType

V = TypeVar("V")


class Model(Protocol[V]):
    def input(self, name: str, port: Port) -> V: ...
    def constant(self, values: Floats) -> V: ...
    def add(self, x: V, y: V, sign: int) -> V: ...
    def multiply(self, x: V, y: V) -> V: ...
    def linear(self, linear_map: LinearMap, x: V) -> V: ...
    def lookup(self, table: Floats, ids: V) -> V: ...
    def activate(self, function: str, x: V) -> V: ...
    def approximate(self, polynomial: Approximation, x: V) -> V: ...
    def within(self, x: V, low: float, high: float) -> V: ...

    def matmul(self, x: V, y: V, shape: Axes) -> V:
        """`shape` has the batch, the rows of x, the length of each sum and the columns of y."""


class ErrorModel(Model[V], Protocol[V]):
    def biased(self, x: V, bias: float) -> V: ...
    def noisy(self, x: V, variance: float) -> V: ...

    def cleared(self, x: V, mask: V) -> V:
        """Return `x` with nothing but its noise wherever the constant `mask` is not zero."""

    def range(self, x: V) -> Range:
        """The least and the greatest of the exact elements."""

    def errors(self, x: V) -> tuple[float, float]:
        """Bounds on any element's error from polynomials, and from noise."""

    def strains(self, x: V, slack: float) -> tuple[float, float]:
        """Those two errors of a polynomial's argument, over the margins that its interval has."""


class NoiseModel(Protocol):
    """The noise that encryption adds under some parameters. `levels/noise.py` implements it.

    Each variance is that of one element. `rounding` is the variance that one rescale adds, and
    `constants` are those of the Program that the model was made for.
    """

    constants: Constants
    rounding: float

    def of_input(self, port: Port, size: float) -> float:
        """Return the variance of a freshly encrypted input whose magnitude is `size`."""

    def of_operand(self, node: Node, ref: Ref, size: float) -> float:
        """Return the variance that the operand `ref` gains before `node` computes with it."""

    def of_result(self, node: Node, sizes: list[float], size: float) -> float:
        """Return the variance that `node` adds, given its operands' and its result's magnitudes."""

    def of_bootstrap(self, bound: float) -> Error:
        """Return the error of a bootstrap that takes values up to `bound`."""


class Walk(Generic[V]):
    """Iterating yields each tensor node, once `walk[ref]` has its operands and its result."""

    def __init__(
        self, compilation: Compilation, model: Model[V], constants: Constants | None = None
    ) -> None:
        self.program, self._model = compilation.program, model
        self._constants = constants or Constants(compilation)
        self._values = {
            self.program.inputs[name].index: model.input(name, port)
            for name, port in input_ports(compilation).items()
        }

    def __getitem__(self, ref: Ref) -> V:
        if ref.index in self._values:
            return self._values[ref.index]
        return self._model.constant(self._constants[ref].ravel())

    def __iter__(self) -> Iterator[Node]:
        dying = last_uses(self.program)
        for at, node in enumerate(self.program.operations):
            if isinstance(node.results[0].type, TensorType):
                with np.errstate(all="ignore"):  # an overflow shows as a range that is not finite
                    self._values[node.results[0].index] = self._result(node)
                yield node
            for index in dying.get(at, ()):
                self._values.pop(index, None)

    def _result(self, node: Node) -> V:
        values = self._operands(node)
        return self._exactly(node, *(values[ref.index] for ref in _varying(node)))

    def _operands(self, node: Node) -> dict[int, V]:
        values = {}
        for ref in _varying(node):
            if (
                ref in self._constants
                and 1 < ref.type.size < node.results[0].type.size
                and node.operation in (tensor.add, tensor.subtract, tensor.multiply)
            ):
                spread = np.broadcast_to(self._constants[ref], node.results[0].type.axes)
                values[ref.index] = self._model.constant(spread.ravel())
            else:
                values[ref.index] = self[ref]
        return values

    def _exactly(self, node: Node, x: V, *others: V) -> V:
        model, attributes = self._model, node.attributes
        match node.operation:
            case tensor.add | tensor.subtract:
                return model.add(x, others[0], 1 if node.operation is tensor.add else -1)
            case tensor.multiply:
                return model.multiply(x, others[0])
            case tensor.linear | tensor.linear_map:
                return model.linear(self._constants.linear_map(node), x)
            case tensor.matmul if shape := product_shape(node):
                return model.matmul(x, others[0], shape)
            case tensor.lookup:
                return model.lookup(self._constants[node.operands[0]], x)
            case tensor.apply:
                return model.activate(attributes["function"], x)
            case tensor.approximate:
                return model.approximate(Approximation(**attributes), x)
            case tensor.within:
                return model.within(x, **attributes)
            case tensor.reshape | tensor.in_order | tensor.bootstrap | tensor.checked_mask:
                return x
        raise not_linearized(node)


class ErrorWalk(Walk[V]):
    """With `noise`, it adds the errors of encryption to the values of a packed Program."""

    def __init__(
        self,
        compilation: Compilation,
        model: ErrorModel[V],
        constants: Constants,
        noise: NoiseModel | None,
    ) -> None:
        super().__init__(compilation, model, constants)
        self._errors, self._noise = model, noise
        self._corrections = _padding_corrections(compilation)
        for name, port in input_ports(compilation).items():
            if noise and (ref := self.program.inputs[name]).type.encrypted:
                variance = noise.of_input(port, self.magnitude(self[ref]))
                self._values[ref.index] = model.noisy(self[ref], variance)

    def magnitude(self, value: V) -> float:
        return float(np.abs(self._errors.range(value)).max())

    def _result(self, node: Node) -> V:
        result, last = self._with_noise(node), node.operands[-1]
        if last.index in self._corrections and is_encrypted_tensor(node.results[0]):
            # The padding is exactly zero again, so it has none of the polynomial's error.
            return self._errors.cleared(result, self[last])
        return result

    def _with_noise(self, node: Node) -> V:
        if not (self._noise and is_encrypted_tensor(node.results[0])):
            return super()._result(node)
        model, refs, values = self._errors, _varying(node), self._operands(node)
        if node.operation is tensor.bootstrap:
            error = self._noise.of_bootstrap(node.attributes["bound"])
            return model.noisy(model.biased(values[refs[0].index], error.bias), error.deviation**2)
        sizes = [self.magnitude(values[ref.index]) for ref in refs]
        for ref, size in zip(refs, sizes, strict=True):
            if variance := self._noise.of_operand(node, ref, size):
                values[ref.index] = model.noisy(values[ref.index], variance)
        result = self._exactly(node, *(values[ref.index] for ref in refs))
        variance = self._noise.of_result(node, sizes, self.magnitude(result))
        return model.noisy(result, variance) if variance else result


def _padding_corrections(compilation: Compilation) -> set[int]:
    """Return the values that `Pack` adds to take a polynomial's value at 0 off the padding.

    They are the public differences that meet a polynomial's result. A difference of the user's own
    reaches the slots through a linear map, and so does not meet it directly.
    """
    if not compilation.interface:
        return set()
    producer_of, found = producers(compilation.program), []
    for node in compilation.program.operations:
        sources = [
            producer_of[ref.index].operation for ref in node.operands if ref.index in producer_of
        ]
        if node.operation is tensor.add and sources == [tensor.approximate, tensor.subtract]:
            found.append(node.operands[1])
    return {ref.index for ref in found if not ref.type.encrypted}


def _varying(node: Node) -> tuple[Ref, ...]:
    """Return the operands, less the arrays of a linear map and the table of a lookup."""
    if node.operation is tensor.lookup:
        return node.operands[1:]
    return node.operands[:1] if is_linear(node) else node.operands
