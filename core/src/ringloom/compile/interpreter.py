"""An interpreter that runs a Program on unencrypted NumPy arrays, for debugging and for tests.

It understands tensor operations and CKKS operations, so it works after any pass. A ciphertext is
represented by its slot values, and a key by its type alone. The results include the error of the
polynomial approximations, but no encryption noise.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.polynomial import chebyshev, polynomial

from ringloom.backend.constants import ENCODINGS
from ringloom.backend.host import on_public_tensors, runs_on_host
from ringloom.backend.tables import block_compilations
from ringloom.compile.declared import Declared
from ringloom.compile.pipeline import as_compilation
from ringloom.compile.queries import last_uses
from ringloom.config import CkksConfig
from ringloom.eager import Engine
from ringloom.errors import MaterialError, ParameterError, StateError, printable
from ringloom.ir import Compilation, Interface, Node, Program, Ref
from ringloom.ir.ciphertext_types import block_for
from ringloom.ir.port import Port
from ringloom.ir.structure import leaves, map_leaves, match_leaves
from ringloom.ops.bootstrapping import error_model
from ringloom.ops.bootstrapping.operation import entry_scale, recipe_of
from ringloom.ops.hoisting import Terms
from ringloom.ops.linear_transform import split_operands, split_steps
from ringloom.values import encoding
from ringloom.values.default_device import on_host
from ringloom.values.messages import Message, as_array, as_message, as_real_array
from ringloom.values.provenance import resolved
from ringloom.values.storage import Resident
from ringloom.values.types import PlaintextType, SlotsType, SwitchingKeyType, TensorType
from ringloom.values.value import wrap


@on_host()
def evaluate(source: Compilation | Program, /, *inputs: Any) -> Any:
    """Run a Program on unencrypted inputs, and return its results as tensors.

    `source` is a Compilation or a Program from any stage of lowering. No keys are needed. The
    results include the error of any polynomial approximations, but no encryption noise.

    `inputs` are the Program's inputs in order, with clear values in place of ciphertexts. For a
    model from `capture`, inputs and results have the shapes that the PyTorch function uses. For a
    Program of CKKS operations with no Interface, such as one from `capture_eager`, each input is a
    message and each result is a complex tensor `[*batch, slots]`.
    """
    compilation = as_compilation(source)
    names, interface = list(compilation.program.inputs), compilation.interface
    if len(inputs) != len(names):
        raise ParameterError(f"expected the inputs {names}, found {len(inputs)} inputs")
    given, declared = dict(zip(names, inputs, strict=True)), Declared.of(compilation)
    if interface and interface.blocks:
        return _evaluate_blocks(compilation, interface, given)
    if declared.tables:
        return _evaluate_rows(compilation, declared, given)
    ports = interface.inputs if interface else declared.inputs
    return _evaluate_once(compilation, _checked_arrays(ports, given).values())


def _checked_arrays(ports: Mapping[str, Port], given: dict[str, Any]) -> dict[str, Any]:
    """Convert each input that has a Port to an array, checking its shape and any column names.

    Named columns are put in the Port's order. Ranges are not checked, because a clear value cannot
    overflow.
    """
    arrays = dict(given)
    for name, port in ports.items():
        unbounded = Port(port.shape, None, columns=port.columns)
        arrays[name] = unbounded.admit(given[name], printable(name))
    return arrays


def _common_rows(ports: Mapping[str, Port], arrays: dict[str, Any]) -> int:
    """Return the number of rows that all the table inputs share, or raise if they differ."""
    rows = {name: len(arrays[name]) for name, port in ports.items() if port.is_table}
    if len(set(rows.values())) > 1:
        raise ParameterError(f"the tables need equally many rows, found {rows}")
    return next(iter(rows.values()))


def _evaluate_rows(compilation: Compilation, declared: Declared, given: dict[str, Any]) -> Any:
    """Evaluate a model of tables, which are inputs with any number of rows, once for each row.

    This is for a Program from before `AssignScales`, which takes only a single row.
    """
    arrays, tables = _checked_arrays(declared.inputs, given), declared.tables
    for name, port in tables.items():
        if declared.is_normalized and port.ranges:
            arrays[name] = port.ranges.normalized(arrays[name])
    rows = []
    for row in range(_common_rows(tables, arrays)):
        operands = (x[row : row + 1] if name in tables else x for name, x in arrays.items())
        rows.append(leaves(_evaluate_once(compilation, operands)))
    results = iter(zip(zip(*rows, strict=True), declared.row_shapes, strict=True))

    def output(_: Ref) -> torch.Tensor:
        parts, shape = next(results)
        return torch.stack(parts).reshape(len(rows), *shape)

    return map_leaves(output, compilation.program.outputs)


def _evaluate_blocks(compilation: Compilation, interface: Interface, given: dict[str, Any]) -> Any:
    """Evaluate a lowered model of tables, whose Program takes a block of many rows at a time."""
    arrays, slots = _checked_arrays(interface.inputs, given), interface.config.num_slots
    rows = _common_rows(interface.inputs, arrays)
    block = block_for(interface, rows)
    part = block_compilations(compilation)[interface.blocks.index(block)]
    blocks = []
    for number in range(block.count(rows)):
        operands = (
            block.message(port, arrays[name], number, slots) if port.layout else arrays[name]
            for name, port in interface.inputs.items()
        )
        blocks.append(leaves(_evaluate_once(part, operands)))
    messages = (torch.stack(parts).real.numpy() for parts in zip(*blocks, strict=True))
    return map_leaves(lambda port: block.table(port, next(messages), rows), interface.outputs)


def _evaluate_once(compilation: Compilation, inputs: Iterable[Any]) -> Any:
    """Run each operation in order, and free each value after its last use."""
    program, interface = compilation.program, compilation.interface
    values: dict[int, Any] = {}
    for (name, tree), given in zip(program.inputs.items(), inputs, strict=True):
        port = interface.inputs[name] if interface else None
        for (path, value), ref in zip(
            match_leaves(tree, given, printable(name)), leaves(tree), strict=True
        ):
            values[ref.index] = _input_array(program.config, ref, value, port, path)
    values |= {r.index: _material_value(compilation, s, r) for s, r in program.materials.items()}
    dying = last_uses(program)
    for at, node in enumerate(program.operations):
        results = _evaluate_node(node, [values[ref.index] for ref in node.operands])
        values.update(zip((ref.index for ref in node.results), results, strict=True))
        for index in dying.get(at, ()):
            del values[index]
    ports = iter(leaves(interface.outputs) if interface else ())

    def output(ref: Ref) -> torch.Tensor:
        result = torch.tensor(np.array(values[ref.index]))
        port: Port | None = next(ports, None)
        return port.from_slots(result.real) if port else result

    return map_leaves(output, program.outputs)


def _input_array(config: CkksConfig, ref: Ref, value: Any, port: Port | None, path: str) -> Any:
    """Return an input as the array that the Program computes on, or a key as its type.

    After the pass `Pack`, the array has the slot layout of `port`. `path` names the input in error
    messages.
    """
    if isinstance(ref.type, SwitchingKeyType):
        return ref.type
    if port:
        value = as_real_array(value, path)
        if port.layout and isinstance(ref.type, TensorType):
            value = port.layout.spread(value.ravel())
        elif port.layout:
            value = port.to_slots(value, config.num_slots)
    if isinstance(ref.type, SlotsType):
        array, shape = (
            _in_slots(config, as_message(config, value)),
            (*ref.type.batch, config.num_slots),
        )
    else:
        convert = as_real_array if isinstance(ref.type, TensorType) else as_array
        array, shape = convert(value, path), ref.type.axes
    if array.shape != shape:
        raise ParameterError(f"{path} must have shape {list(shape)}, found {list(array.shape)}")
    return array


def _material_value(compilation: Compilation, symbol: str, ref: Ref) -> Any:
    """Return the clear value of a material (a weight or a key). A key yields only its type."""
    config, data = compilation.program.config, compilation.material_bindings.get(symbol)
    if isinstance(ref.type, SwitchingKeyType):
        return ref.type
    if not (ref.type.on_host or isinstance(ref.type, PlaintextType)):
        raise MaterialError(
            f"material {symbol!r} must be bound to something that is not encrypted for evaluate "
            f"to read it, but it is {ref.type.describe()}"
        )
    if data is None:
        raise MaterialError(
            f"material {symbol!r} must be bound before evaluate can read it. Give it a tensor "
            "with prepare_material_bindings"
        )
    if isinstance(ref.type, PlaintextType):
        return Engine(config).decode(wrap(config, ref.type, Resident(resolved(data)), None)).numpy()
    return as_array(data, f"material {symbol!r}")


def _evaluate_node(node: Node, operands: list[Any]) -> list[Any]:
    """Return the clear results of one tensor or CKKS operation, given its clear operands."""
    if runs_on_host(node.operation) and node.operation not in ENCODINGS:
        function = on_public_tensors(node)
        return [function(*(torch.tensor(np.array(x)) for x in operands)).numpy()]
    if node.name == "ckks.rotate_many":
        return [_rotate(node, operands[0], key) for key in operands[1:]]
    if node.name not in _CLEAR_FUNCTIONS:
        raise StateError(
            f"{node.label} has no meaning in the clear, because it does not act on slot values. "
            "If LowerOperations produced it, evaluate the Program from before that pass"
        )
    return [_CLEAR_FUNCTIONS[node.name](node, *operands)]


def _in_slots(config: CkksConfig, message: Message) -> Message:
    return encoding.in_slots(config, message.astype(np.complex128))


def _rotate(node: Node, x: Message, key: Any) -> Message:
    return np.roll(x, key.step, -1)


def _sum_of_transforms(node: Node, *operands: Any) -> Any:
    counts = node.attributes["counts"]
    xs, diagonals, _ = split_operands(operands, len(counts))
    return sum(map(_transform, xs, diagonals, split_steps(node.attributes["steps"], counts)))


def _transform(x: Message, diagonals: Message, steps: Terms) -> Any:
    """Apply a linear transform by baby steps and giant steps.

    `steps` has a (giant, baby) pair of rotations for each diagonal. A diagonal that is shorter than
    `x` repeats over the slots.
    """
    values, period = x if x.imag.any() else x.real, diagonals.shape[-1]
    babies = {
        baby: np.roll(values, baby, -1).reshape(*x.shape[:-1], -1, period)
        for baby in {baby for _, baby in steps}
    }
    sums: dict[int, Any] = {}
    for diagonal, (giant, baby) in zip(diagonals, steps, strict=True):
        sums[giant] = sums.get(giant, 0) + diagonal * babies[baby]
    return sum(np.roll(total.reshape(x.shape), giant, -1) for giant, total in sums.items()) + 0j


def _series(node: Node, x: Message, *key: Any) -> Any:
    function: Any = chebyshev.chebval if node.attributes["chebyshev"] else polynomial.polyval
    return function(x, node.attributes["coefficients"])


def _bootstrap(node: Node, x: Message, *keys: Any) -> Message:
    recipe = recipe_of(node)
    return error_model.in_the_clear(recipe, x, entry_scale(recipe, node.operands[0].type))


def _identity(node: Node, x: Message, *keys: Any) -> Message:
    return x


# What each CKKS operation does to slot values. Each function takes the node and then its operands.
# Operations that only change the depth, the scale or the representation leave the values as they
# are.
_CLEAR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ckks.add": lambda node, x, y: x + y,
    "ckks.add_plaintext": lambda node, x, y: x + y,
    "ckks.add_scalar": lambda node, x: x + node.attributes["value"],
    "ckks.bootstrap": _bootstrap,
    "ckks.conjugate": lambda node, x, key: x.conj(),
    "ckks.double_angle": lambda node, x, key: 2 * x * x - 1,
    "ckks.drop": _identity,
    "ckks.encode": lambda node, x: _in_slots(node.config, x),
    "ckks.encode_diagonals": _identity,
    "ckks.linear_transform": lambda node, x, diagonals, *keys: _transform(
        x, diagonals, node.attributes["steps"]
    ),
    "ckks.move": _identity,
    "ckks.multiply": lambda node, x, y: x * y,
    "ckks.multiply_plaintext": lambda node, x, y: x * y,
    "ckks.multiply_relinearize_rescale": lambda node, x, y, key: x * y,
    "ckks.multiply_scalar": lambda node, x: x * node.attributes["value"],
    "ckks.negate": lambda node, x: -x,
    "ckks.polynomial": _series,
    "ckks.relinearize": _identity,
    "ckks.rescale": _identity,
    "ckks.rotate": _rotate,
    "ckks.stack": lambda node, *items: np.stack(items),
    "ckks.subtract": lambda node, x, y: x - y,
    "ckks.sum_batch": lambda node, x: x.sum(node.attributes["axis"] % (x.ndim - 1)),
    "ckks.sum_plaintext_products": lambda node, *xs: sum(
        map(operator.mul, xs[: len(xs) // 2], xs[len(xs) // 2 :])
    ),
    "ckks.sum_transforms": _sum_of_transforms,
    "ckks.take": lambda node, x: x[node.attributes["index"]],
    "ckks.to_coefficients": _identity,
    "ckks.to_ntt": _identity,
}
