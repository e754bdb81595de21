"""Abstract interpretation of a tensor Program.

A `Walk` runs the operations in order, but a `Model` decides what stands for each value: intervals,
sample values or autograd tensors. A `Model` sees every tensor flattened to one axis.

The Program must have been through the pass `Linearize`. Its only calculations are then sums,
products, linear maps, table lookups and activations.
"""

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
    """The arithmetic of one kind of abstract value `V`, with a method for each tensor operation."""

    def input(self, name: str, port: Port) -> V:
        """Return the value of the input `name`, whose shape, range and layout are in `port`."""

    def constant(self, values: Floats) -> V:
        """Return the value of a flattened constant."""

    def add(self, x: V, y: V, sign: int) -> V:
        """Return `x + sign * y`, where `sign` is 1 or -1."""

    def multiply(self, x: V, y: V) -> V:
        """Return the elementwise product."""

    def linear(self, linear_map: LinearMap, x: V) -> V:
        """Return the map applied to `x`."""

    def lookup(self, table: Floats, ids: V) -> V:
        """Return the rows of `table` at the positions `ids`."""

    def activate(self, function: str, x: V) -> V:
        """Return the exact activation named `function`, applied to each element of `x`."""

    def approximate(self, polynomial: Approximation, x: V) -> V:
        """Return an activation's polynomial at `x`, which is already mapped to [-1, 1]."""

    def within(self, x: V, low: float, high: float) -> V:
        """Return `x`, given the promise that its elements lie in [low, high]."""

    def matmul(self, x: V, y: V, shape: Axes) -> V:
        """Return `x @ y`. `shape` is (batch, rows of x, inner length, columns of y)."""


class ErrorModel(Model[V], Protocol[V]):
    """A Model that also tracks each element's bias (approximation error) and encryption noise."""

    def biased(self, x: V, bias: float) -> V:
        """Return `x` with a deterministic error of `bias` added to each element."""

    def noisy(self, x: V, variance: float) -> V:
        """Return `x` with independent noise of this variance added to each element."""

    def cleared(self, x: V, mask: V) -> V:
        """Return `x` with only its noise left, and no value or bias, where `mask` is not 0."""

    def range(self, x: V) -> Range:
        """Return a range that covers all the elements of `x`, ignoring bias and noise."""

    def errors(self, x: V) -> tuple[float, float]:
        """Return a bound on any element's bias, and one on any element's noise."""

    def strains(self, x: V, slack: float) -> tuple[float, float]:
        """Return the bias and the noise of a polynomial's argument, each divided by its margin.

        Without errors, the argument `x` is expected to stay `slack` away from both ends of [-1, 1].
        The bias and the noise each get half of the room up to an end as their margin. If a ratio is
        above 1, `x` can leave the interval.
        """


class NoiseModel(Protocol):
    """The noise that CKKS adds to one Program's values, under one set of parameters.

    Each variance is that of one element. `rounding` is the variance that one rescale adds, and
    `constants` has the values of the Program's constants. `levels/noise.py` has the implementation.
    """

    constants: Constants
    rounding: float

    def of_input(self, port: Port, size: float) -> float:
        """Return the variance of a freshly encrypted input whose magnitude is `size`."""

    def of_operand(self, node: Node, ref: Ref, size: float) -> float:
        """Return the variance that operand `ref`, of magnitude `size`, gains on entering `node`."""

    def of_result(self, node: Node, sizes: list[float], size: float) -> float:
        """Return the variance that `node` adds, given its operands' and its result's magnitudes."""

    def of_bootstrap(self, bound: float) -> Error:
        """Return the error of a bootstrap that takes values up to `bound`."""


