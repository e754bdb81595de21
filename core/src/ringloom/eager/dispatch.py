"""Runs an eager call as a one-operation Program, linked once and kept in a bounded cache."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ringloom.backend import Executable, OperationBackend
from ringloom.backend.operation_backend import link_operation, link_plainly
from ringloom.config import CkksConfig
from ringloom.errors import ParameterError, StateError
from ringloom.ir import Builder, Compilation
from ringloom.ir.operation import Operation
from ringloom.values.storage import Resident, active_recorder
from ringloom.values.types import ValueType
from ringloom.values.value import Value, check_tensor, common_owner, wrap
from ringloom.values.watching import active_watcher

_CACHED_PROGRAMS = 1024

Operands = Sequence[Value[Any]]


class Dispatcher:
    def __init__(self, config: CkksConfig, backend: OperationBackend | None) -> None:
        if not isinstance(backend, OperationBackend | None):
            raise ParameterError(
                f"backend must be an OperationBackend, such as OperationBackend(['cpu']); "
                f"found {backend!r}"
            )
        self.config = config
        self.backend = backend or OperationBackend()
        link = functools.partial(_link, self.backend, config)
        self._linked = functools.lru_cache(_CACHED_PROGRAMS)(link)

    def apply(self, operation: Operation, *operands: Value[Any], **attributes: Any) -> Any:
        """Run or record an operation that has one result."""
        return self.apply_many(operation, operands, attributes)[0]

    def apply_many(
        self, operation: Operation, operands: Operands, attributes: dict[str, Any]
    ) -> list[Any]:
        if recorder := active_recorder.get():
            common_owner(self.config, operands, operation.name)
            return recorder.record(operation.name, operands, attributes)
        return self.run(operation, operands, attributes)

    def run(
        self, operation: Operation, operands: Operands, attributes: dict[str, Any]
    ) -> list[Any]:
        """Run an operation now, even during capture."""
        key_id = common_owner(self.config, operands, operation.name)
        tensors = self._tensors(operation, operands)
        executable = self._executable(operation, operands, attributes, tensors[0].device, False)
        results = zip(executable.program.outputs, executable.call(tensors), strict=True)
        return [wrap(self.config, ref.type, Resident(data), key_id) for ref, data in results]

    def apply_in_place(self, operation: Operation, *operands: Value[Any], **attributes: Any) -> Any:
        """Put the result in the first operand's own tensor, and return that operand."""
        common_owner(self.config, operands, operation.name)
        target = operands[0]
        if recorder := active_recorder.get():
            (result,) = recorder.record(operation.name, operands, attributes)
            _check_fit(operation, target, result.type)
            recorder.overwrite(target, result)
            return target
        data, *others = tensors = self._tensors(operation, operands)
        direct = data.is_contiguous() and not any(_partly_shared(data, x) for x in others)
        executable = self._executable(operation, operands, attributes, data.device, direct)
        result_type = executable.program.outputs[0].type
        _check_fit(operation, target, result_type)
        if any(size > 1 and not step for size, step in zip(data.shape, data.stride(), strict=True)):
            raise StateError(f"{operation.name}: an expanded tensor cannot be changed in place")
        if watcher := active_watcher.get():
            watcher.on_overwrite(data)
        (result,) = executable.call(tensors)
        if result is not data:
            with torch.inference_mode():  # which may write to tensors from either mode
                data.copy_(result)
        target.type, target.seeds, target.packing = result_type, (), None
        return target

    def constant(
        self, operation: Operation, message: Value[Any], attributes: dict[str, Any], device: Any
    ) -> Any:
        """Encode a message exactly as linking a captured Program would."""
        if watcher := active_watcher.get():
            watcher.on_host_step("encodes a message")
        b = Builder(self.config)
        (result,) = b.emit(operation, [b.material("message", message.type)], attributes)
        compilation = Compilation(b.finish(result), {"message": message.data}, device=device)
        return link_plainly(self.backend, compilation).run()

    def __reduce__(self) -> tuple[Any, ...]:
        return Dispatcher, (self.config, self.backend)

    def _tensors(self, operation: Operation, operands: Operands) -> list[torch.Tensor]:
        tensors = [value.data for value in operands]
        for value, data in zip(operands, tensors, strict=True):
            check_tensor(self.config, value.type, data, operation.name)
            if data.device != tensors[0].device:
                raise StateError(
                    f"{operation.name}: expected operands on one device, found "
                    f"{tensors[0].device} and {data.device}. Move them with .to()"
                )
        return tensors

    def _executable(
        self,
        operation: Operation,
        operands: Operands,
        attributes: dict[str, Any],
        device: torch.device,
        overwrite_first: bool,
    ) -> Executable:
        types = tuple([value.type for value in operands])
        items = tuple(operation.normalize(self.config, attributes).items()) if attributes else ()
        return self._linked(operation, types, items, device, overwrite_first)


def _link(
    backend: OperationBackend,
    config: CkksConfig,
    operation: Operation,
    types: tuple[ValueType, ...],
    items: tuple[tuple[str, Any], ...],
    device: torch.device,
    overwrite_first: bool,
) -> Executable:
    return link_operation(backend, config, operation, types, dict(items), device, overwrite_first)


def _check_fit(operation: Operation, target: Value[Any], result: ValueType) -> None:
    if result.axes != target.type.axes:
        raise StateError(
            f"{operation.name}: a result with axes {list(result.axes)} does not fit in place of "
            f"{list(target.type.axes)}. Use the form without the final underscore"
        )


def _partly_shared(target: torch.Tensor, other: torch.Tensor) -> bool:
    if other is target:
        return False
    start, storage = target.data_ptr(), other.untyped_storage()
    return start < storage.data_ptr() + storage.nbytes() and (
        storage.data_ptr() < start + target.nbytes
    )
