"""Read-only questions that passes ask about a Program.

In a Program, a `Node` is one operation and a `Ref` is one value. Passes identify a value by its
`Ref.index`, so a dictionary with integer keys in the compiler is usually keyed by that index.
"""

from collections import Counter
from collections.abc import Iterable

from ringloom.compile.declared import Declared
from ringloom.errors import MaterialError, TransformError
from ringloom.ir import Compilation, Node, Program, Ref
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.port import Port, Range
from ringloom.ir.structure import leaves
from ringloom.ops import tensor
from ringloom.ops.activations import Approximation
from ringloom.ops.linear_maps.base import LinearMap, Sparse
from ringloom.ops.linear_maps.structure import restored
from ringloom.values.messages import as_real_array
from ringloom.values.sparse import Floats
from ringloom.values.types import Axes, TensorType

# The estimated depth of a product of two matrices before packing: one for multiplying the terms,
# and usually one for a mask.
_PRODUCT_DEPTH = 2


class Constants:
    """Reads the values of a Compilation's constants, which are its public tensor materials.

    `ref in constants` tells whether a value is one, and `constants[ref]` returns it as an array.
    `symbols` has the name of every material, keys included, by its index.
    """

    def __init__(self, compilation: Compilation) -> None:
        self.program, self._bindings = compilation.program, compilation.material_bindings
        self._maps: dict[int, LinearMap] = {}
        self.symbols = {ref.index: s for s, ref in compilation.program.materials.items()}

    def __contains__(self, ref: Ref) -> bool:
        return ref.index in self.symbols and isinstance(ref.type, TensorType)

    def __getitem__(self, ref: Ref) -> Floats:
        symbol = self.symbols.get(ref.index)
        if symbol is None or symbol not in self._bindings or ref.type.encrypted:
            what = ref.type.describe() if symbol is None else f"material {symbol!r}"
            raise MaterialError(f"{what} must be bound to public values before lowering")
        array = as_real_array(self._bindings[symbol], f"material {symbol!r}")
        if array.shape != ref.type.axes:
            raise MaterialError(
                f"material {symbol!r} must be {ref.type.describe()}, found {list(array.shape)}"
            )
        return array

    def number(self, ref: Ref) -> float | None:
        """Return the value of `ref` if it is a constant with one element, and otherwise None."""
        return self[ref].item() if ref in self and ref.type.size == 1 else None

    def linear_map(self, node: Node) -> LinearMap:
        """Return the map of a `tensor.linear` or `tensor.linear_map` node, and cache it."""
        if (index := node.results[0].index) not in self._maps:
            self._maps[index] = self.new_linear_map(node)
        return self._maps[index]

    def new_linear_map(self, node: Node) -> LinearMap:
        """Return a node's linear map without caching it, so that its memory is freed after use."""
        x, *arrays = node.operands
        if node.operation is tensor.linear:
            return Sparse(node.results[0].type.size, x.type.size, self[arrays[0]])
        return restored(node.attributes["structure"], [self[ref] for ref in arrays])


def is_linear(node: Node) -> bool:
    """Tell whether a node applies a linear map with constant weights to its first operand."""
    return node.operation is tensor.linear or node.operation is tensor.linear_map


def is_activation(node: Node) -> bool:
    """Tell whether a node applies a nonlinear function to an encrypted tensor."""
    return node.operation is tensor.apply and is_encrypted_tensor(node.results[0])


def product_shape(node: Node) -> Axes | None:
    """Return (batch, rows, inner, columns) of a matrix product, or None for any other node.

    Only a `tensor.matmul` in the form that `Linearize` leaves counts: each operand has one batch
    axis, of the same length.
    """
    if node.operation is not tensor.matmul:
        return None
    left, right = (ref.type.axes for ref in node.operands)
    return (*left, right[-1]) if len(left) == len(right) == 3 and left[0] == right[0] else None


def marked_range(producer: Node | None) -> Range | None:
    """Return the (low, high) that `producer` states for its value, if it is a `tensor.within` node.

    Otherwise return None. `producer` may itself be None, as it is for an input.
    """
    if producer is None or producer.operation is not tensor.within:
        return None
    return producer.attributes["low"], producer.attributes["high"]


def use_counts(program: Program) -> Counter[int]:
    """Return how often each value is used, as an operand or as a result of the Program."""
    uses = Counter(ref.index for node in program.operations for ref in node.operands)
    uses.update(ref.index for ref in leaves(program.outputs))
    return uses


def producers(program: Program) -> dict[int, Node]:
    """Return the node that computes each value. Inputs and materials have none."""
    return {ref.index: node for node in program.operations for ref in node.results}


def last_uses(program: Program) -> dict[int, list[int]]:
    """Return, for the position of each node, the values that can be freed once it has run."""
    nodes: Iterable[tuple[int, Node]] = enumerate(program.operations)
    last = {ref.index: at for at, node in nodes for ref in (*node.operands, *node.results)}
    for ref in leaves(program.outputs):
        last.pop(ref.index, None)
    dying: dict[int, list[int]] = {}
    for index, at in last.items():
        dying.setdefault(at, []).append(index)
    return dying


def depth_of(node: Node, constants: Constants) -> int:
    """Return the number of depths (rescales) that a tensor operation uses.

    A product by a constant that is a single integer uses none. A linear map counts as one, although
    it may turn out to need none once it is packed for a particular ring.
    """
    if node.operation is tensor.multiply:
        numbers = map(constants.number, node.operands)
        return int(not any(number is not None and number.is_integer() for number in numbers))
    if node.operation is tensor.approximate:
        return Approximation(**node.attributes).depth
    return _PRODUCT_DEPTH if node.operation is tensor.matmul else int(is_linear(node))


def input_ports(compilation: Compilation) -> dict[str, Port]:
    """Return the Port (shape, range and any slot layout) of each input, by name.

    After packing, the Ports come from `compilation.interface`. Before packing, an input's range is
    that of the first `tensor.within` on it.
    """
    if compilation.interface:
        return dict(compilation.interface.inputs)
    program, ports = compilation.program, {}
    bounds = {
        node.operands[0].index: (node.attributes["low"], node.attributes["high"])
        for node in reversed(program.operations)
        if node.operation is tensor.within
    }
    for name, ref in program.inputs.items():
        if not isinstance(ref, Ref) or not isinstance(ref.type, TensorType):
            raise TransformError(
                "in a Program with encrypted tensors, each input must be a single tensor, and "
                f"{name!r} is not"
            )
        port = Port(ref.type.axes, bounds.get(ref.index))
        ports[name] = Declared.of(compilation).added_to(name, port)
    return ports


def has_ranges(compilation: Compilation) -> bool:
    """Tell whether the range of every input is known, which any error forecast needs."""
    return all(port.range for port in input_ports(compilation).values())


def not_linearized(node: Node) -> TransformError:
    """Return the error for a node that an earlier pass should have replaced."""
    return TransformError(
        f"{node.label} is not a sum, product, linear map or polynomial. Run the passes "
        "Linearize, ExpandSoftmax and ApproximateActivations first, or replace it in a pass of "
        "your own"
    )
