"""Registers the operators with PyTorch's dispatcher, and runs them on the installed plugins.

A call is described as a `Call`, turned into a Program of one operation, and linked like any other
Program. The linked executable is cached. Each operator also has a fake kernel, which gives
`torch.compile` the shapes of its results.

A table is an argument that holds primes or residues, as a small integer tensor on the CPU.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from ringloom.backend import Executable, OperationBackend
from ringloom.backend.linker import link_plainly
from ringloom.backend.operation_cache import CACHED_OPERATIONS, OperationCache, one_operation
from ringloom.config import CkksConfig
from ringloom.config.chain import MAX_PRIMES
from ringloom.eager.overwriting import call_in_place
from ringloom.errors import ParameterError, StateError
from ringloom.ir import Compilation, Program
from ringloom.ir.operation import Operation
from ringloom.operators.calls import Call
from ringloom.operators.schemas import OPERATORS, TABLES, Kind, Operator
from ringloom.values.types import IntegerType, SwitchingKeyType, ValueType
from ringloom.values.value import check_tensor

_library = torch.library.Library("ringloom", "DEF")  # type: ignore[no-untyped-call]
_default_backend = OperationBackend()
_chosen_backend: ContextVar[OperationBackend | None] = ContextVar(
    "operators' backend", default=None
)


@contextlib.contextmanager
def served_by(backend: OperationBackend) -> Iterator[None]:
    """Return a context manager within which the operators run on `backend`.

    `backend` is an `OperationBackend`, which selects the plugins to use. Outside such a block, the
    operators choose among all installed plugins. The choice affects only the current thread, and
    blocks may be nested.

    ```python
    with operators.served_by(OperationBackend(["reference"])):
        total = operators.rns_add(x, y, basis)
    ```
    """
    if not isinstance(backend, OperationBackend):
        raise ParameterError(f"expected an OperationBackend, found {type(backend).__name__}")
    token = _chosen_backend.set(backend)
    try:
        yield
    finally:
        _chosen_backend.reset(token)


def _run(operator: Operator, *arguments: Any) -> Any:
    """Run one call of `operator` on real tensors. This is the kernel for every device."""
    tensors, call = _describe_call(operator, arguments, _table_contents)
    backend = _chosen_backend.get() or _default_backend
    link = functools.partial(
        _cache.executable, *_cached_call_types(call), tensors[0].device, backend
    )
    executable = link(False)  # The argument says whether the result overwrites the first operand.
    first, *others = _checked_operands(operator, executable.program, tensors)
    if operator.mutates:
        call_in_place(operator.name, link, first, others)
        torch.autograd.graph.increment_version(first)
        return None
    results = executable.call([first, *others])
    return results if operator.returns is Kind.TENSORS else results[0]


def _fake_kernel(operator: Operator, *arguments: Any) -> Any:
    """Return uninitialised results of the right shapes. This is the operator's fake kernel.

    It applies the same type rule as a real call, but can see only the lengths of the tables.
    """
    tensors, call = _describe_call(operator, arguments, lambda table: int(table.shape[0]))
    program = one_operation(*_call_types(call, placeholders=True), tensors[0].device).program
    _checked_operands(operator, program, tensors)
    results = [
        tensors[0].new_empty(ref.type.shape(program.config), dtype=call.dtype)
        for ref in program.outputs
    ]
    return {None: None, Kind.TENSORS: results, Kind.TENSOR: results[0]}[operator.returns]


def _describe_call(
    operator: Operator, arguments: Sequence[Any], read: Callable[[Tensor], object]
) -> tuple[list[Tensor], Call]:
    """Return the operand tensors of a call, and a `Call` that describes it.

    `read` turns each table into the hashable value that the `Call` holds.
    """
    tensors: list[Tensor] = []
    settings, dtypes = [], []
    for (name, kind), value in zip(operator.arguments.items(), arguments, strict=True):
        if name in operator.operation.operand_kinds:
            tensors += value if kind is Kind.TENSORS else [value]
        elif name in TABLES:
            _check_table(operator, name, value)
            settings.append((name, read(value)))
            dtypes.append(value.dtype)
        else:
            settings.append((name, tuple(value) if kind is Kind.INTEGERS else value))
    if not tensors or any(x.ndim < 2 or not x.numel() for x in tensors):
        found = [list(x.shape) for x in tensors]
        raise StateError(
            f"{operator.name}: expected tensors [*axes, limb, N] with no empty axis, found {found}"
        )
    if len(devices := {str(x.device) for x in tensors}) > 1:
        raise StateError(
            f"{operator.name}: expected operands on one device, found {sorted(devices)}"
        )
    # An operand of integers is always int64, so it cannot show the dtype of the residues. That is
    # then taken from the table of primes.
    from_integers = IntegerType in operator.operation.operand_kinds.values()
    dtype = dtypes[0] if from_integers else tensors[0].dtype
    shapes = tuple(tuple(map(int, x.shape)) for x in tensors)
    return tensors, Call(operator, shapes, dtype, tuple(settings))


def _check_table(operator: Operator, name: str, table: Tensor) -> None:
    axes = ["limb", "2"] if name == "scalars" else ["limb"]
    shaped = table.ndim == len(axes) and 0 < table.shape[0] <= MAX_PRIMES
    shaped = shaped and all(size == 2 for size in table.shape[1:])
    if not shaped or table.dtype not in (torch.int64, torch.int32) or table.device.type != "cpu":
        raise ParameterError(
            f"{operator.name}: {name} must be an int64 or int32 tensor [{', '.join(axes)}] on the "
            f"CPU, with 1 to {MAX_PRIMES} rows; found {table.dtype} of shape "
            f"{list(table.shape)} on {table.device}"
        )


def _table_contents(table: Tensor) -> tuple[Any, ...]:
    """Return a table's values as a tuple, or as a tuple of tuples if it has two axes."""
    return tuple(table.tolist() if table.ndim == 1 else map(tuple, table.tolist()))


