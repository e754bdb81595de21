"""Runs an eager call as a one-operation Program, linked once and kept in a bounded cache."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ringloom.backend import Executable, OperationBackend
from ringloom.backend.linker import Linker, link_plainly, one_operation
from ringloom.backend.placement import RESIDENCY_KEY, SHARDING_KEY, Placer, active_placer, placer_in
from ringloom.config import CkksConfig
from ringloom.eager.overwriting import call_in_place
from ringloom.errors import ParameterError, StateError
from ringloom.ir.operation import Operation
from ringloom.ops import ckks
from ringloom.values.storage import Divided, Resident, active_recorder
from ringloom.values.types import ValueType
from ringloom.values.value import Value, check_tensor, common_owner, wrap
from ringloom.values.watching import active_watcher

_CACHED_PROGRAMS = 1024

Operands = Sequence[Value[Any]]
T = TypeVar("T")


class Dispatcher:
    def __init__(
        self,
        config: CkksConfig,
        backend: OperationBackend | None,
        cached_programs: int = _CACHED_PROGRAMS,
    ) -> None:
        if not isinstance(backend, OperationBackend | None):
            raise ParameterError(
                f"backend must be an OperationBackend, such as OperationBackend(['cpu']); "
                f"found {backend!r}"
            )
        self.config = config
        self.backend = backend or OperationBackend()
        link = functools.partial(_link, self.backend, config)
        self._linked = functools.lru_cache(cached_programs)(link)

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
        if placer := self._placer(operands):
            return self._in_turn(self._run_placed, placer, operation, operands, attributes, key_id)
        device = self._check(operation, operands, one_device=True)
        executable = self._executable(operation, operands, attributes, device, False)
        tensors = executable.call([value._storage.load() for value in operands])
        results = zip(executable.program.outputs, tensors, strict=True)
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
        if placer := self._placer(operands):
            self._in_turn(self._overwrite_placed, placer, operation, operands, attributes)
        else:
            _retype(target, self._overwrite(operation, operands, attributes))
        return target

    def constant(
        self, operation: Operation, message: Value[Any], attributes: dict[str, Any], device: Any
    ) -> Any:
        """Encode a message exactly as linking a captured Program would."""
        if watcher := active_watcher.get():
            watcher.on_host_step("encodes a message")
        (state,) = operation.infer(self.config, [message.type], attributes)
        linker = Linker(self.backend.registry, self.backend.workspace, self.config, device)
        encode = functools.partial(
            linker.constants.encode, state, attributes["scale"], message.data
        )
        start = time.perf_counter()
        value = wrap(self.config, state, Resident(encode()), None)
        self._admit(value, SHARDING_KEY, encode)
        self._admit(value, RESIDENCY_KEY, encode, time.perf_counter() - start)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return Dispatcher, (self.config, self.backend)

    def _placer(self, operands: Operands) -> Placer | None:
        """Sharded operands bring their own sharding."""
        for value in operands:
            if type(value._storage) is not Resident and isinstance(value._storage, Divided):
                sharding: Placer = value._storage.sharding
                return sharding
        workspace = self.backend.workspace
        if not workspace:
            return None
        return active_placer(workspace)

    def _admit(self, value: Value[Any], key: str, *remaking: Any) -> None:
        if placer := placer_in(self.backend.workspace, key):
            placer._admit(value, *remaking)

    def _in_turn(self, work: Callable[..., T], *arguments: Any) -> T:
        """Under a Residency, wait until no executable runs."""
        residency = placer_in(self.backend.workspace, RESIDENCY_KEY)
        return residency._eager_call(work, *arguments) if residency else work(*arguments)

    def _run_placed(
        self,
        placer: Placer,
        operation: Operation,
        operands: Operands,
        attributes: dict[str, Any],
        key_id: str | None,
    ) -> list[Any]:
        # Whatever involves a secret or draws randomness runs in one place.
        private = operation.name.startswith("rlwe.")
        chosen = placer_in(self.backend.workspace, RESIDENCY_KEY) if private else placer
        self._check(
            operation, operands, one_device=private or placer._workspace_key != SHARDING_KEY
        )
        for value in operands:
            if isinstance(value._storage, Resident | Divided):
                self._admit(value, RESIDENCY_KEY)
        executable = self._executable(
            operation, operands, attributes, operands[0].device, False, chosen
        )
        start, inputs = time.perf_counter(), [value._storage for value in operands]
        if executable.stored:
            storages, key_id = executable.stored(inputs, key_id)
        else:
            storages = list(map(Resident, executable.call([storage.load() for storage in inputs])))
        outputs = executable.program.outputs
        results = [wrap(self.config, ref.type, storages.pop(0), key_id) for ref in outputs]
        if operation is ckks.embed and placer._workspace_key == RESIDENCY_KEY:
            seconds, words = time.perf_counter() - start, operands[0].data
            plain = self._executable(operation, operands, attributes, words.device, False)
            placer._admit(results[0], functools.partial(_embed, plain, words.cpu()), seconds)
        for value in results if private else ():
            self._admit(value, SHARDING_KEY)
            self._admit(value, RESIDENCY_KEY)
        return results

    def _overwrite_placed(
        self, placer: Placer, operation: Operation, operands: Operands, attributes: dict[str, Any]
    ) -> None:
        target = operands[0]
        if placer._workspace_key == SHARDING_KEY:
            (result,) = self.run(operation, operands, attributes)
            _check_fit(operation, target, result.type)
            target._storage = result._storage
            _retype(target, result.type)
        else:
            _retype(target, self._overwrite(operation, operands, attributes))
        for value in operands:
            self._admit(value, RESIDENCY_KEY)

    def _overwrite(
        self, operation: Operation, operands: Operands, attributes: dict[str, Any]
    ) -> ValueType:
        self._check(operation, operands, one_device=True)
        data, others = operands[0].data, [value._storage.load() for value in operands[1:]]
        others = [
            data if value is operands[0] else x
            for value, x in zip(operands[1:], others, strict=True)
        ]

        def link(direct: bool) -> Executable:
            executable = self._executable(operation, operands, attributes, data.device, direct)
            _check_fit(operation, operands[0], executable.program.outputs[0].type)
            return executable

        result: ValueType = (
            call_in_place(operation.name, link, data, others).program.outputs[0].type
        )
        return result

    def _check(self, operation: Operation, operands: Operands, one_device: bool) -> torch.device:
        """Return the first operand's device."""
        device = operands[0]._storage.device
        for value in operands:
            storage = value._storage
            if type(storage) is Resident:
                check_tensor(self.config, value.type, storage.load(), operation.name)
            if one_device and value is not operands[0] and storage.device != device:
                raise StateError(
                    f"{operation.name}: expected operands on one device, found {device} and "
                    f"{value.device}. Move them with .to()"
                )
        return device

    def _executable(
        self,
        operation: Operation,
        operands: Operands,
        attributes: dict[str, Any],
        device: torch.device,
        overwrite_first: bool,
        placer: Placer | None = None,
    ) -> Executable:
        types = tuple([value.type for value in operands])
        items = tuple(operation.normalize(self.config, attributes).items()) if attributes else ()
        return self._linked(operation, types, items, device, overwrite_first, placer)


def _link(
    backend: OperationBackend,
    config: CkksConfig,
    operation: Operation,
    types: tuple[ValueType, ...],
    items: tuple[tuple[str, Any], ...],
    device: torch.device,
    overwrite_first: bool,
    placer: Placer | None,
) -> Executable:
    compilation = one_operation(config, operation, types, dict(items), device)
    if placer:
        return placer._link(backend.registry, backend.workspace, compilation, True)
    return link_plainly(backend.registry, backend.workspace, compilation, overwrite_first)


def _embed(executable: Executable, words: torch.Tensor) -> torch.Tensor:
    return executable.call([words.to(executable.manifest.device)])[0]


def _retype(target: Value[Any], result: ValueType) -> None:
    target.type = result
    target.seeds = ()
    target.packing = None
    target.purpose = None


def _check_fit(operation: Operation, target: Value[Any], result: ValueType) -> None:
    if result.axes != target.type.axes:
        raise StateError(
            f"{operation.name}: a result with axes {list(result.axes)} does not fit in place of "
            f"{list(target.type.axes)}. Use the form without the final underscore"
        )
