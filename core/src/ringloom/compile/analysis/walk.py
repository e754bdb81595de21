"""Runs a linearized tensor Program over a model of its values. All values are flattened."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

import numpy as np

from ringloom.compile.levels.noise import Noise
from ringloom.compile.rewriting import Constants, last_uses
from ringloom.errors import TransformError
from ringloom.ir import Compilation, Node, Ref
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.interface import Port, Range
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation
from ringloom.values.sparse import Floats, SparseMatrix
from ringloom.values.types import TensorType

V = TypeVar("V")


class Model(Protocol[V]):
    def input(self, name: str, port: Port) -> V: ...
    def constant(self, values: Floats) -> V: ...
    def add(self, x: V, y: V, sign: int) -> V: ...
    def multiply(self, x: V, y: V) -> V: ...
    def linear(self, matrix: SparseMatrix, x: V) -> V: ...
    def activate(self, function: str, x: V) -> V: ...
    def approximate(self, polynomial: Approximation, x: V) -> V: ...
    def within(self, x: V, low: float, high: float) -> V: ...
    def noisy(self, x: V, variance: float) -> V: ...

    def range(self, x: V) -> Range:
        """The least and the greatest of the exact elements."""

    def errors(self, x: V) -> tuple[float, float]:
        """Bounds on any element's error from polynomials, and from noise."""


class Walk(Generic[V]):
    """Iterating yields each tensor node, once `walk[ref]` has its operands and its result."""

    def __init__(
        self, compilation: Compilation, model: Model[V], noise: Noise | None = None
    ) -> None:
        self.model, self._noise = model, noise
        self._program, self._constants = compilation.program, Constants(compilation)
        self._values: dict[int, V] = {}
        for name, port in input_ports(compilation).items():
            ref, value = self._program.inputs[name], model.input(name, port)
            if noise and ref.type.encrypted:
                value = model.noisy(value, noise.of_input(port, self.magnitude(value)))
            self._values[ref.index] = value

    def __getitem__(self, ref: Ref) -> V:
        if ref.index in self._values:
            return self._values[ref.index]
        return self.model.constant(self._constants[ref].ravel())

    def __iter__(self) -> Iterator[Node]:
        dying = last_uses(self._program)
        for at, node in enumerate(self._program.operations):
            if isinstance(node.results[0].type, TensorType):
                with np.errstate(all="ignore"):  # an overflow shows as a range that is not finite
                    self._values[node.results[0].index] = self._with_noise(node)
                yield node
            for index in dying.get(at, ()):
                self._values.pop(index, None)

    def magnitude(self, value: V) -> float:
        return float(np.abs(self.model.range(value)).max())

    def _with_noise(self, node: Node) -> V:
        refs = node.operands[:1] if node.operation is tensor.linear else node.operands
        values = {ref.index: self[ref] for ref in refs}
        if not (self._noise and is_encrypted_tensor(node.results[0])):
            return self._exactly(node, *(values[ref.index] for ref in refs))
        sizes = [self.magnitude(values[ref.index]) for ref in refs]
        for ref, size in zip(refs, sizes, strict=True):
            if variance := self._noise.of_operand(node, ref, size):
                values[ref.index] = self.model.noisy(values[ref.index], variance)
        result = self._exactly(node, *(values[ref.index] for ref in refs))
        variance = self._noise.of_result(node, sizes, self.magnitude(result))
        return self.model.noisy(result, variance) if variance else result

    def _exactly(self, node: Node, x: V, *others: V) -> V:
        model, attributes = self.model, node.attributes
        match node.operation:
            case tensor.add | tensor.subtract:
                return model.add(x, others[0], 1 if node.operation is tensor.add else -1)
            case tensor.multiply:
                return model.multiply(x, others[0])
            case tensor.linear:
                return model.linear(self._constants.matrix(node), x)
            case tensor.apply:
                return model.activate(attributes["function"], x)
            case tensor.approximate:
                return model.approximate(Approximation(**attributes), x)
            case tensor.within:
                return model.within(x, **attributes)
            case tensor.reshape | tensor.in_order:
                return x
        raise not_linearized(node)


def input_ports(compilation: Compilation) -> dict[str, Port]:
    """Return the tensor inputs. Before packing, a `tensor.within` on each gives its range."""
    if compilation.interface:
        return dict(compilation.interface.inputs)
    program, ports = compilation.program, {}
    promised = {
        node.operands[0].index: (node.attributes["low"], node.attributes["high"])
        for node in reversed(program.operations)
        if node.operation is tensor.within
    }
    for name, ref in program.inputs.items():
        if not isinstance(ref, Ref) or not isinstance(ref.type, TensorType):
            raise TransformError(
                f"beside encrypted tensors, each input must be one tensor, and {name!r} is not"
            )
        ports[name] = Port(ref.type.axes, promised.get(ref.index))
    return ports


def not_linearized(node: Node) -> TransformError:
    return TransformError(
        f"{node.label} is no sum, product, linear map or polynomial. Run the passes Linearize and "
        "ApproximateActivations first, or replace it in a pass of your own"
    )
