"""Registers the operators with PyTorch's dispatcher, and runs them on the installed plugins."""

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
_installed = OperationBackend()
_chosen: ContextVar[OperationBackend | None] = ContextVar("operators' backend", default=None)


@contextlib.contextmanager
def served_by(backend: OperationBackend) -> Iterator[None]:
    """Run the operators on `backend`, in this thread, and not on all the installed plugins."""
    if not isinstance(backend, OperationBackend):
        raise ParameterError(f"expected an OperationBackend, found {type(backend).__name__}")
    token = _chosen.set(backend)
    try:
        yield
    finally:
        _chosen.reset(token)


def _run(operator: Operator, *arguments: Any) -> Any:
    tensors, call = _split(operator, arguments, _contents)
    backend = _chosen.get() or _installed
    link = functools.partial(_cache.executable, *_typed(call), tensors[0].device, backend)
    executable = link(False)
    first, *others = _fitted(operator, executable.program, tensors)
    if operator.mutates:
        call_in_place(operator.name, link, first, others)
        torch.autograd.graph.increment_version(first)
        return None
    results = executable.call([first, *others])
    return results if operator.returns is Kind.TENSORS else results[0]


def _trace(operator: Operator, *arguments: Any) -> Any:
    """The fake kernel: it applies the type rule, but sees only the lengths of the tables."""
    tensors, call = _split(operator, arguments, lambda table: int(table.shape[0]))
    program = one_operation(*_typed.__wrapped__(call, stand_ins=True), tensors[0].device).program
    _fitted(operator, program, tensors)
    results = [
        tensors[0].new_empty(ref.type.shape(program.config), dtype=call.dtype)
        for ref in program.outputs
    ]
    return {None: None, Kind.TENSORS: results, Kind.TENSOR: results[0]}[operator.returns]


def _split(
    operator: Operator, arguments: Sequence[Any], read: Callable[[Tensor], object]
) -> tuple[list[Tensor], Call]:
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
        raise StateError(f"{operator.name}: expected operands on one device: {sorted(devices)}")
    # Integer polynomials are always int64, so their residues take the dtype of the primes.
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


def _contents(table: Tensor) -> tuple[Any, ...]:
    return tuple(table.tolist() if table.ndim == 1 else map(tuple, table.tolist()))


def _fitted(operator: Operator, program: Program, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Check each operand against its type. A key for an earlier depth serves through a view."""
    config: CkksConfig = program.config
    fitted = []
    for position, (ref, data) in enumerate(zip(program.input_refs, tensors, strict=True), 1):
        if isinstance(ref.type, SwitchingKeyType) and data.ndim == 4:
            data = data[:, : len(ref.type.digits), : len(ref.type.primes)]
        check_tensor(config, ref.type, data, f"{operator.name}: operand {position}")
        fitted.append(data)
    if operator.mutates and (shape := program.outputs[0].type.shape(config)) != tensors[0].shape:
        raise StateError(
            f"{operator.name}: a result of shape {list(shape)} does not fit in place of "
            f"{list(tensors[0].shape)}. Use the form without the final underscore"
        )
    return fitted


@functools.lru_cache(CACHED_OPERATIONS)
def _typed(
    call: Call, stand_ins: bool = False
) -> tuple[CkksConfig, Operation, tuple[ValueType, ...], dict[str, Any]]:
    """Return the parameters, the operation, the operands' types and the attributes of a call."""
    try:
        config, types, attributes = (call.with_stand_in_tables() if stand_ins else call).typed()
    except (ParameterError, StateError) as error:
        raise type(error)(f"{call.operator.name}: {error}") from None
    return config, call.operator.operation, tuple(types), attributes


def _link(compilation: Compilation, backend: OperationBackend, overwrite_first: bool) -> Executable:
    return link_plainly(backend.registry, backend.workspace, compilation, overwrite_first)


_cache = OperationCache(_link)

for _name, _operator in OPERATORS.items():
    _library.define(_operator.schema, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    # One kernel stands under every device's key, and linking then finds that device's plugin.
    _library.impl(_name, functools.partial(_run, _operator), "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(
        f"ringloom::{_name}", functools.partial(_trace, _operator), lib=_library
    )
