"""x"""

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

_PRODUCT_DEPTH = 2  # of two matrices before packing: the terms, and usually one mask


class Constants:
    """The values of a Compilation's public tensor materials."""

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
        """Return the value of a constant that has one element."""
        return self[ref].item() if ref in self and ref.type.size == 1 else None

    def linear_map(self, node: Node) -> LinearMap:
        """Return the map of a `tensor.linear` or a `tensor.linear_map`, which is kept."""
        if (index := node.results[0].index) not in self._maps:
            self._maps[index] = self.new_linear_map(node)
        return self._maps[index]

    def new_linear_map(self, node: Node) -> LinearMap:
        x, *arrays = node.operands
        if node.operation is tensor.linear:
            return Sparse(node.results[0].type.size, x.type.size, self[arrays[0]])
        return restored(node.attributes["structure"], [self[ref] for ref in arrays])


def is_linear(node: Node) -> bool:
    return node.operation is tensor.linear or node.operation is tensor.linear_map


def is_activation(node: Node) -> bool:
    return node.operation is tensor.apply and is_encrypted_tensor(node.results[0])


def product_shape(node: Node) -> Axes | None:
    """Return (batch, rows, inner, columns) for a `tensor.matmul` as Linearize leaves it."""
    if node.operation is not tensor.matmul:
        return None
    left, right = (ref.type.axes for ref in node.operands)
    return (*left, right[-1]) if len(left) == len(right) == 3 and left[0] == right[0] else None


def marked_range(producer: Node | None) -> Range | None:
    """Return the range of a value, if a `tensor.within` made it."""
    if producer is None or producer.operation is not tensor.within:
        return None
    return producer.attributes["low"], producer.attributes["high"]


def use_counts(program: Program) -> Counter[int]:
    uses = Counter(ref.index for node in program.operations for ref in node.operands)
    uses.update(ref.index for ref in leaves(program.outputs))
    return uses


def producers(program: Program) -> dict[int, Node]:
    return {ref.index: node for node in program.operations for ref in node.results}


def last_uses(program: Program) -> dict[int, list[int]]:
    """Return, by the position of a node, the values that no later node and no result needs."""
    nodes: Iterable[tuple[int, Node]] = enumerate(program.operations)
    last = {ref.index: at for at, node in nodes for ref in (*node.operands, *node.results)}
    for ref in leaves(program.outputs):
        last.pop(ref.index, None)
    dying: dict[int, list[int]] = {}
    for index, at in last.items():
        dying.setdefault(at, []).append(index)
    return dying


def depth_of(node: Node, constants: Constants) -> int:
    """Return the depths that a node uses. A linear map counts as one, though some need none."""
    if node.operation is tensor.multiply:
        numbers = map(constants.number, node.operands)
        return int(not any(number is not None and number.is_integer() for number in numbers))
    if node.operation is tensor.approximate:
        return Approximation(**node.attributes).depth
    return _PRODUCT_DEPTH if node.operation is tensor.matmul else int(is_linear(node))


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
        port = Port(ref.type.axes, promised.get(ref.index))
        ports[name] = Declared.of(compilation).added_to(name, port)
    return ports


def has_ranges(compilation: Compilation) -> bool:
    return all(port.range for port in input_ports(compilation).values())


def not_linearized(node: Node) -> TransformError:
    return TransformError(
        f"{node.label} is no sum, product, linear map or polynomial. Run the passes Linearize, "
        "ExpandSoftmax and ApproximateActivations first, or replace it in a pass of your own"
    )