def _checked_operands(
    operator: Operator, program: Program, tensors: Sequence[Tensor]
) -> list[Tensor]:
    """Return the operands, after checking each against its type in `program`.

    A key that was made for an earlier depth has more digits and limbs than the call needs, and is
    replaced by a view of its first digits and limbs.
    """
    config: CkksConfig = program.config
    fitted = []
    for position, (ref, data) in enumerate(zip(program.input_refs, tensors, strict=True), 1):
        if isinstance(ref.type, SwitchingKeyType) and data.ndim == 4:
            data = data[:, : len(ref.type.digits), : len(ref.type.primes)]
        check_tensor(config, ref.type, data, f"{operator.name}: operand {position}")
        fitted.append(data)
    if operator.mutates and (shape := program.outputs[0].type.shape(config)) != tensors[0].shape:
        raise StateError(
            f"{operator.name}: a result of shape {list(shape)} does not fit in place of the "
            f"first operand, of shape {list(tensors[0].shape)}. Use the operator whose name has no "
            "final underscore"
        )
    return fitted


def _call_types(
    call: Call, placeholders: bool = False
) -> tuple[CkksConfig, Operation, tuple[ValueType, ...], dict[str, Any]]:
    """Return the config, the operation, the operands' types and the attributes of a call.

    With `placeholders`, the call has only the lengths of its tables, and their contents are made
    up.
    """
    try:
        config, types, attributes = (
            call.with_placeholder_tables() if placeholders else call
        ).typed()
    except (ParameterError, StateError) as error:
        raise type(error)(f"{call.operator.name}: {error}") from None
    return config, call.operator.operation, tuple(types), attributes


def _link(compilation: Compilation, backend: OperationBackend, overwrite_first: bool) -> Executable:
    return link_plainly(backend.registry, backend.workspace, compilation, overwrite_first)


_cached_call_types = functools.lru_cache(CACHED_OPERATIONS)(_call_types)
_cache = OperationCache(_link)

for _name, _operator in OPERATORS.items():
    _library.define(_operator.schema, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    # This dispatch key registers one kernel for all devices. Linking finds each device's plugin.
    _library.impl(_name, functools.partial(_run, _operator), "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(
        f"ringloom::{_name}", functools.partial(_fake_kernel, _operator), lib=_library
    )