class Walk(Generic[V]):
    """One run of a Program over a Model.

    Iterating computes each tensor operation and then yields its node. At that point `walk[ref]` has
    the node's operands and its result. A value is freed after its last use, but the Program's
    results remain after the loop.
    """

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
                # NumPy need not warn of an overflow, as callers see a range that is not finite.
                with np.errstate(all="ignore"):
                    self._values[node.results[0].index] = self._result(node)
                yield node
            for index in dying.get(at, ()):
                self._values.pop(index, None)

    def _result(self, node: Node) -> V:
        values = self._operands(node)
        return self._apply(node, *(values[ref.index] for ref in _data_operands(node)))

    def _operands(self, node: Node) -> dict[int, V]:
        """Return the values of a node's `_data_operands`, by `Ref.index`.

        A Model sees no shapes, so a constant operand of a sum or product is broadcast here.
        """
        values = {}
        for ref in _data_operands(node):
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

    def _apply(self, node: Node, x: V, *others: V) -> V:
        """Call the Model's method for the node's operation, adding no encryption noise."""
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
    """A Walk that adds encryption noise to the inputs and at each operation.

    `noise` gives the variances, which exist only for a Program that has been through `Pack`. If
    `noise` is None, the walk tracks only the error of the polynomials.
    """

    def __init__(
        self,
        compilation: Compilation,
        model: ErrorModel[V],
        constants: Constants,
        noise: NoiseModel | None,
    ) -> None:
        super().__init__(compilation, model, constants)
        self._error_model, self._noise = model, noise
        self._corrections = _padding_corrections(compilation)
        for name, port in input_ports(compilation).items():
            if noise and (ref := self.program.inputs[name]).type.encrypted:
                variance = noise.of_input(port, self.magnitude(self[ref]))
                self._values[ref.index] = model.noisy(self[ref], variance)

    def magnitude(self, value: V) -> float:
        """Return the largest absolute element of a value, ignoring bias and noise."""
        return float(np.abs(self._error_model.range(value)).max())

    def _result(self, node: Node) -> V:
        result, last = self._with_noise(node), node.operands[-1]
        if last.index in self._corrections and is_encrypted_tensor(node.results[0]):
            # This node adds one of the `_padding_corrections`. That cancels the polynomial's value
            # in the unused slots exactly, so those slots carry no bias.
            return self._error_model.cleared(result, self[last])
        return result

    def _with_noise(self, node: Node) -> V:
        """Compute a node's result, adding noise to its operands before and to its result after."""
        if not (self._noise and is_encrypted_tensor(node.results[0])):
            return super()._result(node)
        model, refs, values = self._error_model, _data_operands(node), self._operands(node)
        if node.operation is tensor.bootstrap:
            error = self._noise.of_bootstrap(node.attributes["bound"])
            return model.noisy(model.biased(values[refs[0].index], error.bias), error.deviation**2)
        sizes = [self.magnitude(values[ref.index]) for ref in refs]
        for ref, size in zip(refs, sizes, strict=True):
            if variance := self._noise.of_operand(node, ref, size):
                values[ref.index] = model.noisy(values[ref.index], variance)
        result = self._apply(node, *(values[ref.index] for ref in refs))
        variance = self._noise.of_result(node, sizes, self.magnitude(result))
        return model.noisy(result, variance) if variance else result


def _padding_corrections(compilation: Compilation) -> set[int]:
    """Return the indices of the constants that `Pack` adds to bring padding slots back to zero.

    A padding slot is one that holds no element of the tensor. A polynomial p turns its 0 into p(0),
    so `Pack` adds a correction that is -p(0) on the padding. A correction is recognised as the
    unencrypted result of a `tensor.subtract` that is added directly to a polynomial's result. The
    result of a subtraction in the user's model never matches, because it first passes through the
    linear map that lays it out in slots.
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


def _data_operands(node: Node) -> tuple[Ref, ...]:
    """Return a node's operands, without the weights of a linear map or the table of a lookup."""
    if node.operation is tensor.lookup:
        return node.operands[1:]
    return node.operands[:1] if is_linear(node) else node.operands
